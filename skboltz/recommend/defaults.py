"""The automatic settings of the ratings models.

The numbers were chosen on validation splits of the rating sets in docs/benchmarks.md.
"""

import math
from typing import NamedTuple

import numpy as np


class Settings(NamedTuple):
    """All that follows from the choice of a training algorithm."""

    damping: float  # the hidden input falls with this power of a row's length, against saturation
    initial_std: float  # damped inputs are small even for long rows, so weights can start larger
    rated_gain: float  # the input that an item gives merely by being rated
    epoch_share: float  # of `count_epochs`; "cd" has no dropout against overfitting
    input_share: float = 1.0  # the part of each row from which the rest is predicted
    # The dot product of two items' weights under the prior's mean. It lets a user's other ratings,
    # high or low, inform the prediction for an item that hardly anyone has rated.
    prior_similarity: float = 0.0


ALGORITHMS = {
    "multi_prediction": Settings(0.75, 0.05, 2.5, 1, input_share=0.3, prior_similarity=0.06),
    "cd": Settings(0.0, 0.01, 1.0, 1 / 2),
}
N_GIBBS_STEPS = 3
# Precisions of the Gaussian priors, which keep rare items near the overall rating distribution.
ALPHA, LEVEL_BIAS_PRECISION = {"ordinal": 30, "softmax": 20}, 15.0

# The ranking model has no parameters of its own for users to set.
RANKING = Settings(0.5, 0.05, 2.5, 2 / 3, input_share=0.5)
RANKING_COMPONENTS, RANKING_DROPOUT, RANKING_RATE = 256, 0.3, 0.007
RANKING_ALPHA, RANKING_BIAS_PRECISION = 17.0, 1.0

# The baseline shrinks a user's or an item's offset as if it had this many more ratings at the mean.
USER_DAMPING, ITEM_DAMPING = 5.0, 8.0
# The blend is drawn towards equal shares of the two RBMs with the weight of this many ratings.
BLEND_PRIOR = 10.0
# The blend holds out this share of the ratings, up to this number. If that comes to less than the
# last share, training again on everything is not worth it.
BLEND_SHARE, BLEND_RATINGS, REFIT_SHARE = 0.1, 10_000, 0.02
# The fold-in's ridge penalty, and its constant feature, which lets a user's offset move too.
FOLD_IN_PRECISION, FOLD_IN_INTERCEPT = 40.0, 3.0


def count_batches(n_ratings: int, n_rows: int, n_items: int, streaming: bool = False) -> int:
    """Minibatches per epoch. A step should see most items, so it needs many ratings."""
    fewest = min(max(2 * n_ratings // n_items, 4), 12)
    n_batches = min(max(n_ratings // (20 * max(n_items, 2000)), fewest), n_rows)
    # A stream's chunk is itself a batch, unless it is large.
    return min(n_batches, math.ceil(n_ratings / 5000)) if streaming else n_batches


def count_epochs(n_ratings: int, settings: Settings) -> int:
    """Epochs in a fit. Large data has more steps in each, and needs fewer."""
    return int(int(np.clip(60 * (1e6 / n_ratings) ** 0.4, 10, 60)) * settings.epoch_share)


def learning_rate(n_steps: int, is_factored_cd: bool, streaming: bool) -> float:
    """Higher in a fit that is shorter than the usual 60 epochs of 12 steps; a stream has no end."""
    n_steps = 200 if streaming else max(n_steps, 50)
    return (0.01 if is_factored_cd else 0.0055) * math.sqrt(720 / n_steps)


def rated_gain(settings: Settings, density: float) -> float:
    """That an item is rated says little where nearly all are."""
    return max(1 - density, 0.1) * settings.rated_gain


def count_negatives(ratings_per_row: float) -> float:
    """Items that the ranking's softmax samples: bounded, so cost ignores the catalogue's size."""
    return np.clip(8 * ratings_per_row, 128, 600)
