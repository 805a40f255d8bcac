"""The map between users' values and probabilities, applied to a block of rows at a time."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._parallel.shards import Team
from .._training.state import BinaryState
from .._typing import Array, Matrix
from .columns import UNIT_RANGE, histogram, sample_rows, warn_about_measurements, without_strays
from .extremes import column_extremes, is_outside, merge_extremes, survey
from .validation import warn

# A model keeps a histogram of this much of each column, to judge a stream's later chunks by.
_KEPT_ROWS, _KEPT_CELLS = 200, 2**15
_YOUNG_ROWS = 30  # fewer may hide a stray
# Up to the size of iris, on which scikit-learn checks its estimators, a table counts as a trial.
_TRIAL_ROWS = 150


def range_from_extremes(extremes: Array) -> Array:
    """The values that count as 0 and 1 in each column: its own extremes if it leaves [0, 1]."""
    if (np.abs(extremes) == 1).all() and (extremes < 0).any():
        return np.outer([-1, 1], np.ones(extremes.shape[1]))  # spins, even those that never flip
    return np.where(is_outside(extremes, UNIT_RANGE).any(axis=0), extremes, UNIT_RANGE)


def _with_width(bounds: Array) -> Array:
    """Bounds to divide by: those of a constant column are stretched to take in [0, 1]."""
    low, high = bounds
    varies = low < high
    return bounds if varies.all() else np.where(varies, bounds, [low.clip(max=0), high.clip(1)])


def fit_range(
    model: Any, X: Matrix, state: BinaryState, team: Team, *, resume: bool, streaming: bool = False
) -> Array:
    """The model's `input_range_` once it has seen X. `state` keeps what earlier chunks showed."""
    extremes = survey(X, team)
    if not isinstance(model.input_range, str):
        bounds = np.outer(model.input_range, np.ones(extremes.shape[1]))
        warn_about_range(extremes, bounds)
        return bounds
    names = getattr(model, "feature_names_in_", None)
    ordinary, kept, n_rows = _learn_columns(X, extremes, state, team, names, streaming)
    if resume:
        fitted, seen = _with_width(model.input_range_), state.extremes
        # A column that has been constant has no scale to depart from.
        judged = ordinary if seen is None else np.where(seen[0] == seen[1], np.nan, ordinary)
        if is_other_scale(judged, fitted):
            warn_about_range(extremes, fitted)
            return model.input_range_
    # A stream's range widens to what one fit on all of it would find.
    state.extremes, state.column_values, state.n_surveyed = ordinary, kept, n_rows
    return range_from_extremes(ordinary)


def _learn_columns(
    X: Matrix, extremes: Array, state: BinaryState, team: Team, names: Any, streaming: bool
) -> tuple[Array, Array, int]:
    """The columns' ordinary extremes, their histograms, and the number of rows so far."""
    unknown = np.full_like(extremes, np.nan)
    known = unknown if state.extremes is None else state.extremes
    before = kept = unknown[:0] if state.column_values is None else state.column_values
    n_before = state.n_rows if state.n_surveyed is None else state.n_surveyed
    n_rows, ordinary = n_before + X.shape[0], merge_extremes([known, extremes])
    is_unit = not is_outside(ordinary, UNIT_RANGE).any()
    is_filling = n_before <= len(kept) and (streaming or not is_unit)
    if is_filling or not (is_unit or np.array_equal(ordinary, known, equal_nan=True)):
        sample = np.vstack([kept, sample_rows(X)])
        if not is_unit:
            # A stray among the first few values can still be found out.
            is_young = is_filling and n_before < _YOUNG_ROWS
            earlier, trusted = (np.vstack([kept, unknown]), unknown) if is_young else (known, known)
            ordinary = without_strays(X, kept, sample, extremes, earlier, trusted, team, names)
        if is_filling:
            sample = sample_rows(sample, _KEPT_ROWS, _KEPT_CELLS)
            # Should an extreme prove a stray, the value next to it takes its place.
            kept = histogram(sample, ordinary, n_spare=int(streaming and n_rows < _YOUNG_ROWS))
    if not is_unit and n_before <= _TRIAL_ROWS < n_rows:
        warn_about_measurements(np.vstack([before, sample_rows(X)]), ordinary, names)
    return ordinary, kept, n_rows


