"""The rating scale: finding its levels, and placing ratings on them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._input.validation import warn
from .._parallel.shards import split
from .._typing import Array
from .matrix import Ratings

MAX_LEVELS, N_BINS = 255, 16
_VALUES_PER_BLOCK = 2**16
_LARGEST_RATING = 1e15  # sums of squares must fit in float32
# Mistyped ratings are one, or at most this share; fewer ratings than this show no scale.
_STRAY_SHARE, _FEWEST_FOR_SCALE = 0.01, 10

Describe = Callable[[int], str]  # where the rating at some position came from


def clip_strays(values: Array, describe: Describe) -> Array:
    """The ratings, with any that lie a whole scale from the rest moved to its nearest end."""
    values = _clip_to_scale(values, describe)
    for position in (values.argmin(), values.argmax()) if len(values) else ():
        if abs(float(values[position])) > _LARGEST_RATING:
            raise ValueError(
                f"The rating {values[position]:g} for {describe(int(position))} is beyond "
                f"{_LARGEST_RATING:g}. Correct it, or rescale the ratings."
            )
    return values


def _clip_to_scale(values: Array, describe: Describe) -> Array:
    if len(values) < _FEWEST_FOR_SCALE:
        return values
    sample = np.sort(values[:: len(values) // _VALUES_PER_BLOCK + 1]).astype(float)
    n_trimmed = max(int(_STRAY_SHARE * len(sample)), 1)
    bulk = sample[n_trimmed:-n_trimmed]
    if bulk[0] == bulk[-1] or max(-bulk[0], bulk[-1]) > _LARGEST_RATING:
        return values
    low, high, least, greatest = bulk[0], bulk[-1], values.min(), values.max()
    step = np.diff(np.unique(bulk)).min()
    blocks = [values[block] for block in split(len(values), _VALUES_PER_BLOCK)]
    while True:
        # Skewed ratings hide part of their scale, so it is taken to reach 0 and to have five steps.
        width = max(max(high, 0) - min(low, 0), 5 * step)
        lower, upper = min(low, 0) - width, max(high, 0) + width
        if lower < least and greatest < upper:
            return values
        parts = (part[(part > lower) & (part < upper)] for part in blocks)
        ends = [end for part in parts if len(part) for end in (part.min(), part.max())]
        if (min(ends), max(ends)) == (low, high):
            break
        low, high = float(min(ends)), float(max(ends))
    _warn_of_strays(values, np.flatnonzero((values < low) | (values > high)), describe, low, high)
    return values.clip(low, high)


def _warn_of_strays(
    values: Array, strays: Any, describe: Describe, low: float, high: float
) -> None:
    warn(
        f"{len(strays)} stray rating(s), such as {values[strays[0]]:g} for {describe(strays[0])}, "
        f"are not on the scale of the rest, from {low:g} to {high:g}. Each counts as the nearest "
        "level. Correct them, or list every possible rating in `levels`."
    )


def find_levels(values: Array, n_samples: int, limit: int) -> tuple[Array, bool]:
    """The distinct ratings and True; or, if there are more than `limit`, bins and False."""
    levels = values[:0]
    for block in split(len(values), _VALUES_PER_BLOCK):
        levels = np.union1d(levels, values[block])
        if len(levels) > limit:
            return _binned_levels(values), False
    if len(levels) < 2:
        raise ValueError(
            f"At least two different ratings are needed, but {n_samples} sample(s) hold only "
            f"{levels.tolist()}. If all that counts is whether an item was picked, use "
            "BernoulliRBM2."
        )
    return levels.astype(float), True


def _binned_levels(values: Array) -> Array:
    """Levels for a fine or continuous scale, each the mean of the values nearest to it."""
    values = np.sort(values)
    totals = np.r_[0, np.cumsum(values, dtype=float)]
    quantiles = values[(np.arange(N_BINS) * 2 + 1) * len(values) // (2 * N_BINS)]
    levels = (quantiles + np.linspace(values[0], values[-1], N_BINS)) / 2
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
    values: Array, levels: Array, positions: Array, describe: Describe, *, lenient: bool
) -> None:
    """Refuse ratings that are not their nearest level; if `lenient`, only warn of a stray few."""
    tolerance, misses = 1e-3 * np.diff(levels).min(), []
    for block in split(len(values), _VALUES_PER_BLOCK):
        errors = np.abs(levels.take(positions[block]) - values[block])
        misses += (block.start + np.flatnonzero(errors > tolerance)).tolist()
        if len(misses) > lenient * max(_STRAY_SHARE * len(values), 1):
            raise ValueError(
                f"The rating {values[misses[0]]:g} is not one of the model's levels, "
                f"{np.array2string(levels, threshold=12)}; it is for {describe(misses[0])}. List "
                "every possible rating in `levels`."
            )
    if misses:
        _warn_of_strays(values, misses, describe, levels[0], levels[-1])


def warn_if_off_scale(values: Array, low: float, high: float) -> None:
    """Warn about ratings that seem to be on another scale than the fitted one."""
    margin = (high - low) / 2
    if len(values) and (values.min() < low - margin or values.max() > high + margin):
        warn(
            f"These ratings run from {values.min():g} to {values.max():g}, but the fitted ones "
            f"from {low:g} to {high:g}. Each counts as the nearest fitted level."
        )


def count_levels(ratings: Ratings, n_levels: int) -> Array:
    """How often each level occurs."""
    blocks = split(len(ratings.levels), _VALUES_PER_BLOCK)
    counts = [np.bincount(ratings.levels[block], minlength=n_levels + 1) for block in blocks]
    return np.sum(counts, axis=0)[:n_levels]


def standard_scores(levels: Array, counts: Array) -> Array:
    """The levels in standard deviations from the mean rating."""
    frequencies = counts / counts.sum()
    deviations = levels - frequencies @ levels
    return deviations / (np.sqrt(frequencies @ deviations**2) or 1)
