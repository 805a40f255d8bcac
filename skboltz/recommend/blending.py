"""The simple models around the RBMs of a recommender: a baseline, a blend and a fold-in."""

import numpy as np
from scipy.optimize import nnls

from .._typing import Array
from .network import Ratings

# A user's or an item's offset is shrunk as if it had this many more ratings at the mean.
_USER_DAMPING, _ITEM_DAMPING = 5.0, 8.0
# The blend is drawn towards equal shares with the weight of this many ratings.
_BLEND_PRIOR = 10.0
_FOLD_IN_PRIOR = 40.0


def item_means(ratings: Ratings, levels: Array, n_items: int) -> Array:
    """What an average user would give each item; the last entry is for an unknown item."""
    values, owners = levels[ratings.levels], ratings.owners()
    mean, counts = values.mean(), np.bincount(ratings.items, minlength=n_items + 1)
    offsets = np.zeros(ratings.n_rows)
    for _ in range(3):
        totals = np.bincount(ratings.items, values - mean - offsets[owners], n_items + 1)
        means = mean + totals / (counts + _ITEM_DAMPING)
        offsets = user_offsets(ratings, levels, means)
    return means


def user_offsets(ratings: Ratings, levels: Array, means: Array) -> Array:
    """How much more than the items' `means` each row gives."""
    totals = np.r_[0, np.cumsum(levels[ratings.levels] - means[ratings.items])][ratings.indptr]
    return np.diff(totals) / (ratings.counts + _USER_DAMPING)


def blend_weights(predictions: Array, truth: Array) -> Array:
    """Non-negative weights for the user-based, item-based and baseline predictions.

    All are given as deviations from the mean rating. The weights need not sum to 1: an average of
    shrunken predictions is shrunken too much.
    """
    pull = np.sqrt(_BLEND_PRIOR * np.mean(truth**2) + 1e-12) * np.eye(3)
    return nnls(np.vstack([predictions, pull]), np.r_[truth, pull @ [0.5, 0.5, 0]])[0]


def fold_in(rated: Array, fresh: Array, queried: Array, residuals: Array) -> Array:
    """How one user's fresh ratings change the item-based predictions, by ridge regression.

    The item-based RBM has weights for each user, which only training could update. Arguments are
    item codes: of all that the user rated, of the fresh ones, and of those asked for.
    """
    rated, fresh, queried = (
        np.c_[codes, np.full(len(codes), 3.0)] for codes in (rated, fresh, queried)
    )
    precision = rated.T @ rated + _FOLD_IN_PRIOR * np.eye(rated.shape[1])
    return queried @ np.linalg.solve(precision, residuals @ fresh)