def is_unit_range(bounds: Array) -> bool:
    """Whether values are probabilities as they stand."""
    return not np.count_nonzero(bounds != UNIT_RANGE)


def to_input_scale(probabilities: Array, bounds: Array) -> Array:
    """Map probabilities back onto the users' scale."""
    if is_unit_range(bounds):
        return probabilities
    low, high = bounds.astype(probabilities.dtype)
    # Rounding must not move a constant column.
    return np.where(low < high, low * (1 - probabilities) + high * probabilities, low)


def is_other_scale(extremes: Array, bounds: Array) -> bool:
    """Whether values overshoot the range of the whole table by more than its width."""
    return bool(_overshoots(extremes, bounds.min(), bounds.max()).any())


def _overshoots(extremes: Array, low: Array, high: Array) -> Array:
    width = high - low
    return (extremes[0] <= low - width) | (extremes[1] > high + width)


class UnitRows:
    """Rows of X as probabilities with NaN gaps. X is never changed, nor converted as a whole."""

    def __init__(self, X: Matrix, bounds: Array, dtype: type) -> None:
        self._X, self._bounds, self._dtype = X, _with_width(bounds), dtype
        self._is_unit = is_unit_range(bounds)
        self._extremes_seen: list[Array] | None = None

    @cached_property
    def compact_width(self) -> int:
        """How many values `take_compact` holds for an average row."""
        X = self._X
        if sparse.issparse(X) and not self._bounds[0].any() and not np.isnan(X.data.max(initial=0)):
            return max(X.nnz // X.shape[0], 1)
        return int(X.shape[1])

    def watch(self) -> None:
        """From now on check the rows taken, for `warn_about_range`."""
        self._extremes_seen = []

    def take(self, rows: Array | slice) -> Array:
        """These rows, dense."""
        block, _ = self.take_compact(rows)
        return block.toarray() if sparse.issparse(block) else block

    def take_compact(self, rows: Array | slice) -> tuple[Matrix, bool]:
        """These rows, still sparse if they can be, and whether they have gaps."""
        block = self._X[rows]
        values = block.data if sparse.issparse(block) else block
        least, greatest = values.min(initial=0), values.max(initial=0)
        if self._is_unit and least >= 0 and greatest <= 1:
            return block.astype(self._dtype, copy=False), False
        if self._extremes_seen is not None:
            self._extremes_seen.append(column_extremes(block))

        has_gaps = bool(np.isnan(greatest))
        low, high = self._bounds
        if not sparse.issparse(block):
            return self._rescale(block, low, high), has_gaps
        if has_gaps or low.any():
            return self._rescale(block.toarray(), low, high), has_gaps
        values = self._rescale(values, low[block.indices], high[block.indices])
        return sparse.csr_array((values, block.indices, block.indptr), block.shape), False

    def _rescale(self, values: Array, low: Array, high: Array) -> Array:
        scaled = np.subtract(values, low, order="C")
        width = high - low
        np.minimum(np.maximum(scaled, 0, out=scaled), width, out=scaled)
        scaled /= width
        return scaled.astype(self._dtype, copy=False)

    def warn_about_range(self) -> None:
        """Warn if the rows taken were on another scale than the fitted one."""
        if self._extremes_seen:
            warn_about_range(merge_extremes(self._extremes_seen), self._bounds)


def warn_about_range(extremes: Array, bounds: Array) -> None:
    """Warn if values lie grossly outside the range. A few rare columns doing so is normal."""
    columns = _overshoots(extremes, *bounds)
    if is_other_scale(extremes, bounds) or columns.mean() > 0.25:
        seen, fitted = extremes[:, columns], bounds[:, columns]
        warn(
            f"X has values in [{seen.min():g}, {seen.max():g}] in columns whose fitted range is "
            f"[{fitted.min():g}, {fitted.max():g}]; they are clipped. Scale X like the training "
            "data, or fit with an input_range that covers it."
        )
