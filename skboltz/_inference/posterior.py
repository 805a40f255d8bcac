"""What a network believes about rows with NaN gaps: exact where a row allows, else approximate."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from .._networks.base import Network
from .._parallel.shards import split
from .._random import chain_keys
from .._typing import Array
from .enumeration import ExactPosterior, bit_patterns, enumeration_cost
from .importance import (
    Draws,
    count_couplings,
    distinct_rows,
    draw_unknowns,
    likely_modes,
    neighbours,
)
from .mixture import Mixture, resample
from .tempering import traverse

# An exact row then costs about as much as a few approximate ones.
_MAX_TERMS_PER_ROW = 2**16
# Rows with gaps are sampled up to the first number of couplings among their unknown units. Up to
# the second, they are sampled if mean field finds two explanations that differ by so much.
_FEW_COUPLINGS, _MANY_COUPLINGS, _DISAGREEMENT = 2**17, 2**21, 0.1
_MAX_SWEEPS, _TOLERANCE = 50, 1e-3
_N_SWEEPS = 50  # of a single chain
_N_QUENCHES, _MOST_FILLINGS = 4, 256
# All rows use the same random numbers, so that a row's result does not depend on its position.
_KEY = np.ones(1, np.uint64)


class ApproximatePosterior:
    """Importance sampling for rows with gaps, and mean field for the others and for evidence."""

    def __init__(self, network: Network, states: Array, free: Array) -> None:
        self._network, self._states, self._free = network, states, free
        if (gappy := free[:, : network.n_visible].any(axis=1, keepdims=True)).any():
            self._bases, self._chances = likely_modes(network, states, free)
            if len(self._bases) > 1:
                likeliest = expit(self._bases)[self._chances.argmax(axis=1)]
                np.copyto(states, likeliest, where=free & gappy)

    def means(self) -> Array:
        """The states, with each unknown unit at its posterior mean."""
        means, rows = self._mean_field(self._states), self._rows_to_sample()
        keys = _KEY.repeat(len(rows))
        for row, draws in zip(rows, self.draws(rows, keys, precise=True), strict=True):
            means[row, draws.units] = draws.means @ draws.weights
        return means

    def log_evidence(self) -> Array:
        """A lower bound on log p* of each row's known units."""
        return variational_bound(self._network, self._mean_field(self._states), self._free)

    def sample(self, rng: np.random.Generator) -> Array:
        """The states, with one draw of each row's gaps."""
        states, rows = self._states.copy(), self._rows_to_sample()
        for row, draws in zip(rows, self.draws(rows, chain_keys(rng, len(rows))), strict=True):
            gaps = draws.units[: len(draws.gaps)]
            states[row, gaps] = draws.gaps[:, resample(draws.weights, 1, rng)[0]]
        if len(rows := np.delete(np.arange(len(states)), rows)):
            # Mean field found one explanation only, so a chain from there will do.
            chains, keys = self._mean_field(states[rows], rows), chain_keys(rng, len(rows))
            self._network.sweep(chains, keys, _N_SWEEPS, free=self._free[rows])
            states[rows] = chains
        return states

    def modes(self, key: Array) -> Array:
        """The visible units, with the most probable filling of the gaps that a search finds."""
        network, free, n_visible = self._network, self._free, self._network.n_visible
        rounded = np.where(free, self._mean_field(self._states) > 0.5, self._states)
        starts = np.stack([rounded, *[self._states] * _N_QUENCHES])
        base, path = Mixture.uniform(network.n_units), np.geomspace(0.5, 10, _N_SWEEPS)
        keys = key.repeat(len(free))
        for states in starts[1:]:
            traverse(network, base, states, keys, path, free)
        evidence = [log_evidence(network, states[:, :n_visible]) for states in starts]
        modes = starts[np.argmax(evidence, axis=0), np.arange(len(free)), :n_visible]

        rows = self._rows_to_sample()
        keys = key.repeat(len(rows))
        for row, draws in zip(rows, self.draws(rows, keys, precise=True), strict=True):
            gaps, (fillings, counts) = free[row, :n_visible], distinct_rows(draws.gaps.T)
            _improve(network, modes[row], gaps, fillings[np.argsort(-counts)[:_MOST_FILLINGS]])
            while _improve(network, modes[row], gaps, neighbours(modes[row, gaps])):
                pass
        return modes

    def draws(self, rows: Array, keys: Array, *, precise: bool = False) -> Iterator[Draws]:
        """Weighted chains for each of these rows."""
        if len(rows):
            given = self._states[rows], self._free[rows], self._bases, self._chances[rows]
            yield from draw_unknowns(self._network, *given, keys, self._whole_rows, precise=precise)

    def _whole_rows(self, visible: Array) -> tuple[Array, Array]:
        return log_evidence(self._network, visible), posterior_means(self._network, visible)

    def _mean_field(self, start: Array, rows: Array | slice = slice(None)) -> Array:
        means = start.copy()
        self._network.mean_field(means, self._free[rows], _MAX_SWEEPS, _TOLERANCE)
        return means

    def _rows_to_sample(self) -> Array:
        network = self._network
        rows = np.flatnonzero(self._free[:, : network.n_visible].any(axis=1))
        n_couplings = count_couplings(network, self._free[rows])
        large = rows[(n_couplings > _FEW_COUPLINGS) & (n_couplings <= _MANY_COUPLINGS)]
        if len(large):
            usual = self._mean_field(self._states[large], large)
            # The second start is the second most likely mode, or the opposite of the first result.
            other = 1 - usual
            if len(self._bases) > 1:
                other = expit(self._bases)[np.argsort(self._chances[large], axis=1)[:, -2]]
            other = np.where(self._free[large], other, usual).astype(usual.dtype)
            other = self._mean_field(other, large)
            large = large[np.abs(usual - other)[:, : network.n_visible].max(axis=1) > _DISAGREEMENT]
        return np.r_[rows[n_couplings <= _FEW_COUPLINGS], large]


