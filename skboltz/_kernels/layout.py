"""Matrices laid out for the processor's cache."""

from typing import Any

import numpy as np

from .._typing import Array
from .compiler import helper, kernel
from .tiles import N_NARROW, TILE_BYTES, transpose_square

_CACHE_LINE = 64


def aligned_zeros(n_rows: int, n_columns: int, dtype: Any = np.float32) -> Array:
    """A matrix that starts on a cache line, so that a tile touches as few as it can."""
    n_bytes = n_rows * n_columns * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(n_rows, n_columns)


def padded_zeros(n_rows: int, n_columns: int, dtype: Any = np.float32) -> Array:
    """A matrix with spare columns, which make summing its rows about 1.5 times as fast.

    Each row then fills an odd number of whole cache lines. With an even number, the same tile of
    all rows would compete for a small part of the cache.
    """
    itemsize = np.dtype(dtype).itemsize
    if n_columns * itemsize >= TILE_BYTES:
        n_columns = (-(-n_columns * itemsize // _CACHE_LINE) | 1) * _CACHE_LINE // itemsize
    return aligned_zeros(n_rows, n_columns, dtype)


def padded_copy(matrix: Array) -> Array:
    """`matrix`, followed by spare columns of zeros."""
    copy = padded_zeros(len(matrix), matrix.shape[1], matrix.dtype)
    copy[:, : matrix.shape[1]] = matrix
    return copy


@kernel
def transpose(source: Array, left: int, n_columns: int, out: Array, out_left: int) -> None:
    """Write `source[:, left : left + n_columns].T` to `out`, from its column `out_left` on."""
    n_rows, side = len(source), N_NARROW
    if min(n_rows, n_columns) < side:
        for j in range(n_columns):
            for i in range(n_rows):
                out[j, np.uint64(out_left + i)] = source[i, np.uint64(left + j)]
        return
    for column in range(0, n_columns, side):
        for row in range(0, n_rows, side):
            # The last squares overlap their neighbours.
            i, j = min(row, n_rows - side), min(column, n_columns - side)
            transpose_square(source, out, (i, left + j, j, out_left + i))


@helper
def as_row(vector: Array) -> Array:
    """A matrix of one row. Before numba 0.68, `vector[None]` does not count as contiguous."""
    return vector.reshape(1, len(vector))
