"""Training on ratings: rows' shards compute the gradient, then items' shards apply it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._kernels.layout import padded_zeros
from .._kernels.products import sum_rows
from .._parallel.shards import Team, balanced_slices, split
from .._random import chain_keys
from .._training.loop import Learner, Steps
from .._training.optimizer import Optimizer
from .._typing import Array
from .kernels import bucket
from .network import Ratings, RatingsNetwork, Selection

_RATINGS_PER_SHARD = 50_000
_WEIGHTS_PER_SHARD = 2**17


def count_batches(n_ratings: int, n_rows: int, n_items: int) -> int:
    """Minibatches per epoch. A step should see most items, so it needs many ratings."""
    fewest = min(max(2 * n_ratings // n_items, 4), 12)
    return min(max(n_ratings // (20 * max(n_items, 2000)), fewest), n_rows)


def count_epochs(n_ratings: int) -> int:
    """Epochs in a fit. Large data has more steps in each, and needs fewer."""
    return int(np.clip(60 * (1e6 / n_ratings) ** 0.4, 10, 60))


class ShardGradient(NamedTuple):
    """The gradient of one shard's summed objective."""

    picks: Selection  # the weights' gradient is picks @ vectors, which never has to be formed whole
    vectors: Array  # with spare columns
    dense: dict[str, Array]  # the gradients of the other parameters, by attribute name
    loss: float
    n_terms: int

    @classmethod
    def of(
        cls,
        n_rows: int,
        terms: list[tuple[Selection, Array]],
        dense: dict[str, Array],
        loss: float,
        n_terms: int,
    ) -> "ShardGradient":
        """From terms that each add `selection.T @ vectors` to the gradient of `n_rows` weights."""
        selections, vectors = zip(*terms, strict=True)
        counts = np.concatenate([s.indptr[1:] - s.indptr[:-1] for s in selections])
        owners = np.repeat(np.arange(len(counts), dtype=np.uint32), counts)
        indices = np.concatenate([s.indices for s in selections])
        values = np.concatenate([s.values for s in selections])
        picks = Selection(*bucket(indices, n_rows, owners, values))
        stacked = padded_zeros(len(counts), vectors[0].shape[1], vectors[0].dtype)
        np.concatenate(vectors, out=stacked[:, : vectors[0].shape[1]])
        return cls(picks, stacked, dense, loss, n_terms)


class RatingsRule(Protocol):
    """A gradient as a pure function of its arguments, so that it can run anywhere."""

    def __call__(
        self, network: RatingsNetwork, ratings: Ratings, rows: Array, keys: Array, progress: float
    ) -> ShardGradient:
        """The gradient for these rows, each with its own random key."""

    def summarise(self, mean_loss: float) -> float:
        """The figure for `history_`."""


def _shard_gradient(
    rule: RatingsRule, ratings: Ratings, network: RatingsNetwork, ticket: tuple[Array, Array, float]
) -> ShardGradient:
    rows, keys, progress = ticket
    return rule(network, ratings, rows, keys.copy(), progress)


@dataclass
class RatingsLearner(Learner):
    """Follows a rule's gradient under Gaussian priors, one per parameter name.

    Priors are precisions per minibatch. The weights are drawn towards `usual_weights`, one for each
    slot, the level biases towards `usual_biases`, and the other parameters towards zero.
    """

    network: RatingsNetwork
    ratings: Ratings
    rule: RatingsRule
    state: dict[str, Any]
    priors: dict[str, float]
    usual_weights: Array
    usual_biases: Array
    team: Team
    validate: Callable[[RatingsNetwork], float] | None = None
    _losses: list[tuple[float, int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        network = self.network
        self.optimizer = Optimizer(self.state, memory=0.99)
        self.parameters = [network.weights, network.hidden_biases, network.level_biases]
        self.parameters += [] if network.projection is None else [network.projection]
        self._counts = self.ratings.counts
        self._shard_size = max(_RATINGS_PER_SHARD, len(network.weights) // 8)
        self._last_steps = self.optimizer.row_records(len(network.weights))[:, 1]

    def run(self, steps: Steps, rng: np.random.Generator) -> None:
        is_first_epoch = not self.optimizer.n_steps
        super().run(steps, rng)
        if is_first_epoch:
            # Rows that no rating reaches have no step in which to lose their random start.
            rows, usual = np.flatnonzero(self._last_steps == 0), self.usual_weights
            self.network.weights[rows] = usual[rows % len(usual), None]

    def step(self, rows: Array, progress: float, rng: np.random.Generator) -> None:
        keys = chain_keys(rng, len(rows))
        shards = balanced_slices(self._counts[rows], self._shard_size)
        tickets = [(rows[shard], keys[shard], progress) for shard in shards]
        work = partial(_shard_gradient, self.rule)
        gradients = self.team.map_anywhere(work, tickets, self.ratings, self.network)
        self._losses += [(gradient.loss, gradient.n_terms) for gradient in gradients]

        bounds = reduce(np.add, (gradient.picks.indptr for gradient in gradients))
        touched = np.flatnonzero(bounds[1:] > bounds[:-1])
        width, tasks = self.network.width, [partial(self._step_others, gradients)]
        for block in split(len(touched), _WEIGHTS_PER_SHARD // width):
            tasks.append(partial(self._step_weights, gradients, touched[block]))
        self.team.run(tasks, 20 * len(touched) * width)

    def _step_weights(self, gradients: list[ShardGradient], rows: Array) -> None:
        """`rows` ascend, and those between them have no gradient."""
        total = np.zeros((len(rows), self.network.width), np.float32)
        bounds = np.append(rows, rows[-1:] + 1)
        for (indptr, indices, values), vectors, *_ in gradients:
            sum_rows(indptr[bounds], indices, values, vectors, total, total)
        prior = self.priors["weights"], self.usual_weights
        self.optimizer.ascend_rows(self.network.weights, rows, total, *prior)

    def _step_others(self, gradients: list[ShardGradient]) -> None:
        for name in gradients[0].dense:
            total = np.sum([gradient.dense[name] for gradient in gradients], axis=0)
            prior = self.priors.get(name, 0.0)
            if name == "level_biases":
                total += prior * self.usual_biases
            self.optimizer.ascend(name, getattr(self.network, name), total, prior)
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
