"""Centred gradient ascent for networks of binary units (Montavon and Müller 2012)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from .._kernels.units import binarise
from .._kernels.updates import ascend_centred
from .._networks.base import Network
from .._parallel.shards import Team, split
from .._random import chain_keys
from .._typing import Array
from .optimizer import Optimizer
from .rules import Gradient, Rule

_CENTRING_RATE = 0.02
_SPARSITY_STRENGTH = 10.0
_WEIGHTS_PER_SHARD = 250_000
_HIDDEN_SHARE = 0.2


class RowSource(Protocol):
    """Training data."""

    def take(self, rows: Array) -> Array:
        """These rows as dense float32 values in [0, 1], with NaN gaps."""


@dataclass(frozen=True)
class Prior:
    """What holds the weights back: penalties on the mean log-likelihood, and a slower pace."""

    l2: float
    l1: float = 0.0
    sparsity: float | None = None
    upper_rate: float = 1.0  # a factor on the steps of weights above the first hidden layer


class CompletionProbe:
    """The log-loss of predicting a fixed fifth of some rows' cells from the rest.

    Unlike the likelihood it needs no partition function, and unlike the reconstruction error it
    cannot be lowered by copying the input.
    """

    def __init__(self, data: RowSource, rows: Array, seed: int) -> None:
        self._data, self.rows, self._seed = data, rows, seed

    def loss(self, network: Network, team: Team) -> float:
        """Nats per hidden cell."""
        shards = split(len(self.rows), 128, network.weights.size)
        total, count = np.sum(team.map(partial(self._sum, network), shards), axis=0)
        return float(total / max(count, 1))

    def _sum(self, network: Network, shard: slice) -> tuple[float, int]:
        visible = self._data.take(self.rows[shard])
        chance = np.random.default_rng([self._seed, shard.start]).random(visible.shape, np.float32)
        hidden = (chance < _HIDDEN_SHARE) & ~np.isnan(visible)
        states, free = network.start(np.where(hidden, np.nan, visible))
        network.mean_field(states, free, 3, 0.0)
        truth, guess = visible[hidden], states[:, : network.n_visible][hidden].clip(1e-6, 1 - 1e-6)
        return -float(truth @ np.log(guess) + (1 - truth) @ np.log1p(-guess)), len(truth)


@dataclass
class BinaryLearner:
    """Follows a rule's gradient as if every unit were centred on its mean.

    Centring changes the direction of the steps only: the network always holds plain weights for
    units in {0, 1}, so its states stay sparse.
    """

    network: Network
    data: RowSource
    rule: Rule
    optimizer: Optimizer
    prior: Prior
    centred: bool
    probes: dict[str, CompletionProbe]
    team: Team
    # Data smaller than a batch is repeated, so that sampled hidden units are not needlessly noisy.
    fewest_rows: int = 1

    def __post_init__(self) -> None:
        network = self.network
        self.parameters = [network.weights, network.biases, network.means]
        self._offsets = network.means if self.centred else np.zeros_like(network.means)
        n_rows, n_columns = network.weights.shape
        n_lower = n_rows if self.prior.upper_rate == 1 else network.n_visible
        self._blocks = split(n_lower, _WEIGHTS_PER_SHARD // n_columns)
        self._blocks += [slice(n_lower, n_rows)] if n_lower < n_rows else []

    def step(self, rows: Array, progress: float, rng: np.random.Generator) -> None:
        network = self.network
        if len(rows) < self.fewest_rows:
            rows = np.tile(rows, self.fewest_rows // len(rows))
        visible = self.data.take(rows)
        # Drawing from grey values gives the true gradient. Using them as they are smooths the
        # weights, which makes better sparse features.
        if self.prior.sparsity is None:
            visible = binarise(visible, chain_keys(rng, len(rows)))
        gradient = self.rule.gradient(network, visible, rng, self.team)
        network.means += _CENTRING_RATE * (gradient.activity - network.means)
        self._step_weights(gradient)
        if self.prior.sparsity is not None:
            hidden = slice(network.n_visible, None)
            shortfall = self.prior.sparsity - gradient.activity[hidden]
            gradient.biases[hidden] += _SPARSITY_STRENGTH * shortfall
        self.optimizer.ascend("biases", network.biases, gradient.biases)

    def _step_weights(self, gradient: Gradient) -> None:
        """With offsets m and bias gradient g, the centred gradient is G - m g' - g m'."""
        network, offsets, pull = self.network, self._offsets, gradient.biases
        rows, columns = network.row_units, network.column_units
        right = np.concatenate([gradient.right, -pull[None, columns], -offsets[None, columns]])
        square = self.optimizer.moments("weights", network.weights.size)[0]

        def step_block(block: slice) -> Array:
            settings = self.optimizer.settings.copy()
            settings[0] *= self.prior.upper_rate if block.start >= network.n_visible else 1
            left = np.empty((len(right), block.stop - block.start), np.float32)
            np.multiply(gradient.left[:, block], gradient.shares, out=left[:-2])
            left[-2], left[-1] = offsets[block], pull[block]
            row_shift, column_shift = ascend_centred(
                network.weights,
                network.mirror,
                network.mask,
                block.start,
                left,
                right,
                square,
                settings,
                self.prior.l2,
                self.prior.l1,
            )
            # The biases take back what the step adds to the fields of units at their offsets.
            network.biases[block] -= row_shift
            return column_shift

        column_shifts = self.team.map(step_block, self._blocks)
        if columns != rows:
            network.biases[columns] -= sum(column_shifts)

    def report(self) -> dict[str, Any]:
        losses = {name: probe.loss(self.network, self.team) for name, probe in self.probes.items()}
        watched = self.probes["train_loss"].rows if self.probes else np.arange(1)
        return {**losses, **self.network.activity(self.data.take(watched)), **self.rule.report()}

    def has_converged(self) -> bool:
        return self.rule.has_converged()