def variational_bound(network: Network, means: Array, free: Array) -> Array:
    """E_q[-E] + H(q), for independent free units q with these means."""
    unknown = means * free
    # SciPy's `entr` takes ten times as long.
    entropy = -sum(np.vecdot(p, np.log(np.maximum(p, 1e-30))) for p in (unknown, 1 - unknown))
    return network.negative_energy(means) + entropy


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
    """A draw of each row's gaps given its known cells, shape (n_rows, n_visible)."""
    states = np.empty(visible.shape, network.weights.dtype)
    for rows, posterior in _posteriors(network, visible):
        states[rows] = posterior.sample(rng)[:, : network.n_visible]
    return states


def posterior_mode(network: Network, visible: Array, key: Array) -> Array:
    """The most probable way to fill each row's gaps, shape (n_rows, n_visible).

    Rows with few gaps try every way. The others keep the best of some annealed and quenched chains,
    which all rows drive from the same `key`.
    """
    modes, gaps = visible.copy(), np.isnan(visible)
    n_gaps = gaps.sum(axis=1)
    few = n_gaps <= np.log2(_MAX_TERMS_PER_ROW / network.n_units)
    for row in np.flatnonzero(few & (n_gaps > 0)):
        candidates = np.tile(visible[row], (2 ** n_gaps[row], 1))
        candidates[:, gaps[row]] = bit_patterns(np.arange(len(candidates)), n_gaps[row], bool)
        modes[row] = candidates[log_evidence(network, candidates).argmax()]
    if len(rows := np.flatnonzero(~few)):
        modes[rows] = ApproximatePosterior(network, *network.start(visible[rows])).modes(key)
    return modes


def _improve(network: Network, row: Array, gaps: Array, fillings: Array) -> bool:
    """Put the most probable of `fillings` into the row's gaps if that is a gain, and say so."""
    candidates = np.tile(row, (len(fillings) + 1, 1))
    candidates[1:, gaps] = fillings
    evidence = log_evidence(network, candidates)
    evidence[0] += 1e-3
    row[:] = candidates[evidence.argmax()]
    return bool(evidence.argmax())
