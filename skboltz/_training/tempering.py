"""Training where plain chains cannot move between a model's modes.

Such chains say nothing about how heavy each mode is, and a gradient taken from them drives those
weights apart without end. Three things take their place:

- Ladders of hotter chains bring fresh states (parallel tempering).
- Each mode's chains count for as much as its rows do in the minibatch, so that the gradient shapes
  the modes and hardly moves their weights.
- Annealing weighs the modes, and a shift of the biases gives each its share of the data.
"""

import math
from dataclasses import replace

import numpy as np

from .._inference.mixture import Mixture
from .._inference.modes import FEWEST_STEPS, Masses, Modes, find_modes, search, weigh_modes
from .._inference.tempering import exchange
from .._kernels.units import binarise
from .._networks.base import Network
from .._parallel.shards import map_rows
from .._random import chain_keys
from .._typing import Array
from .rules import (
    ClampedPhase,
    Gradient,
    PersistentChains,
    RowSampler,
    Rule,
    contrast,
    weighted_contrast,
)
from .state import BinaryState

_CHAINS_PER_LADDER = 5  # of each of the two kinds
_LADDER_RATE = 0.02
# How much of the gradient on the modes' weights is kept. Chosen on generated clusters: without it
# small modes get too few hidden units, and from 0.1 on the weights oscillate.
_FEEDBACK = 0.03
_N_TYPICAL_STATES, _N_RECENT_STATES, _N_REMEMBERED = 1000, 300, 12
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 10, 200  # steps between two reviews
# Where weighing keeps erring by more nats than this, as on silhouettes, the chains know better.
_LARGEST_USEFUL_ERROR, _MOST_IMPRECISE_WEIGHINGS = 5.0, 3
_ROWS_FOR_SHARES = 4000
# The last weighings may take this many annealing steps for each training step: a third of its work.
_WEIGHING_EFFORT = 0.5
_MOST_WEIGHINGS, _MOST_WEIGHING_STEPS = 12, 2048


