"""What a table's columns hold besides binary data: stray values and measurements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._parallel.shards import Team, split
from .._typing import Array, Matrix
from .extremes import (
    CELLS_PER_BLOCK,
    column_extremes,
    is_outside,
    merge_extremes,
    row_blocks,
    survey,
)
from .validation import warn

UNIT_RANGE = np.array([[0.0], [1.0]])
_SAMPLE_ROWS = 1000
# A stray is this many times as far from its column's median as any ordinary value: the first where
# the column shows its scale well, the second where it has few values or a long tail. These and the
# numbers of values that each needs flag nothing in MNIST, the digits, Poisson counts and wine.
_RATIO, _CAUTIOUS_RATIO = 5, 50
_SUPPORT, _CAUTIOUS_SUPPORT = 15, 5
_STRAY_SHARE = 0.05
_FEW = 3  # so many odd values are few even in a column with hardly any ones
_N_BINS = 8
_FEWEST_ALIKE = 16  # columns that make an image, or a table of counts


def _pick_rows(n_rows: int, most_rows: int) -> Array:
    if n_rows <= most_rows:
        return np.arange(n_rows)
    # Evenly spaced rows could fall in step with a pattern in the table.
    return np.sort(np.random.default_rng(0).choice(n_rows, most_rows, replace=False))


def sample_rows(
    X: Matrix, most_rows: int = _SAMPLE_ROWS, most_cells: int = CELLS_PER_BLOCK
) -> Array:
    """A dense float64 sample of the rows, always the same for one shape."""
    size = min(most_rows, max(most_cells // X.shape[1], 1))
    X = X[_pick_rows(X.shape[0], size)] if size < X.shape[0] else X
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def _ranked(ordered: Array, ranks: Array) -> Array:
    return ordered[ranks.clip(0, len(ordered) - 1), np.arange(ordered.shape[1])]


def histogram(sample: Array, extremes: Array, n_spare: int) -> Array:
    """Each column sorted and moved to the centres of a few bins, to keep users' values private.

    The ends stay, with `n_spare` values next to each; so do 0, 1 and 2, for `unit_fences`.
    """
    values = np.sort(np.where(is_outside(sample, extremes), np.nan, sample), axis=0)
    last = np.count_nonzero(~np.isnan(values), axis=0) - 1
    low, high = extremes
    if n_spare:
        low, high = values[min(n_spare, len(values) - 1)], _ranked(values, last - n_spare)
    width = np.where(low < high, high - low, 1) / _N_BINS
    centres = low + (np.floor((values - low) / width) + 0.5) * width
    centres = np.where(values == values.round(), centres.round(), centres)
    is_binned = (values > low) & (values < high) & (values != 0) & (values != 1) & (values != 2)
    return np.where(is_binned, centres, values)


def _tally(X: Matrix) -> Array:
    """How many values of each column are 0, 1, 2 and known, in a sample that stays sparse."""
    rows, tally = _pick_rows(X.shape[0], _SAMPLE_ROWS), np.zeros((4, X.shape[1]), int)
    for part in split(len(rows), row_blocks(X)[0].stop):
        block = X[rows[part]]
        values = block.data if sparse.issparse(block) else block
        for counts, found in zip(
            tally, (values != 0, values == 1, values == 2, np.isnan(values)), strict=True
        ):
            if sparse.issparse(block):
                counts += np.bincount(block.indices[found], minlength=len(counts))
            else:
                counts += found.sum(axis=0, dtype=np.uint16)
    tally[[0, 3]] = len(rows) - tally[[0, 3]]
    return tally


def unit_fences(X: Matrix, kept: Array, sample: Array, extremes: Array) -> Array:
    """Fences at 0 and 1, or NaN, for columns that only a few values take out of that interval."""
    leaves = is_outside(extremes, UNIT_RANGE).any(axis=0)
    zeros, ones, twos, n_known = _tally(X) + (_tally(kept) if len(kept) else 0)
    others, rarer = np.maximum(n_known - zeros - ones, leaves), np.minimum(zeros, ones)
    has_few = (others <= np.maximum(_STRAY_SHARE * rarer, _FEW)) & (zeros > 0)
    has_few &= n_known >= 2 * _SUPPORT * others
    # Columns with few ones show together that they are binary.
    is_shared = others[has_few].sum() <= _STRAY_SHARE * rarer[has_few].sum()
    is_binary = has_few & ((rarer >= _SUPPORT) | is_shared)
    # Rare counts look binary too, but they come with 2s: ones^2 / (2 zeros) of them, or more.
    has_counts = np.maximum(twos, extremes[1] == 2)[(zeros > ones) & (ones >= twos)].sum() > 1
    may_count = (has_counts | (extremes[1] == 2)) & (ones**2 < 2 * zeros * _SUPPORT * others)
    is_fenced = np.array([is_binary, is_binary & ~may_count])
    # If a single value is all that keeps the table within [0, 1], its column need not be binary.
    if np.count_nonzero(leaves) == 1 and np.count_nonzero(is_outside(sample, UNIT_RANGE)) <= 1:
        is_fenced |= leaves & (np.count_nonzero(~np.isnan(sample), axis=0) >= 2 * _SUPPORT)
    return np.where(is_fenced, UNIT_RANGE, np.nan)


def _n_ordinary(n_values: Any) -> Any:
    """How many of so many values cannot be strays."""
    return n_values - np.ceil(_STRAY_SHARE * n_values).astype(int)


def find_fences(
    sample: Array, extremes: Array, trusted: Array, within: Callable[[Array], Array]
) -> Array:
    """The limits beyond which a value is a stray, shape (2, n_columns).

    They start around the bulk of the `sample` and the `trusted` extremes, and move out until they
    meet a wide gap, so that a long tail stays inside. `within(fences)` gives the data's extremes
    inside some fences.
    """
    n_known = np.count_nonzero(~np.isnan(sample), axis=0)
    centre = _ranked(np.sort(sample, axis=0), (n_known - 1) // 2)
    distances = np.sort(np.abs(sample - centre), axis=0)
    n_central = np.count_nonzero(distances == 0, axis=0)
    support = n_known - n_central
    bulk = _ranked(distances, _n_ordinary(n_known) - 1)
    usual = _ranked(distances, (n_central + n_known - 1) // 2)
    bulk = np.where(support >= _CAUTIOUS_SUPPORT, np.fmax(bulk, usual), bulk)
    farthest = _ranked(distances, n_central + _n_ordinary(support) - 1)
    is_two_valued = _ranked(distances, n_central) == farthest
    is_spread = (support > n_central) & ~is_two_valued
    is_firm = (support >= _SUPPORT) & (is_spread | is_two_valued)
    ratio = np.select([is_firm, support >= _CAUTIOUS_SUPPORT], [_RATIO, _CAUTIOUS_RATIO], np.nan)

    # Columns that mostly hold one value, such as rare pixels or words, show their scale together.
    is_pooled = ~is_spread & (n_known >= _CAUTIOUS_SUPPORT)
    pool = distances[:, is_pooled]
    pool = np.sort(pool[pool > 0])
    pooled = pool[_n_ordinary(len(pool)) - 1] if len(pool) >= _CAUTIOUS_SUPPORT else np.nan
    is_pooled &= bulk <= _RATIO * pooled

    def fences_around(inner: Array) -> Array:
        reach = np.fmax(bulk, np.fmax.reduce(np.abs(inner - centre)))
        shared = np.where(is_pooled, _RATIO * reach[is_pooled].max(initial=pooled), np.nan)
        radius = np.fmin(ratio * reach, shared)
        return np.array([centre - radius, centre + radius])

    fences = fences_around(trusted)
    while is_outside(extremes, fences).any():
        wider = fences_around(merge_extremes([trusted, within(fences)]))
        if not is_outside(wider, fences).any():
            break
        fences = wider
    return fences


def without_strays(
    X: Matrix,
    kept: Array,
    sample: Array,
    extremes: Array,
    earlier: Array,
    trusted: Array,
    team: Team,
    names: Any,
) -> Array:
    """The extremes of X and of the `earlier` values, leaving out strays and warning of them."""
    everything = merge_extremes([extremes, earlier])

    def within(fences: Array, rows: Array | None = None) -> Array:
        return merge_extremes([survey(X, team, fences, rows), column_extremes(earlier, fences)])

    fences = find_fences(sample, everything, trusted, within)
    leaves = is_outside(everything, UNIT_RANGE).any(axis=0)
    if (is_new := leaves & ~is_outside(trusted, UNIT_RANGE).any(axis=0)).any():
        unit = unit_fences(X, kept, sample, everything)
        # A stream's column that has been constant has shown no scale yet.
        unit[:, trusted[0] == trusted[1]] += [[-_RATIO], [_RATIO - 1]]
        fences = np.where(is_new & ~np.isnan(unit), unit, fences)
    # Values from 0 to 1 are read as they stand, so among themselves they distort nothing.
    fences[:, ~leaves] = np.nan
    if not is_outside(everything, fences).any():
        return everything
    columns = np.flatnonzero(is_outside(extremes, fences).any(axis=0))
    if not len(columns):
        return within(fences)

    def strays_in(rows: slice) -> Array:
        block = X[rows][:, columns]
        return is_outside(block.toarray() if sparse.issparse(block) else block, fences[:, columns])

    counts = np.concatenate(team.map(lambda rows: strays_in(rows).sum(axis=1), row_blocks(X)))
    row = int(np.argmax(counts))
    column = columns[strays_in(slice(row, row + 1)).argmax()]
    warn(
        f"X has {counts.sum()} stray value(s), far from the rest of their column, such as "
        f"{X[row, column]:g} in row {row}, column {_label(names, column)}. They are clipped to the "
        "range of the rest. Correct them, write NaN if they are unknown, or set input_range."
    )
    # A rare row with several strays is on another scale as a whole.
    is_off = counts > 1
    return within(fences, ~is_off if is_off.sum() <= max(len(counts) // 100, 1) else None)


def warn_about_measurements(sample: Array, extremes: Array, names: Any) -> None:
    """Name the columns that leave [0, 1] and mostly lie between their ends."""
    low, high = extremes
    n_between = np.count_nonzero((sample > low) & (sample < high), axis=0)
    is_graded = 2 * n_between > np.count_nonzero(~np.isnan(sample), axis=0)
    leaves = is_outside(extremes, UNIT_RANGE).any(axis=0)
    is_count = (low >= 0) & ~(sample % 1 > 0).any(axis=0)
    found = is_graded & leaves
    if np.count_nonzero(is_count & leaves & ~is_graded) >= max(found.sum(), _FEWEST_ALIKE):
        found &= ~is_count  # the common words among sparse counts
    if found.any() and np.count_nonzero(varies := low < high) >= _FEWEST_ALIKE:
        # Grey pixels span much the same range, in bytes or from one value for black.
        bottom, top = np.quantile(low[varies], 0.1), np.quantile(high[varies], 0.9)
        is_pixel = (is_count & (high <= 255)) | (np.mean(low[varies] == bottom) > 0.5)
        if 2 * np.median((high - low)[varies]) >= (width := top - bottom):
            found &= ~(is_pixel & (low >= bottom - width) & (high <= top + width))
    if len(columns := np.flatnonzero(found)):
        listed = ", ".join(_label(names, column) for column in columns[:20])
        warn(
            f"X seems to hold measurements in {len(columns)} column(s): {listed}"
            f"{', ...' * (len(columns) > 20)}. A binary model reads each value as a probability "
            "over its column's range, which keeps little of its structure. One-hot encode them, "
            "for example with KBinsDiscretizer, or set input_range if they are intensities."
        )


def _label(names: Sequence[str] | None, column: int) -> str:
    return str(column) if names is None else repr(names[column])
