"""Rating prediction and recommendation from a table of users, items and ratings."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.validation import validate_data

from ._estimator.base import Estimator
from ._input.gaps import gaps_as_nan
from ._input.validation import (
    FLAG,
    NONE,
    check_arguments,
    check_magnitude,
    instance,
    integer,
    one_of,
    refusing_text,
)
from ._parallel.shards import Team, split
from ._random import Purpose, as_seed, stream
from ._typing import Array, Matrix, Seed
from .ratings import RatingsRBM
from .recommend import blending
from .recommend import reading as matrix
from .recommend.ids import (
    as_table,
    check_same_family,
    factorise,
    id_columns,
    locate,
    one_or_many,
    show_id,
    warn_if_strangers,
)
from .recommend.kernels import softmax_at
from .recommend.network import Ratings, RatingsNetwork
from .recommend.prediction import choice_logits, predict_pairs, row_codes, top_columns
from .recommend.ranking import fit_choices

_BLEND_RATINGS, _BLEND_SHARE = 10_000, 0.1
# If the blend's held-out ratings are a smaller share than this, training again is not worth it.
_REFIT_SHARE = 0.02
_SCORES_PER_BLOCK = 2**20

History = tuple[Matrix, Any] | None


class _Users(NamedTuple):
    """What is known of the distinct users in one query."""

    positions: Array  # among the fitted users, or -1
    ratings: Ratings  # from fit and from the history together
    fresh: Ratings  # from the history alone


class RBMRecommender(RegressorMixin, Estimator):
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
        distinct, rows = factorise(user_ids)
        users, items = self._look_up(distinct, history), locate(self.items_, item_ids)
        warn_if_strangers("user", user_ids, users.ratings.counts[rows] > 0, self.users_)
        warn_if_strangers("item", item_ids, items >= 0, self.items_)
        with Team(self._n_jobs) as team:
            members, mean = self._member_predictions(users, rows, items, team), self._item_means[-1]
        blended = mean + (members - mean) @ list(self.blend_.values())
        is_modelled = (users.ratings.counts[rows] > 0) & (items >= 0)
        return np.where(is_modelled, blended, members[:, -1]).clip(*self._rating_range)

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
            The chance that the next item which the user picks and likes is this one; 0 for None.
        """
        self._check_fitted()
        rules = {"n_items": integer(1), "exclude_rated": FLAG}
        check_arguments(rules, n_items=n_items, exclude_rated=exclude_rated)
        if self._choices is None:
            raise ValueError("recommend needs a model that was fitted with ranking=True.")
        user_ids = one_or_many(users, "users", self.users_)
        distinct, rows = factorise(user_ids)
        ratings = self._look_up(distinct, history).ratings
        warn_if_strangers("user", user_ids, ratings.counts[rows] > 0, self.users_)
        candidates, network = self._candidates(items), RatingsNetwork(**self._choices)

        top, scores = np.full((len(distinct), n_items), -1), np.zeros((len(distinct), n_items))
        n_top = min(n_items, len(candidates))

        def rank(block: slice) -> None:
            logits = choice_logits(network, self._popularity, ratings.span(block), exclude_rated)
            best = candidates[
                top_columns(logits if items is None else logits[:, candidates], n_top)
            ]
            chances = softmax_at(logits, logits.max(axis=1), best)
            top[block, :n_top], scores[block, :n_top] = np.where(chances < 0, -1, best), chances

        if n_top:
            with Team(self._n_jobs) as team:
                team.map(rank, split(len(distinct), _SCORES_PER_BLOCK // len(self.items_)))
        item_ids = self.items_[top]
        if (top < 0).any():
            # astype would turn dates in nanoseconds into integers.
            cells = item_ids.flat if item_ids.dtype.kind in "mM" else item_ids.astype(object).flat
            item_ids = np.fromiter(cells, object).reshape(top.shape)
            item_ids[top < 0] = None
        return item_ids[rows], scores[rows].clip(min=0)

    @property
    def _n_jobs(self) -> int | None:
        return getattr(self.rbm, "n_jobs", None) if self.n_jobs is None else self.n_jobs

    def _read_pairs(self, X: Matrix, *, reset: bool) -> tuple[Array, Array]:
        X = as_table(X, "X")
        validate_data(self, X, reset=reset, skip_check_array=True)
        return id_columns(X, "X")

    def _read_other_pairs(self, table: Matrix, name: str) -> tuple[Array, Array]:
        return id_columns(table, name, getattr(self, "feature_names_in_", ()))

    def _learn(self, X: Matrix, y: Any, withheld: Matrix) -> None:
        template = self._part("rbm")
        seed = as_seed(template.random_state if self.random_state is None else self.random_state)
        verbose = self.verbose or template.verbose
        template.set_params(n_jobs=self._n_jobs, random_state=seed % 2**32, verbose=verbose)
        ratings = self._read_ratings(X, y, withheld, template.levels)
        self._choices: dict[str, Any] | None = None
        self._popularity = self._item_codes = np.empty(0)

        weights: Any = [float(self.orientation == name) for name in ("user", "item", "baseline")]
        needs_full_fit = True
        if self.orientation == "both":
            share = min(_BLEND_SHARE, _BLEND_RATINGS / len(ratings.items))
            rng = stream(seed, Purpose.HOLDOUT)
            kept, held = matrix.hold_out(ratings, share, len(self.levels_), rng)
            self._fit_rbms(template, kept)
            weights, needs_full_fit = self._weigh_members(kept, held), share > _REFIT_SHARE
        if needs_full_fit:
            self._fit_rbms(template, ratings)
        self.blend_ = dict(zip(("user", "item", "baseline"), map(float, weights), strict=True))

        with Team(self._n_jobs) as team:
            self._remember(ratings, team)
            if self.ranking:
                counts = matrix.count_levels(ratings, len(self.levels_))
                scores = matrix.standard_scores(self.levels_, counts / counts.sum())
                label = "Ranking" if verbose else None
                network, self._popularity = fit_choices(
                    ratings, scores, len(self.items_), seed, team, label
                )
                self._choices = vars(network)

    def _read_ratings(self, X: Matrix, y: Any, withheld: Matrix, levels: Any) -> Ratings:
        """Settle the ids and the levels, and return the users x items matrix."""
        user_ids, item_ids = self._read_pairs(X, reset=True)
        values = _check_ratings(y, len(user_ids), "y")
        (self.users_, rows), (self.items_, items) = factorise(user_ids), factorise(item_ids)
        shape = len(self.users_), len(self.items_)
        indptr, items, values = matrix.from_triples(rows, items, values, shape)

        def describe(position: int) -> str:
            row, item = matrix.find_cell(indptr, items, position)
            return f"user {show_id(self.users_, row)}, item {show_id(self.items_, item)}"

        if levels is None:
            values = matrix.clip_strays(values, describe)
            self.levels_, _ = matrix.find_levels(values, len(user_ids), matrix.N_BINS)
        else:
            self.levels_ = np.sort(np.array(levels, float))
            matrix.warn_if_off_scale(values, self.levels_[0], self.levels_[-1])
            values = values.clip(self.levels_[0], self.levels_[-1])
        self._rating_range = float(values.min()), float(values.max())
        ratings = Ratings(indptr, items, matrix.nearest_levels(values, self.levels_))
        if withheld is None:
            return ratings
        user_ids, item_ids = self._read_other_pairs(withheld, "withheld")
        check_same_family("withheld's user ids", user_ids, "those of X", self.users_)
        check_same_family("withheld's item ids", item_ids, "those of X", self.items_)
        unknown = np.full(len(user_ids), len(self.levels_), np.uint8)
        marks = self._tabulate(self.users_, user_ids, item_ids, unknown)
        return matrix.overlay(marks, ratings, len(self.items_))

    def _tabulate(self, users: Array, user_ids: Array, item_ids: Array, levels: Array) -> Ratings:
        """A row for each of `users`, from those ratings whose user and item are known."""
        rows, items = locate(users, user_ids), locate(self.items_, item_ids)
        known, shape = (rows >= 0) & (items >= 0), (len(users), len(self.items_))
        return matrix.from_triples(rows[known], items[known], levels[known], shape)

    def _fit_rbms(self, template: RatingsRBM, ratings: Ratings) -> None:
        self.user_rbm_ = self.item_rbm_ = None
        n_users, n_items = len(self.users_), len(self.items_)
        if self.orientation != "item":
            self.user_rbm_ = clone(template)._fit_levels(ratings, self.levels_, n_items)
        if self.orientation != "user":
            by_item = matrix.transpose(ratings, n_items)
            self.item_rbm_ = clone(template)._fit_levels(by_item, self.levels_, n_users)
        fitted = {"user": self.user_rbm_, "item": self.item_rbm_}
        histories = {name: rbm.history_ for name, rbm in fitted.items() if rbm is not None}
        self.history_ = [
            {"orientation": name, **entry} for name in histories for entry in histories[name]
        ]
        self.n_iter_ = max(map(len, histories.values()))

    def _remember(self, ratings: Ratings, team: Team) -> None:
        """Keep what predictions need besides the weights."""
        # The extra empty row stands for any unknown user.
        self._ratings = (np.r_[ratings.indptr, ratings.indptr[-1]], ratings.items, ratings.levels)
        self._item_means = blending.item_means(self._known(ratings), self.levels_, len(self.items_))
        if self.item_rbm_ is not None:
            by_item = matrix.transpose(ratings, len(self.items_))
            self._item_codes = row_codes(self.item_rbm_._network(), by_item, team)

    def _known(self, ratings: Ratings) -> Ratings:
        return ratings.known(len(self.levels_))

    def _weigh_members(self, kept: Ratings, held: Ratings) -> Array:
        with Team(self._n_jobs) as team:
            self._remember(kept, team)
            users = self._look_up(self.users_, None)
            members = self._member_predictions(users, held.owners(), held.items.astype(int), team)
        mean = self._item_means[-1]
        return blending.blend_weights(members - mean, self.levels_[held.levels] - mean)

    def _look_up(self, distinct: Array, history: History) -> _Users:
        positions = locate(self.users_, distinct)
        ratings = Ratings(*self._ratings).take(positions % (len(self.users_) + 1))
        if history is None:
            return _Users(positions, ratings, Ratings.empty(len(distinct)))
        if not isinstance(history, tuple | list) or len(history) != 2:
            raise ValueError("history must be a pair (X_new, y_new): a table of ids, and ratings.")
        if not len(history[0]):
            return self._look_up(distinct, None)
        user_ids, item_ids = self._read_other_pairs(history[0], "history")
        check_same_family("history's user ids", user_ids, "those asked for", distinct)
        warn_if_strangers(
            "history's item", item_ids, locate(self.items_, item_ids) >= 0, self.items_
        )
        values = _check_ratings(history[1], len(user_ids), "history")
        matrix.warn_if_off_scale(values, *self._rating_range)
        fresh = self._tabulate(
            distinct, user_ids, item_ids, matrix.nearest_levels(values, self.levels_)
        )
        return _Users(positions, matrix.overlay(ratings, fresh, len(self.items_)), fresh)

    def _member_predictions(self, users: _Users, rows: Array, items: Array, team: Team) -> Array:
        """Columns for the user-based RBM, the item-based RBM and the baseline.

        The baseline stands in wherever an RBM cannot answer.
        """
        offsets = blending.user_offsets(self._known(users.ratings), self.levels_, self._item_means)
        members = np.tile(self._item_means[items] + offsets[rows], (3, 1))
        known = np.flatnonzero(items >= 0)
        rows, items = rows[known], items[known]
        if self.user_rbm_ is not None:
            network = self.user_rbm_._network()
            codes = row_codes(network, users.ratings, team)
            members[0, known] = predict_pairs(network, codes, rows, items, self.levels_, team)
        if self.item_rbm_ is not None:
            members[1, known] = self._item_based(users.positions[rows], items, team)
            members[1, known] += self._fresh_corrections(users, rows, items, team)
        return members.T

    def _item_based(self, positions: Array, items: Array, team: Team) -> Array:
        """Predictions for known items; a user without weights gets the items' means."""
        predictions, known = self._item_means[items], positions >= 0
        assert self.item_rbm_ is not None
        network = self.item_rbm_._network()
        pairs = items[known], positions[known]
        predictions[known] = predict_pairs(network, self._item_codes, *pairs, self.levels_, team)
        return predictions

    def _fresh_corrections(self, users: _Users, rows: Array, items: Array, team: Team) -> Array:
        """What the history adds to the item-based predictions."""
        fresh, corrections = users.fresh, np.zeros(len(rows))
        if not len(fresh.items):
            return corrections
        expected = self._item_based(users.positions[fresh.owners()], fresh.items, team)
        residuals = np.split(self.levels_[fresh.levels] - expected, fresh.indptr[1:-1])
        order, rated = np.argsort(rows, kind="stable"), self._known(users.ratings)
        bounds = np.searchsorted(rows[order], np.arange(fresh.n_rows + 1))
        for row in np.flatnonzero(fresh.counts):
            asked, own = order[bounds[row] : bounds[row + 1]], slice(row, row + 1)
            old, new = (
                self._item_codes[rated.span(own).items],
                self._item_codes[fresh.span(own).items],
            )
            corrections[asked] = blending.fold_in(
                old, new, self._item_codes[items[asked]], residuals[row]
            )
        return corrections

    def _candidates(self, items: Any) -> Array:
        if items is None:
            return np.arange(len(self.items_))
        ids = one_or_many(items, "items", self.items_)
        positions = locate(self.items_, ids)
        warn_if_strangers("item", ids, positions >= 0, self.items_)
        return np.unique(positions[positions >= 0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        tags.input_tags.string = True
        return tags


def _check_ratings(y: Any, n_pairs: int, name: str) -> Array:
    if y is None:
        raise ValueError("RBMRecommender requires y to be passed, but the target y is None.")
    with refusing_text(name):
        values = check_array(
            gaps_as_nan(y), ensure_2d=False, dtype=[np.float64, np.float32], input_name=name
        )
    values = column_or_1d(values, warn=True)
    if len(values) != n_pairs:
        raise ValueError(f"{name} has {len(values)} ratings for {n_pairs} (user, item) pairs.")
    check_magnitude(name, values, matrix.LARGEST_RATING)
    return values
