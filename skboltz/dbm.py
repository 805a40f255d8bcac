"""The deep Boltzmann machine."""

from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from ._estimator import defaults
from ._estimator.binary_model import BinaryModel
from ._inference.layers import sampled_log_evidence, top_down_visible
from ._inference.posterior import posterior_means
from ._input.scaling import UnitRows
from ._input.validation import FLAG, PROBABILITY, check_shape, float_type, integer, one_of, sequence
from ._networks.layered import LayeredNetwork
from ._random import Purpose, chain_keys, stream
from ._training.binary import BinaryLearner, Penalty, UpperLayers
from ._training.deep import MultiPrediction, clamped_layers, pretrain_layers
from ._training.loop import Plan
from ._training.rules import Rule
from ._typing import Array, Matrix, Seed


class DeepBoltzmannMachine(BinaryModel[LayeredNetwork]):
    """Boltzmann machine with several hidden layers, each coupled to the next.

    The model is ``log p(s) = sum_l s_l' W_l s_(l+1) + sum_l b_l' s_l - log Z``, where layer 0 is
    visible. Inference is by mean field, with feedback from the upper layers, so `score_samples` is
    a lower bound unless the model is tiny.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 64)
        Units in each hidden layer, from the bottom.
    algorithm : {"auto", "pcd", "pt", "multi_prediction"}, default="auto"
        "pcd" is stochastic maximum likelihood with mean field and persistent chains, and "pt" adds
        parallel tempering; "auto" chooses between them as `BernoulliRBM2` does. "multi_prediction"
        back-propagates through mean field; it completes rows better, but is a poor density model.
    pretrain : bool, default=False
        Start from a stack of RBMs that are trained one at a time, for a quarter of `n_iter` each.
    output_layer : int or {"top", "all"}, default="all"
        The hidden layer whose means `transform` returns, counting from 1.
    learning_rate : float or "auto", default="auto"
        The typical change of a weight in one step at the schedule's peak: gradients are divided by
        their running RMS, and the rate warms up and then falls to zero. Batches below 100 rows
        scale it by ``sqrt(batch_size / 100)``. "auto" is 0.01, less in long fits, and up to 0.06
        for networks of fewer than 250 units; multi-prediction takes 0.6 times that.
    batch_size : int or "auto", default="auto"
        Most rows in a minibatch; an epoch's batches are of equal size. "auto" is 100.
    n_iter : int or "auto", default="auto"
        Epochs. "auto" makes about ``max(5000, 80 * sqrt(n_samples))`` steps of 100 rows, in at
        most 1,000 epochs.
    n_gibbs_steps : int or "auto", default="auto"
        Gibbs sweeps per step. "auto" is 5.
    n_mean_field_steps : int, default=5
        Mean-field sweeps per step. After training, each row is swept until it settles.
    posterior_sampling : float, default=0.5
        The share of each minibatch whose upper layers are sampled from the mean field before the
        gradient is taken. More loosens the bound. 0 is purely variational: it also stops the
        amplifying of idle upper units, and so leaves many idle.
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
    coefs_ : list of ndarray
        ``coefs_[l]`` is W_l, of shape (units in layer l, units in layer l + 1).
    intercepts_ : list of ndarray
        ``intercepts_[l]`` is b_l; the first is the visible layer's.
    input_range_ : ndarray of shape (2, n_features)
        The values that count as 0 and 1 in each column.
    history_ : list of dict
        As in `BernoulliRBM2`, for the joint training. For each hidden layer l it adds
        ``activity_l``, its mean, and ``in_use_l``, the share of its units that respond to the
        input: their standard deviation over some training rows exceeds 0.05.
    n_iter_ : int
        Epochs trained so far.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    References
    ----------
    Salakhutdinov and Hinton (2009), Deep Boltzmann machines.

    Montavon and Müller (2012), Deep Boltzmann machines and the centering trick.

    Goodfellow, Mirza, Courville and Bengio (2013), Multi-prediction deep Boltzmann machines.

    Examples
    --------
    >>> import numpy as np
    >>> from skboltz import DeepBoltzmannMachine
    >>> X = np.array([[1, 1, 0, 0], [0, 0, 1, 1]] * 100)
    >>> dbm = DeepBoltzmannMachine((4, 2), n_iter=10, random_state=0).fit(X)
    >>> dbm.transform(X).shape
    (200, 6)
    >>> dbm.set_params(output_layer="top").get_feature_names_out().tolist()
    ['deepboltzmannmachine2_0', 'deepboltzmannmachine2_1']
    """

    _own_parameters: ClassVar = {
        "hidden_layer_sizes": sequence(
            "a sequence of integers >= 1",
            lambda sizes: len(sizes) > 0 and all(map(integer(1).accepts, sizes)),
        ),
        "algorithm": one_of("auto", "pcd", "pt", "multi_prediction"),
        "pretrain": FLAG,
        "output_layer": integer(1) | one_of("top", "all"),
        "n_mean_field_steps": integer(1),
        "posterior_sampling": PROBABILITY,
    }
    _structure = ("hidden_layer_sizes",)

    coefs_: list[Array]
    intercepts_: list[Array]

    def __init__(
        self,
        hidden_layer_sizes: Any = (256, 64),
        *,
        algorithm: str = "auto",
        pretrain: bool = False,
        output_layer: int | str = "all",
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        n_gibbs_steps: int | str = "auto",
        n_mean_field_steps: int = 5,
        posterior_sampling: float = 0.5,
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.algorithm = algorithm
        self.pretrain = pretrain
        self.output_layer = output_layer
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.n_gibbs_steps = n_gibbs_steps
        self.n_mean_field_steps = n_mean_field_steps
        self.posterior_sampling = posterior_sampling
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
    def from_weights(cls, coefs: list[Array], intercepts: list[Array], **params: Any) -> Self:
        """A fitted model with the given weights.

        Parameters
        ----------
        coefs : list of array-like
            The weights between each layer and the next.
        intercepts : list of array-like
            Each layer's biases, the visible layer's first.
        **params
            Other constructor arguments. `random_state` defaults to 0.

        Returns
        -------
        dbm : DeepBoltzmannMachine
            Ready for use, and for more training by `partial_fit` or `warm_start`.
        """
        sizes = [len(layer) for layer in intercepts]
        model = cls(tuple(sizes[1:]), **{"random_state": 0, **params})._draft()
        model.coefs_, model.intercepts_ = coefs, intercepts
        model._begin_from_weights(sizes[0], sum(sizes), float_type(np.asarray(coefs[0])))
        return model

    def transform(self, X: Matrix) -> Array:
        """The posterior means of the units in `output_layer`, lower layers first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to encode. NaN cells are inferred along with the hidden units.

        Returns
        -------
        H : ndarray of shape (n_samples, n_units)
            Features between 0 and 1.
        """
        X = self._check(X)
        network = self._network(float_type(X))
        layers = [network.layers[depth] for depth in self._output_depths()]
        features: Array = np.empty((X.shape[0], self._n_features_out), float_type(X))

        def encode(data: UnitRows, rows: slice) -> None:
            means = posterior_means(network, data.take(rows))
            np.concatenate([means[:, layer] for layer in layers], axis=1, out=features[rows])

        self._for_blocks(X, network, encode)
        return features

    def inverse_transform(self, H: Matrix) -> Array:
        """The visible units' means with `output_layer` clamped to H, on the input's scale.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_units)
            Features as `transform` gives them. Other layers and NaN cells follow by mean field.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The reconstruction.
        """

        def visible_means(network: LayeredNetwork, features: Array, out: Array) -> None:
            known = np.full((len(features), network.n_units), np.nan, features.dtype)
            known[:, np.r_[tuple(network.layers[d] for d in self._output_depths())]] = features
            out[:] = top_down_visible(network, known)

        return self._decode(H, visible_means)

    def score_samples(self, X: Matrix, *, n_importance_samples: int = 0) -> Array:
        """The variational lower bound on each row's log-likelihood; exact for tiny models.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score. NaN cells are summed out.
        n_importance_samples : int, default=0
            If positive, a tighter estimate from so many draws per row, which is a lower bound only
            on average. It is deterministic too.

        Returns
        -------
        log_likelihood : ndarray of shape (n_samples,)
            In nats.
        """
        integer(0).check("n_importance_samples", n_importance_samples)
        if not n_importance_samples:
            return super().score_samples(X)
        X, key = self._check(X), chain_keys(stream(self._training.seed, Purpose.DRAW), 1)
        evidence = partial(sampled_log_evidence, n_samples=n_importance_samples, key=key)
        return self._map_rows(X, evidence) - self.log_partition().value

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names of the form ``deepboltzmannmachine{layer}_{unit}``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            One for each column of `transform`.
        """
        self._check_fitted()
        super().get_feature_names_out(input_features)
        prefix, sizes = type(self).__name__.lower(), self._sizes()
        names = [
            f"{prefix}{depth}_{unit}"
            for depth in self._output_depths()
            for unit in range(sizes[depth])
        ]
        return np.array(names, object)

    def _sizes(self) -> list[int]:
        return [self.n_features_in_, *self._training.structure["hidden_layer_sizes"]]

    def _output_depths(self) -> list[int]:
        self._own_parameters["output_layer"].check("output_layer", self.output_layer)
        depths = list(range(1, len(self._sizes())))
        if isinstance(self.output_layer, str):
            return depths if self.output_layer == "all" else depths[-1:]
        if self.output_layer not in depths:
            raise ValueError(
                f"output_layer must be at most {len(depths)}; got {self.output_layer}."
            )
        return [self.output_layer]

    @property
    def _n_features_out(self) -> int:
        return sum(self._sizes()[depth] for depth in self._output_depths())

    def _check_size(self, n_visible: int) -> None:
        self._output_depths()

    def _initial_network(self, visible_means: Array, rng: np.random.Generator) -> LayeredNetwork:
        first, *upper = self.hidden_layer_sizes
        means = [visible_means, np.full(first, self.sparsity or defaults.HIDDEN_ACTIVITY)]
        upper_activity = self.sparsity or (
            defaults.HIDDEN_ACTIVITY if self.pretrain else defaults.UPPER_ACTIVITY
        )
        return LayeredNetwork.random(means + [np.full(size, upper_activity) for size in upper], rng)

    def _rate_adjustment(self, streaming: bool) -> tuple[float, int]:
        return defaults.MULTI_PREDICTION_RATE if self.algorithm == "multi_prediction" else 1.0, 1

    def _warm_up(self, learner: BinaryLearner, rows: Array, plan: Plan) -> None:
        if self.pretrain:
            label = "Pretraining" if self.verbose else None
            pretrain_layers(learner, rows, plan, self._training.seed, label)

    def _network(self, dtype: type) -> LayeredNetwork:
        sizes = self._sizes()
        if (len(self.coefs_) + 1, len(self.intercepts_)) != (len(sizes),) * 2:
            raise ValueError(
                f"{len(sizes)} layers need {len(sizes) - 1} coefs_ and {len(sizes)} intercepts_."
            )
        coefs = [
            check_shape(f"coefs_[{k}]", self.coefs_[k], shape)
            for k, shape in enumerate(pairwise(sizes))
        ]
        intercepts = [
            check_shape(f"intercepts_[{k}]", self.intercepts_[k], (size,))
            for k, size in enumerate(sizes)
        ]
        return LayeredNetwork(coefs, intercepts, self._training.means, dtype)

    def _store_network(self, network: LayeredNetwork, dtype: type) -> None:
        self.coefs_ = [coef.astype(dtype, order="C") for coef in network.coefs]
        self.intercepts_ = [layer.astype(dtype) for layer in network.intercepts]

    def _rule(self, network: LayeredNetwork) -> Rule:
        if self.algorithm == "multi_prediction":
            return MultiPrediction(self.n_mean_field_steps, self._training)
        clamped = partial(
            clamped_layers, n_sweeps=self.n_mean_field_steps, sampled_share=self.posterior_sampling
        )
        return self._persistent_rule(network, clamped, defaults.LAYERED_SWEEPS)

    def _penalty(self, weight_decay: float) -> Penalty:
        return Penalty(l2=weight_decay, sparsity=self.sparsity)

    def _upper(self) -> UpperLayers:
        from_scratch = not self.pretrain and self.algorithm != "multi_prediction"
        amplified = self.posterior_sampling > 0 and len(self.hidden_layer_sizes) > 1
        return UpperLayers(defaults.UPPER_RATE if from_scratch else 1.0, amplified)
