"""Learning which item a user will pick and like: a replicated softmax over the items.

The network's first slot holds each item's output weights and its only level bias the item's
popularity, so the logit of item i is b_i + W_i0 . (h - 1/2). The other slots take the ratings in.
"""

from dataclasses import dataclass

import numpy as np

from .._kernels.noise import uniforms
from .._parallel.shards import Team
from .._random import Purpose, stream
from .._training.loop import Plan, train
from .._typing import Array
from .kernels import choice_errors, slot_products
from .learner import RatingsLearner, ShardGradient, count_batches, count_epochs
from .network import Ratings, RatingsNetwork
from .rules import MaskedPass

_N_HIDDEN = 256
_INPUT_SHARE, _DROPOUT, _DAMPING, _RATED_GAIN = 0.5, 0.3, 0.5, 2.5
_PRIORS = {"weights": 17.0, "level_biases": 1.0}
_LEARNING_RATE = 0.007
_FEWEST_RIVALS, _MOST_RIVALS = 128, 600


@dataclass(frozen=True)
class ChoicePrediction:
    """Multi-prediction of the liked items in a random part of each row, from the rest of it.

    The softmax runs over that part and over a sample of the items that the row has not rated, so
    the cost does not grow with the catalogue. `inclusion` is each item's chance to be sampled.
    """

    appeal: Array  # how much a rating of each level counts as a choice
    inclusion: Array
    input_share: float
    dropout: float

    def summarise(self, mean_loss: float) -> float:
        return mean_loss

    def __call__(
        self, network: RatingsNetwork, ratings: Ratings, rows: Array, keys: Array, progress: float
    ) -> ShardGradient:
        given, targets = ratings.deal(rows, self.input_share, keys)
        forward = MaskedPass(network, given, self.input_share, self.dropout, keys)
        codes, (biases,), n_slots = forward.codes, network.level_biases, network.n_slots

        sampled = np.flatnonzero(uniforms(keys[:1], network.n_items)[0] < self.inclusion)
        rivals = network.weights[sampled * n_slots, : network.width]
        other = codes @ rivals.T
        other += biases[sampled] - np.log(self.inclusion[sampled])
        columns = np.full(network.n_items, -1)
        columns[sampled] = np.arange(len(sampled))
        for part in (given, targets):
            rated = columns[part.items]
            other[part.owners()[rated >= 0], rated[rated >= 0]] = -np.inf

        (own,) = slot_products(targets.indptr, targets.items, codes, network.weights, n_slots, 1)
        own += biases[targets.items]
        appeal = self.appeal[targets.levels]
        errors, loss = choice_errors(targets.indptr, own, appeal, other)

        outputs = network.select_slots(targets.indptr, targets.items, errors[:, None])
        inputs, dense = forward.backward(network.sum_weights(outputs, other @ rivals))
        bias_gradient = np.bincount(targets.items, errors, network.n_items).astype(biases.dtype)
        bias_gradient[sampled] += other.sum(axis=0)
        dense["level_biases"] = bias_gradient[None]
        one_each = (
            np.arange(len(sampled) + 1),
            sampled.astype(np.uint32),
            np.ones_like(biases[sampled])[:, None],
        )
        terms = [inputs, (outputs, codes), (network.select_slots(*one_each), other.T @ codes)]
        return ShardGradient.of(len(network.weights), terms, dense, loss, len(targets.items))


def fit_choices(
    ratings: Ratings, scores: Array, n_items: int, seed: int, team: Team, label: str | None
) -> tuple[RatingsNetwork, Array]:
    """A choice network, and each item's share of all likes.

    `scores` are the levels' standardised values; a rating above the mean is a like.
    """
    appeal = np.r_[scores > 0, 0].astype(np.float32)
    likes = np.bincount(ratings.items, appeal[ratings.levels], n_items) + 0.1
    inputs = np.c_[np.zeros(len(appeal)), np.r_[scores, 0], np.full(len(appeal), _RATED_GAIN)]
    biases = np.log(likes / likes.mean())[None]
    network = RatingsNetwork.random(
        inputs, biases, _N_HIDDEN, None, _DAMPING, stream(seed, Purpose.START)
    )

    rows = np.flatnonzero(ratings.counts)
    n_rivals = np.clip(8 * len(ratings.items) / len(rows), _FEWEST_RIVALS, _MOST_RIVALS)
    inclusion = np.minimum(n_rivals * np.sqrt(likes) / np.sqrt(likes).sum(), 1).astype(np.float32)
    rule = ChoicePrediction(appeal, inclusion, _INPUT_SHARE, _DROPOUT)
    n_batches = count_batches(len(ratings.items), len(rows), n_items)
    priors = {name: precision / n_batches for name, precision in _PRIORS.items()}
    usual = np.zeros(network.n_slots, np.float32), biases.astype(np.float32)
    learner = RatingsLearner(network, ratings, rule, {}, priors, *usual, team)
    train(
        learner,
        rows,
        Plan(count_epochs(len(ratings.items)) * 2 // 3, n_batches, _LEARNING_RATE),
        [],
        seed,
        label,
    )
    return network.trimmed(), likes / likes.sum()
