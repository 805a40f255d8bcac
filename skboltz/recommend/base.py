"""What all recommenders on a table of ids share: the ids, `history` and `recommend`."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import validate_data

from .._estimator.base import Estimator
from .._input.validation import FLAG, check_arguments, integer
from .._parallel.shards import Team, split
from .._typing import Array, Matrix
from . import ids
from .kernels import softmax_at
from .matrix import Ratings
from .network import RatingsNetwork
from .ranking import item_logits, top_columns

_SCORES_PER_BLOCK = 2**20

History = tuple[Matrix, Any] | None


class Users(NamedTuple):
    """What is known of the distinct users in one query."""

    positions: Array  # among the fitted users, or -1
    ratings: Ratings  # from fit and from the history together
    history: Ratings | None = None


class BaseRecommender(Estimator, ABC):
    """Subclasses fit these attributes, whose names saved models fix."""

    users_: Array
    items_: Array
    _ratings: tuple[Array, Array, Array]  # CSR, with a last, empty row for any unknown user
    _choices: dict[str, Any] | None  # the saved network of `fit_ranker`
    _popularity: Array

    @property
    @abstractmethod
    def _n_jobs(self) -> int | None: ...

    @abstractmethod
    def _history_levels(self, y: Any, n_pairs: int) -> Array:
        """Check the values of a history, and return their levels."""

    def recommend(
        self,
        users: Any,
        n_items: int = 10,
        *,
        history: History = None,
        exclude_rated: bool = True,
        items: Any = None,
    ) -> tuple[Array, Array]:
        """The items that each user is most likely to pick and like.

        A user without ratings gets the items that are liked most often. Ties go to the smaller id.

        Parameters
        ----------
        users : id or array-like of shape (n_users,)
            Whom to recommend to.
        n_items : int, default=10
            How many items for each.
        history : (X_new, y_new), default=None
            As in `predict`.
        exclude_rated : bool, default=True
            Leave out what the user has rated, in `fit` or in `history`.
        items : array-like, default=None
            The candidates; None is all. Ids that `fit` never saw are left out.

        Returns
        -------
        item_ids : ndarray of shape (n_users, n_items)
            Best first, of the type that `fit` saw. If too few items are left, the array has dtype
            object and ends in None.
        scores : ndarray of shape (n_users, n_items)
            The probability that the next item which the user picks and likes is this one: a softmax
            of ``b_i + w_i . (h - 1/2)`` over all items i not left out as rated. 0 for None.
        """
        self._check_fitted()
        rules = {"n_items": integer(1), "exclude_rated": FLAG}
        check_arguments(rules, n_items=n_items, exclude_rated=exclude_rated)
        if self._choices is None:
            raise ValueError("recommend needs a model that was fitted with ranking=True.")
        user_ids = ids.one_or_many(users, "users", self.users_)
        distinct, rows = ids.factorise(user_ids)
        ratings = self._look_up(distinct, history).ratings
        ids.warn_if_unknown("user", user_ids, ratings.counts[rows] > 0, self.users_)
        candidates, network = np.arange(len(self.items_)), RatingsNetwork.load(self._choices)
        if items is not None:
            positions = self._locate_items(ids.one_or_many(items, "items", self.items_))
            candidates = np.unique(positions[positions >= 0])
        top, scores = np.full((len(distinct), n_items), -1), np.zeros((len(distinct), n_items))
        n_top = min(n_items, len(candidates))

        def rank(block: slice) -> None:
            rated = ratings.span(block)
            logits = item_logits(network, self._popularity, rated)
            if exclude_rated:
                logits[rated.rows(), rated.items] = -np.inf
            allowed = logits if items is None else logits[:, candidates]
            best = candidates[top_columns(allowed, n_top)]
            softmax = softmax_at(logits, logits.max(axis=1), best)
            top[block, :n_top], scores[block, :n_top] = np.where(softmax < 0, -1, best), softmax

        if n_top:
            with Team(self._n_jobs) as team:
                team.map(rank, split(len(distinct), _SCORES_PER_BLOCK // len(self.items_)))
        return ids.ids_at(self.items_, top)[rows], scores[rows].clip(min=0)

    def _read_pairs(self, X: Matrix, *, reset: bool) -> tuple[Array, Array]:
        X = ids.as_table(X, "X")
        validate_data(self, X, reset=reset, skip_check_array=True)
        if reset:  # scikit-learn 1.6 does not see the names of every kind of table
            self._id_names = ids.column_names(X)[:2]
        return ids.id_columns(X, "X")

    def _read_other_pairs(self, table: Matrix, name: str) -> tuple[Array, Array]:
        names = getattr(self, "feature_names_in_", getattr(self, "_id_names", ()))
        return ids.id_columns(table, name, names)

    def _learn_ids(self, user_ids: Array, item_ids: Array, values: Array) -> Ratings:
        """Set `users_` and `items_`, and return the users x items matrix of `values`."""
        (self.users_, rows), (self.items_, items) = map(ids.factorise, (user_ids, item_ids))
        return Ratings.from_triples(rows, items, values, (len(self.users_), len(self.items_)))

    def _locate_items(self, item_ids: Array, kind: str = "item") -> Array:
        positions = ids.locate(self.items_, item_ids)
        ids.warn_if_unknown(kind, item_ids, positions >= 0, self.items_)
        return positions

    def _tabulate(self, users: Array, user_ids: Array, items: Array, levels: Array) -> Ratings:
        """A row for each of `users`, from those ratings whose user and item are known."""
        rows = ids.locate(users, user_ids)
        known, shape = (rows >= 0) & (items >= 0), (len(users), len(self.items_))
        return Ratings.from_triples(rows[known], items[known], levels[known], shape)

    def _look_up(self, distinct: Array, history: History) -> Users:
        positions = ids.locate(self.users_, distinct)
        ratings = Ratings(*self._ratings).take(positions % (len(self.users_) + 1))
        if history is not None and (not isinstance(history, tuple | list) or len(history) != 2):
            raise ValueError("history must be a pair (X_new, y_new): a table of ids, and ratings.")
        if history is None or not len(history[0]):
            return Users(positions, ratings)
        user_ids, item_ids = self._read_other_pairs(history[0], "history")
        ids.check_same_family("history's user ids", user_ids, "those asked for", distinct)
        items = self._locate_items(item_ids, "history's item")
        levels = self._history_levels(history[1], len(items))
        new = self._tabulate(distinct, user_ids, items, levels)
        return Users(positions, ratings.updated(new, len(self.items_)), new)
