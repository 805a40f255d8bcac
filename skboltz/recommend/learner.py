"""Training on ratings: shards of rows compute the gradient, then shards of items apply it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .._kernels.layout import padded_zeros
from .._kernels.products import sum_rows
from .._parallel.shards import Team, balanced_slices, split
from .._random import chain_keys
from .._training.loop import Learner, Steps
from .._training.optimizer import Optimizer
from .._training.state import TrainingState
from .._typing import Array
from .kernels import counting_sort
from .matrix import Ratings
from .network import RatingsNetwork, Selection
from .rules import Gradient, Rule

_RATINGS_PER_SHARD = 50_000
_WEIGHTS_PER_SHARD = 2**17


class Prior(NamedTuple):
    """A Gaussian prior, with the share of its precision that falls to one minibatch."""

    precision: float
    mean: Array


def _shard_gradient(
    rule: Rule, ratings: Ratings, network: RatingsNetwork, shard: tuple[Array, Array, float]
) -> Gradient:
    """The rule's gradient with one factor, transposed so that it can be read by weight row."""
    rows, keys, progress = shard
    gradient = rule(network, ratings, rows, keys.copy(), progress)
    selections, vectors = zip(*gradient.factors, strict=True)
    counts = np.concatenate([s.indptr[1:] - s.indptr[:-1] for s in selections])
    sources = np.repeat(np.arange(len(counts), dtype=np.uint32), counts)
    indices = np.concatenate([s.indices for s in selections])
    values = np.concatenate([s.values for s in selections])
    transposed = Selection(*counting_sort(indices, len(network.weights), sources, values))
    stacked = padded_zeros(len(counts), network.width, vectors[0].dtype)
    np.concatenate(vectors, out=stacked[:, : network.width])
    return gradient._replace(factors=[(transposed, stacked)])


@dataclass
class RatingsLearner(Learner):
    """Follows a rule's gradient, under priors on the weights and the level biases."""

    network: RatingsNetwork
    ratings: Ratings
    rule: Rule
    state: TrainingState
    weight_prior: Prior  # with a mean for each of an item's vectors
    bias_prior: Prior
    team: Team
    validate: Callable[[RatingsNetwork], float] | None = None

    def __post_init__(self) -> None:
        network = self.network
        self.optimizer = Optimizer(self.state, memory=0.99)
        self.parameters = [network.weights, network.hidden_biases, network.level_biases]
        self.parameters += [] if network.projection is None else [network.projection]
        self._counts = self.ratings.counts
        self._shard_size = max(_RATINGS_PER_SHARD, len(network.weights) // 8)
        self._last_steps = self.optimizer.row_records(len(network.weights))[:, 1]
        self._losses: list[tuple[float, int]] = []

    def run(self, steps: Steps, rng: np.random.Generator) -> None:
        is_first_epoch = not self.optimizer.n_steps
        super().run(steps, rng)
        if is_first_epoch:
            # Rows that no rating reaches have no step in which to lose their random start.
            rows, mean = np.flatnonzero(self._last_steps == 0), self.weight_prior.mean
            self.network.weights[rows] = mean[rows % len(mean), None]

    def step(self, rows: Array, progress: float, rng: np.random.Generator) -> None:
        keys = chain_keys(rng, len(rows))
        slices = balanced_slices(self._counts[rows], self._shard_size)
        shards = [(rows[part], keys[part], progress) for part in slices]
        work = partial(_shard_gradient, self.rule)
        gradients = self.team.map_anywhere(work, shards, self.ratings, self.network)
        self._losses += [(gradient.loss, gradient.n_targets) for gradient in gradients]

        factors = [gradient.factors[0] for gradient in gradients]
        bounds = reduce(np.add, (selection.indptr for selection, _ in factors))
        touched = np.flatnonzero(bounds[1:] > bounds[:-1])
        width, tasks = self.network.width, [partial(self._step_dense, gradients)]
        for block in split(len(touched), _WEIGHTS_PER_SHARD // width):
            tasks.append(partial(self._step_weights, factors, touched[block]))
        self.team.run(tasks, 20 * len(touched) * width)

    def _step_weights(self, factors: list[tuple[Selection, Array]], rows: Array) -> None:
        """`rows` ascend, and those between them have no gradient."""
        total = np.zeros((len(rows), self.network.width), np.float32)
        bounds = np.append(rows, rows[-1:] + 1)
        for (indptr, indices, values), vectors in factors:
            sum_rows(indptr[bounds], indices, values, vectors, total, total)
        self.optimizer.ascend_rows(self.network.weights, rows, total, *self.weight_prior)

    def _step_dense(self, gradients: list[Gradient]) -> None:
        for name in gradients[0].dense:
            total, precision = np.sum([gradient.dense[name] for gradient in gradients], axis=0), 0.0
            if name == "level_biases":
                precision = self.bias_prior.precision
                total += precision * self.bias_prior.mean
            self.optimizer.ascend(name, getattr(self.network, name), total, precision)
        if (projection := self.network.projection) is not None:
            # At a fixed size the projection can neither undo the weights' prior nor collapse.
            projection *= np.sqrt(min(projection.shape)) / np.linalg.norm(projection)

    def report(self) -> dict[str, Any]:
        total, count = np.sum(self._losses, axis=0)
        self._losses.clear()
        losses = {"train_loss": self.rule.summarise(float(total / max(count, 1)))}
        if self.validate is not None:
            losses["validation_loss"] = self.validate(self.network)
        return losses
