"""Binary units with a symmetric coupling between any two."""

from functools import partial

import numpy as np

from .._kernels.graph import relax_chains, sweep_chains
from .._kernels.products import affine
from .._typing import Array
from .base import Conditional, Network


class GraphNetwork(Network):
    """-E = s'Ws / 2 + b's, with dense symmetric W whose diagonal is zero."""

    def __init__(
        self, weights: Array, biases: Array, means: Array, n_visible: int, dtype: type
    ) -> None:
        super().__init__(
            np.ascontiguousarray(weights, dtype),
            biases.astype(dtype),
            means.astype(dtype),
            n_visible,
        )
        self.row_units = self.column_units = slice(0, self.n_units)

    @property
    def _row_starts(self) -> Array:
        return np.arange(self.n_units + 1) * self.padded.shape[1]

    def quadratic_form(self) -> tuple[Array, Array]:
        return self.weights, self.biases

    def fields(self, states: Array) -> Array:
        return affine(states, self.padded, self.biases)

    def _sweep(
        self,
        states: Array,
        fields: Array,
        keys: Array,
        base: Array,
        temperatures: Array,
        free: Array | None,
    ) -> Array:
        free = np.ones(states.shape, bool) if free is None else free
        weights, base = (self._row_starts, None, self.padded.ravel()), np.atleast_2d(base)
        return sweep_chains(states, fields, free, *weights, base, temperatures, keys, False)

    def sweep(
        self,
        states: Array,
        keys: Array,
        n_sweeps: int = 1,
        *,
        free: Array | None = None,
        statistics: Array | None = None,
    ) -> None:
        temperatures = np.ones((n_sweeps, len(states)), np.float32)
        self._sweep(states, self.fields(states), keys, self.biases, temperatures, free)
        if statistics is not None:
            statistics[:] = states

    def tempered_sweeps(
        self, states: Array, keys: Array, base: Array, betas: Array, free: Array | None = None
    ) -> Array:
        fields = self.fields(states)
        excess = np.vecdot(states, (fields + self.biases) / 2 - base)
        gains = self._sweep(states, fields, keys, base, 1 / np.maximum(betas, 1e-30), free)
        return excess + gains.cumsum(axis=0)

    def mean_field(self, states: Array, free: Array, n_sweeps: int, tolerance: float) -> bool:
        weights = self._row_starts, self.padded.ravel()
        relax_chains(states, self.fields(states), free, *weights, n_sweeps, tolerance)
        return bool(free.sum(axis=1).max() <= 1)

    def negative_energy(self, states: Array) -> Array:
        return np.vecdot(states, self.fields(states) + self.biases) / 2

    def _first_summed_unit(self) -> int:
        """Hidden units that are not coupled to each other can be summed out."""
        hidden = slice(self.n_visible, None)
        return self.n_units if self.weights[hidden, hidden].any() else self.n_visible

    def count_unknowns(self, free: Array) -> tuple[Array, Array]:
        boundary = self._first_summed_unit()
        return free[:, :boundary].sum(axis=1), free[:, boundary:].sum(axis=1)

    def condition(self, states: Array, free: Array) -> Conditional:
        known, unknown = states * ~free, np.flatnonzero(free)
        n_listed = np.searchsorted(unknown, self._first_summed_unit())
        listed, summed, rows = unknown[:n_listed], unknown[n_listed:], self.weights[unknown]
        fields = known @ rows.T + self.biases[unknown]
        return Conditional(
            listed,
            summed,
            partial(self.negative_energy, known),
            fields[:, :n_listed],
            fields[:, n_listed:],
            rows[:n_listed, listed],
            rows[:n_listed, summed],
        )
