"""The fully connected Boltzmann machine."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import logit

from ._estimator import defaults
from ._estimator.base import resolve
from ._estimator.binary_model import BinaryModel
from ._inference.mixture import Mixture
from ._inference.posterior import posterior_means
from ._inference.tempering import traverse
from ._input.scaling import UnitRows, to_input_scale
from ._input.validation import (
    NON_NEGATIVE,
    PROBABILITY,
    Allowed,
    check_arguments,
    check_shape,
    check_square,
    check_symmetric,
    float_type,
    integer,
    one_of,
)
from ._kernels.units import activate
from ._networks.graph import GraphNetwork
from ._random import Purpose, chain_keys, stream
from ._training.binary import Penalty
from ._training.classic import ClassicRule, MeanFieldRule
from ._training.rules import Rule, clamped_gibbs
from ._typing import Array, Matrix, Seed

MAX_UNITS = 16_384
_BYTES_PER_WEIGHT = 24  # while training: weights, mask, moments, and the float64 result
# Whether visible units are coupled to each other, and whether hidden units are.
_PATTERNS = {
    "full": (True, True),
    "restricted": (False, False),
    "visible_lateral": (True, False),
    "hidden_lateral": (False, True),
}


class BoltzmannMachine(BinaryModel[GraphNetwork]):
    """Boltzmann machine with symmetric weights between any two units.

    The model is ``log p(s) = s'Ws / 2 + b's - log Z`` over the visible and then the hidden units.
    Without hidden units it is an Ising model, and at temperature zero a Hopfield memory.

    Parameters
    ----------
    n_components : int, default=10
        Number of hidden units; 0 is allowed. Visible and hidden units together are limited to
        16,384, because the weights are dense.
    algorithm : {"auto", "pcd", "pt", "classic", "mean_field"}, default="auto"
        "pcd" is persistent chains, and "pt" adds parallel tempering; "auto" chooses between them as
        `BernoulliRBM2` does. "classic" is the 1985 rule, which anneals afresh in both phases of
        every step. "mean_field" is deterministic; it completes patterns, but models density poorly.
    connectivity : str or array-like of shape (n_units, n_units), default="full"
        Which weights exist. Visible and hidden units are always coupled under a name: "restricted"
        has nothing else, "visible_lateral" and "hidden_lateral" add the couplings within one
        group, and "full" both. A symmetric matrix is nonzero where there is a weight.
    learning_rate : float or "auto", default="auto"
        The typical change of a weight in one step at the schedule's peak: gradients are divided by
        their running RMS, and the rate warms up and then falls to zero. Batches below 100 rows
        scale it by ``sqrt(batch_size / 100)``. "auto" is 0.01, less in long fits, and up to 0.06
        for networks of fewer than 250 units.
    batch_size : int or "auto", default="auto"
        Most rows in a minibatch; an epoch's batches are of equal size. "auto" is 100.
    n_iter : int or "auto", default="auto"
        Epochs. "auto" makes about ``max(5000, 80 * sqrt(n_samples))`` steps of 100 rows, in at
        most 1,000 epochs.
    n_gibbs_steps : int or "auto", default="auto"
        Sweeps of the free phase in each step; for "classic", the sweeps over which each phase
        collects co-occurrences. "auto" is 2; for persistent chains it is ``300 // n_units``, from
        2 to 12.
    n_chains : int or "auto", default="auto"
        Chains in the free phase. "auto" is `batch_size`, from 10 to 100.
    n_temperatures : int, default=10
        Rungs of each ladder under parallel tempering.
    alpha : float or "auto", default="auto"
        Strength of the prior. The penalty on the summed log-likelihood is, for each weight,
        ``alpha * (l1_ratio * |w| + (1 - l1_ratio) * w**2 / 2)``. "auto" is as in `BernoulliRBM2`.
    l1_ratio : float, default=1.0
        The L1 share of the prior, from 0 to 1. L1 suits data in which few pairs interact.
    tol : float, default=0.002
        "classic" stops once the running averages of all clamped and free co-occurrences differ by
        less than this.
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
    weights_ : ndarray of shape (n_units, n_units)
        The symmetric weights W, with a zero diagonal.
    biases_ : ndarray of shape (n_units,)
        The biases b.
    input_range_ : ndarray of shape (2, n_features)
        The values that count as 0 and 1 in each column.
    history_ : list of dict
        As in `BernoulliRBM2`; "classic" adds ``max_difference``, which `tol` applies to.
    n_iter_ : int
        Epochs trained so far.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    References
    ----------
    Ackley, Hinton and Sejnowski (1985), A learning algorithm for Boltzmann machines.

    Examples
    --------
    >>> from numpy import nan
    >>> from skboltz import BoltzmannMachine
    >>> xor = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> machine = BoltzmannMachine(4, random_state=0).fit(xor)
    >>> machine.complete([[0, 1, nan], [1, 1, nan]], method="mode")
    array([[0., 1., 1.],
           [1., 1., 0.]])
    """

    _own_parameters: ClassVar = {
        "n_components": integer(0),
        "algorithm": one_of("auto", "pcd", "pt", "classic", "mean_field"),
        "connectivity": one_of(*_PATTERNS) | Allowed("a matrix", lambda value: np.ndim(value) == 2),
        "l1_ratio": PROBABILITY,
        "tol": NON_NEGATIVE,
    }
    _structure = ("n_components",)

    weights_: Array
    biases_: Array

    def __init__(
        self,
        n_components: int = 10,
        *,
        algorithm: str = "auto",
        connectivity: Any = "full",
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        n_gibbs_steps: int | str = "auto",
        n_chains: int | str = "auto",
        n_temperatures: int = 10,
        alpha: float | str = "auto",
        l1_ratio: float = 1.0,
        tol: float = 0.002,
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
        self.algorithm = algorithm
        self.connectivity = connectivity
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.n_gibbs_steps = n_gibbs_steps
        self.n_chains = n_chains
        self.n_temperatures = n_temperatures
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.tol = tol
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
        cls, weights: Array, biases: Array, n_components: int = 0, **params: Any
    ) -> Self:
        """A fitted machine with the given weights.

        Parameters
        ----------
        weights : array-like of shape (n_units, n_units)
            Symmetric, with a zero diagonal.
        biases : array-like of shape (n_units,)
            The biases.
        n_components : int, default=0
            How many of the last units are hidden.
        **params
            Other constructor arguments. `random_state` defaults to 0.

        Returns
        -------
        machine : BoltzmannMachine
            Ready for use, and for more training by `partial_fit` or `warm_start`.
        """
        model = cls(n_components, **{"random_state": 0, **params})._draft()
        model.weights_, model.biases_ = _dense(check_square("weights", weights)), biases
        if (n_units := len(model.weights_)) <= n_components:
            raise ValueError(f"n_components must be less than the {n_units} units of weights.")
        model._begin_from_weights(n_units - n_components, n_units, np.float64)
        return model

    def transform(self, X: Matrix) -> Array:
        """The hidden units' posterior means; without any, each unit's mean given all the others.

        Exact if a row has at most 12 unknown units, and otherwise by mean field, or by
        sampling if the row has gaps.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to encode. NaN cells are summed out.

        Returns
        -------
        H : ndarray of shape (n_samples, n_components or n_features)
            Features between 0 and 1.
        """

        def encode(network: GraphNetwork, visible: Array) -> Array:
            means = posterior_means(network, visible)
            if network.n_units > network.n_visible:
                return means[:, network.n_visible :]
            conditional = network.fields(means)
            activate(conditional)
            return np.where(np.isnan(visible), means, conditional)

        return self._map_rows(self._check(X), encode, self._n_features_out)

    def inverse_transform(self, H: Matrix) -> Array:
        """The visible units' means with the hidden units clamped to H, on the input's scale.

        Parameters
        ----------
        H : array-like of shape (n_samples, n_components or n_features)
            Features as `transform` gives them. Without hidden units they are only rescaled.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The reconstruction.
        """

        def visible_means(network: GraphNetwork, features: Array, out: Array) -> None:
            known = np.full((len(features), network.n_units), np.nan)
            known[:, -features.shape[1] :] = features
            out[:] = posterior_means(network, known)[:, : network.n_visible]

        return self._decode(H, visible_means)

    def recall(self, X: Matrix, *, temperature: float = 0.0, n_sweeps: int = 20) -> Array:
        """Correct damaged patterns: start from them, clamp nothing, and cool into a minimum.

        Deterministic. To fill cells that are known to be missing, `complete` is more reliable.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Patterns. Hidden units and NaN cells start at their posterior means.
        temperature : float, default=0.0
            Where cooling starts; it falls linearly to 0, which is Hopfield's rule. The model was
            trained at 1. Heat escapes shallow minima, but can also forget the pattern.
        n_sweeps : int, default=20
            Sweeps over all units.

        Returns
        -------
        X_recalled : ndarray of shape (n_samples, n_features)
            Each cell is the low or the high end of its column's `input_range_`.
        """
        rules = {"temperature": NON_NEGATIVE, "n_sweeps": integer(1)}
        check_arguments(rules, temperature=temperature, n_sweeps=n_sweeps)
        X = self._check(X)
        network, key = (
            self._network(np.float32),
            chain_keys(stream(self._training.seed, Purpose.DRAW), 1),
        )
        temperatures = np.linspace(temperature, -temperature / 4, n_sweeps + 1)
        path, recalled = 1 / temperatures.clip(min=1e-9), np.empty(X.shape, float_type(X))

        def settle(data: UnitRows, rows: slice) -> None:
            states = posterior_means(network, data.take(rows))
            base = Mixture.uniform(network.n_units)
            traverse(network, base, states, key.repeat(len(states)), path)
            recalled[rows] = states[:, : network.n_visible]

        self._for_blocks(X, network, settle)
        return to_input_scale(recalled, self.input_range_)

    def divergence(self, X: Matrix) -> float:
        """The asymmetric divergence ``G = sum_v p(v) log(p(v) / p'(v))`` that learning minimises.

        p is the distribution of the rows of X and p' the machine's. Where `score_samples` is a
        lower bound, this is an upper bound.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Binary rows without gaps.

        Returns
        -------
        G : float
            In nats; 0 if the two distributions agree.
        """
        checked, patterns = self._check(X), {}

        def pack(data: UnitRows, rows: slice) -> None:
            visible = data.take(rows)
            if not np.isin(visible, (0, 1)).all():
                raise ValueError("divergence needs binary rows without NaN; use score for others.")
            patterns[rows.start] = np.packbits(visible > 0, axis=1)

        self._for_blocks(checked, self._network(np.float32), pack)
        _, counts = np.unique(np.vstack(list(patterns.values())), axis=0, return_counts=True)
        shares = counts / counts.sum()
        return float(shares @ np.log(shares)) - self.score(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.biases_) - self.n_features_in_ or self.n_features_in_

    def _check_size(self, n_visible: int) -> None:
        if (n_units := n_visible + self.n_components) > MAX_UNITS:
            raise ValueError(
                f"Dense weights between {n_units:,} units would need "
                f"{_BYTES_PER_WEIGHT * n_units**2 / 1e9:,.1f} GB; the limit is {MAX_UNITS:,} "
                "units. Use BernoulliRBM2, whose size is features times hidden units."
            )

    def _mask(self, n_units: int) -> Array:
        if isinstance(self.connectivity, str):
            mask, n_visible = np.ones((n_units, n_units), np.float32), self.n_features_in_
            mask[:n_visible, :n_visible], mask[n_visible:, n_visible:] = _PATTERNS[
                self.connectivity
            ]
        else:
            edges = _dense(check_square("connectivity", self.connectivity)) != 0
            edges = check_shape("connectivity", edges, (n_units, n_units))
            mask = check_symmetric("connectivity", edges.astype(np.float32, order="C"))
        np.fill_diagonal(mask, 0)
        return mask

    def _initial_network(self, visible_means: Array, rng: np.random.Generator) -> GraphNetwork:
        n_visible = len(visible_means)
        means = np.r_[visible_means, np.full(self.n_components, 0.5)]
        weights = np.zeros((len(means), len(means)), np.float32)
        weights[n_visible:, :n_visible] = rng.normal(
            0, defaults.MACHINE_INITIAL_FIELD / np.sqrt(n_visible), (self.n_components, n_visible)
        )
        weights = (weights + weights.T) * self._mask(len(means))
        return GraphNetwork(weights, logit(means) - weights @ means, means, n_visible, np.float32)

    def _network(self, dtype: type) -> GraphNetwork:
        means = self._training.means
        weights = check_symmetric(
            "weights_", check_shape("weights_", self.weights_, means.shape * 2)
        )
        if weights.diagonal().any():
            raise ValueError("weights_ must have a zero diagonal; a unit's own term is its bias.")
        biases = check_shape("biases_", self.biases_, means.shape)
        return GraphNetwork(weights, biases, means, self.n_features_in_, dtype)

    def _store_network(self, network: GraphNetwork, dtype: type) -> None:
        # Training updates both triangles, which may drift apart by rounding.
        self.weights_ = np.add(network.weights, network.weights.T, dtype=dtype) / 2
        self.biases_ = network.biases.astype(dtype)

    def _constrain(self, network: GraphNetwork) -> None:
        network.mask = self._mask(network.n_units)
        network.weights *= network.mask

    def _rule(self, network: GraphNetwork) -> Rule:
        n_sweeps = resolve(self.n_gibbs_steps, defaults.CLASSIC_SWEEPS)
        if self.algorithm == "classic":
            return ClassicRule(self._n_chains(), n_sweeps, self.tol)
        if self.algorithm == "mean_field":
            return MeanFieldRule(n_sweeps)
        return self._persistent_rule(
            network, clamped_gibbs, defaults.count_machine_sweeps(network.n_units)
        )

    def _penalty(self, weight_decay: float) -> Penalty:
        return Penalty(l2=weight_decay * (1 - self.l1_ratio), l1=weight_decay * self.l1_ratio)


def _dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
