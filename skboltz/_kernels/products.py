"""Matrix products that skip zeros: binary states are mostly off.

Weights may have spare columns (see `layout`); the bias says how many are real.
"""

import numpy as np
from scipy import sparse

from .._typing import Array, Matrix
from .compiler import helper, kernel
from .tiles import N_NARROW, TILE_BYTES, dot_lanes, lowest_bit, nonzero_bits, sum_tile

_PANEL_BYTES = 2**15


def affine(states: Matrix, weights: Array, bias: Array, out: Array | None = None) -> Array:
    """`states @ weights + bias`, by summing the active units' weight rows where that beats BLAS.

    `states` is dense or CSR, `bias` is one row or a row per state, and all share one dtype.
    """
    n_rows, width = states.shape[0], bias.shape[-1]
    if out is None:
        out = np.empty((n_rows, width), weights.dtype)
    if sparse.issparse(states):
        indptr, indices = states.indptr.astype(np.int64), states.indices.astype(np.uint32)
        values = states.data
    elif (limit := _break_even(n_rows, weights)) >= 0:
        indptr, indices, values = compress(np.ascontiguousarray(states), limit)
    else:
        indptr = ()
    if len(indptr) > n_rows:
        sum_rows(indptr, indices, values, weights, bias if bias.ndim == 2 else bias[None], out)
    else:
        np.matmul(states, weights[:, :width], out=out)
        out += bias
    return out


@helper
def product(states: Array, weights: Array, bias: Array, out: Array) -> None:
    """`affine` for kernels, on contiguous arrays. `out` may have spare columns too."""
    indptr, indices, values = compress(states, _break_even(len(states), weights))
    if len(indptr) > len(states):
        sum_rows(indptr, indices, values, weights, bias, out)
        return
    dense = np.dot(states, weights)
    for row in range(len(states)):
        for j in range(bias.shape[1]):
            out[row, j] = dense[row, j] + bias[min(row, len(bias) - 1), j]


@helper
def row_dot(left: Array, i: int, right: Array, j: int) -> float:
    """`left[i] @ right[j]`, summed in a fixed order. `left` may have spare columns."""
    width = right.shape[1]
    total = dot_lanes(left, right, (i, j, width - width % N_NARROW))
    for column in range(np.uint64(width - width % N_NARROW), np.uint64(width)):
        total += left[i, column] * right[j, column]
    return total


@helper
def _break_even(n_rows: int, weights: Array) -> int:
    """The number of nonzero states from which BLAS is faster.

    Costs are counted in BLAS multiply-adds: a summed weight takes 2.5, scanning a state takes 10,
    and BLAS spends about 8 rows' worth on packing the weights.
    """
    if not weights.flags.c_contiguous or weights.shape[1] * weights.itemsize < TILE_BYTES:
        return -1
    n_inputs, n_outputs = weights.shape
    saved = n_inputs * ((n_rows + 8) * n_outputs - 10 * n_rows)
    return min(2 * saved // (5 * (n_outputs + 60)), n_rows * n_inputs)


@kernel
def compress(states: Array, limit: int) -> tuple[Array, Array, Array]:
    """The CSR arrays of C-ordered `states`; `indptr` is cut short if nonzeros head past `limit`."""
    n_rows, n_columns = states.shape
    indptr = np.empty(n_rows + 1, np.int64)
    indices = np.empty(max(limit, 0) + n_columns, np.uint32)
    values = np.empty(len(indices), states.dtype)
    count, one = np.uint64(0), np.uint64(1)
    for row in range(n_rows + 1):
        indptr[row] = count
        # Dense states are given up after a few rows.
        if np.int64(count) > min(limit, (row + 8) * limit // max(n_rows, 1) * 5 // 4):
            return indptr[:row], indices, values
        if row == n_rows:
            break
        if n_columns < 64:
            for column in range(n_columns):
                # Always write, then keep or overwrite: a branch here would be unpredictable.
                indices[count], values[count] = column, states[row, column]
                count += np.uint64(states[row, column] != 0)
            continue
        for first in range(0, n_columns, 64):
            start = min(first, n_columns - 64)
            bits = nonzero_bits(states, (row, start)) >> np.uint64(first - start)
            while bits:
                active = np.uint64(first) + lowest_bit(bits)
                indices[count], values[count] = active, states[row, active]
                count, bits = count + one, bits & (bits - one)
    return indptr, indices, values


@kernel
def sum_rows(
    indptr: Array, indices: Array, values: Array, weights: Array, bias: Array, out: Array
) -> None:
    """`out = CSR matrix @ weights + bias`. `bias` has one row or all, and may be `out`."""
    assert weights.flags.c_contiguous
    width, tile = bias.shape[1], TILE_BYTES // weights.itemsize
    # One panel of columns at a time, so that its weights stay in the cache for all rows.
    panel = tile * max(_PANEL_BYTES // (TILE_BYTES * len(weights)), 1)
    for left in range(0, width, panel):
        for row in range(len(out)):
            first, last, bias_row = indptr[row], indptr[row + 1], min(row, len(bias) - 1)
            if width >= tile:
                for column in range(left, min(left + panel, width), tile):
                    positions = (row, bias_row, first, last, min(column, width - tile), column)
                    sum_tile(out, bias, weights, indices, values, positions)
            else:
                for j in range(width):
                    out[row, j] = bias[bias_row, j]
                for entry in range(first, last):
                    for j in range(width):
                        out[row, j] += values[entry] * weights[indices[entry], j]
