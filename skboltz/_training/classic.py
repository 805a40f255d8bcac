"""The two learning rules that predate persistent chains."""

from typing import cast

import numpy as np

from .._inference.mixture import Mixture
from .._inference.tempering import annealing_path, traverse
from .._networks.base import Network
from .._parallel.shards import map_rows
from .._random import chain_keys
from .._typing import Array
from .rules import Gradient, Rule, contrast

_ANNEALING_SWEEPS = 20
_AVERAGING_RATE = 0.02


class ClassicRule(Rule):
    """Ackley, Hinton and Sejnowski (1985): anneal clamped, anneal free, compare co-occurrences.

    It has converged once a running average of their difference is everywhere below `tolerance`.
    """

    def __init__(self, n_chains: int, n_sweeps: int, tolerance: float) -> None:
        self._n_chains, self._n_sweeps, self._tolerance = n_chains, n_sweeps, tolerance
        self._difference: Array | float = 1.0

    def gradient(self, network: Network, visible: Array, rng: np.random.Generator) -> Gradient:
        unknown = np.full((self._n_chains, network.n_visible), np.nan)
        states, free = network.start(np.vstack([visible, unknown]))
        keys, path = chain_keys(rng, len(states)), annealing_path(_ANNEALING_SWEEPS)
        base = Mixture.independent(network.base_biases())
        statistics = np.empty((len(states), self._n_sweeps, network.n_units), np.float32)

        def settle(states: Array, keys: Array, free: Array, out: Array) -> None:
            traverse(network, base, states, keys, path, free)
            for sweep in range(self._n_sweeps):
                network.sweep(states, keys, free=free, statistics=out[:, sweep])

        work = _ANNEALING_SWEEPS * network.weights.size
        map_rows(settle, states, keys, free, statistics, work=work)
        gradient = contrast(
            network, statistics.reshape(-1, network.n_units), len(visible) * self._n_sweeps
        )
        # A unit co-occurs with itself as often as it is on, so the diagonal covers the biases.
        difference = gradient.weights() * np.where(
            np.eye(network.n_units), 1, cast(Array, network.mask)
        )
        self._difference += _AVERAGING_RATE * (difference - self._difference)
        return gradient

    def report(self) -> dict[str, float]:
        return {"max_difference": float(np.abs(self._difference).max())}

    def has_converged(self) -> bool:
        return self.report()["max_difference"] < self._tolerance


class MeanFieldRule(Rule):
    """The deterministic machine (Peterson and Anderson 1987), with means in place of samples.

    The free phase starts from the clamped one (Welling and Hinton 2002), because a single free
    fixed point could not represent any correlation.
    """

    def __init__(self, n_sweeps: int) -> None:
        self._n_sweeps = n_sweeps

    def gradient(self, network: Network, visible: Array, rng: np.random.Generator) -> Gradient:
        clamped, free = network.start(visible)
        released = np.empty_like(clamped)

        def settle(clamped: Array, free: Array, released: Array) -> None:
            network.mean_field(clamped, free, 5, 0.0)
            released[:] = clamped
            network.mean_field(released, np.ones_like(free), self._n_sweeps, 0.0)

        map_rows(settle, clamped, free, released, work=3 * network.weights.size)
        return contrast(network, np.vstack([clamped, released]), len(visible))
