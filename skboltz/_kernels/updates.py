"""The parameter update."""

from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from .compiler import ZERO, helper, kernel
from .layout import as_row, transpose
from .products import product, row_dot

_STRIP = 64
_CENTRING_RATE = 0.02
_SPARSITY_STRENGTH = 10.0

# Gradients well below 1e-4 are not scaled up. It also keeps their squares from becoming denormal.
_SMALLEST_SQUARE = np.float32(1e-8)


class Parameters(NamedTuple):
    """What a step reads and changes: a network's arrays, the optimiser's, and the penalties.

    The first units are the rows of `weights`, and the last units its columns. A `mask` that the
    network lacks has no rows.
    """

    weights: Array  # may have spare columns
    mask: Array
    biases: Array
    means: Array
    offsets: Array  # what units are centred on: `means` itself, or zeros
    weight_squares: Array  # running averages of the squared gradients; no spare columns
    bias_squares: Array
    n_visible: int
    l2: float
    l1: float
    sparsity: float  # 0 for none


@helper
def _step(value: Any, gradient: Any, square: Any, constants: tuple[Any, ...]) -> tuple[Any, Any]:
    """One parameter's change, and the new running mean square of its penalised gradient."""
    rate, square_weight, l2, l1 = constants
    slope = gradient - l2 * value - np.copysign(l1, value) * np.float32(value != 0)
    square += square_weight * (slope * slope + _SMALLEST_SQUARE - square)
    return rate * slope / np.sqrt(square), square


@kernel
def ascend(values: Array, gradient: Array, squares: Array, settings: Array, l2: float) -> None:
    """One step up a gradient over its running RMS, under weight decay."""
    constants = settings[0], settings[1], np.float32(l2), np.float32(0)
    for j in range(len(values)):
        step, squares[j] = _step(values[j], gradient[j], squares[j], constants)
        values[j] += step


@kernel
def ascend_rows(
    values: Array,
    rows: Array,
    gradient: Array,
    usual: Array,
    records: Array,
    step: int,
    memory: float,
    settings: Array,
    l2: float,
) -> None:
    """Step some rows up their gradient over its running RMS, of which each row keeps one.

    `records` holds that mean square and the row's last step. A row that has had no gradient since
    then catches up on its decay now, which is towards the values in `usual`, taken in turn.
    `gradient` is overwritten.
    """
    rate, square_weight, width = settings[0], settings[1], gradient.shape[1]
    for k in range(len(rows)):
        row = np.uint64(rows[k])
        age = step - records[row, 1]
        decay, centre = np.float32(l2 * age), usual[rows[k] % len(usual)]
        for j in range(width):
            gradient[k, j] -= decay * (values[row, j] - centre)
        power = row_dot(gradient, k, gradient, k) / width + _SMALLEST_SQUARE
        earlier = records[row, 0] * (1 - square_weight) * memory ** int(age - 1)
        records[row, 0], records[row, 1] = earlier + square_weight * power, step
        # The decay is taken implicitly, so that a long wait cannot overshoot zero.
        size = np.float32(rate / (np.sqrt(records[row, 0]) + rate * decay))
        for j in range(width):
            values[row, j] += size * gradient[k, j]


@kernel
def step_weights(
    net: Parameters,
    mirror: Array,
    left: Array,
    right: Array,
    shares: Array,
    bias_gradient: Array,
    rows: tuple[int, int, int],
    settings: Array,
    column_shift: Array,
) -> None:
    """Step a range of weight rows up the centred gradient `left' (shares * right) - m g' - g m'`.

    Here m are the offsets and g is `bias_gradient`. The step changes the fields of
    units that rest at their offsets: the rows' biases take that back, and the columns' part is
    left in `column_shift`. It all happens strip by strip, so a weight is fetched only once.

    `rows` is (origin, start, stop), where the origin is the unit in the first column of `left` and
    of `mirror`. That is kept equal to the transposed weights.
    """
    weights, mask, squares, offsets = net.weights, net.mask, net.weight_squares, net.offsets
    constants = settings[0], settings[1], np.float32(net.l2), np.float32(net.l1)
    (origin, start, stop), n_columns = rows, squares.shape[1]
    column_offsets, column_gradient = offsets[-n_columns:], bias_gradient[-n_columns:]
    offsets_row = as_row(column_offsets)
    zeros, change = np.empty((1, n_columns), np.float32), np.empty((_STRIP, n_columns), np.float32)
    factors = np.empty((_STRIP, len(left)), np.float32)
    for j in range(n_columns):
        zeros[0, j] = column_shift[j] = 0
    for first in range(start, stop, _STRIP):
        n_rows = min(_STRIP, stop - first)
        transpose(left, first - origin, n_rows, factors, ZERO)
        for i in range(n_rows):
            for k in range(len(left)):
                factors[i, k] *= shares[k]
        product(factors[:n_rows], right, zeros, change[:n_rows])
        for i in range(n_rows):
            unit = np.uint64(first + i)
            offset, own_gradient = offsets[unit], bias_gradient[unit]
            for j in range(n_columns):
                value = weights[unit, j]
                slope = (
                    change[i, j] - offset * column_gradient[j] - own_gradient * column_offsets[j]
                )
                if len(mask):
                    slope *= mask[unit, j]
                step, power = _step(value, slope, squares[unit, j], constants)
                weights[unit, j], squares[unit, j], change[i, j] = value + step, power, step
                column_shift[j] += offset * step
        for i in range(n_rows):
            net.biases[first + i] -= row_dot(change, i, offsets_row, ZERO)
        if len(mirror):
            transpose(weights[first : first + n_rows], ZERO, n_columns, mirror, first - origin)


@kernel
def step_biases(
    net: Parameters, bias_gradient: Array, activity: Array, column_shifts: Array, settings: Array
) -> None:
    """End a step, after `step_weights` on all rows. `activity` is the units' clamped mean."""
    biases, means, first_column = net.biases, net.means, len(bias_gradient) - column_shifts.shape[1]
    if first_column:  # else the columns are the rows, whose biases are settled
        for block in range(len(column_shifts)):
            for j in range(column_shifts.shape[1]):
                biases[np.uint64(first_column + j)] -= column_shifts[block, j]
    for unit in range(len(means)):
        means[unit] += np.float32(_CENTRING_RATE) * (activity[unit] - means[unit])
    if net.sparsity:
        for unit in range(net.n_visible, len(bias_gradient)):
            bias_gradient[unit] += _SPARSITY_STRENGTH * (net.sparsity - activity[unit])
    ascend(biases, bias_gradient, net.bias_squares, settings, 0.0)
