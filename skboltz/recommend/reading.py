"""From users' matrices and rating values to the CSR of levels that the kernels read."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._input.gaps import gaps_as_nan
from .._input.validation import check_magnitude, check_structure
from .._parallel.shards import split
from .._typing import Array, Matrix
from .kernels import bucket
from .network import Ratings

MAX_LEVELS, N_BINS = 255, 16
LARGEST_RATING = 1e15  # sums of squares must fit in float32
_VALUES_PER_BLOCK = 2**16
# Mistyped ratings are one, or at most this share; fewer ratings than this show no scale.
_STRAY_SHARE, _FEWEST_FOR_SCALE = 0.01, 10


def from_triples(rows: Array, items: Array, levels: Array, shape: tuple[int, int]) -> Ratings:
    """Ratings sorted by row and item, where of a repeated pair the last counts.

    `levels` is only carried along, so it may as well hold raw values.
    """
    by_item = Ratings(
        *bucket(
            items.astype(np.uint32, copy=False),
            shape[1],
            rows.astype(np.uint32, copy=False),
            levels,
        )
    )
    ratings = transpose(by_item, shape[0])
    is_last = np.ones(len(items), bool)
    is_last[:-1] = ratings.items[:-1] != ratings.items[1:]
    is_last[ratings.indptr[ratings.indptr > 0] - 1] = True
    return ratings.select(is_last)


def transpose(ratings: Ratings, n_items: int) -> Ratings:
    """The same ratings with a row per item."""
    return Ratings(*bucket(ratings.items, n_items, ratings.owners(), ratings.levels))


def overlay(below: Ratings, above: Ratings, n_items: int) -> Ratings:
    """The ratings of both; `above` wins where both rate an item."""
    parts = ((part.owners(), part.items, part.levels) for part in (below, above))
    rows, items, levels = map(np.concatenate, zip(*parts, strict=True))
    return from_triples(rows, items, levels, (below.n_rows, n_items))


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
    indptr, items, values = from_triples(X.row, X.col, X.data, X.shape)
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
    blocks = split(len(X), _VALUES_PER_BLOCK // X.shape[1])
    n_gaps = sum(np.count_nonzero(np.isnan(X[rows])) for rows in blocks)
    n_zeros = sum(np.count_nonzero(X[rows] == 0) for rows in blocks)
    # Real zeros are 0.3% of Jester, and a fifth of the ratings on an even scale from 0 to 4.
    if n_zeros <= max(3 * n_gaps, 0.02 * X.size):
        return
    highest = np.fmax.reduce(X, None)
    if sum(np.count_nonzero(X[rows] == highest) for rows in blocks) + n_gaps + n_zeros < X.size:
        row = np.isnan(X.max(axis=1)).argmax()
        raise ValueError(
            f"X has {n_zeros} zeros and only {n_gaps} NaN, the first in row {row}, column "
            f"{np.isnan(X[row]).argmax()}, so the zeros could be ratings or gaps. Mark all gaps in "
            "one way, or give `levels`, with 0 only if it is a rating."
        )


def rated_cells(X: Matrix, keep_zeros: bool) -> tuple[Array, Array, Array]:
    """CSR arrays of the ratings in a checked dense or CSR matrix."""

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
    check_magnitude("X", values, LARGEST_RATING)
    items = items.view(np.uint32) if items.itemsize == 4 else items.astype(np.uint32)
    return indptr.astype(np.int64), np.ascontiguousarray(items), values


def _most_strays(n_ratings: int) -> int:
    return max(int(_STRAY_SHARE * n_ratings), 1)


def clip_strays(values: Array, describe: Callable[[int], str]) -> Array:
    """The ratings, with any that lie a whole scale away from the rest moved to its nearest end.

    `describe` says where the rating at some position came from.
    """
    if len(values) < _FEWEST_FOR_SCALE:
        return values
    sample = np.sort(values[:: len(values) // _VALUES_PER_BLOCK + 1]).astype(float)
    bulk = sample[_most_strays(len(sample)) : -_most_strays(len(sample))]
    if bulk[0] == bulk[-1]:
        return values
    low, high, least, greatest = bulk[0], bulk[-1], values.min(), values.max()
    step, blocks = np.diff(np.unique(bulk)).min(), split(len(values), _VALUES_PER_BLOCK)
    while True:
        # Skewed ratings hide part of their scale, so it is taken to reach 0 and to have five steps.
        width = max(max(high, 0) - min(low, 0), 5 * step)
        lower, upper = min(low, 0) - width, max(high, 0) + width
        if lower < least and greatest < upper:
            return values
        parts = (
            values[block][(values[block] > lower) & (values[block] < upper)] for block in blocks
        )
        ends = [end for part in parts if len(part) for end in (part.min(), part.max())]
        if (min(ends), max(ends)) == (low, high):
            break
        low, high = float(min(ends)), float(max(ends))
    _warn_of_strays(values, np.flatnonzero((values < low) | (values > high)), describe, low, high)
    return values.clip(low, high)


def _warn_of_strays(
    values: Array, strays: Any, describe: Callable[[int], str], low: float, high: float
) -> None:
    warnings.warn(
        f"{len(strays)} stray rating(s), such as {values[strays[0]]:g} for {describe(strays[0])}, "
        f"are not on the scale of the rest, from {low:g} to {high:g}. Each counts as the nearest "
        "level. Correct them, or list every possible rating in `levels`.",
        UserWarning,
        stacklevel=7,
    )


def find_levels(values: Array, n_samples: int, limit: int) -> tuple[Array, bool]:
    """The distinct ratings and True; or, if there are more than `limit`, bins and False."""
    levels = values[:0]
    for block in split(len(values), _VALUES_PER_BLOCK):
        levels = np.union1d(levels, values[block])
        if len(levels) > limit:
            return _binned_levels(values, N_BINS), False
    if len(levels) < 2:
        raise ValueError(
            f"At least two different ratings are needed, but {n_samples} sample(s) hold only "
            f"{levels.tolist()}. If all that counts is whether an item was picked, use "
            "BernoulliRBM2."
        )
    return levels.astype(float), True


def _binned_levels(values: Array, n_levels: int) -> Array:
    """Levels for a fine or continuous scale, each the mean of the values nearest to it."""
    values = np.sort(values)
    totals = np.r_[0, np.cumsum(values, dtype=float)]
    quantiles = values[(np.arange(n_levels) * 2 + 1) * len(values) // (2 * n_levels)]
    levels = (quantiles + np.linspace(values[0], values[-1], n_levels)) / 2
    for _ in range(20):
        cuts = np.searchsorted(values, (levels[:-1] + levels[1:]) / 2, side="right")
        bounds = np.unique(np.r_[0, cuts, len(values)])
        levels = np.diff(totals[bounds]) / np.diff(bounds)
    return levels


def nearest_levels(values: Array, levels: Array) -> Array:
    """The position of each value's nearest level."""
    positions, cuts = np.empty(len(values), np.uint8), (levels[:-1] + levels[1:]) / 2
    for block in split(len(values), _VALUES_PER_BLOCK):
        # Levels are few, so comparing with each beats a binary search.
        positions[block] = (values[block] > cuts[:, None]).sum(axis=0, dtype=np.uint8)
    return positions