class TemperedChains(PersistentChains):
    """Persistent chains that are tempered (Desjardins et al. 2010) and stratified by mode.

    Half of the ladders end at a mixture of the known modes, and jump between those. The others end
    at independent units, and find new ones. Where the modes cannot be weighed quickly, the chains
    run plain and only the last weighings apply. `state` keeps the modes and the ladders.
    """

    def __init__(
        self,
        clamped: ClampedPhase,
        chains: Array,
        n_sweeps: int,
        n_rungs: int,
        state: BinaryState,
    ) -> None:
        super().__init__(clamped, chains, n_sweeps)
        self._state, self._swap_rate, self._n_steps_taken = state, 0.0, 0
        self._shape = 2, -(-len(chains) // _CHAINS_PER_LADDER), n_rungs, chains.shape[1]

    @property
    def _modes(self) -> Modes:
        assert self._state.modes is not None
        return Modes(*self._state.modes)

    def next_review(self, n_steps: int) -> int:
        is_ready = self._state.ladders.shape == self._shape
        return (self._state.review_at or n_steps) if is_ready else n_steps

    def review(
        self, network: Network, rows: RowSampler, n_steps: int, rng: np.random.Generator
    ) -> Rule:
        self._find_modes(network, rows, rng)
        state, masses = self._state, self._reweigh(network, FEWEST_STEPS, rng)
        is_precise = masses.errors @ self._modes.shares <= _LARGEST_USEFUL_ERROR
        state.n_imprecise_weighings = 0 if is_precise else state.n_imprecise_weighings + 1
        if state.ladders.shape != (shape := self._shape):
            state.ladders = self._modes.mixture.draw(math.prod(shape[:3]), rng).reshape(shape)
            state.betas = np.tile(np.linspace(1, 0, shape[2], dtype=np.float32), (2, 1))
        state.review_at = n_steps + min(max(n_steps // 3, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        return self

    def finish(self, network: Network, rows: RowSampler, rng: np.random.Generator) -> None:
        budget = max(int(_WEIGHING_EFFORT * self._n_steps_taken), 12 * FEWEST_STEPS)
        most_steps = min(budget // 3, _MOST_WEIGHING_STEPS)
        for _ in range(_MOST_WEIGHINGS if self._n_steps_taken else 0):
            if self._n_steps_taken >= _SHORTEST_INTERVAL:
                self._find_modes(network, rows, rng)
            masses = self._reweigh(network, most_steps, rng)
            budget -= masses.n_steps
            if np.abs(masses.log_ratios).max() < 1 or budget < masses.n_steps:
                break
        # A stream's next chunk may be too small to show all modes.
        if len(latest := rows(_N_RECENT_STATES, rng)) < _N_RECENT_STATES:
            latest = _states_near(network, latest, rng)
            network.sweep(latest, chain_keys(rng, len(latest)), 10)
            self._state.recent = np.vstack([latest > 0, *self._state.recent])[:_N_RECENT_STATES]

    def gradient(self, network: Network, visible: Array, rng: np.random.Generator) -> Gradient:
        modes, n_rows = self._modes, len(visible)
        is_weighable = self._state.n_imprecise_weighings < _MOST_IMPRECISE_WEIGHINGS
        if is_weighable:
            self._temper(network, modes, rng)
        statistics = self.statistics(network, visible, rng)
        components = modes.components(statistics, with_data=True)
        counts = modes.counts + np.bincount(components[:n_rows], minlength=len(modes.counts))
        self._store(replace(modes, counts=counts * min(_ROWS_FOR_SHARES / counts.sum(), 1)))
        self._n_steps_taken += 1
        if not is_weighable:
            return contrast(network, statistics, n_rows)

        of_rows, of_chains = np.split(modes.groups[components], [n_rows])
        row_counts, chain_counts = (
            np.bincount(m, minlength=len(modes)) for m in (of_rows, of_chains)
        )
        # The ladders that jump between modes crowd into those that are too heavy.
        jumped = modes.groups[modes.components(self._state.ladders[0, :, 0], with_data=True)]
        crowding = np.bincount(jumped, minlength=len(modes)) * (chain_counts > 0) + 1e-9
        matched = row_counts * (chain_counts > 0)
        totals = matched + _FEEDBACK * (crowding / crowding.sum() * matched.sum() - matched)
        shares = np.r_[chain_counts[of_rows] > 0, -totals[of_chains] / chain_counts[of_chains]]
        self._restock(modes, statistics, of_rows, of_chains, rng)
        return weighted_contrast(network, statistics, shares.astype(np.float32) / n_rows, n_rows)

    def report(self) -> dict[str, float]:
        n_modes = len(np.unique(self._modes.groups[self._modes.counts > 0]))
        return {"swap_rate": self._swap_rate, "n_modes": n_modes}

    def _store(self, modes: Modes) -> None:
        self._state.modes = modes.to_plain()

    def _restock(
        self, modes: Modes, rows: Array, of_rows: Array, of_chains: Array, rng: np.random.Generator
    ) -> None:
        """A mode that runs short of chains takes one from the richest, and restarts it at a row."""
        quotas = (0.8 * modes.shares + 0.2 / len(modes)) * len(self.chains)
        counts = np.bincount(of_chains, minlength=len(modes))
        for mode in np.intersect1d(of_rows, np.flatnonzero(counts < 0.7 * quotas)):
            richest = np.argmax((np.bincount(of_chains, minlength=len(modes)) - 1) / quotas)
            chain, row = np.argmax(of_chains == richest), np.argmax(of_rows == mode)
            self.chains[chain], of_chains[chain] = rng.random(rows.shape[1]) < rows[row], mode

    def _temper(self, network: Network, modes: Modes, rng: np.random.Generator) -> None:
        """Advance the ladders, and trade their coldest states for chains of the same modes."""
        ladders, betas = self._state.ladders, self._state.betas
        bases = modes.mixture.evened(0.2), Mixture.independent(network.base_biases())
        keys = chain_keys(rng, ladders[..., 0].size).reshape(2, -1)

        def advance(bases: list[Mixture], ladders: Array, keys: Array, betas: Array) -> Array:
            rates = np.array(
                [exchange(network, *kind) for kind in zip(bases, ladders, keys, betas, strict=True)]
            )
            # The inner rungs move until all swaps are refused equally often.
            for rungs, accepted in zip(betas, rates, strict=True):
                barrier = np.r_[0, np.cumsum(1.01 - accepted)]
                even = np.interp(np.linspace(0, barrier[-1], len(barrier)), barrier, rungs)
                rungs += _LADDER_RATE * (even - rungs)
            return rates

        rates = map_rows(advance, bases, ladders, keys, betas, most_rows=1)
        self._swap_rate = float(np.mean(rates))
        coldest = ladders.reshape(-1, *ladders.shape[2:])[:, 0]
        pool = np.vstack([self.chains, coldest])
        labels = modes.groups[modes.components(pool, with_data=True)]
        pool[np.argsort(labels, kind="stable")] = pool[np.lexsort((rng.random(len(pool)), labels))]
        self.chains[:], coldest[:] = np.split(pool, [len(self.chains)])

    def _find_modes(self, network: Network, rows: RowSampler, rng: np.random.Generator) -> None:
        typical, state = _states_near(network, rows(_N_TYPICAL_STATES, rng), rng), self._state
        if len(typical) < _N_RECENT_STATES:
            typical = np.vstack([typical, *state.recent])
        typical = np.resize(typical, (_N_TYPICAL_STATES, network.n_units))
        if state.modes:
            modes = self._modes
            spurious = modes.biases[modes.counts == 0][:_N_REMEMBERED] > 0
            rare = np.vstack([spurious, search(network, modes.mixture, rng)])
        else:
            rare = search(network, None, rng)
        self._store(find_modes(network, typical, rare, rng))

    def _reweigh(self, network: Network, most_steps: int, rng: np.random.Generator) -> Masses:
        """Give the modes their shares. Returns the errors that it corrected."""
        if len(modes := self._modes) == 1:
            return Masses(np.zeros(1), np.zeros(1), 0)
        masses = weigh_modes(network, modes, most_steps, rng)
        excess = masses.beyond_doubt(1.0 if masses.errors @ modes.shares < 1 else 3.0)
        # A mode without data cannot be too light.
        matters = (np.bincount(modes.groups, modes.counts) > 0) | (excess > 0)
        shares = modes.shares[matters] / modes.shares[matters].sum()
        network.biases -= _least_shift(modes.means()[matters], shares, excess[matters])
        return masses._replace(log_ratios=excess * matters)


def _states_near(network: Network, visible: Array, rng: np.random.Generator) -> Array:
    states, free = network.start(visible)
    network.mean_field(states, free, 2, 0.0)
    return binarise(states, chain_keys(rng, len(states)))


def _least_shift(means: Array, shares: Array, gains: Array) -> Array:
    """Biases that add `gains` to the log masses of modes with these means, and change them least.

    Adding d to the biases raises a mode's log mass by about d.mean, and moves it by about
    d.(variance * d) / 2 nats. The small ridge leaves modes alone that hardly differ. No bias
    moves by more than 1, beyond which that reckoning fails and the modes themselves break up.
    """
    variances = shares @ (means * (1 - means)) + 0.01
    contrasts, gains = means - shares @ means, gains - shares @ gains
    gram = contrasts / variances @ contrasts.T
    shift = np.linalg.solve(gram + 2 * np.eye(len(gram)), gains) @ contrasts / variances
    return shift / max(np.abs(shift).max(), 1)
