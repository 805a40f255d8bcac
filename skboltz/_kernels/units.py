"""What binary units do with their input field, one row per chain."""

import numpy as np

from .._typing import Array
from .compiler import kernel, summing_kernel
from .elementary import exp, sigmoid
from .noise import advance, uniform


@kernel
def activate(field: Array) -> None:
    """Replace each value of a C-ordered array by its sigmoid."""
    values = field.reshape(-1)
    for j in range(len(values)):
        values[j] = sigmoid(values[j])


@summing_kernel
def softplus_sum(field: Array) -> Array:
    """The sum over each row of log(1 + e^field), in float64."""
    out = np.zeros(len(field))
    for row in range(len(field)):
        # One logarithm serves many units: 512 factors of at most 2 cannot overflow.
        for start in range(0, field.shape[1], 512):
            part = field[row, start : start + 512]
            linear, product = np.float64(0), np.float64(1)
            for unit in range(len(part)):
                linear += max(part[unit], np.float32(0))
                product *= 1.0 + exp(-abs(part[unit]))
            out[row] += linear + np.log(product)
    return out


@summing_kernel
def flip_gains(fields: Array, weights: Array, states: Array) -> Array:
    """What turning each unit on rather than off adds to its row's `softplus_sum(fields)`.

    `fields` is the input of another layer, to which these units add `states @ weights`.
    """
    gains = np.zeros(states.shape)
    current = softplus_sum(fields)
    flipped = np.empty((1, fields.shape[1]), fields.dtype)
    for row in range(len(states)):
        for unit in range(len(weights)):
            for value, sign in ((1, 1.0), (0, -1.0)):
                change = fields.dtype.type(value - states[row, unit])
                if change != 0:
                    for j in range(fields.shape[1]):
                        flipped[0, j] = fields[row, j] + change * weights[unit, j]
                    total = softplus_sum(flipped)
                    gains[row, unit] += sign * (total[0] - current[row])
    return gains


def binarise(chances: Array, keys: Array) -> Array:
    """Draw 0 or 1 with each chance; NaN stays NaN."""
    out = np.empty(chances.shape, np.float32)
    clamp_columns(np.ascontiguousarray(chances, np.float32), keys, 0, True, out)
    return out


@kernel
def clamp_columns(chances: Array, keys: Array, first: int, draws: bool, out: Array) -> None:
    """Fill `out` from column `first` of `chances` on: with draws, or the chances themselves."""
    for row in range(len(out)):
        salt = advance(keys, row)
        for unit in range(out.shape[1]):
            chance = chances[row, np.uint64(first + unit)]
            draw = np.float32(uniform(salt, first + unit) < chance)
            out[row, unit] = draw if draws and not np.isnan(chance) else chance