def check_levels(
    values: Array, levels: Array, positions: Array, describe: Callable[[int], str], *, lenient: bool
) -> None:
    """Refuse ratings that are not their nearest level; if `lenient`, only warn of a stray few."""
    tolerance, misses = 1e-3 * np.diff(levels).min(), []
    for block in split(len(values), _VALUES_PER_BLOCK):
        errors = np.abs(levels.take(positions[block]) - values[block])
        misses += (block.start + np.flatnonzero(errors > tolerance)).tolist()
        if len(misses) > lenient * _most_strays(len(values)):
            raise ValueError(
                f"The rating {values[misses[0]]:g} is not one of the model's levels, "
                f"{np.array2string(levels, threshold=12)}; it is for {describe(misses[0])}. List "
                "every possible rating in `levels`."
            )
    if misses:
        _warn_of_strays(values, misses, describe, levels[0], levels[-1])


def find_cell(indptr: Array, items: Array, position: int) -> tuple[int, int]:
    """The row and column of a stored rating."""
    return int(np.searchsorted(indptr, position, side="right")) - 1, int(items[position])


def warn_if_off_scale(values: Array, low: float, high: float) -> None:
    """Warn about ratings that seem to be on another scale than the fitted one."""
    margin = (high - low) / 2
    if len(values) and (values.min() < low - margin or values.max() > high + margin):
        warnings.warn(
            f"These ratings run from {values.min():g} to {values.max():g}, but the fitted ones "
            f"from {low:g} to {high:g}. Each counts as the nearest fitted level.",
            UserWarning,
            stacklevel=4,
        )


def count_levels(ratings: Ratings, n_levels: int) -> Array:
    """How often each level occurs."""
    blocks = split(len(ratings.levels), _VALUES_PER_BLOCK)
    counts = [np.bincount(ratings.levels[block], minlength=n_levels + 1) for block in blocks]
    return np.sum(counts, axis=0)[:n_levels]


def standard_scores(levels: Array, frequencies: Array) -> Array:
    """The levels in standard deviations from the mean rating."""
    deviations = levels - frequencies @ levels
    return deviations / (np.sqrt(frequencies @ deviations**2) or 1)


def hold_out(
    ratings: Ratings, share: float, n_levels: int, rng: np.random.Generator
) -> tuple[Ratings, Ratings]:
    """The ratings to train on, and a random `share` of the known ones to validate on."""
    known = ratings.levels < n_levels
    if (n_known := np.count_nonzero(known)) < 2:
        raise ValueError("Holding ratings out needs at least 2 of them.")
    chosen, is_held = np.zeros(n_known, bool), np.zeros(len(known), bool)
    chosen[rng.choice(n_known, np.clip(round(share * n_known), 1, n_known - 1), replace=False)] = (
        True
    )
    is_held[known] = chosen
    return ratings.select(~is_held), ratings.select(is_held)


def add_withheld(ratings: Ratings, withheld: Matrix, n_items: int, n_levels: int) -> Ratings:
    """Add the nonzero cells of `withheld` as ratings of unknown level."""
    withheld = check_array(
        check_structure(gaps_as_nan(withheld), "withheld"),
        accept_sparse="csr",
        input_name="withheld",
    )
    if withheld.shape != (shape := (ratings.n_rows, n_items)):
        raise ValueError(f"withheld must have the shape of X, {shape}; got {withheld.shape}.")
    indptr, items, _ = rated_cells(withheld, keep_zeros=False)
    return overlay(
        Ratings(indptr, items, np.full(len(items), n_levels, np.uint8)), ratings, n_items
    )
