"""Gradient rules for networks of binary units.

The log-likelihood's gradient is <s s'> with the data clamped minus <s s'> running free. A rule is
a choice of how to estimate each of the two averages.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from sys import maxsize
from typing import NamedTuple

import numpy as np

from .._kernels.units import binarise
from .._networks.base import Network
from .._parallel.shards import Team, split
from .._random import chain_keys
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


# Up to so many different training rows, chosen at random.
RowSampler = Callable[[int, np.random.Generator], Array]


class Rule(ABC):
    """Estimates the gradient of a training objective from a minibatch."""

    # Whether the objective itself changes with the network's `means`, where mean field starts.
    depends_on_means = False
    # Whether the learner should fill the rows' gaps with draws from the model first.
    wants_whole_rows = False

    @abstractmethod
    def gradient(
        self, network: Network, visible: Array, rng: np.random.Generator, team: Team
    ) -> Gradient:
        """The mean gradient over these rows, which may have NaN gaps."""

    def next_review(self, n_steps: int) -> int:
        """The number of steps after which `review` is due, now that `n_steps` are taken."""
        return maxsize

    def review(
        self, network: Network, rows: RowSampler, n_steps: int, rng: np.random.Generator, team: Team
    ) -> "Rule":
        """Look at the model between two steps, and return the rule to go on with."""
        return self

    def finish(  # noqa: B027
        self, network: Network, rows: RowSampler, rng: np.random.Generator, team: Team
    ) -> None:
        """Make last corrections to the network."""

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

    wants_whole_rows = True

    def __init__(self, clamped: ClampedPhase, chains: Array, n_sweeps: int) -> None:
        self._clamped, self.chains, self.n_sweeps = clamped, chains, n_sweeps

    def gradient(
        self, network: Network, visible: Array, rng: np.random.Generator, team: Team
    ) -> Gradient:
        return contrast(network, self.statistics(network, visible, rng, team), len(visible))

    def statistics(
        self, network: Network, visible: Array, rng: np.random.Generator, team: Team
    ) -> Array:
        """Advance the chains. Returns the statistics of the rows, and then those of the chains."""
        n_rows, n_chains = len(visible), len(self.chains)
        statistics = np.empty((n_rows + n_chains, network.n_units), np.float32)
        row_keys, keys = chain_keys(rng, n_rows), chain_keys(rng, n_chains)

        def clamp(rows: slice) -> None:
            self._clamped(network, *network.start(visible[rows]), row_keys[rows], statistics[rows])

        def release(chains: slice) -> None:
            out = statistics[n_rows:][chains]
            network.sweep(self.chains[chains], keys[chains], self.n_sweeps, statistics=out)

        work = network.weights.size
        tasks = [partial(release, s) for s in split(n_chains, _ROWS_PER_SHARD, 4 * work)]
        tasks += [partial(clamp, s) for s in split(n_rows, _ROWS_PER_SHARD, work)]
        team.run(tasks, work * n_chains * self.n_sweeps)
        return statistics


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
    return weighted_contrast(network, statistics, shares, n_clamped)


def weighted_contrast(
    network: Network, statistics: Array, shares: Array, n_clamped: int
) -> Gradient:
    """The sum of the rows times their `shares`, of which the first `n_clamped` are positive."""
    activity, biases = statistics[:n_clamped].mean(axis=0), shares @ statistics
    left, right = statistics[:, network.row_units], statistics[:, network.column_units]
    return Gradient(left, right, shares, biases, activity)
