"""Cooling schedules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._typing import Array

# Temperatures, as shares of what a typical and a cheap flip cost in a local minimum.
_MELTING, _FREEZING = 0.28, 0.085
# Depths are of one scale if their RMS is within these multiples of their median and first decile.
# Those of the Gset graphs and the bqp instances are.
_OVER_MEDIAN, _OVER_DECILE = 2.5, 10


class Range(NamedTuple):
    """Temperatures to pass through, and their weight in sharing out the sweeps."""

    hot: float
    cold: float
    weight: float = 1.0


def temperature_ranges(depths: Array, unit: float) -> list[Range]:
    """A range for each scale among the costs of flips in local minima, the hottest first."""
    depths, ranges = np.sort(depths), []
    while len(depths):
        median, decile = depths[len(depths) // 2], depths[len(depths) // 10]
        is_one_scale = _rms(depths) <= min(_OVER_MEDIAN * median, _OVER_DECILE * decile)
        scale = depths if is_one_scale else depths[depths >= depths[-1] / 4]
        hot = _MELTING * _rms(scale)
        cold = min(_FREEZING * float(scale[len(scale) // 10]), hot)
        # The root gives a few flips of another scale enough sweeps, at little cost to the many.
        ranges.append(Range(hot * unit, cold * unit, len(scale) ** 0.5))
        # The quench settles the tail just below a range.
        depths = depths[depths < (cold / 8 if is_one_scale else scale[0])]
    return ranges


def cooling_schedule(kind: str, ranges: Sequence[Range], n_sweeps: int, *, quench: bool) -> Array:
    """Falling temperatures that cover each range; with `quench`, the last few are zero."""
    n_quench = min(-(-n_sweeps // 10), 3) if quench else 0
    weights = np.cumsum([0, *(weight for *_, weight in ranges)])
    counts = np.diff(np.round((n_sweeps - n_quench) * weights / weights[-1]).astype(int))
    parts = [
        interpolate(kind, hot, cold, n) for (hot, cold, _), n in zip(ranges, counts, strict=True)
    ]
    return -np.sort(-np.concatenate([*parts, np.zeros(n_quench)]))


def interpolate(kind: str, hot: float, cold: float, n_sweeps: int) -> Array:
    """Values from `hot` to `cold`: temperatures, or for a named kind also their inverses."""
    if kind != "auto":
        return (np.geomspace if kind == "geometric" else np.linspace)(hot, cold, n_sweeps)
    # Linear over a tenfold range, and nearer to geometric over a wider one.
    progress, ratio = np.linspace(0, 1, n_sweeps), max(cold / hot, 0.1)
    return hot * (1 - progress * (1 - ratio)) * (cold / hot / ratio) ** progress


def _rms(ascending: Array) -> float:
    return float(ascending[-1] * np.sqrt(np.mean((ascending / ascending[-1]) ** 2)))
