"""What a network believes about rows with NaN gaps: exact where a row allows, else approximate."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import entr

from .._networks.base import Network
from .._parallel.shards import split
from .._random import chain_keys
from .._typing import Array
from .enumeration import ExactPosterior, bit_patterns, enumeration_cost
from .tempering import annealing_path, traverse

# An exact row then costs about as much as a few approximate ones.
_MAX_TERMS_PER_ROW = 2**16
_MAX_SWEEPS, _TOLERANCE = 50, 1e-3
_ANNEALING_STEPS = 100
_N_MODE_READS = 4


class ApproximatePosterior:
    """Mean field for means and evidence, and clamped annealing for samples. Answers only once."""

    def __init__(self, network: Network, states: Array, free: Array) -> None:
        self._network, self._states, self._free = network, states, free

    def means(self) -> Array:
        """The states, with each unknown unit at its mean-field value."""
        self._network.mean_field(self._states, self._free, _MAX_SWEEPS, _TOLERANCE)
        return self._states

    def log_evidence(self) -> Array:
        """A lower bound on log p* of each row's known units."""
        return variational_bound(self._network, self.means(), self._free)

    def sample(self, rng: np.random.Generator) -> Array:
        """One draw of the states for each row."""
        states = self._states
        path = np.r_[annealing_path(_ANNEALING_STEPS), np.ones(_ANNEALING_STEPS)]
        traverse(self._network, states, chain_keys(rng, len(states)), path, self._free)
        return states


def variational_bound(network: Network, means: Array, free: Array) -> Array:
    """E_q[-E] + H(q), for independent free units q with these means."""
    unknown = means * free
    return network.negative_energy(means) + (entr(unknown) + entr(1 - unknown)).sum(axis=1)


def is_exact(network: Network, free: Array) -> Array:
    """Which rows have so few unknown units that their posterior is enumerated."""
    return enumeration_cost(network, free) <= _MAX_TERMS_PER_ROW


def _posteriors(
    network: Network, visible: Array
) -> Iterator[tuple[Array | slice, ExactPosterior | ApproximatePosterior]]:
    """Groups of rows that can be treated together, each with its posterior."""
    states, free = network.start(visible)
    exact = is_exact(network, free)
    if not exact.any():
        yield slice(None), ApproximatePosterior(network, states, free)
        return
    if len(rows := np.flatnonzero(~exact)):
        yield rows, ApproximatePosterior(network, states[rows], free[rows])
    for group in _rows_by_pattern(free, np.flatnonzero(exact)):
        cost = enumeration_cost(network, free[group[:1]])[0] if len(group) > 16 else 1
        for part in split(len(group), int(16 * _MAX_TERMS_PER_ROW / cost)):
            rows = group[part]
            yield rows, ExactPosterior(network, states[rows], free[rows[0]])


def _rows_by_pattern(free: Array, rows: Array) -> list[Array]:
    patterns, groups = np.packbits(free, axis=1)[rows], defaultdict(list)
    if (patterns == patterns[0]).all():
        return [rows]
    for row, pattern in zip(rows.tolist(), patterns, strict=True):
        groups[pattern.tobytes()].append(row)
    return [np.array(group) for group in groups.values()]


def posterior_means(network: Network, visible: Array) -> Array:
    """The mean of every unit given each row's known cells, shape (n_rows, n_units)."""
    means = np.empty((len(visible), network.n_units), network.weights.dtype)
    for rows, posterior in _posteriors(network, visible):
        if isinstance(rows, slice):
            return posterior.means()
        means[rows] = posterior.means()
    return means


def log_evidence(network: Network, visible: Array) -> Array:
    """log p* of each row's known cells, or a lower bound on it."""
    evidence = np.empty(len(visible))
    for rows, posterior in _posteriors(network, visible):
        evidence[rows] = posterior.log_evidence()
    return evidence


def posterior_sample(network: Network, visible: Array, rng: np.random.Generator) -> Array:
    """A draw of every unit given each row's known cells, shape (n_rows, n_units)."""
    states = np.empty((len(visible), network.n_units), network.weights.dtype)
    for rows, posterior in _posteriors(network, visible):
        states[rows] = posterior.sample(rng)
    return states


def posterior_mode(network: Network, visible: Array, key: Array) -> Array:
    """The most probable way to fill each row's gaps, shape (n_rows, n_visible).

    Rows with few gaps try every way. The others keep the best of a few quenched chains, which all
    rows drive from the same `key`, so that a row's result does not depend on its position.
    """
    modes, gaps = visible.copy(), np.isnan(visible)
    n_gaps = gaps.sum(axis=1)
    few = n_gaps <= np.log2(_MAX_TERMS_PER_ROW / network.n_units)
    for row in np.flatnonzero(few & (n_gaps > 0)):
        candidates = np.tile(visible[row], (2 ** n_gaps[row], 1))
        candidates[:, gaps[row]] = bit_patterns(np.arange(len(candidates)), n_gaps[row], bool)
        modes[row] = candidates[log_evidence(network, candidates).argmax()]
    if len(rows := np.flatnonzero(~few)):
        candidates = _quenched_completions(network, visible[rows], key)
        evidence = [log_evidence(network, candidate) for candidate in candidates]
        modes[rows] = candidates[np.argmax(evidence, axis=0), np.arange(len(rows))]
    return modes


def _quenched_completions(network: Network, visible: Array, key: Array) -> Array:
    """Shape (n_candidates, n_rows, n_visible); the first is the rounded mean."""
    start, free = network.start(visible)
    candidates = [np.where(free, posterior_means(network, visible) > 0.5, start)]
    keys, path = np.repeat(key, len(visible)), np.geomspace(0.5, 10, _ANNEALING_STEPS // 2)
    for _ in range(_N_MODE_READS):
        candidates.append(start.copy())
        traverse(network, candidates[-1], keys, path, free, np.zeros_like(network.biases))
    return np.stack(candidates)[..., : network.n_visible]
