"""The restricted Boltzmann machine for binary data."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_array

from ._estimator import defaults
from ._estimator.base import resolve
from ._estimator.binary_model import BinaryModel
from ._inference.posterior import log_evidence, posterior_means
from ._inference.pseudo_likelihood import pseudo_log_likelihood
from ._input.scaling import UnitRows, is_unit_range, to_input_scale
from ._input.validation import check_arguments, check_shape, float_type, one_of
from ._kernels.units import binarise
from ._networks.layered import LayeredNetwork
from ._parallel.shards import checkpoint, split
from ._random import keys_from_seed
from ._training.binary import Penalty
from ._training.rules import (
    ContrastiveDivergence,
    Rule,
    clamped_gibbs,
)
from ._typing import Array, Matrix, Seed

_SWEEPS_WORTH_PREPARING = 200


class BernoulliRBM2(BinaryModel[LayeredNetwork]):
    """Restricted Boltzmann machine with binary visible and hidden units.

    The model is ``log p(v, h) = h'Wv + a'v + b'h - log Z``. It can stand in for scikit-learn's
    `BernoulliRBM`, except that `score_samples` is a true log-likelihood.

    Parameters
    ----------
    n_components : int, default=256
        Number of hidden units.
    learning_rate : float or "auto", default="auto"
        The typical change of a weight in one step at the schedule's peak: gradients are divided by
        their running RMS, and the rate warms up and then falls to zero. Batches below 100 rows
        scale it by ``sqrt(batch_size / 100)``. "auto" is 0.01, less in long fits, and up to 0.06
        for networks of fewer than 250 units. Persistent chains with ``n_gibbs_steps=1`` on over
        150 features start 1.5 times as high, and decay faster.
    batch_size : int or "auto", default="auto"
        Most rows in a minibatch; an epoch's batches are of equal size. "auto" is 100.
    n_iter : int or "auto", default="auto"
        Epochs. "auto" makes about ``max(5000, 80 * sqrt(n_samples))`` steps of 100 rows, in at
        most 1,000 epochs.
    n_gibbs_steps : int or "auto", default="auto"
        Gibbs sweeps per step. More give a better likelihood and cost more. "auto" is 5, or 1
        for "cd".
    algorithm : {"auto", "pcd", "pt", "cd"}, default="auto"
        Persistent chains, persistent chains with parallel tempering, or contrastive divergence.
        "pt" weighs distant modes correctly; "cd" learns good features but poor likelihoods. "auto"
        starts as "pcd", and turns to "pt" if the chains stick or miss a part of the data.
    n_chains : int or "auto", default="auto"
        Persistent chains. "auto" is `batch_size`, from 10 to 100.
    n_temperatures : int, default=10
        Rungs of each ladder under parallel tempering.
    alpha : float or "auto", default="auto"
        Precision of a Gaussian prior on the weights: the weight decay on the mean gradient is
        ``alpha / n_samples``. "auto" is ``min(n_features / 25, 12)``, or less on
        data so small or so sparse that this would erase its structure.
    sparsity : float, default=None
        A mean activity to pull each hidden unit towards, such as 0.05. Training then uses values
        between 0 and 1 as they are; otherwise it draws 0 or 1 with those probabilities.
    centering : bool, default=True
        Step as if each unit were centred on its mean. The fitted weights are plain either way.
    input_range : (low, high) or "auto", default="auto"
        The values that count as 0 and 1. With "auto", values in [0, 1] are probabilities, and a
        column that leaves [0, 1] is mapped onto it from its observed range, leaving out strays.
    shuffle : bool, default=True
        Visit the rows in a new order in each epoch.
    early_stopping : bool, default=False
        Hold out rows, stop when their loss stops falling, and restore the best weights.
        `partial_fit` ignores it.
    validation_fraction : float, default=0.1
        The share of rows to hold out.
    n_iter_no_change : int or "auto", default="auto"
        Epochs without a better validation loss before stopping. "auto" is a fifth of `n_iter`,
        and at least 5.
    warm_start : bool, default=False
        Let `fit` go on from the fitted model, for `n_iter` more epochs.
    n_jobs : int, default=None
        Threads. None takes joblib's `parallel_config`, else as many as BLAS would use. Results do
        not depend on it.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, Generator or RandomState, default=None
        Seeds training, and the estimate of log Z.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The weights W.
    intercept_visible_ : ndarray of shape (n_features,)
        The visible biases a.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases b.
    input_range_ : ndarray of shape (2, n_features)
        The values that count as 0 and 1 in each column.
    history_ : list of dict
        Per epoch: ``epoch``, ``train_loss``, ``hidden_activity``, and where they apply
        ``validation_loss``, and under tempering ``swap_rate`` and ``n_modes``. A loss is the
        log-loss per cell of predicting some cells, each from the rest of its row.
    n_iter_ : int
        Epochs trained so far.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    References
    ----------
    Hinton (2002), Training products of experts by minimizing contrastive divergence.

    Tieleman (2008), Training restricted Boltzmann machines using approximations to the likelihood
    gradient.

    Examples
    --------
    >>> import numpy as np
    >>> from skboltz import BernoulliRBM2
    >>> X = np.array([[1, 1, 0, 0], [0, 0, 1, 1]] * 100)
    >>> rbm = BernoulliRBM2(4, random_state=0).fit(X)
    >>> rbm.transform(X).shape
    (200, 4)
    >>> rbm.complete([[1, np.nan, 0, np.nan]], method="mode")
    array([[1., 1., 0., 0.]])
    """

    _own_parameters: ClassVar = {
        "algorithm": one_of("auto", "pcd", "pt", "cd"),
    }
    _structure = ("n_components",)

    components_: Array
    intercept_visible_: Array
    intercept_hidden_: Array

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        n_gibbs_steps: int | str = "auto",
        algorithm: str = "auto",
        n_chains: int | str = "auto",
        n_temperatures: int = 10,
        alpha: float | str = "auto",
        sparsity: float | None = None,
        centering: bool = True,
        input_range: tuple[float, float] | str = "auto",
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
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.n_gibbs_steps = n_gibbs_steps
        self.algorithm = algorithm
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.alpha = alpha
        self.sparsity = sparsity
        self.centering = centering
        self.input_range = input_range
        self.shuffle = shuffle
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def from_weights(
        cls, components: Array, intercept_visible: Array, intercept_hidden: Array, **params: Any
    ) -> Self:
        """A fitted model with the given weights, such as a fitted `BernoulliRBM`'s.

        Parameters
        ----------
        components : array-like of shape (n_components, n_features)
            The weights W.
        intercept_visible : array-like of shape (n_features,)
            The visible biases a.
        intercept_hidden : array-like of shape (n_components,)
            The hidden biases b.
        **params
            Other constructor arguments. `random_state` defaults to 0.

        Returns
        -------
        rbm : BernoulliRBM2
            Ready for use, and for more training by `partial_fit` or `warm_start`.
        """
        components = check_array(components, input_name="components")
        params = {"n_components": len(components), "random_state": 0, **params}
        model = cls(**params)._draft()
        model.components_ = check_shape(
            "components", components, (model.n_components, components.shape[1])
        )
        model.intercept_visible_, model.intercept_hidden_ = intercept_visible, intercept_hidden
        model._begin_from_weights(
            components.shape[1], sum(components.shape), float_type(components)
        )
        return model

    def transform(self, X: Matrix) -> Array:
        """The hidden units' posterior means, ``p(h = 1 | v) = sigmoid(Wv + b)``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to encode. NaN cells are summed out.

        Returns
        -------
        H : ndarray of shape (n_samples, n_components)
            Features between 0 and 1.
        """
        X = self._check(X)
        network = self._network(float_type(X))
        features: Array = np.empty((X.shape[0], self._n_features_out), float_type(X))

        def encode(data: UnitRows, rows: slice) -> None:
            _infer_hidden(network, data, rows, features[rows])

        self._for_blocks(X, network, encode, is_product=True)
        return features

    def inverse_transform(self, H: Matrix) -> Array:
        """The visible units' means, ``p(v = 1 | h) = sigmoid(W'h + a)``, on the input's scale.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_components)
            Hidden activities. NaN stands for the unit's average activity.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The reconstruction.
        """

        def visible_means(network: LayeredNetwork, hidden: Array, out: Array) -> None:
            if np.isnan(hidden.max()):
                hidden = np.where(np.isnan(hidden), network.means[network.odd], hidden)
            network.even_means(hidden, out)

        return self._decode(H, visible_means)

    def free_energy(self, X: Matrix) -> Array:
        """``F(v) = -a'v - sum_j softplus(W_j v + b_j)``, so that ``log p(v) = -F(v) - log Z``.

        It ranks rows as `score_samples` does, in reverse, without needing log Z.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score. NaN cells are summed out.

        Returns
        -------
        free_energy : ndarray of shape (n_samples,)
            Lower is more probable.
        """
        return -self._map_rows(self._check(X), log_evidence)

    def pseudo_log_likelihood(self, X: Matrix) -> Array:
        """``sum_i log p(v_i | v_-i)`` over all of a row's known cells; deterministic.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score. A few NaN cells are summed out; many are held at their posterior means.

        Returns
        -------
        pseudo_log_likelihood : ndarray of shape (n_samples,)
            In nats.
        """
        return self._map_rows(self._check(X), pseudo_log_likelihood)

    def gibbs(self, v: Matrix, *, n_steps: int = 1, random_state: Seed = None) -> Array:
        """Run Gibbs chains, ``v -> h -> v``, from the given rows.

        Parameters
        ----------
        v : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_features,)
            Where the chains start. NaN cells are summed out of the first step.
        n_steps : int, default=1
            Steps to take.
        random_state : int, Generator or RandomState, default=None
            None continues the model's own stream, so that repeated calls differ.

        Returns
        -------
        v_new : ndarray of the same shape
            Boolean like `BernoulliRBM`'s, or on the input's scale if that is not [0, 1].
        """
        check_arguments(n_steps=n_steps)
        if np.ndim(v) == 1:
            return self.gibbs(np.reshape(v, (1, -1)), n_steps=n_steps, random_state=random_state)[0]
        X = self._check(v)
        keys = keys_from_seed(self._draw_seed(random_state), X.shape[0])
        network = self._network(np.float32)
        if X.shape[0] * n_steps > _SWEEPS_WORTH_PREPARING:
            network.prepare_sampling()
        samples: Array = np.empty(X.shape, bool)

        def run(data: UnitRows, rows: slice) -> None:
            hidden = np.empty((rows.stop - rows.start, self._n_features_out), np.float32)
            _infer_hidden(network, data, rows, hidden)
            hidden = binarise(hidden, keys[rows])
            if n_steps > 1:
                states = np.hstack([np.zeros(samples[rows].shape, np.float32), hidden])
                for steps in split(n_steps - 1, _SWEEPS_WORTH_PREPARING):
                    checkpoint()
                    network.sweep(states, keys[rows], steps.stop - steps.start)
                hidden = states[:, network.odd]
            samples[rows] = binarise(network.even_means(hidden), keys[rows])

        self._for_blocks(X, network, run)
        if is_unit_range(self.input_range_):
            return samples
        return to_input_scale(samples.astype(float_type(X)), self.input_range_)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names that `BernoulliRBM` gives its units: ``bernoullirbm0``, ``bernoullirbm1``, ...

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            One for each column of `transform`.
        """
        n_units = len(super().get_feature_names_out(input_features))
        return np.array([f"bernoullirbm{unit}" for unit in range(n_units)], object)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _initial_network(self, visible_means: Array, rng: np.random.Generator) -> LayeredNetwork:
        hidden_means = np.full(self.n_components, self.sparsity or defaults.HIDDEN_ACTIVITY)
        return LayeredNetwork.random([visible_means, hidden_means], rng)

    def _network(self, dtype: type) -> LayeredNetwork:
        means, n_visible = self._training.means, self.n_features_in_
        n_hidden = len(means) - n_visible
        weights = check_shape("components_", self.components_, (n_hidden, n_visible))
        visible = check_shape("intercept_visible_", self.intercept_visible_, (n_visible,))
        hidden = check_shape("intercept_hidden_", self.intercept_hidden_, (n_hidden,))
        return LayeredNetwork([weights.T], [visible, hidden], means, dtype)

    def _store_network(self, network: LayeredNetwork, dtype: type) -> None:
        self.components_ = np.ascontiguousarray(network.weights, dtype).T
        self.intercept_visible_ = network.biases[network.even].astype(dtype)
        self.intercept_hidden_ = network.biases[network.odd].astype(dtype)

    def _rule(self, network: LayeredNetwork) -> Rule:
        if self.algorithm == "cd":
            return ContrastiveDivergence(resolve(self.n_gibbs_steps, defaults.CONTRASTIVE_SWEEPS))
        return self._persistent_rule(network, clamped_gibbs, defaults.LAYERED_SWEEPS)

    def _rate_adjustment(self, streaming: bool) -> tuple[float, int]:
        sweeps_once = self.n_gibbs_steps == 1 and self.algorithm in ("auto", "pcd")
        if sweeps_once and not streaming and self.n_features_in_ > defaults.WIDE_DATA:
            return defaults.SINGLE_SWEEP_RATE, defaults.SINGLE_SWEEP_DECAY
        return super()._rate_adjustment(streaming)

    def _penalty(self, weight_decay: float) -> Penalty:
        return Penalty(l2=weight_decay, sparsity=self.sparsity)


def _infer_hidden(network: LayeredNetwork, data: UnitRows, rows: slice, out: Array) -> None:
    """Write the hidden units' posterior means to `out`."""
    visible, has_gaps = data.take_compact(rows)
    if has_gaps:
        out[:] = posterior_means(network, visible)[:, network.odd]
    else:
        network.odd_means(visible, out)
