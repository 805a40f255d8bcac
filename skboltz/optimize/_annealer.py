"""Simulated annealing of many reads of one energy."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from .._kernels.graph import sweep_chains
from .._kernels.layout import aligned_zeros
from .._parallel.shards import Team, even_slices, split
from .._random import chain_keys
from .._typing import Array, Matrix
from ._kernels import N_LANES, move_costs, sweep_lanes, sweep_moves
from ._moves import single_flips, with_cluster_flips
from ._schedule import Range, temperature_ranges

_NANOSECONDS_PER_STAGE = 2e8  # between two chances to interrupt
# Up to this ratio of large to small coefficients, float32 keeps two digits of the small ones.
_FLOAT32_SPREAD = 1e5


class Annealer:
    """Metropolis or heat-bath sweeps on E(s) = -s'Ws / 2 - b's.

    The sweeps run on the energy divided by its largest coefficient, so that the unit of energy does
    not matter. With `clusters`, strongly coupled units are also offered a flip together.
    """

    def __init__(
        self,
        weights: Matrix,
        biases: Array,
        *,
        clusters: bool,
        metropolis: bool = True,
        random_order: bool = False,
        keep_ties: bool = False,
    ) -> None:
        """`keep_ties` leaves a unit alone at temperature 0 if flipping it costs nothing."""
        self.n_units = len(biases)
        self._metropolis, self._random_order = metropolis, random_order
        indptr, indices, values = _sparse_rows(weights)
        largest = max(np.abs(values).max(initial=0), np.abs(biases).max(initial=0))
        self._scale = float(largest) or 1.0
        singles = single_flips(indptr, indices, values, biases, self._scale)
        self.moves = with_cluster_flips(singles) if clusters else singles

        values, biases = values / self._scale, biases / self._scale
        coefficients = values, biases[np.abs(biases) > singles.term_sizes()[2]], singles.fields
        is_wide = min(map(_small_size, coefficients)) < 1 / _FLOAT32_SPREAD
        self._is_general = is_wide or random_order or keep_ties or self.moves is not singles
        if not self._is_general:
            self._lay_out(indptr, indices, values.astype(np.float32), biases.astype(np.float32))

    def _lay_out(self, indptr: Array, indices: Array, values: Array, biases: Array) -> None:
        """The weights as the float32 loops take them."""
        n_units, self._biases = self.n_units, biases
        self._sparse_rows = indptr.astype(np.int64), indices.astype(np.uint32), values

        # Nanoseconds to update a unit, if about one update in eight is a flip.
        degree = len(values) / max(n_units, 1)
        self._lanes_cost, self._chain_cost = 8 + 1.2 * degree, 3 + min(degree, n_units / 12) / 10
        if degree > n_units / 12:
            # Rows of whole vectors spare each flip a scalar remainder loop.
            self._weights = aligned_zeros(n_units, n_units + -n_units % N_LANES)
            self._weights[np.arange(n_units).repeat(np.diff(indptr)), indices] = values
            self._biases = np.pad(self._biases, (0, -n_units % N_LANES))
            row_starts = np.arange(n_units + 1) * len(self._biases)
            self._chain_rows: tuple[Array, Any, Array] = (row_starts, None, self._weights.ravel())
        else:
            self._weights = sparse.csr_array((values, indices, indptr), (n_units, n_units))
            self._chain_rows = self._sparse_rows

    def run(
        self, states: Array, temperatures: Array, rng: np.random.Generator, team: Team
    ) -> Array:
        """Anneal float32 `states` in place. Returns the fall in their mean energy in each sweep."""
        keys = chain_keys(rng, len(states))
        falls = self._run(states, keys, temperatures, team, *self._plan(len(states)))
        return falls * self._scale / len(states)

    def run_in_order(
        self, states: Array, temperatures: Array, rng: np.random.Generator, team: Team
    ) -> Iterator[int]:
        """As `run`, but a few reads at a time. Yields each read's number when it is finished."""
        keys, (sweep, cost, shards) = chain_keys(rng, len(states)), self._plan(len(states))
        for reads in shards:
            self._run(states, keys, temperatures, team, sweep, cost, [reads])
            yield from range(reads.start, reads.stop)

    def _plan(self, n_reads: int) -> tuple[Callable[..., Any], float, list[slice]]:
        """The loop to use, its nanoseconds for a sweep of one shard, and the shards of reads."""
        if self._is_general:
            # The reads of a shard share their order of moves.
            shards = split(n_reads, 1 if self._random_order else 32)
            n_terms = len(self.moves.couplings) + 4 * len(self.moves.members)
            return Annealer._sweep_moves, n_terms * (2 + shards[0].stop / 4), shards
        if self._prefers_lanes(n_reads):
            shards = list(even_slices(n_reads, -(-n_reads // N_LANES)))
            return Annealer._sweep_lanes, self._lanes_cost * self.n_units, shards
        return Annealer._sweep_chains, 8 * self._chain_cost * self.n_units, split(n_reads, 8)

    def _prefers_lanes(self, n_reads: int) -> bool:
        return -(-n_reads // N_LANES) * self._lanes_cost < n_reads * self._chain_cost

    def _run(
        self,
        states: Array,
        keys: Array,
        temperatures: Array,
        team: Team,
        sweep: Callable[..., Any],
        cost: float,
        shards: list[slice],
    ) -> Array:
        # Everything melts long before this cap, which keeps the products in float32 finite.
        reduced = np.minimum(temperatures, 1e30 * self._scale) / self._scale
        falls = np.zeros(len(reduced))
        team.expect(1e-9 * cost * len(reduced))
        for stage in split(len(reduced), int(_NANOSECONDS_PER_STAGE / (cost + 1000))):
            inputs = [(states[reads], keys[reads]) for reads in shards]
            results = team.map_anywhere(sweep, inputs, self, reduced[stage])
            for reads, (new_states, new_keys, gains) in zip(shards, results, strict=True):
                states[reads], keys[reads] = new_states, new_keys
                falls[stage] += gains
        return falls

    def _sweep_lanes(self, temperatures: Array, reads: tuple[Array, Array]) -> tuple[Array, ...]:
        states, keys, temperatures = reads[0], reads[1].copy(), temperatures.astype(np.float32)
        lanes = aligned_zeros(self.n_units, N_LANES)
        lanes[:, : len(states)] = states.T
        gains = sweep_lanes(
            lanes, self._biases, *self._sparse_rows, temperatures, keys, self._metropolis
        )
        return lanes.T[: len(states)], keys, gains[:, : len(states)].sum(axis=1, dtype=float)

    def _sweep_chains(self, temperatures: Array, reads: tuple[Array, Array]) -> tuple[Array, ...]:
        states, keys = reads[0].copy(), reads[1].copy()
        gains = sweep_chains(
            states,
            np.add(states @ self._weights, self._biases, order="C"),
            np.ones(states.shape, bool),
            *self._chain_rows,
            np.zeros_like(self._biases)[None],
            np.repeat(temperatures.astype(np.float32)[:, None], len(states), axis=1),
            keys,
            self._metropolis,
        )
        return states, keys, gains.sum(axis=1)

    def _sweep_moves(self, temperatures: Array, reads: tuple[Array, Array]) -> tuple[Array, ...]:
        spins, keys = _as_spins(reads[0]), reads[1].copy()
        gains = sweep_moves(
            spins, self.moves, temperatures, keys, self._metropolis, self._random_order
        )
        return spins.T > 0, keys, gains.sum(axis=1)

    def temperature_ranges(self) -> list[Range]:
        """Where each scale of the energy melts and freezes, judged by the depth of local minima.

        The weights alone would mislead wherever they mostly cancel, as penalty terms do.
        """
        rng = np.random.default_rng(0)
        n_probes = int(np.clip(2000 // max(self.n_units, 1), 1, 16))
        states = rng.integers(2, size=(n_probes, self.n_units)).astype(np.float32)
        with Team(1) as team:
            self.run(states, np.zeros(10), rng, team)
        depths = np.abs(move_costs(_as_spins(states), self.moves))
        largest, total, rounding = self.moves.term_sizes()
        is_resolved = depths > (rounding if self._is_general else 1e-6 * total)[:, None]
        # A move that one term decides is settled at any lower temperature, and needs no heat.
        contested = depths[is_resolved & (largest < 0.8 * total)[:, None]]
        depths = depths[is_resolved & (depths <= (contested.max() if len(contested) else np.inf))]
        return temperature_ranges(depths if len(depths) else np.ones(1), self._scale)


def _as_spins(states: Array) -> Array:
    return np.ascontiguousarray(2 * states.T - 1)


def _small_size(values: Array) -> float:
    """The first decile of the sizes that are not zero."""
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 10)[len(sizes) // 10]) if len(sizes) else 1.0


def _sparse_rows(weights: Matrix) -> tuple[Array, Array, Array]:
    """CSR arrays. For a small dense energy, SciPy would take longer than the annealing."""
    if sparse.issparse(weights):
        return weights.indptr, weights.indices, weights.data
    rows, columns = weights.nonzero()
    return np.searchsorted(rows, np.arange(len(weights) + 1)), columns, weights[rows, columns]
