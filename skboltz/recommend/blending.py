"""The simple models around the RBMs of a recommender: a baseline, a blend and a fold-in."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from .._typing import Array
from . import defaults
from .base import Users
from .matrix import Ratings
from .prediction import Predictor

MEMBERS = ("user", "item", "baseline")


class Members(NamedTuple):
    """The user-based RBM, the item-based RBM and the baseline."""

    levels: Array
    item_means: Array
    item_codes: Array  # the item-based RBM's output codes
    user_based: Predictor | None
    item_based: Predictor | None

    def predict(self, users: Users, rows: Array, items: Array) -> Array:
        """Expected ratings, shape (n_pairs, 3). The baseline stands in where an RBM has none."""
        rated = users.ratings.known(len(self.levels))
        offsets = user_offsets(rated, self.levels, self.item_means)
        members = np.tile(self.item_means[items] + offsets[rows], (3, 1))
        known = np.flatnonzero(items >= 0)
        rows, items = rows[known], items[known]
        if self.user_based is not None:
            codes = self.user_based.codes(users.ratings)
            members[0, known] = self.user_based.pairs(codes, rows, items, self.levels)
        if self.item_based is not None:
            members[1, known] = self._by_item(users.positions[rows], items)
            members[1, known] += self._fold_in(users, rated, rows, items)
        return members.T

    def _by_item(self, positions: Array, items: Array) -> Array:
        """The item-based RBM's predictions; a user without weights gets the items' means."""
        assert self.item_based is not None
        predictions, known = self.item_means[items], positions >= 0
        pairs = items[known], positions[known]
        predictions[known] = self.item_based.pairs(self.item_codes, *pairs, self.levels)
        return predictions

    def _fold_in(self, users: Users, rated: Ratings, rows: Array, items: Array) -> Array | float:
        """What the history adds to the item-based predictions.

        That RBM has weights for each user, which only training could update. A ridge regression of
        the history's residuals on the codes of all that the user rated stands in for it.
        """
        if (history := users.history) is None:
            return 0.0
        expected = self._by_item(users.positions[history.rows()], history.items)
        residuals = np.split(self.levels[history.levels] - expected, history.indptr[1:-1])
        order, corrections = np.argsort(rows, kind="stable"), np.zeros(len(rows))
        bounds = np.searchsorted(rows[order], np.arange(history.n_rows + 1))
        for row in np.flatnonzero(history.counts):
            asked, own = order[bounds[row] : bounds[row + 1]], slice(row, row + 1)
            seen, new, queried = (
                np.c_[self.item_codes[part], np.full(len(part), defaults.FOLD_IN_INTERCEPT)]
                for part in (rated.span(own).items, history.span(own).items, items[asked])
            )
            precision = seen.T @ seen + defaults.FOLD_IN_PRECISION * np.eye(seen.shape[1])
            corrections[asked] = queried @ np.linalg.solve(precision, residuals[row] @ new)
        return corrections


def item_means(ratings: Ratings, levels: Array, n_items: int) -> Array:
    """What an average user would give each item; the last entry is for an unknown item."""
    values, rows = levels[ratings.levels], ratings.rows()
    mean, counts = values.mean(), np.bincount(ratings.items, minlength=n_items + 1)
    offsets = np.zeros(ratings.n_rows)
    for _ in range(3):
        totals = np.bincount(ratings.items, values - mean - offsets[rows], n_items + 1)
        means = mean + totals / (counts + defaults.ITEM_DAMPING)
        offsets = user_offsets(ratings, levels, means)
    return means


def user_offsets(ratings: Ratings, levels: Array, means: Array) -> Array:
    """How much more than the items' `means` each row gives."""
    totals = np.r_[0, np.cumsum(levels[ratings.levels] - means[ratings.items])][ratings.indptr]
    return np.diff(totals) / (ratings.counts + defaults.USER_DAMPING)


def blend_weights(predictions: Array, truth: Array) -> Array:
    """Non-negative weights for the members' predictions, given as deviations from the mean rating.

    The weights need not sum to 1: an average of shrunken predictions is shrunken too much.
    """
    prior = np.sqrt(defaults.BLEND_PRIOR * np.mean(truth**2) + 1e-12) * np.eye(3)
    return nnls(np.vstack([predictions, prior]), np.r_[truth, prior @ [0.5, 0.5, 0]])[0]
