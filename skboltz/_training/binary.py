"""Centred gradient ascent for networks of binary units (Montavon and Müller 2012)."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, cast

import numpy as np

from .._kernels.layout import padded_copy
from .._kernels.units import binarise
from .._kernels.updates import Parameters, step_biases, step_weights
from .._networks.base import Network
from .._networks.layered import LayeredNetwork
from .._parallel.shards import Team, split
from .._random import chain_keys
from .._typing import Array, RowSource
from .gaps import GapChains
from .loop import Learner, Steps
from .optimizer import Optimizer
from .probe import LossProbe
from .rules import Gradient, Rule

_WEIGHTS_PER_SHARD = 250_000
_STEPS_PER_AMPLIFICATION, _RATE_FOR_AMPLIFICATION = 20, 0.002
_ABSENT = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class Penalty:
    """What is taken from the mean log-likelihood: weight decay, and a pull towards `sparsity`."""

    l2: float
    l1: float = 0.0
    sparsity: float | None = None


@dataclass(frozen=True)
class UpperLayers:
    """How the layers above the first hidden one are kept in use."""

    rate: float = 1.0  # a factor on their steps
    amplified: bool = False  # whether idle units have their weights scaled up


def cut_into_blocks(n_rows: int, n_columns: int, n_parts: int = 1) -> Array:
    """The rows of a weight matrix at which each part's blocks begin and end, a part in each row."""
    n_blocks = len(split(n_rows // n_parts, max(_WEIGHTS_PER_SHARD // n_columns, 32)))
    positions = np.arange(n_parts)[:, None] * n_blocks + np.arange(n_blocks + 1)
    # Blocks end on cache lines of the mirror, which threads would otherwise fight over.
    edges = n_rows * positions // (n_parts * n_blocks) // 16 * 16
    edges[-1, -1] = n_rows
    return edges


@dataclass
class BinaryLearner(Learner):
    """Follows a rule's gradient as if every unit were centred on its mean.

    Centring changes the direction of the steps only: the network always holds plain weights for
    units in {0, 1}, so its states stay sparse.
    """

    network: Network
    data: RowSource
    rule: Rule
    optimizer: Optimizer
    penalty: Penalty
    centred: bool
    probes: dict[str, LossProbe]
    team: Team
    upper: UpperLayers = field(default_factory=UpperLayers)

    def __post_init__(self) -> None:
        network, penalty = self.network, self.penalty
        self.parameters = [network.padded, network.biases, network.means]
        self._gaps = GapChains(self.rule.chains)
        n_rows, n_columns = network.weights.shape
        self._updated = Parameters(
            network.padded,
            _ABSENT if network.mask is None else network.mask,
            network.biases,
            network.means,
            network.means if self.centred else np.zeros_like(network.means),
            self.optimizer.squares("weights", n_rows * n_columns).reshape(n_rows, n_columns),
            self.optimizer.squares("biases", network.n_units),
            int(network.n_visible),
            float(penalty.l2),
            float(penalty.l1),
            float(penalty.sparsity or 0),
        )
        n_lower = n_rows if self.upper.rate == 1 else network.n_visible
        self._blocks = list(pairwise(cut_into_blocks(n_lower, n_columns)[0].tolist()))
        self._blocks += [(n_lower, n_rows)] if n_lower < n_rows else []
        self._column_shifts = np.empty((len(self._blocks), n_columns), np.float32)

    def run(self, steps: Steps, rng: np.random.Generator) -> None:
        self.rows, first = steps.rows, 0
        while first < len(steps.settings):
            n_steps = self.optimizer.n_steps
            if (n_until_review := self.rule.next_review(n_steps) - n_steps) > 0:
                last = min(first + n_until_review, len(steps.settings))
                self._take_steps(steps.part(slice(first, last)), rng)
                first = last
            else:
                self.network.prepare_sampling()
                own_rng = rng.spawn(1)[0]
                self.rule = self.rule.review(self.network, self.sample_rows, n_steps, own_rng)

    def _take_steps(self, steps: Steps, rng: np.random.Generator) -> None:
        super().run(steps, rng)

    def finish(self, rng: np.random.Generator) -> None:
        self.network.mirror = None  # early stopping may have put earlier weights back
        self.network.prepare_sampling()
        self.rule.finish(self.network, self.sample_rows, rng)

    def sample_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Up to so many different training rows, at random."""
        rows = rng.choice(self.rows, min(n_rows, len(self.rows)), replace=False)
        visible = self.data.take(rows)
        if self.rule.wants_whole_rows:
            self._gaps.fill(self.network, rows, visible, rng)
        return visible

    def step(self, rows: Array, progress: float, rng: np.random.Generator) -> None:
        is_due = self.optimizer.n_steps % _STEPS_PER_AMPLIFICATION == 0
        if self.upper.amplified and is_due:
            # It fades with the steps, which have to adapt the other weights to it.
            strength = min(self.optimizer.settings[0] / _RATE_FOR_AMPLIFICATION, 1)
            network = cast(LayeredNetwork, self.network)
            visible = self.sample_rows(64, rng)
            if len(visible) < 10 and self.rule.chains is not None:  # too few to vary
                visible = self.rule.chains[:, : network.n_visible]
            network.amplify_idle_units(visible, strength)
        self.network.prepare_sampling()
        visible, keys = self.data.take(rows), chain_keys(rng, len(rows))
        # Drawing from grey values gives the true gradient. Using them as they are smooths the
        # weights, which makes better sparse features.
        if self.penalty.sparsity is None:
            visible = binarise(visible, keys)
        if self.rule.wants_whole_rows:
            self._gaps.fill(self.network, rows, visible, rng)
        means = self.network.means
        earlier = means.copy() if self.rule.depends_on_means else None
        self._follow(self.rule.gradient(self.network, visible, rng))
        if earlier is not None:
            # They slow down as the weights do. Otherwise they may tip into another fixed point
            # when the steps have become too short for the weights to follow.
            means += progress * (earlier - means)

    def _follow(self, gradient: Gradient) -> None:
        left, right = np.ascontiguousarray(gradient.left), padded_copy(gradient.right)
        mirror = _ABSENT if self.network.mirror is None else self.network.mirror
        factors = mirror, left, right, gradient.shares, gradient.biases
        net, shifts = self._updated, self._column_shifts

        def step_block(block: int) -> None:
            rows, settings = self._blocks[block], self.optimizer.settings.copy()
            settings[0] *= self.upper.rate if rows[0] >= net.n_visible else 1
            step_weights(net, *factors, (0, *rows), settings, shifts[block])

        self.team.map(step_block, range(len(self._blocks)))
        step_biases(net, gradient.biases, gradient.activity, shifts, self.optimizer.settings)

    def report(self) -> dict[str, Any]:
        losses = {name: probe.loss(self.network) for name, probe in self.probes.items()}
        watched = self.probes["train_loss"].rows if self.probes else np.arange(1)
        return {**losses, **self.network.activity(self.data.take(watched)), **self.rule.report()}

    def has_converged(self) -> bool:
        return self.rule.has_converged()
