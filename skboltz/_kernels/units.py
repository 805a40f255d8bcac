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
def flip_gains(field: Array, weights: Array, state: Array) -> Array:
    """For one row, what turning each unit on rather than off adds to `softplus_sum(field)`.

    `field` is the input that `state @ weights` and a bias give to the other layer.
    """
    n_units, n_other = weights.shape
    gains, flipped = np.empty(n_units), np.empty((1, n_other), field.dtype)
    flipped[0] = field
    current = softplus_sum(flipped)[0]
    for unit in range(n_units):
        gains[unit] = 0.0
        for value, sign in ((1, 1.0), (0, -1.0)):
            if state[unit] == value:
                gains[unit] += sign * current
                continue
            change = field.dtype.type(value - state[unit])
            for j in range(n_other):
                flipped[0, j] = field[j] + change * weights[unit, j]
            gains[unit] += sign * softplus_sum(flipped)[0]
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


@kernel
def swap_rungs(ladders: Array, excess: Array, betas: Array, keys: Array) -> float:
    """Offer the even and then the odd rungs a swap with the next. Returns the mean chance."""
    (n_chains, n_rungs, n_units), total = ladders.shape, 0.0
    for chain in range(n_chains):
        salt = advance(keys, chain * n_rungs)
        for parity in range(2):
            for cold in range(parity, n_rungs - 1, 2):
                lower, upper = excess[chain, cold], excess[chain, cold + 1]
                chance = exp(min((betas[cold] - betas[cold + 1]) * (upper - lower), np.float32(0)))
                total += chance
                if uniform(salt, cold) < chance:
                    excess[chain, cold], excess[chain, cold + 1] = upper, lower
                    for unit in range(n_units):
                        state = ladders[chain, cold, unit]
                        ladders[chain, cold, unit] = ladders[chain, cold + 1, unit]
                        ladders[chain, cold + 1, unit] = state
    return total / (n_chains * (n_rungs - 1))
