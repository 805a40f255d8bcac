"""Checks on users' matrices and columns of ratings, and which of their cells are rated."""

import sys
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from .._input.gaps import gaps_as_nan
from .._input.validation import check_magnitude, check_structure, refusing_text
from .._parallel.shards import split
from .._typing import Array, Matrix
from .matrix import Ratings

_VALUES_PER_BLOCK = 2**16


def without_repeats(X: Matrix) -> Matrix:
    """A sparse X as CSR, keeping the last of repeated entries where SciPy would add them."""
    X = check_structure(X, "X")
    if not sparse.issparse(X) or X.ndim != 2:
        return X
    if X.format == "bsr":
        X = X.tocsr()
        X.eliminate_zeros()  # a block's padding, not ratings
    if X.format != "coo" and getattr(X, "has_canonical_format", True):
        return X.tocsr()
    X = X.tocoo()
    indptr, items, values = Ratings.from_triples(X.row, X.col, X.data, X.shape)
    return sparse.csr_array((values, items.astype(np.int32), indptr), X.shape)


def refuse_long_table(X: Matrix) -> None:
    """Catch a table of (user, item, rating) that was passed for a users x items matrix."""
    table = X if hasattr(X, "shape") else np.asarray(X, object)
    if sparse.issparse(X) or len(table.shape) != 2 or table.shape[1] not in (3, 4):
        return
    sample = np.asarray(table[:: max(len(table) // 2000, 1)], object).T.tolist()
    n_users, n_items, n_ratings = (len(set(map(str, column))) for column in sample[:3])
    names = [str(name).lower().startswith("user") for name in getattr(X, "columns", "??")]
    has_text = [any(isinstance(cell, str) for cell in column) for column in sample]
    if (
        names[:2] == [True, False]
        or (any(has_text[:2]) and not has_text[2])
        or max(n_users, n_items) > max(2 * n_ratings, 12)
    ):
        raise ValueError(
            "X looks like a table of (user, item, rating), but RatingsRBM takes a matrix with a "
            "row per user and a column per item. Use RBMRecommender for a table, or pass a sparse "
            "matrix if X really has so few items."
        )


def zero_is_rating(X: Matrix) -> bool:
    """What a 0 means in training data whose levels are not given."""
    if not sparse.issparse(X):
        if has_nan := bool(np.isnan(X.max())):
            _refuse_two_kinds_of_gap(X)
        return has_nan
    if np.count_nonzero(X.data) < X.nnz:
        raise ValueError(
            "X stores zeros, which could be ratings or gaps. If they are ratings, list 0 in "
            "`levels`; if not, call X.eliminate_zeros() or give `levels` without 0."
        )
    return False


def _refuse_two_kinds_of_gap(X: Array) -> None:
    """A few NaN among many zeros do not show that the zeros are ratings."""
    blocks = [X[rows] for rows in split(len(X), _VALUES_PER_BLOCK // X.shape[1])]
    n_gaps = sum(np.count_nonzero(np.isnan(block)) for block in blocks)
    n_zeros = sum(np.count_nonzero(block == 0) for block in blocks)
    # Real zeros are 0.3% of Jester, and a fifth of the ratings on an even scale from 0 to 4.
    if n_zeros <= max(3 * n_gaps, 0.02 * X.size):
        return
    highest = np.fmax.reduce(X, None)
    if sum(np.count_nonzero(block == highest) for block in blocks) + n_gaps + n_zeros < X.size:
        row = np.isnan(X.max(axis=1)).argmax()
        raise ValueError(
            f"X has {n_zeros} zeros and only {n_gaps} NaN, the first in row {row}, column "
            f"{np.isnan(X[row]).argmax()}, so the zeros could be ratings or gaps. Mark all gaps in "
            "one way, or give `levels`, with 0 only if it is a rating."
        )


def rated_cells(X: Matrix, keep_zeros: bool) -> Ratings:
    """The raw ratings in a checked dense or CSR matrix."""

    def is_rated(values: Array) -> Array:
        return ~np.isnan(values) if keep_zeros else ~np.isnan(values) & (values != 0)

    if sparse.issparse(X):
        indptr, items, values = Ratings(X.indptr, X.indices, X.data).select(is_rated(X.data))
    else:
        parts = []
        for rows in split(len(X), _VALUES_PER_BLOCK // X.shape[1]):
            rated = is_rated(X[rows])
            parts.append((rated.sum(axis=1), rated.nonzero()[1].astype(np.uint32), X[rows][rated]))
        counts, items, values = map(np.concatenate, zip(*parts, strict=True))
        indptr = np.r_[0, np.cumsum(counts)]
    check_magnitude("X", values, sys.float_info.max)
    items = items.view(np.uint32) if items.itemsize == 4 else items.astype(np.uint32)
    return Ratings(indptr.astype(np.int64), np.ascontiguousarray(items), values)


def read_withheld(withheld: Matrix, shape: tuple[int, int], n_levels: int) -> Ratings:
    """The nonzero cells of `withheld`, as ratings of unknown level."""
    withheld = check_structure(gaps_as_nan(withheld), "withheld")
    withheld = check_array(withheld, accept_sparse="csr", input_name="withheld")
    if withheld.shape != shape:
        raise ValueError(f"withheld must have the shape of X, {shape}; got {withheld.shape}.")
    cells = rated_cells(withheld, keep_zeros=False)
    return cells._replace(levels=np.full(len(cells.items), n_levels, np.uint8))


def check_ratings(y: Any, n_pairs: int, name: str) -> Array:
    """A finite rating for each of a table's rows."""
    if y is None:
        raise ValueError("RBMRecommender requires y to be passed, but the target y is None.")
    with refusing_text(name):
        y = check_array(gaps_as_nan(y), ensure_2d=False, dtype=[float, np.float32], input_name=name)
    values = column_or_1d(y, warn=True)
    if len(values) != n_pairs:
        raise ValueError(f"{name} has {len(values)} ratings for {n_pairs} (user, item) pairs.")
    return values
