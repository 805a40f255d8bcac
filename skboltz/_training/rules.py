"""Gradient rules for networks of binary units.

The log-likelihood's gradient is <s s'> with the data clamped minus <s s'> running free. A rule is
a choice of how to estimate each of the two averages.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from sys import maxsize
from typing import Any, NamedTuple

import numpy as np

from .._kernels.units import binarise
from .._networks.base import Network
from .._networks.layered import LayeredNetwork
from .._parallel.shards import map_rows
from .._random import chain_keys
from .._typing import Array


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
    # Samples from the model that persist from step to step, if the rule keeps any.
    chains: Array | None = None

    @abstractmethod
    def gradient(self, network: Network, visible: Array, rng: np.random.Generator) -> Gradient:
        """The mean gradient over these rows, which may have NaN gaps."""

    def next_review(self, n_steps: int) -> int:
        """The number of steps after which `review` is due, now that `n_steps` are taken."""
        return maxsize

    def review(
        self, network: Network, rows: RowSampler, n_steps: int, rng: np.random.Generator
    ) -> "Rule":
        """Look at the model between two steps, and return the rule to go on with."""
        return self

    def finish(  # noqa: B027
        self, network: Network, rows: RowSampler, rng: np.random.Generator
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
    chains: Array

    def __init__(self, clamped: ClampedPhase, chains: Array, n_sweeps: int) -> None:
        self._clamped, self.chains, self.n_sweeps = clamped, chains, n_sweeps

    def gradient(self, network: Network, visible: Array, rng: np.random.Generator) -> Gradient:
        return contrast(network, self.statistics(network, visible, rng), len(visible))

    def statistics(self, network: Network, visible: Array, rng: np.random.Generator) -> Array:
        """Advance the chains. Returns the statistics of the rows, and then those of the chains."""
        n_rows, work = len(visible), network.weights.size
        statistics = np.empty((n_rows + len(self.chains), network.n_units), np.float32)

        def clamped_phase(rows: Array, keys: Array, out: Array) -> None:
            self._clamped(network, *network.start(rows), keys, out)

        def free_phase(chains: Array, keys: Array, out: Array) -> None:
            network.sweep(chains, keys, self.n_sweeps, statistics=out)

        row_keys, keys = chain_keys(rng, n_rows), chain_keys(rng, len(self.chains))
        map_rows(clamped_phase, visible, row_keys, statistics[:n_rows], work=work)
        map_rows(free_phase, self.chains, keys, statistics[n_rows:], work=4 * work)
        return statistics


class ContrastiveDivergence(Rule):
    """The free average from chains that restart at the data (Hinton 2002), for an RBM.

    `gains` multiply the input of the hidden and of the visible units. They serve an RBM that is to
    become part of a deep machine, where an inner layer is driven from both sides.
    """

    def __init__(self, n_sweeps: int, gains: tuple[float, float] = (1, 1)) -> None:
        self.n_sweeps, self.gains = n_sweeps, gains
        # With gains, the network's own draws would not be those of the model in training.
        self.wants_whole_rows = gains == (1, 1)

    def hidden_means(self, network: LayeredNetwork, visible: Array) -> Array:
        """The upward pass, with gaps at their means."""
        filled = np.where(np.isnan(visible), network.means[network.even], visible)
        return network.odd_means(filled, gain=self.gains[0])

    def gradient(self, network: Any, visible: Array, rng: np.random.Generator) -> Gradient:
        def reconstruct(data: Array, keys: Array, clamped: Array, free: Array) -> None:
            hidden = self.hidden_means(network, data)
            clamped[:, network.even], clamped[:, network.odd] = data, hidden
            for _ in range(self.n_sweeps):
                data = binarise(
                    network.even_means(binarise(hidden, keys), gain=self.gains[1]), keys
                )
                hidden = network.odd_means(data, gain=self.gains[0])
            free[:, network.even], free[:, network.odd] = data, hidden
            # A gap that takes its reconstruction in both phases adds nothing to the gradient.
            np.copyto(clamped, free, where=np.isnan(clamped))

        n_rows = len(visible)
        statistics = np.empty((2, n_rows, network.n_units), np.float32)
        map_rows(
            reconstruct, visible, chain_keys(rng, n_rows), *statistics, work=network.weights.size
        )
        return contrast(network, statistics.reshape(2 * n_rows, -1), n_rows)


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
