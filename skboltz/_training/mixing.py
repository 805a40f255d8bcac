"""Watching whether persistent chains mix, and tempering them once they do not."""

from collections.abc import Callable

import numpy as np

from .._inference.posterior import variational_bound
from .._networks.base import Network
from .._typing import Array
from .rules import ClampedPhase, PersistentChains, RowSampler, Rule
from .state import BinaryState

_FIRST_REVIEW, _LONGEST_LAG = 12, 250  # steps; sweeps
# Limits on `persistence`, chosen on validation rows. Chains that mix stay below the first. It rises
# with the cost of tempering, from the first number of weights to the second, as on MNIST.
_MOST_PERSISTENCE, _N_WEIGHTS = (0.25, 0.55), (40_000, 300_000)
_MOST_NEGLECT = 6.0
_N_ROWS_CHECKED = 128


class MonitoredChains(PersistentChains):
    """Plain chains, which hand over to `tempered()` once they stick or miss a part of the data.

    Reviews come in pairs, of which the first leaves a copy of the chains in `state`. They grow
    rarer, so their cost grows only with the logarithm of a fit's length.
    """

    def __init__(
        self,
        clamped: ClampedPhase,
        chains: Array,
        n_sweeps: int,
        tempered: Callable[[], Rule],
        state: BinaryState,
    ) -> None:
        super().__init__(clamped, chains, n_sweeps)
        self._tempered, self._state = tempered, state

    def next_review(self, n_steps: int) -> int:
        return self._state.review_at or max(n_steps, _FIRST_REVIEW)

    def review(
        self, network: Network, rows: RowSampler, n_steps: int, rng: np.random.Generator
    ) -> Rule:
        state, visible = self._state, self.chains[:_N_ROWS_CHECKED, : network.n_visible]
        earlier, state.snapshot = state.snapshot, np.empty(0)
        lag = min(n_steps, -(-_LONGEST_LAG // self.n_sweeps))
        if earlier.shape == visible.shape:
            # At first all chains lag behind the data, and few chains have an uncertain spread.
            limit = _MOST_NEGLECT * (1 + 50 / n_steps) * (1 + 10 / len(visible))
            most = np.interp(network.weights.size, _N_WEIGHTS, _MOST_PERSISTENCE)
            is_stuck = persistence(earlier, visible, network.means[: network.n_visible]) > most
            if is_stuck or neglect(network, visible, rows(_N_ROWS_CHECKED, rng)) > limit:
                return self._tempered()
            if n_steps // 5 > lag:
                state.review_at = n_steps + n_steps // 5 - lag
                return self
        state.snapshot, state.review_at = visible.astype(bool), n_steps + lag
        return self


def persistence(before: Array, after: Array, means: Array) -> float:
    """How much chains remember of their place among the data, from 0 to 1.

    It is a lower confidence bound on their correlation over time, along the direction in which
    they move slowest. Positions count from the data's `means`, so crowding one mode shows too.
    """
    before, after, n_chains = before - means, after - means, len(before)
    axes = before.T @ np.linalg.eigh(before @ before.T)[1][:, -max(n_chains // 5, 1) :]
    axes /= np.linalg.norm(axes, axis=0) + 1e-9
    halves = [(before[k::2] @ axes, after[k::2] @ axes) for k in range(2)]
    products, squares = 0.0, 1e-9
    # Each half of the chains is judged along the directions that are slowest in the other half.
    for (first, second), judged in zip(halves, halves[::-1], strict=True):
        slowest = np.linalg.eigh(first.T @ second + second.T @ first)[1][:, -3:]
        first, second = (part @ slowest for part in judged)
        products += (first * second).sum(axis=0)
        squares += (first**2 + second**2).sum(axis=0) / 2
    correlation = np.clip(np.max(products / squares), 0, 0.9999)
    return float(np.tanh(np.arctanh(correlation) - 2.5 / np.sqrt(n_chains)))


def neglect(network: Network, chains: Array, visible: Array) -> float:
    """How much more probable the best data row is than the best chain, in the chains' spread.

    A mode that no chain visits keeps gaining weight, so its rows soon stand out.
    """
    states, free = network.start(np.vstack([chains, visible]))
    network.mean_field(states, free, 3, 0.0)
    # Summing gaps out would favour the rows that have them.
    free[:, : network.n_visible] = False
    own, data = np.split(variational_bound(network, states, free), [len(chains)])
    return float((data.max() - own.max()) / (own.std() + 1))
