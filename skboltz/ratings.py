"""The restricted Boltzmann machine for a matrix of ratings."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from ._estimator.base import TrainedModel, resolve
from ._input.validation import (
    FLAG,
    FRACTION,
    NONE,
    Allowed,
    check_matrix,
    check_positions,
    check_shape,
    float_type,
    integer,
    one_of,
    sequence,
)
from ._parallel.shards import Team
from ._random import Purpose, stream
from ._training.loop import Plan
from ._training.state import RatingsState
from ._typing import Array, Matrix, Seed
from .recommend import defaults, levels, reading
from .recommend.learner import Prior, RatingsLearner
from .recommend.levels import MAX_LEVELS
from .recommend.matrix import Ratings
from .recommend.network import RatingsNetwork
from .recommend.prediction import Predictor
from .recommend.rules import ContrastiveDivergence, RatingPrediction, Rule

_MAX_DENSE_CELLS = 2**30


class RatingsRBM(TrainedModel[RatingsState]):
    """Restricted Boltzmann machine for collaborative filtering.

    Each row (user) has its own RBM over the columns (items) that it rated, and all share their
    weights. For a table of (user, item, rating), use `RBMRecommender`. With ``B = basis_``, a
    rating of level k for item i has the weights ``w_ik = sum_b B[k, b] * components_[i, b]``, and::

        p(h_j = 1 | ratings) = sigmoid(c_j + scale * sum over rated items of w_ikj)
        p(level k of item i | h) = softmax over k of (a_ki + w_ik . (h - 1/2))

    Under "cd" the scale is 1. Under "multi_prediction" it is ``((n + 5) / 105) ** -0.75`` for a row
    of n ratings, so that heavy users do not saturate the hidden units.

    An unrated cell is absent from a sparse matrix, NaN in a dense matrix that has any NaN, and
    otherwise 0, unless `levels` lists 0. A few NaN among many zeros need `levels`. Of repeated
    sparse entries the last counts. A stray rating counts as the nearest level, with a warning.

    Parameters
    ----------
    n_components : int, default=256
        Number of hidden units.
    algorithm : {"multi_prediction", "cd"}, default="multi_prediction"
        Predict a random part of each row from the rest, or contrastive divergence as in 2007.
        It also sets the scale above, the spread of the initial weights, the mean of their prior
        and the last column of `basis_`.
    visible : {"ordinal", "softmax"}, default="ordinal"
        One weight vector per item, multiplied by the standardised rating; or one per level.
    conditional : bool, default=True
        Let the hidden units also see which items are rated, through one more vector per item.
    rank : int, default=None
        Factor the weights: items get vectors of this length, which one shared matrix maps to the
        hidden units.
    levels : array-like, default=None
        Every possible rating, at most 255. None takes those found in the first data; if they are
        more, it makes 16 bins, and each rating counts as the mean of its bin.
    learning_rate : float or "auto", default="auto"
        The typical change of a weight in one step, at the schedule's peak. "auto" is about 0.005,
        or 0.01 for "cd" with a `rank`, and higher in short fits.
    batch_size : int or "auto", default="auto"
        Most rows in a minibatch. "auto" makes about 12 batches an epoch: more on large data,
        and down to 4 where items have very few ratings each.
    n_iter : int or "auto", default="auto"
        Epochs. "auto" is 60, and falls to 10 between one and a hundred million ratings; half
        that under "cd", which has no dropout against overfitting.
    n_gibbs_steps : int or "auto", default="auto"
        For "cd": k rises from 1 to this over the fit. "auto" is 3.
    alpha : float or "auto", default="auto"
        Precision of a Gaussian prior on the weights. "auto" is 30 for ordinal and 20 for softmax
        weights. Under multi-prediction it is centred on small weights that all items share.
    dropout : float, default=0.3
        For "multi_prediction": the share of hidden units left out of each training pass.
    shuffle : bool, default=True
        Visit the rows in a new order in each epoch.
    early_stopping : bool, default=False
        Hold out ratings, stop when their RMSE stops falling, and restore the best weights.
        `partial_fit` ignores it.
    validation_fraction : float, default=0.1
        The share of ratings to hold out.
    n_iter_no_change : int or "auto", default="auto"
        Epochs without a better validation loss before stopping. "auto" is a fifth of `n_iter`,
        and at least 5.
    warm_start : bool, default=False
        Let `fit` go on from the fitted model, for `n_iter` more epochs.
    n_jobs : int, default=None
        Workers for the rows' gradient shards. None takes joblib's `parallel_config`, else as many
        threads as BLAS would use. Results do not depend on it.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, Generator or RandomState, default=None
        Seeds training.

    Attributes
    ----------
    levels_ : ndarray of shape (n_levels,)
        The possible ratings, ascending.
    basis_ : ndarray of shape (n_levels + 1, n_vectors)
        How much of each of an item's vectors a level switches on. The last row is a withheld
        rating; in a conditional model the last column is the same for all.
    components_ : ndarray of shape (n_features, n_vectors, n_components or rank)
        The items' vectors.
    projection_ : ndarray of shape (rank, n_components), or None
        In a factored model, what the items' vectors are multiplied by.
    intercept_visible_ : ndarray of shape (n_levels, n_features)
        The biases a.
    intercept_hidden_ : ndarray of shape (n_components,)
        The biases c.
    history_ : list of dict
        Per epoch: ``epoch``, ``train_loss`` and, with early stopping, ``validation_loss``. Both
        are RMSEs; the first is of the epoch's own masked predictions or reconstructions.
    n_iter_ : int
        Epochs trained so far.
    n_features_in_ : int
        Number of items.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    References
    ----------
    Salakhutdinov, Mnih and Hinton (2007), Restricted Boltzmann machines for collaborative
    filtering.

    Examples
    --------
    >>> import numpy as np
    >>> from skboltz import RatingsRBM
    >>> X = np.array([[5, 5, 1, 1], [1, 1, 5, 5]] * 200)
    >>> rbm = RatingsRBM(8, random_state=0).fit(X)
    >>> rbm.predict_ratings([[5, 0, 1, 0]]).round()
    array([[5., 5., 1., 1.]])
    """

    _own_parameters: ClassVar = {
        "algorithm": one_of("multi_prediction", "cd"),
        "visible": one_of("ordinal", "softmax"),
        "conditional": FLAG,
        "rank": integer(1) | NONE,
        "levels": sequence(
            f"2 to {MAX_LEVELS} distinct numbers",
            lambda values: 2 <= len(set(values)) == len(values) <= MAX_LEVELS,
        )
        | NONE,
        "dropout": Allowed("0", lambda value: np.asarray(value).tolist() == 0) | FRACTION,
    }
    _state_type = RatingsState
    _structure = ("n_components", "algorithm", "visible", "conditional", "rank", "levels")

    def __init__(
        self,
        n_components: int = 256,
        *,
        algorithm: str = "multi_prediction",
        visible: str = "ordinal",
        conditional: bool = True,
        rank: int | None = None,
        levels: Any = None,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        n_gibbs_steps: int | str = "auto",
        alpha: float | str = "auto",
        dropout: float = 0.3,
        shuffle: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.visible = visible
        self.conditional = conditional
        self.rank = rank
        self.levels = levels
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.n_gibbs_steps = n_gibbs_steps
        self.alpha = alpha
        self.dropout = dropout
        self.shuffle = shuffle
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Matrix, y: object = None, *, withheld: Matrix = None) -> Self:
        """Learn from a matrix of ratings.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_items)
            The ratings.
        y : None
            Ignored.
        withheld : {array-like, sparse matrix} of shape (n_users, n_items), default=None
            Nonzero where an item is known to be rated but its rating is not given. Only a
            conditional model uses it.

        Returns
        -------
        self : object
            The fitted model. After an error the model is as it was before the call; after Ctrl-C
            it holds the weights reached so far.
        """
        return self._fit(X, streaming=False, withheld=withheld)

    def partial_fit(self, X: Matrix, y: object = None, *, withheld: Matrix = None) -> Self:
        """Make one pass of minibatches over more users.

        Give `levels` unless the first chunk holds every possible rating.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_items)
            The chunk.
        y : None
            Ignored.
        withheld : {array-like, sparse matrix} of shape (n_users, n_items), default=None
            As in `fit`.

        Returns
        -------
        self : object
            The updated model.
        """
        return self._fit(X, streaming=True, withheld=withheld)

    def fit_transform(self, X: Matrix, y: object = None, *, withheld: Matrix = None) -> Array:
        """`fit` and then `transform`, both with these arguments."""
        return self.fit(X, withheld=withheld).transform(X, withheld=withheld)

    def transform(self, X: Matrix, *, withheld: Matrix = None) -> Array:
        """The hidden units' means, for users seen in `fit` or not.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_items)
            Ratings. One that is not a level counts as the nearest level, unless `levels` was given.
        withheld : {array-like, sparse matrix} of shape (n_users, n_items), default=None
            As in `fit`.

        Returns
        -------
        H : ndarray of shape (n_users, n_components)
            Features between 0 and 1.
        """
        ratings, dtype = self._read(X, withheld)
        with Team(self.n_jobs) as team:
            return Predictor(self._network(), team).hidden_means(ratings).astype(dtype, copy=False)

    def predict_ratings(
        self, X: Matrix, pairs: Any = None, *, withheld: Matrix = None, distribution: bool = False
    ) -> Array:
        """Expected ratings, or the distribution over levels.

        A cell that is rated in X sees its own rating; `score` leaves it out instead.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_items)
            What the users have rated.
        pairs : array-like of shape (n_pairs, 2), default=None
            The (row, column) positions to predict. None predicts every cell, up to 2**30 numbers.
        withheld : {array-like, sparse matrix} of shape (n_users, n_items), default=None
            As in `fit`.
        distribution : bool, default=False
            Return the probability of each of `levels_`, along one more axis.

        Returns
        -------
        predictions : ndarray of shape (n_pairs,) or (n_users, n_items)
            With a last axis of length n_levels if `distribution` is set.
        """
        FLAG.check("distribution", distribution)
        (ratings, dtype), network = self._read(X, withheld), self._network()
        readout = np.eye(len(self.levels_)) if distribution else self.levels_
        shape = (ratings.n_rows, network.n_items)
        if pairs is not None:
            rows, items = check_positions("pairs", pairs, shape).T
            needed, rows = np.unique(rows, return_inverse=True)
            ratings = ratings.take(needed)
        elif (size := math.prod(shape + readout.shape[1:])) > _MAX_DENSE_CELLS:
            raise ValueError(
                f"Predicting every cell takes {size:.2g} numbers, and the limit is "
                f"{_MAX_DENSE_CELLS:.2g}. Pass `pairs`, or fewer rows at a time."
            )
        with Team(self.n_jobs) as team:
            predictor = Predictor(network, team)
            codes = predictor.codes(ratings)
            if pairs is None:
                return predictor.all_items(codes, readout.astype(dtype))
            return predictor.pairs(codes, rows, items, readout).astype(dtype)

    def score_samples(self, X: Matrix, *, withheld: Matrix = None) -> Array:
        """For each user, the sum of log p(rating | that user's other ratings).

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_items)
            Ratings.
        withheld : {array-like, sparse matrix} of shape (n_users, n_items), default=None
            As in `fit`.

        Returns
        -------
        log_likelihood : ndarray of shape (n_users,)
            In nats; 0 for a user without ratings.
        """
        ratings, dtype = self._read(X, withheld)
        with Team(self.n_jobs) as team:
            sums = Predictor(self._network(), team).leave_one_out(
                ratings, lambda p, levels: np.log(p[levels, np.arange(len(levels))], dtype=float)
            )
        return sums.astype(dtype)

    def score(self, X: Matrix, y: object = None, *, withheld: Matrix = None) -> float:
        """Minus the RMSE of predicting each rating from that user's other ratings.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_users, n_items)
            Ratings.
        y : None
            Ignored.
        withheld : {array-like, sparse matrix} of shape (n_users, n_items), default=None
            As in `fit`.

        Returns
        -------
        score : float
            Higher is better.
        """
        ratings, _ = self._read(X, withheld)
        if not (n_known := np.count_nonzero(ratings.levels < len(self.levels_))):
            raise ValueError("X has no ratings to score.")
        with Team(self.n_jobs) as team:
            sums = Predictor(self._network(), team).leave_one_out(
                ratings, lambda p, levels: (self.levels_ @ p - self.levels_[levels]) ** 2
            )
        return -math.sqrt(sums.sum() / n_known)

    @property
    def _n_features_out(self) -> int:
        return len(self.intercept_hidden_)

    def _read(
        self, X: Matrix, withheld: Matrix, *, training: bool = False, reset: bool = False
    ) -> tuple[Ratings, type]:
        """X as levels, and the precision in which to answer. `reset` settles the levels."""
        if reset:
            reading.refuse_long_table(X)
        else:
            self._check_fitted()
        X, state = check_matrix(self, reading.without_repeats(X), reset=reset), self._training
        if finds_levels := reset and self.levels is None:
            keep_zeros = reading.zero_is_rating(X)
        else:
            if reset:
                self.levels_ = np.sort(np.array(self.levels, float))
            keep_zeros = 0 in self.levels_ if state.zero_is_rating is None else state.zero_is_rating
        cells = reading.rated_cells(X, keep_zeros)
        values = cells.levels

        def describe(position: int) -> str:
            return "row {}, column {}".format(*cells.cell(position))

        if finds_levels:
            values = levels.clip_strays(values, describe)
            self.levels_, is_exact = levels.find_levels(values, X.shape[0], MAX_LEVELS)
            state.binned = not is_exact
            if not is_exact:  # the means of bins do not show whether 0 is on the scale
                state.zero_is_rating = bool(keep_zeros and values.min() <= 0 <= values.max())
        ratings = cells._replace(levels=levels.nearest_levels(values, self.levels_))
        if (training and not state.binned) or self.levels is not None:
            levels.check_levels(values, self.levels_, ratings.levels, describe, lenient=training)
        else:
            levels.warn_if_off_scale(values, self.levels_[0], self.levels_[-1])
        if withheld is not None:
            marks = reading.read_withheld(withheld, X.shape, len(self.levels_))
            ratings = marks.updated(ratings, X.shape[1]) if self.conditional else ratings
        return ratings, float_type(X)

    def _fit_levels(self, ratings: Ratings, scale: Array, n_items: int) -> Self:
        """Fit a new estimator to ratings that are already checked and turned into levels."""
        self.levels_, self.n_features_in_ = scale, n_items
        if not self.conditional:
            ratings = ratings.known(len(scale))
        return self._fit(ratings, streaming=False, withheld=None)

    def _prepare(
        self, X: Matrix, team: Team, *, resume: bool, streaming: bool, **extra: Any
    ) -> tuple[RatingsLearner, Array, Plan]:
        state, ratings, validate = self._training, X, None
        if not isinstance(X, Ratings):
            ratings, _ = self._read(X, extra["withheld"], training=True, reset=not resume)
        if self.early_stopping and not streaming:
            ratings, validate = self._hold_out(ratings, state.seed, team)
        counts = levels.count_levels(ratings, len(self.levels_))
        if not counts.any():
            raise ValueError("X has no ratings to learn from.")
        rows, n_ratings = np.flatnonzero(ratings.counts), int(counts.sum())
        state.n_ratings = n_ratings + (state.n_ratings if streaming else 0)
        counts = state.level_counts = counts + (state.level_counts if streaming else 1)

        if resume:
            network = self._network().copy()
        else:
            density = n_ratings / len(rows) / self.n_features_in_
            network, state.usual_weights = self._initialise(counts, density, state.seed)
            state.damping = network.damping
        plan = self._plan(*self._schedule(n_ratings, len(rows), streaming), streaming)
        share = n_ratings / plan.n_batches / state.n_ratings
        alpha = resolve(self.alpha, defaults.ALPHA[self.visible])
        log_frequencies = np.log(counts / counts.sum(), dtype=np.float32)[:, None]
        weight_prior = Prior(alpha * share, state.usual_weights)
        bias_prior = Prior(defaults.LEVEL_BIAS_PRECISION * share, log_frequencies)
        learner = RatingsLearner(
            network, ratings, self._rule(), state, weight_prior, bias_prior, team, validate
        )
        return learner, rows, plan

    def _schedule(self, n_ratings: int, n_rows: int, streaming: bool) -> tuple[int, int, float]:
        """Minibatches per epoch, epochs and learning rate."""
        if isinstance(self.batch_size, str):
            n_batches = defaults.count_batches(n_ratings, n_rows, self.n_features_in_, streaming)
        else:
            n_batches = math.ceil(n_rows / self.batch_size)
        n_epochs = resolve(self.n_iter, defaults.count_epochs(n_ratings, self._settings))
        is_factored_cd = self.algorithm == "cd" and self.rank is not None
        rate = defaults.learning_rate(n_epochs * n_batches, is_factored_cd, streaming)
        return n_batches, n_epochs, resolve(self.learning_rate, rate)

    def _hold_out(
        self, ratings: Ratings, seed: int, team: Team
    ) -> tuple[Ratings, Callable[[RatingsNetwork], float]]:
        rng = stream(seed, Purpose.HOLDOUT)
        kept, held = ratings.hold_out(self.validation_fraction, len(self.levels_), rng)
        rows, truth = held.rows(), self.levels_[held.levels]

        def held_out_rmse(network: RatingsNetwork) -> float:
            predictor = Predictor(network, team)
            errors = predictor.pairs(predictor.codes(kept), rows, held.items, self.levels_) - truth
            return math.sqrt(np.mean(errors**2))

        return kept, held_out_rmse

    def _initialise(self, counts: Array, density: float, seed: int) -> tuple[RatingsNetwork, Array]:
        """A network around the prior's mean, and that mean for each of an item's vectors."""
        settings, scores = self._settings, levels.standard_scores(self.levels_, counts)
        basis = scores[:, None] if self.visible == "ordinal" else np.eye(len(scores))
        gain = defaults.rated_gain(settings, density) if self.conditional else 0
        biases = np.repeat(np.log(counts / counts.sum())[:, None], self.n_features_in_, axis=1)
        network = RatingsNetwork.random(
            basis, gain, biases, self.n_components, self.rank, settings, stream(seed, Purpose.START)
        )
        mean = np.zeros(network.n_vectors, np.float32)
        if settings.prior_similarity:
            mean[: basis.shape[1]] = 1 if self.visible == "ordinal" else scores
            mean *= math.sqrt(settings.prior_similarity / network.width)
            network.item_vectors[:] += mean[:, None]
        return network, mean

    @property
    def _settings(self) -> defaults.Settings:
        return defaults.ALGORITHMS[self.algorithm]

    def _rule(self) -> Rule:
        values = (self.levels_ - self.levels_.mean()).astype(np.float32)
        if self.algorithm == "cd":
            return ContrastiveDivergence(
                values, resolve(self.n_gibbs_steps, defaults.N_GIBBS_STEPS)
            )
        return RatingPrediction(self._settings.input_share, self.dropout, values)

    def _conclude(self, learner: RatingsLearner) -> None:
        network = learner.network.trimmed()
        self.components_ = network.item_vectors
        self.projection_, self.basis_ = network.projection, network.input_basis
        self.intercept_visible_ = network.level_biases
        self.intercept_hidden_ = network.hidden_biases

    def _network(self) -> RatingsNetwork:
        """The network that the fitted attributes describe; it shares their memory."""
        n_levels, n_items, n_hidden = len(self.levels_), self.n_features_in_, self._n_features_out
        n_vectors, projection = np.shape(self.basis_)[-1], self.projection_
        if projection is not None:
            # In float64, BLAS's rounding cannot make a row's result depend on the other rows.
            projection = check_shape("projection_", projection, (len(projection), n_hidden))
            projection = projection.astype(float)
        width = n_hidden if projection is None else len(projection)
        shapes = {
            "components_": (n_items, n_vectors, width),
            "intercept_hidden_": (n_hidden,),
            "intercept_visible_": (n_levels, n_items),
            "basis_": (n_levels + 1, n_vectors),
        }
        weights, hidden_biases, level_biases, basis = (
            np.ascontiguousarray(check_shape(name, getattr(self, name), shape), np.float32)
            for name, shape in shapes.items()
        )
        weights, damping = weights.reshape(-1, width), self._training.damping
        return RatingsNetwork(weights, projection, hidden_biases, level_biases, basis, damping)
