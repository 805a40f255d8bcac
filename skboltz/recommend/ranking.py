"""Ranking by which item a user will pick and like: a replicated softmax over the items."""

import numpy as np

from .._parallel.shards import Team
from .._random import Purpose, stream
from .._training.loop import Plan, train
from .._training.state import TrainingState
from .._typing import Array
from . import defaults
from .learner import Prior, RatingsLearner
from .matrix import Ratings
from .network import RatingsNetwork
from .rules import ItemPrediction

# Up to here, packing the items' weights takes longest, and BLAS packs its left factor faster.
_FEW_ROWS = 16


def item_logits(network: RatingsNetwork, popularity: Array, ratings: Ratings) -> Array:
    """b_i + W_i0 . (h - 1/2), shape (n_rows, n_items); log `popularity` for an empty row."""
    codes, outputs = network.output_codes(network.infer(ratings) - 0.5), network.item_vectors[:, 0]
    is_few = len(codes) <= _FEW_ROWS
    logits = np.ascontiguousarray((outputs @ codes.T).T) if is_few else codes @ outputs.T
    logits += network.level_biases
    if not ratings.counts.all():
        logits[ratings.counts == 0] = np.log(popularity)
    return logits


def top_columns(scores: Array, n_top: int) -> Array:
    """The columns of each row's highest scores, best first; the earlier column wins a tie."""
    # The n-th best of some groups' maxima is at most the n-th best score, and seldom far below.
    n_groups = min(max(8 * n_top, 256), scores.shape[1])
    size = scores.shape[1] // n_groups
    grouped = scores[:, : size * n_groups].reshape(len(scores), size, n_groups)
    cutoffs = np.partition(grouped.max(axis=1), -n_top, axis=1)[:, -n_top, None]
    rows, columns = np.divmod(np.flatnonzero(scores >= cutoffs), scores.shape[1])
    ranked = columns[np.lexsort((-scores[rows, columns], rows))]
    return ranked[np.searchsorted(rows, np.arange(len(scores)))[:, None] + np.arange(n_top)]


def fit_ranker(
    ratings: Ratings, scores: Array, n_items: int, seed: int, team: Team, label: str | None
) -> tuple[RatingsNetwork, Array]:
    """A network, and each item's share of all likes: ratings whose standard score is positive."""
    settings, rows, n_ratings = defaults.RANKING, np.flatnonzero(ratings.counts), len(ratings.items)
    relevance = np.r_[scores > 0, 0].astype(np.float32)
    likes = np.bincount(ratings.items, relevance[ratings.levels], n_items) + 0.1
    # An item's first vector holds its output weights, and takes no input.
    basis, biases = np.c_[np.zeros(len(scores)), scores], np.log(likes / likes.mean())[None]
    sizes, rng = (defaults.RANKING_COMPONENTS, None), stream(seed, Purpose.START)
    network = RatingsNetwork.random(basis, settings.rated_gain, biases, *sizes, settings, rng)

    n_negatives = defaults.count_negatives(n_ratings / len(rows))
    inclusion = np.minimum(n_negatives * np.sqrt(likes) / np.sqrt(likes).sum(), 1, dtype=np.float32)
    rule = ItemPrediction(settings.input_share, defaults.RANKING_DROPOUT, relevance, inclusion)
    n_batches = defaults.count_batches(n_ratings, len(rows), n_items)
    weight_prior = Prior(defaults.RANKING_ALPHA / n_batches, np.zeros(3, np.float32))
    bias_prior = Prior(defaults.RANKING_BIAS_PRECISION / n_batches, biases.astype(np.float32))
    learner = RatingsLearner(
        network, ratings, rule, TrainingState(), weight_prior, bias_prior, team
    )
    plan = Plan(defaults.count_epochs(n_ratings, settings), n_batches, defaults.RANKING_RATE)
    train(learner, rows, plan, [], seed, label)
    return network.trimmed(), likes / likes.sum()
