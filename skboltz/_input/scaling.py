"""The map between users' values and probabilities, applied to a block of rows at a time."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._parallel.shards import Team, split
from .._typing import Array, Matrix
from .validation import check_magnitude

_CELLS_PER_BLOCK = 2**18
_LARGEST_VALUE = 1e30  # a range must fit in float32
_UNIT_RANGE = np.array([[0.0], [1.0]])


def column_extremes(X: Matrix) -> Array:
    """Each column's lowest and highest value, shape (2, n_columns); NaN where it has none."""
    if sparse.issparse(X):
        extremes = np.full((2, X.shape[1]), np.nan)
        extremes[:, np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]] = 0
        values = X.data.astype(float)
        np.fmin.at(extremes[0], X.indices, values)
        np.fmax.at(extremes[1], X.indices, values)
    else:
        extremes = np.array([np.fmin.reduce(X), np.fmax.reduce(X)], float)
    check_magnitude("X", extremes, _LARGEST_VALUE)
    return extremes


def survey(X: Matrix, team: Team) -> Array:
    """`column_extremes` in bounded memory."""
    # A stored value of a sparse matrix takes several temporary arrays.
    cells_per_row = max(X.size // X.shape[0], 1) * (8 if sparse.issparse(X) else 1)
    blocks = split(X.shape[0], max(_CELLS_PER_BLOCK // cells_per_row, X.shape[1] // 16))
    return merge_extremes(team.map(lambda rows: column_extremes(X[rows]), blocks))


def merge_extremes(parts: list[Array]) -> Array:
    """The extremes over several blocks of rows."""
    return column_extremes(np.vstack(parts))


def range_from_extremes(extremes: Array) -> Array:
    """The values that count as 0 and 1 in each column: its own extremes if it leaves [0, 1]."""
    low, high = extremes
    stretched = ((low < 0) | (high > 1)) & (low < high)
    return np.where(stretched, extremes, [np.fmin(low, 0), np.fmax(high, 1)])


def fit_range(model: Any, X: Matrix, state: dict[str, Any], team: Team, *, resume: bool) -> Array:
    """The model's `input_range_` once it has seen X. `state` keeps the extremes seen so far."""
    extremes = survey(X, team)
    if not isinstance(model.input_range, str):
        bounds = np.outer(model.input_range, np.ones(extremes.shape[1]))
    elif resume and is_other_scale(extremes, model.input_range_):
        bounds = model.input_range_
    else:
        # A stream's range widens to what one fit on all of it would find.
        state["extremes"] = merge_extremes([state.get("extremes", extremes), extremes])
        bounds = range_from_extremes(state["extremes"])
    warn_about_range(extremes, bounds)
    return bounds


def is_unit_range(bounds: Array) -> bool:
    """Whether values are probabilities as they stand."""
    return not np.count_nonzero(bounds != _UNIT_RANGE)


def to_input_scale(probabilities: Array, bounds: Array) -> Array:
    """Map probabilities back onto the users' scale."""
    if is_unit_range(bounds):
        return probabilities
    low, high = bounds.astype(probabilities.dtype)
    return low * (1 - probabilities) + high * probabilities


def is_other_scale(extremes: Array, bounds: Array) -> bool:
    """Whether values overshoot the range of the whole table by more than its width."""
    return bool(_overshoots(extremes, bounds.min(), bounds.max()).any())


def _overshoots(extremes: Array, low: Array, high: Array) -> Array:
    width = high - low
    return (extremes[0] <= low - width) | (extremes[1] > high + width)


class UnitRows:
    """Rows of X as probabilities with NaN gaps. X is never changed, nor converted as a whole."""

    def __init__(self, X: Matrix, bounds: Array, dtype: type) -> None:
        self._X, self._bounds, self._dtype = X, bounds, dtype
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
        warnings.warn(
            f"X has values in [{seen.min():g}, {seen.max():g}] in columns whose fitted range is "
            f"[{fitted.min():g}, {fitted.max():g}]; they are clipped. Scale X like the training "
            "data, or fit with an input_range that covers it.",
            UserWarning,
            stacklevel=3,
        )
