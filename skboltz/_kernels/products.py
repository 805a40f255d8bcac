"""Matrix products that skip zeros: binary states are mostly off."""

import numpy as np
from scipy import sparse

from .._typing import Array, Matrix
from .compiler import kernel
from .tiles import TILE_BYTES, sum_tile

_PANEL_BYTES = 2**16


def affine(states: Matrix, weights: Array, bias: Array, out: Array | None = None) -> Array:
    """`states @ weights + bias`, by summing the active units' weight rows where that beats BLAS.

    `states` is dense or CSR, `bias` is one row or a row per state, and all share one dtype.
    """
    n_rows = states.shape[0]
    if out is None:
        out = np.empty((n_rows, weights.shape[1]), weights.dtype)
    if sparse.issparse(states):
        indptr, indices = states.indptr.astype(np.int64), states.indices.astype(np.uint32)
        values = states.data
    else:
        indptr, indices, values = compress(states, break_even(n_rows, weights))
    if len(indptr) > n_rows:
        sum_rows(indptr, indices, values, weights, bias if bias.ndim == 2 else bias[None], out)
    else:
        np.matmul(states, weights, out=out)
        out += bias
    return out


def break_even(n_rows: int, weights: Array) -> int:
    """The number of nonzero states from which BLAS is faster.

    Costs are counted in BLAS multiply-adds: a summed weight takes 3, scanning a state takes 40,
    and BLAS spends about 8 rows' worth on packing the weights.
    """
    if not weights.flags.c_contiguous or weights.shape[1] * weights.itemsize < TILE_BYTES:
        return -1
    n_inputs, n_outputs = weights.shape
    saved = n_inputs * ((n_rows + 8) * n_outputs - 40 * n_rows)
    return min(saved // (3 * (n_outputs + 30)), n_rows * n_inputs)


@kernel
def compress(states: Array, limit: int) -> tuple[Array, Array, Array]:
    """The CSR arrays of `states`; `indptr` is cut short once nonzeros exceed `limit`."""
    n_rows, n_columns = states.shape
    indptr = np.empty(n_rows + 1, np.int64)
    indices = np.empty(max(limit, 0) + n_columns, np.uint32)
    values = np.empty(len(indices), states.dtype)
    count = np.uint64(0)
    for row in range(n_rows + 1):
        indptr[row] = count
        if np.int64(count) > limit:
            return indptr[:row], indices, values
        if row < n_rows:
            for column in range(n_columns):
                # Always write, then keep or overwrite: a branch here would be unpredictable.
                indices[count] = column
                count += np.uint64(states[row, column] != 0)
            for entry in range(indptr[row], np.int64(count)):
                values[np.uint64(entry)] = states[row, indices[np.uint64(entry)]]
    return indptr, indices, values


@kernel
def sum_rows(
    indptr: Array, indices: Array, values: Array, weights: Array, bias: Array, out: Array
) -> None:
    """`out = CSR matrix @ weights + bias`. `bias` has one row or all, and must not be `out`."""
    width, tile = weights.shape[1], TILE_BYTES // weights.itemsize
    # One panel of columns at a time, so that its weights stay in the cache for all rows.
    panel = tile * max(_PANEL_BYTES // (TILE_BYTES * len(weights)), 1)
    for left in range(0, width, panel):
        for row in range(len(out)):
            first, last, bias_row = indptr[row], indptr[row + 1], min(row, len(bias) - 1)
            if width >= tile:
                for column in range(left, min(left + panel, width), tile):
                    positions = (row, bias_row, first, last, min(column, width - tile))
                    sum_tile(out, bias, weights, indices, values, positions)
            else:
                for j in range(width):
                    out[row, j] = bias[bias_row, j]
                for entry in range(first, last):
                    for j in range(width):
                        out[row, j] += values[entry] * weights[indices[entry], j]


@kernel
def transpose_rows(matrix: Array, start: int, stop: int, out: Array) -> None:
    """`out[:, start:stop] = matrix[start:stop].T`."""
    whole = stop - (stop - start) % 8
    for first in range(start, whole, 8):
        for column in range(matrix.shape[1]):
            for k in range(8):
                out[column, np.uint64(first + k)] = matrix[np.uint64(first + k), column]
    for row in range(whole, stop):
        for column in range(matrix.shape[1]):
            out[column, row] = matrix[row, column]
