"""Sweeps over units with arbitrary couplings, which must be updated one at a time.

A unit turns on when its field exceeds `threshold` times the temperature. Each chain's fields are
kept up to date, so a sweep pays only for flips.

Weights are CSR arrays. For dense weights `indices` is None and `values` the flattened matrix.
"""

from typing import Any

import numpy as np

from .._typing import Array
from .compiler import helper, kernel
from .elementary import log, sigmoid
from .noise import advance, uniform


@helper
def threshold(chance: Any, state: Any, metropolis: bool) -> Any:
    """Logistic noise for a heat-bath update; for Metropolis, exponential noise towards a flip.

    Metropolis moves faster, but in a fixed order it need not reach every state, so it only serves
    for minimising.
    """
    one = np.float32(1)
    if metropolis:
        return (one - state - state) * log(chance)
    return log(chance / (one - chance))


@helper
def _add_row(
    fields: Array, unit: int, change: Any, indptr: Array, indices: Array | None, values: Array
) -> None:
    first, last = np.uint64(indptr[unit]), np.uint64(indptr[unit + 1])
    if indices is None:
        for other in range(len(fields)):
            fields[other] += change * values[first + np.uint64(other)]
    else:
        for entry in range(first, last):
            fields[indices[entry]] += change * values[entry]


@kernel
def sweep_chains(
    states: Array,
    fields: Array,
    free: Array,
    indptr: Array,
    indices: Array | None,
    values: Array,
    base: Array,
    temperatures: Array,
    keys: Array,
    metropolis: bool,
) -> Array:
    """Sweep each row of `states` once per row of `temperatures`, keeping `fields` current.

    Only the part of a field beyond `base`, which has one row or a row per chain, is tempered.
    Returns how much each sweep raised -E - base.s, shape (n_sweeps, n_chains).
    """
    gains, thresholds = np.zeros(temperatures.shape), np.empty(states.shape[1], np.float32)
    for chain in range(len(states)):
        state, field, origin = states[chain], fields[chain], base[min(chain, len(base) - 1)]
        units = range(np.uint64(np.argmax(free[chain]) if len(state) else 0), np.uint64(len(state)))
        for sweep in range(len(temperatures)):
            salt, temperature = advance(keys, chain), temperatures[sweep, chain]
            for unit in units:
                noise = threshold(uniform(salt, unit), state[unit], metropolis)
                bar = origin[unit] + temperature * (noise - origin[unit])
                thresholds[unit] = bar if free[chain, unit] else np.float32(np.nan)
            for unit in units:
                # Both comparisons are false for a clamped unit's NaN.
                turns_on = (field[unit] > thresholds[unit]) & (state[unit] != 1)
                turns_off = (field[unit] <= thresholds[unit]) & (state[unit] != 0)
                if turns_on | turns_off:
                    change = np.float32(turns_on) - state[unit]
                    state[unit] = turns_on
                    gains[sweep, chain] += change * (field[unit] - origin[unit])
                    _add_row(field, unit, change, indptr, indices, values)
    return gains


@kernel
def relax_chains(
    states: Array,
    fields: Array,
    free: Array,
    indptr: Array,
    values: Array,
    n_sweeps: int,
    tolerance: float,
) -> None:
    """Mean field on dense weights: the same sweep, with each unit set to its mean."""
    for chain in range(len(states)):
        state, field = states[chain], fields[chain]
        for _ in range(n_sweeps):
            largest = 0.0
            for unit in range(len(state)):
                if free[chain, unit]:
                    mean = sigmoid(field[unit])
                    change = mean - state[unit]
                    state[unit], largest = mean, max(largest, abs(change))
                    _add_row(field, unit, change, indptr, None, values)
            if largest <= tolerance:
                break
