"""Each column's lowest and highest value, found in bounded memory."""

import numpy as np
from scipy import sparse

from .._parallel.shards import Team, split
from .._typing import Array, Matrix
from .validation import check_magnitude

CELLS_PER_BLOCK = 2**18
_LARGEST_VALUE = 1e30  # a range must fit in float32


def is_outside(values: Array, limits: Array) -> Array:
    """Which values lie below `limits[0]` or above `limits[1]`. NaN does not."""
    return (values < limits[0]) | (values > limits[1])


def column_extremes(X: Matrix, fences: Array | None = None) -> Array:
    """Each column's lowest and highest value within its fences, shape (2, n_columns), or NaN."""
    if sparse.issparse(X):
        has_zeros = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
        values = X.data.astype(float)
        if fences is not None:
            has_zeros &= ~is_outside(np.zeros(1), fences)
            values[is_outside(values, fences[:, X.indices])] = np.nan
        extremes = np.full((2, X.shape[1]), np.nan)
        extremes[:, has_zeros] = 0
        np.fmin.at(extremes[0], X.indices, values)
        np.fmax.at(extremes[1], X.indices, values)
    else:
        X = X if fences is None else np.where(is_outside(X, fences), np.nan, X)
        extremes = np.array([np.fmin.reduce(X), np.fmax.reduce(X)], float)
    check_magnitude("X", extremes, _LARGEST_VALUE)
    return extremes


def row_blocks(X: Matrix) -> list[slice]:
    """Slices of rows that are small enough to copy."""
    # A stored value of a sparse matrix takes several temporary arrays.
    cells_per_row = max(X.size // X.shape[0], 1) * (8 if sparse.issparse(X) else 1)
    return split(X.shape[0], max(CELLS_PER_BLOCK // cells_per_row, X.shape[1] // 16))


def survey(X: Matrix, team: Team, fences: Array | None = None, kept: Array | None = None) -> Array:
    """`column_extremes` of all rows, or of those that the mask `kept` marks."""
    unknown = np.full((2, X.shape[1]), np.nan)

    def block_extremes(rows: slice) -> Array:
        block = X[rows] if kept is None else X[rows][kept[rows]]
        return column_extremes(block, fences) if block.shape[0] else unknown

    return merge_extremes(team.map(block_extremes, row_blocks(X)))


def merge_extremes(parts: list[Array]) -> Array:
    """The extremes over several blocks of rows."""
    return column_extremes(np.vstack(parts))
