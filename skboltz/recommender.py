"""Rating prediction and recommendation from a table of users, items and ratings."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.utils import Tags

from ._input.validation import FLAG, NONE, instance, one_of
from ._parallel.shards import Team
from ._random import Purpose, as_seed, stream
from ._typing import Array, Matrix, Seed
from .ratings import RatingsRBM
from .recommend import defaults, ids, levels
from .recommend.base import BaseRecommender, History, Users
from .recommend.blending import MEMBERS, Members, blend_weights, item_means
from .recommend.matrix import Ratings
from .recommend.prediction import Predictor
from .recommend.ranking import fit_ranker
from .recommend.reading import check_ratings


class RBMRecommender(RegressorMixin, BaseRecommender):
    """Predicts ratings and recommends items, from a table of raw user and item ids.

    Ratings come from a `RatingsRBM` with a row per user, one with a row per item, or a blend.
    Recommendations come from a third RBM, which predicts the items that a user picks and rates
    above the overall mean: ranking by predicted rating does far worse than by popularity.

    A fitted recommender, and so its pickle, holds the training ratings. It carries scikit-learn's
    ``poor_score`` tag, because ids say nothing about the targets of generic regression data.

    Parameters
    ----------
    rbm : RatingsRBM, default=None
        The settings of the rating models; None is ``RatingsRBM()``. Unless it lists `levels`, a
        scale of more than 16 values is binned into 16.
    orientation : {"both", "user", "item"}, default="both"
        What the rows of the RBM are. "both" weighs the two, and a baseline of damped means, by
        their errors on held-out ratings.
    ranking : bool, default=True
        Train the model that only `recommend` needs.
    n_jobs : int, default=None
        Workers. None takes that of `rbm`. Results do not depend on it.
    verbose : int, default=0
        Show progress bars.
    random_state : int, Generator or RandomState, default=None
        Seeds all training. None takes that of `rbm`.

    Attributes
    ----------
    users_, items_ : ndarray
        The ids seen in `fit`, sorted.
    levels_ : ndarray of shape (n_levels,)
        The ratings that the RBMs tell apart.
    user_rbm_, item_rbm_ : RatingsRBM or None
        The fitted models. The columns of the first are `items_`, those of the second `users_`.
    blend_ : dict
        The weights of ``"user"``, ``"item"`` and ``"baseline"`` on deviations from the mean rating.
    history_ : list of dict
        The epochs of both RBMs, each with its ``orientation``.
    n_iter_ : int
        Epochs of the longer of those fits.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from skboltz import RBMRecommender
    >>> X = [["ann", "Alien"], ["ann", "Brazil"], ["bo", "Alien"], ["bo", "Casino"]]
    >>> model = RBMRecommender(random_state=0).fit(X, [5, 4, 4, 1])
    >>> model.predict([["bo", "Brazil"]]).shape
    (1,)
    >>> items, scores = model.recommend(["cy"], 1, history=([["cy", "Alien"]], [5]))
    >>> items.tolist()
    [['Brazil']]
    """

    _own_parameters: ClassVar = {
        "rbm": instance("a RatingsRBM", RatingsRBM) | NONE,
        "orientation": one_of("both", "user", "item"),
        "ranking": FLAG,
    }
    _default_parts: ClassVar = {"rbm": RatingsRBM}

    def __init__(
        self,
        rbm: RatingsRBM | None = None,
        *,
        orientation: str = "both",
        ranking: bool = True,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.rbm = rbm
        self.orientation = orientation
        self.ranking = ranking
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any, *, withheld: Matrix = None) -> Self:
        """Learn from a table of ratings.

        Parameters
        ----------
        X : array-like of shape (n_ratings, n_columns)
            A user id and an item id in the first two columns; the rest are ignored. Of a repeated
            pair, the last rating counts.
        y : array-like of shape (n_ratings,)
            The ratings, on any scale.
        withheld : array-like of shape (n_pairs, 2), default=None
            Pairs known to be rated whose rating is not given. Those with ids that X lacks are
            ignored.

        Returns
        -------
        self : object
            The fitted model. After an error or Ctrl-C the model is as it was before the call.
        """
        draft = self._draft()
        draft._learn(X, y, withheld)
        return self._adopt(draft)

    def predict(self, X: Matrix, *, history: History = None) -> Array:
        """The expected rating of each (user, item) pair.

        With m the mean rating, it is ``m + sum over k of blend_[k] * (prediction of k - m)``.
        An unknown user gets the item's damped mean, an unknown item the user's, and a pair of
        unknowns the overall mean.

        Parameters
        ----------
        X : array-like of shape (n_pairs, n_columns)
            A table like that of `fit`.
        history : (X_new, y_new), default=None
            Ratings that `fit` never saw, by new or known users. They inform this call only.
            Columns with the names of `fit` may come in any order.

        Returns
        -------
        ratings : ndarray of shape (n_pairs,)
            Within the range of the training ratings.
        """
        self._check_fitted()
        user_ids, item_ids = self._read_pairs(X, reset=False)
        distinct, rows = ids.factorise(user_ids)
        users = self._look_up(distinct, history)
        has_ratings = users.ratings.counts[rows] > 0
        ids.warn_if_unknown("user", user_ids, has_ratings, self.users_)
        items, mean = self._locate_items(item_ids), self._item_means[-1]
        with Team(self._n_jobs) as team:
            members = self._members(team).predict(users, rows, items)
        blended = mean + (members - mean) @ list(self.blend_.values())
        predictions = np.where(has_ratings & (items >= 0), blended, members[:, -1])
        return predictions.clip(*self._rating_range)

    @property
    def _n_jobs(self) -> int | None:
        return getattr(self.rbm, "n_jobs", None) if self.n_jobs is None else self.n_jobs

    def _learn(self, X: Matrix, y: Any, withheld: Matrix) -> None:
        template = self._part("rbm")
        seed = as_seed(template.random_state if self.random_state is None else self.random_state)
        verbose = self.verbose or template.verbose
        template.set_params(n_jobs=self._n_jobs, random_state=seed % 2**32, verbose=verbose)
        ratings = self._read_ratings(X, y, withheld, template.levels)
        self._choices = None
        self._popularity = self._item_codes = np.empty(0)

        weights: Any = [self.orientation == name for name in MEMBERS]
        share = min(defaults.BLEND_SHARE, defaults.BLEND_RATINGS / len(ratings.items))
        if self.orientation == "both":
            kept, held = ratings.hold_out(share, len(self.levels_), stream(seed, Purpose.HOLDOUT))
            self._fit_rbms(template, kept)
            weights = self._weigh_members(kept, held)
        if self.orientation != "both" or share > defaults.REFIT_SHARE:
            self._fit_rbms(template, ratings)
        self.blend_ = dict(zip(MEMBERS, map(float, weights), strict=True))

        self._ratings = (np.r_[ratings.indptr, ratings.indptr[-1]], ratings.items, ratings.levels)
        with Team(self._n_jobs) as team:
            self._describe_items(ratings, team)
            if self.ranking:
                counts = levels.count_levels(ratings, len(self.levels_))
                scores = levels.standard_scores(self.levels_, counts)
                n_items, label = len(self.items_), "Ranking" if verbose else None
                network, popularity = fit_ranker(ratings, scores, n_items, seed, team, label)
                self._choices, self._popularity = network.save(), popularity

    def _read_ratings(self, X: Matrix, y: Any, withheld: Matrix, scale: Any) -> Ratings:
        """Settle the ids and the levels, and return the users x items matrix."""
        user_ids, item_ids = self._read_pairs(X, reset=True)
        cells = self._learn_ids(user_ids, item_ids, check_ratings(y, len(user_ids), "y"))

        def describe(position: int) -> str:
            row, item = cells.cell(position)
            return f"user {ids.show_id(self.users_, row)}, item {ids.show_id(self.items_, item)}"

        if scale is None:
            values = levels.clip_strays(cells.levels, describe)
            self.levels_, _ = levels.find_levels(values, len(user_ids), levels.N_BINS)
        else:
            self.levels_ = np.sort(np.array(scale, float))
            levels.warn_if_off_scale(cells.levels, self.levels_[0], self.levels_[-1])
            values = cells.levels.clip(self.levels_[0], self.levels_[-1])
        self._rating_range = float(values.min()), float(values.max())
        ratings = cells._replace(levels=levels.nearest_levels(values, self.levels_))
        if withheld is None:
            return ratings
        user_ids, item_ids = self._read_other_pairs(withheld, "withheld")
        ids.check_same_family("withheld's user ids", user_ids, "those of X", self.users_)
        ids.check_same_family("withheld's item ids", item_ids, "those of X", self.items_)
        unknown = np.full(len(user_ids), len(self.levels_), np.uint8)
        marks = self._tabulate(self.users_, user_ids, ids.locate(self.items_, item_ids), unknown)
        return marks.updated(ratings, len(self.items_))

    def _history_levels(self, y: Any, n_pairs: int) -> Array:
        values = check_ratings(y, n_pairs, "history")
        levels.warn_if_off_scale(values, *self._rating_range)
        return levels.nearest_levels(values, self.levels_)

    def _fit_rbms(self, template: RatingsRBM, ratings: Ratings) -> None:
        self.user_rbm_ = self.item_rbm_ = None
        n_users, n_items = len(self.users_), len(self.items_)
        if self.orientation != "item":
            self.user_rbm_ = clone(template)._fit_levels(ratings, self.levels_, n_items)
        if self.orientation != "user":
            by_item = ratings.transpose(n_items)
            self.item_rbm_ = clone(template)._fit_levels(by_item, self.levels_, n_users)
        fitted = {"user": self.user_rbm_, "item": self.item_rbm_}
        logs = {name: rbm.history_ for name, rbm in fitted.items() if rbm is not None}
        self.history_ = [{"orientation": name, **entry} for name in logs for entry in logs[name]]
        self.n_iter_ = max(map(len, logs.values()))

    def _describe_items(self, ratings: Ratings, team: Team) -> None:
        """Keep what predictions need to know of the items besides the weights."""
        n_items = len(self.items_)
        self._item_means = item_means(ratings.known(len(self.levels_)), self.levels_, n_items)
        if self.item_rbm_ is not None:
            predictor = Predictor(self.item_rbm_._network(), team)
            self._item_codes = predictor.codes(ratings.transpose(n_items))

    def _members(self, team: Team) -> Members:
        rbms = self.user_rbm_, self.item_rbm_
        predictors = (None if rbm is None else Predictor(rbm._network(), team) for rbm in rbms)
        return Members(self.levels_, self._item_means, self._item_codes, *predictors)

    def _weigh_members(self, kept: Ratings, held: Ratings) -> Array:
        users = Users(np.arange(kept.n_rows), kept)
        with Team(self._n_jobs) as team:
            self._describe_items(kept, team)
            members = self._members(team).predict(users, held.rows(), held.items.astype(int))
        mean = self._item_means[-1]
        return blend_weights(members - mean, self.levels_[held.levels] - mean)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        tags.input_tags.string = True
        return tags
