"""Simulated annealing of many reads of one energy."""

from typing import Any

import numpy as np
from scipy import sparse

from .._kernels.graph import N_LANES, sweep_chains, sweep_lanes
from .._kernels.layout import aligned_zeros
from .._parallel.shards import Team, even_slices, split
from .._random import chain_keys
from .._typing import Array, Matrix

_NANOSECONDS_PER_STAGE = 2e8  # between two chances to interrupt
# Temperatures, as shares of what a flip costs in a local minimum.
_MELTING, _FREEZING = 0.28, 0.085


class Annealer:
    """Metropolis sweeps on E(s) = -s'Ws / 2 - b's.

    The sweeps run in float32 on the energy divided by `scale`, its largest coefficient, so that
    the unit of energy does not matter. Temperatures here are in that reduced unit.
    """

    def __init__(self, weights: Matrix, biases: Array) -> None:
        self.n_units = n_units = len(biases)
        indptr, indices, values = _sparse_rows(weights)
        largest = max(np.abs(values).max(initial=0), np.abs(biases).max(initial=0))
        self.scale = float(largest) or 1.0
        self._biases = (biases / self.scale).astype(np.float32)
        values = (values / self.scale).astype(np.float32)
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

    def fields(self, states: Array) -> Array:
        """Each unit's input, in the reduced unit; dense weights add columns of zeros."""
        return np.add(states @ self._weights, self._biases, order="C")

    def run(
        self, states: Array, temperatures: Array, rng: np.random.Generator, team: Team
    ) -> Array:
        """Anneal float32 `states` in place. Returns the fall in their mean energy in each sweep."""
        n_reads, keys = len(states), chain_keys(rng, len(states))
        if self._prefers_lanes(n_reads):
            sweep, shards, cost = (
                Annealer._sweep_lanes,
                list(even_slices(n_reads, -(-n_reads // N_LANES))),
                self._lanes_cost,
            )
        else:
            sweep, shards, cost = Annealer._sweep_chains, split(n_reads, 8), 8 * self._chain_cost

        falls = np.zeros(len(temperatures))
        team.expect(1e-9 * cost * self.n_units * len(temperatures))
        longest = int(_NANOSECONDS_PER_STAGE / (cost * self.n_units + 1000))
        for stage in split(len(temperatures), longest):
            tickets = [(states[reads], keys[reads]) for reads in shards]
            results = team.map_anywhere(
                sweep, tickets, self, temperatures[stage].astype(np.float32)
            )
            for reads, (new_states, new_keys, gains) in zip(shards, results, strict=True):
                states[reads], keys[reads] = new_states, new_keys
                falls[stage] += gains
        return falls * self.scale / n_reads

    def _prefers_lanes(self, n_reads: int) -> bool:
        return -(-n_reads // N_LANES) * self._lanes_cost < n_reads * self._chain_cost

    def _sweep_lanes(self, temperatures: Array, reads: tuple[Array, Array]) -> tuple[Array, ...]:
        states, keys = reads[0], reads[1].copy()
        lanes = aligned_zeros(self.n_units, N_LANES)
        lanes[:, : len(states)] = states.T
        gains = sweep_lanes(lanes, self._biases, *self._sparse_rows, temperatures, keys)
        return lanes.T[: len(states)], keys, gains[:, : len(states)].sum(axis=1, dtype=float)

    def _sweep_chains(self, temperatures: Array, reads: tuple[Array, Array]) -> tuple[Array, ...]:
        states, keys = reads[0].copy(), reads[1].copy()
        gains = sweep_chains(
            states,
            self.fields(states),
            np.ones(states.shape, bool),
            *self._chain_rows,
            np.zeros_like(self._biases)[None],
            np.repeat(temperatures[:, None], len(states), axis=1),
            keys,
            True,
        )
        return states, keys, gains.sum(axis=1)

    def temperature_range(self) -> tuple[float, float]:
        """Where the energy melts and where it freezes, judged by the depth of its local minima.

        The weights alone would mislead wherever they mostly cancel, as penalty terms do.
        """
        rng = np.random.default_rng(0)
        n_probes = int(np.clip(2000 // max(self.n_units, 1), 1, 16))
        states = rng.integers(2, size=(n_probes, self.n_units)).astype(np.float32)
        with Team(1) as team:
            self.run(states, np.zeros(10), rng, team)
        depths = np.abs(self.fields(states))
        depths = np.sort(depths[depths > 1e-6])
        if not len(depths):
            return 1.0, 0.1
        typical, shallow = float(np.sqrt(np.mean(depths**2))), float(depths[len(depths) // 10])
        return _MELTING * typical, min(_FREEZING * shallow, _MELTING * typical)


def _sparse_rows(weights: Matrix) -> tuple[Array, Array, Array]:
    """CSR arrays. For a small dense energy, SciPy would take longer than the annealing."""
    if sparse.issparse(weights):
        return weights.indptr, weights.indices, weights.data
    rows, columns = weights.nonzero()
    return np.searchsorted(rows, np.arange(len(weights) + 1)), columns, weights[rows, columns]


def cooling_schedule(kind: str, hot: float, cold: float, n_sweeps: int) -> Array:
    """Temperatures from `hot` to `cold`; "auto" ends with a quench at zero."""
    if kind != "auto":
        return (np.geomspace if kind == "geometric" else np.linspace)(hot, cold, n_sweeps)
    n_quench = min(-(-n_sweeps // 10), 3)
    # Linear over a tenfold range, and nearer to geometric the more scales the energy has.
    progress, ratio = np.linspace(0, 1, n_sweeps - n_quench), max(cold / hot, 0.1)
    cooling = hot * (1 - progress * (1 - ratio)) * (cold / hot / ratio) ** progress
    return np.r_[cooling, np.zeros(n_quench)]
