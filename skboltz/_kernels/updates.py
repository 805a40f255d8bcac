"""The parameter update."""

import numpy as np

from .._typing import Array
from .compiler import kernel, summing_kernel
from .products import compress, sum_rows, transpose_rows

_STRIP = 16

# Gradients well below 1e-4 are not scaled up. It also keeps their squares from becoming denormal.
_SMALLEST_SQUARE = np.float32(1e-8)


@kernel
def ascend(
    values: Array,
    gradient: Array,
    square: Array,
    mean: Array | None,
    settings: Array,
    l2: float,
    l1: float,
) -> None:
    """One Adam step up a penalised gradient, which is overwritten by the change made.

    `square` and `mean` are running averages of the gradient; without `mean` there is no momentum.
    `settings` holds the rate, and the weights of this gradient in the two averages.
    """
    rate, square_weight, mean_weight = settings[0], settings[1], settings[2]
    ridge, lasso = np.float32(l2), np.float32(l1)
    for j in range(len(values)):
        value = values[j]
        slope = gradient[j] - ridge * value - np.copysign(lasso, value) * np.float32(value != 0)
        power = square[j] + square_weight * (slope * slope + _SMALLEST_SQUARE - square[j])
        square[j] = power
        if mean is not None:
            slope = mean[j] + mean_weight * (slope - mean[j])
            mean[j] = slope
        change = rate * slope / np.sqrt(power)
        gradient[j], values[j] = change, value + change


@summing_kernel
def ascend_centred(
    weights: Array,
    mirror: Array | None,
    mask: Array | None,
    start: int,
    left: Array,
    right: Array,
    square: Array,
    settings: Array,
    l2: float,
    l1: float,
) -> tuple[Array, Array]:
    """Step the rows of `weights` from `start` on up the gradient `left.T @ right`.

    `left[-2]` holds the row units' offsets and `-right[-1]` the column units'. Returns what the
    step adds to the fields of both when all units rest at their offsets. `mirror` is kept equal to
    the transposed weights. It all happens strip by strip, so a weight is fetched only once.
    """
    n_rows, n_columns = left.shape[1], right.shape[1]
    row_offsets, column_offsets = left[-2], -right[-1]
    row_shift, column_shift = np.empty(n_rows, np.float32), np.zeros(n_columns, np.float32)
    indptr, indices, values = compress(left.T, left.size)
    zeros, strip = np.zeros((1, n_columns), np.float32), np.empty((_STRIP, n_columns), np.float32)
    for first in range(0, n_rows, _STRIP):
        last = min(first + _STRIP, n_rows)
        change = strip[: last - first]
        cells = slice((start + first) * n_columns, (start + last) * n_columns)
        sum_rows(indptr[first:], indices, values, right, zeros, change)
        if mask is not None:
            for i in range(last - first):
                for j in range(n_columns):
                    change[i, j] *= mask[start + first + i, j]
        ascend(weights.ravel()[cells], change.ravel(), square[cells], None, settings, l2, l1)
        for i in range(last - first):
            shift, offset = np.float32(0), row_offsets[first + i]
            for j in range(n_columns):
                shift += change[i, j] * column_offsets[j]
            for j in range(n_columns):
                column_shift[j] += change[i, j] * offset
            row_shift[first + i] = shift
        if mirror is not None:
            transpose_rows(weights, start + first, start + last, mirror)
    return row_shift, column_shift
