"""Gradient rules for networks of binary units.

The log-likelihood's gradient is <s s'> with the data clamped minus <s s'> running free. A rule is
a choice of how to estimate each of the two averages.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._inference.tempering import exchange
from .._kernels.units import binarise
from .._networks.base import Network
from .._parallel.shards import Team, split
from .._random import chain_keys, keys_from_seed
from .._typing import Array

_ROWS_PER_SHARD = 64


class Gradient(NamedTuple):
    """A gradient in factored form: `left.T @ (shares * right)` for the weights, and `biases`."""

    left: Array
    right: Array
    shares: Array  # a factor for each row of `left` and `right`
    biases: Array
    activity: Array  # each unit's mean with the data clamped

    def weights(self) -> Array:
        """The weights' gradient, multiplied out."""
        return self.left.T * self.shares @ self.right


class Rule(ABC):
    """Estimates the gradient of a training objective from a minibatch."""

    # Whether the objective itself changes with the network's `means`, where mean field starts.
    depends_on_means = False

    @abstractmethod
    def gradient(
        self, network: Network, visible: Array, rng: np.random.Generator, team: Team
    ) -> Gradient:
        """The mean gradient over these rows, which may have NaN gaps."""

    def report(self) -> dict[str, float]:
        """The rule's own entries in `history_`."""
        return {}

    def has_converged(self) -> bool:
        """Whether the rule sees nothing left to learn."""
        return False


# Fills the statistics (last argument) from states, their free mask and one key per row.
ClampedPhase = Callable[[Network, Array, Array, Array, Array], None]


def clamped_gibbs(
    network: Network, states: Array, free: Array, keys: Array, out: Array, n_sweeps: int = 5
) -> None:
    """The sampled estimate of the clamped average; exact for rows without coupled unknowns."""
    if not network.mean_field(states, free, 1, 0.0):
        network.sweep(states, keys, n_sweeps, free=free, statistics=out)
    else:
        out[:] = states


class PersistentChains(Rule):
    """The free average from chains that carry on from step to step (Tieleman 2008)."""

    def __init__(self, clamped: ClampedPhase, chains: Array, n_sweeps: int) -> None:
        self._clamped, self.chains, self.n_sweeps = clamped, chains, n_sweeps

    def gradient(
        self, network: Network, visible: Array, rng: np.random.Generator, team: Team
    ) -> Gradient:
        n_rows, n_chains = len(visible), len(self.chains)
        statistics = np.empty((n_rows + n_chains, network.n_units), np.float32)
        row_keys, keys = chain_keys(rng, n_rows), chain_keys(rng, n_chains)

        def clamp(rows: slice) -> None:
            self._clamped(network, *network.start(visible[rows]), row_keys[rows], statistics[rows])

        def release(chains: slice) -> None:
            self._run_free(network, chains, keys[chains], statistics[n_rows:][chains])

        work = network.weights.size
        tasks = [partial(release, s) for s in split(n_chains, _ROWS_PER_SHARD, 4 * work)]
        tasks += [partial(clamp, s) for s in split(n_rows, _ROWS_PER_SHARD, work)]
        team.run(tasks, work * n_chains * self.n_sweeps)
        return contrast(network, statistics, n_rows)

    def _run_free(self, network: Network, chains: slice, keys: Array, out: Array) -> None:
        network.sweep(self.chains[chains], keys, self.n_sweeps, statistics=out)


class ParallelTempering(PersistentChains):
    """Persistent chains that swap states with hotter ones (Desjardins et al. 2010).

    `chains` has shape (n_chains, n_rungs, n_units). The rungs' spacing, kept in `state`, adapts
    until about a third of the swaps succeed; a fixed ladder stops swapping as the model sharpens.
    """

    def __init__(
        self, clamped: ClampedPhase, chains: Array, n_sweeps: int, state: dict[str, Any]
    ) -> None:
        super().__init__(clamped, chains, n_sweeps)
        self._state = state
        self._swap_rates = np.zeros(len(chains))
        state.setdefault("ladder_span", 1.0)

    def gradient(
        self, network: Network, visible: Array, rng: np.random.Generator, team: Team
    ) -> Gradient:
        gradient = super().gradient(network, visible, rng, team)
        span = self._state["ladder_span"] * np.exp(0.1 * (self._swap_rates.mean() - 1 / 3))
        self._state["ladder_span"] = min(float(span), 1.0)
        return gradient

    def _run_free(self, network: Network, chains: slice, keys: Array, out: Array) -> None:
        ladders = self.chains[chains]
        n_chains, n_rungs, _ = ladders.shape
        betas = np.linspace(1, 1 - self._state["ladder_span"], n_rungs, dtype=np.float32)
        rung_keys = keys_from_seed(int(keys[0]), n_chains * n_rungs)
        for _ in range(self.n_sweeps):
            self._swap_rates[chains] = exchange(network, ladders, rung_keys, betas)
        out[:] = ladders[:, 0]
        network.sweep(out, keys, statistics=out)

    def report(self) -> dict[str, float]:
        return {"swap_rate": float(self._swap_rates.mean())}


class ContrastiveDivergence(Rule):
    """The free average from chains that restart at the data (Hinton 2002)."""

    def __init__(self, clamped: ClampedPhase, n_sweeps: int) -> None:
        self._clamped, self.n_sweeps = clamped, n_sweeps

    def gradient(
        self, network: Network, visible: Array, rng: np.random.Generator, team: Team
    ) -> Gradient:
        n_rows = len(visible)
        statistics = np.empty((2 * n_rows, network.n_units), np.float32)
        keys = chain_keys(rng, n_rows)

        def reconstruct(rows: slice) -> None:
            self._clamped(network, *network.start(visible[rows]), keys[rows], statistics[rows])
            states, hidden = statistics[rows].copy(), network.column_units
            states[:, hidden] = binarise(states[:, hidden], keys[rows])
            network.sweep(states, keys[rows], self.n_sweeps, statistics=statistics[n_rows:][rows])

        team.map(reconstruct, split(n_rows, _ROWS_PER_SHARD, network.weights.size))
        return contrast(network, statistics, n_rows)


def contrast(network: Network, statistics: Array, n_clamped: int) -> Gradient:
    """The first `n_clamped` rows' average minus the other rows'."""
    shares = np.full(len(statistics), -1 / (len(statistics) - n_clamped), np.float32)
    shares[:n_clamped] = 1 / n_clamped
    activity = shares[:n_clamped] @ statistics[:n_clamped]
    biases = activity + shares[n_clamped:] @ statistics[n_clamped:]
    left, right = statistics[:, network.row_units], statistics[:, network.column_units]
    return Gradient(left, right, shares, biases, activity)
