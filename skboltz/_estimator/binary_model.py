"""The questions that every fitted model of binary data answers."""

import warnings
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from .._inference import partition, posterior
from .._inference.enumeration import total_enumeration_cost
from .._inference.mixture import Mixture
from .._inference.modes import Modes, survey_modes
from .._inference.partition import LogPartition
from .._inference.sampling import sample_visible
from .._input.scaling import UnitRows, is_unit_range, to_input_scale
from .._input.validation import (
    NONE,
    Allowed,
    check_arguments,
    check_magnitude,
    check_matrix,
    float_type,
    integer,
    one_of,
)
from .._kernels.noise import checksum
from .._networks.base import Network
from .._parallel.shards import Team, checkpoint, split
from .._random import Purpose, as_seed, chain_keys, stream
from .._typing import Array, Matrix, Seed
from ..optimize import Energy
from .binary_training import BinaryTraining, Net

COMPLETION_METHODS = one_of("mean", "sample", "mode")
# Rows per block are limited by count, to stay in the cache, and by cells, for very wide data.
_ROWS_PER_BLOCK, _CELLS_PER_BLOCK = 256, 2**21
# A single product revisits no row, and BLAS packs the weights anew for each block.
_ROWS_PER_PRODUCT = 512
_ROWS_WORTH_PADDING = 500


class BinaryModel(BinaryTraining[Net]):
    """Scoring, sampling and completion on top of `_network`."""

    def score_samples(self, X: Matrix) -> Array:
        """The log-likelihood of each row's known cells, log p(v) = log p*(v) - log Z.

        Deterministic. Where a row's unknown units are too many to sum over, or its values lie
        between 0 and 1, this is a lower bound. The first call computes `log_partition`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score. NaN cells are summed out.

        Returns
        -------
        log_likelihood : ndarray of shape (n_samples,)
            In nats.
        """
        evidence = self._map_rows(self._check(X), posterior.log_evidence)
        evidence -= self._kept_log_partition().value
        return evidence

    def score(self, X: Matrix, y: object = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.
        y : None
            Ignored.

        Returns
        -------
        score : float
            Nats per row; higher is better.
        """
        return float(self.score_samples(X).mean(dtype=float))

    def log_partition(
        self, *, method: str = "auto", n_steps: int | None = None, n_chains: int = 128
    ) -> LogPartition:
        """log Z, the logarithm of the sum of p* over all states.

        With default arguments it is computed once and kept until the weights change; scores use
        that figure. Other arguments give a separate estimate to compare it with.

        Parameters
        ----------
        method : {"auto", "exact", "ais"}, default="auto"
            "auto" is exact if the sum has at most 2**30 terms, and otherwise annealed importance
            sampling (AIS), from a mixture of the model's modes, checked by a run in reverse.
        n_steps : int, default=None
            Temperatures for AIS. None lengthens the run until its standard error is 0.05 nat, or
            for about ten seconds.
        n_chains : int, default=128
            Chains for forward AIS. Reverse AIS runs half as many.

        Returns
        -------
        log_partition : LogPartition
            With `value`, `stderr` and `method`, and the diagnostics of AIS.
        """
        self._check_fitted()
        rules = {
            "method": one_of("auto", "exact", "ais"),
            "n_steps": integer(1) | NONE,
            "n_chains": integer(2),
        }
        check_arguments(rules, method=method, n_steps=n_steps, n_chains=n_chains)
        if (method, n_steps, n_chains) != ("auto", None, 128):
            return self._estimate_log_partition(method, n_steps, n_chains)
        return self._kept_log_partition()

    def _kept(self, name: str, compute: Callable[[], Any]) -> Any:
        """The plain data that `compute` returns, computed once until the weights change."""
        fingerprint = _fingerprint(self._network(np.dtype(self._training.dtype).type))
        known_for, value = self._memo.get(name, (None, None))
        if known_for != fingerprint:
            value = compute()
            self._memo[name] = fingerprint, value
        return value

    def _kept_log_partition(self) -> LogPartition:
        def estimate() -> dict[str, Any]:
            return asdict(self._estimate_log_partition("auto", None, 128))

        return LogPartition(**self._kept("log_partition", estimate))

    def _kept_modes(self) -> Modes:
        def survey() -> tuple[Any, ...]:
            state, network = self._training, self._network(np.float32)
            rng = stream(state.seed, Purpose.PARTITION, 1)
            anchors = state.anchors.astype(np.float32)
            typical = np.vstack([anchors, *state.chains[:500]])
            if state.modes:
                typical = Mixture(*state.modes[:2]).draw(500, rng)
            network.prepare_sampling()
            return survey_modes(network, typical, anchors, rng).to_plain()

        return Modes(*self._kept("modes", survey))

    def _mode_starts(self) -> tuple[Array, Array]:
        modes = self._kept_modes()
        return modes.shares, logit(modes.means().clip(1e-4, 1 - 1e-4))

    def _estimate_log_partition(
        self, method: str, n_steps: int | None, n_chains: int
    ) -> LogPartition:
        network = self._network(np.float64)
        n_terms = total_enumeration_cost(network)
        if method == "exact" and n_terms > partition.MAX_EXACT_TERMS:
            raise ValueError(
                f"The exact log Z of this model is a sum of at least {n_terms:.2g} terms, and the "
                f"limit is {partition.MAX_EXACT_TERMS:.2g}. Use method='ais'."
            )
        with Team(self.n_jobs):
            if method != "ais" and n_terms <= partition.MAX_EXACT_TERMS:
                return partition.exact_log_partition(network)
            network = self._network(np.float32)
            network.prepare_sampling()
            modes = self._kept_modes().mixture
            rng = stream(self._training.seed, Purpose.PARTITION)
            if n_steps is not None:
                return partition.annealed_log_partition(network, modes, n_chains, n_steps, rng)
            estimate = partition.converged_log_partition(network, modes, n_chains, rng)
        if estimate.stderr > 1:
            warnings.warn(
                f"This model's chains mix poorly: log Z is only known to be "
                f"{estimate.value:.1f} +- {estimate.stderr:.1f}, so its scores are uncertain "
                "by as much. Persistent chains, a lower learning_rate or a higher "
                "alpha give models that mix better.",
                ConvergenceWarning,
                stacklevel=6,
            )
        return estimate

    def sample(
        self, n_samples: int = 1, *, n_steps: int = 1000, random_state: Seed = None
    ) -> Array:
        """Draw visible vectors from the model.

        Small models are sampled exactly. Otherwise each sample ends a chain that is annealed from a
        mixture with the model's modes and their shares. The first call finds those modes.

        Parameters
        ----------
        n_samples : int, default=1
            How many.
        n_steps : int, default=1000
            Gibbs sweeps per chain.
        random_state : int, Generator or RandomState, default=None
            None continues the model's own stream, so that repeated calls differ.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            Each cell is the low or the high end of its column's `input_range_`.
        """
        self._check_fitted()
        check_arguments(n_samples=n_samples, n_steps=n_steps)
        rng = stream(self._draw_seed(random_state), Purpose.DRAW)
        with Team(self.n_jobs):
            network = self._network(np.float32)
            samples = sample_visible(network, self._kept_modes, n_samples, n_steps, rng)
        return to_input_scale(samples.astype(self._training.dtype), self.input_range_)

    def complete(
        self,
        X: Matrix,
        *,
        method: str = "mean",
        minimizer: Callable[..., Any] | None = None,
        random_state: Seed = None,
    ) -> Matrix:
        """Fill the NaN cells of each row, given its other cells.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows with gaps.
        method : {"mean", "sample", "mode"}, default="mean"
            Each cell's posterior mean, a joint draw of the row's missing cells, or their most
            probable values. Exact for rows with few gaps, and otherwise by annealed importance
            sampling. "mean" and "mode" are deterministic.
        minimizer : callable, default=None
            For "mode": `skboltz.optimize.anneal` or `evolve`, or a `functools.partial` of one with
            its own schedule. It minimises the energy over each row's missing and hidden units
            together. None anneals briefly and compares completions with hidden units summed out.
        random_state : int, Generator or RandomState, default=None
            For "sample". None continues the model's own stream.

        Returns
        -------
        X_completed : {ndarray, sparse matrix} of shape (n_samples, n_features)
            A copy of X, sparse if X is, with the gaps filled on the input's scale.
        """
        COMPLETION_METHODS.check("method", method)
        (Allowed("a function, such as optimize.anneal", callable) | NONE).check(
            "minimizer", minimizer
        )
        X = self._check(X)
        seed = self._draw_seed(random_state) if method == "sample" else self._training.seed

        def fill(network: Network, visible: Array, rows: slice) -> Array:
            if method == "mean":
                return posterior.posterior_means(network, visible)
            if method == "sample":
                rng = stream(seed, Purpose.DRAW, rows.start)
                return posterior.posterior_sample(network, visible, rng)
            if minimizer is not None:
                return _minimise_rows(Energy(*network.quadratic_form()), visible, minimizer, seed)
            key = chain_keys(stream(seed, Purpose.DRAW), 1)
            return posterior.posterior_mode(network, visible, key)

        dtype = float_type(X) if method == "mean" else np.float32
        return self._fill_gaps(X, fill, self._network(dtype))

    def to_energy(self) -> Energy:
        """The model as an energy to minimise, with ``log p(s) = -E(s) - log Z``.

        Returns
        -------
        energy : skboltz.optimize.Energy
            Over the visible units, and then the hidden units from the lowest layer up.
        """
        self._check_fitted()
        return Energy(*self._network(np.float64).quadratic_form())

    def _fill_gaps(
        self, X: Matrix, fill: Callable[[Network, Array, slice], Array], network: Network
    ) -> Matrix:
        """A copy of X whose NaN cells hold what `fill` finds for their rows."""
        completed = X.astype(float_type(X))

        def fill_block(data: UnitRows, rows: slice) -> None:
            visible = data.take(rows)
            gaps = np.isnan(visible)
            if not (incomplete := gaps.any(axis=1)).any():
                return
            filled = fill(network, visible[incomplete], rows)[:, : network.n_visible]
            filled = to_input_scale(filled.astype(completed.dtype), self.input_range_)
            if sparse.issparse(X):
                cells = completed.data[X.indptr[rows.start] : X.indptr[rows.stop]]
            else:
                cells = completed[rows]
            cells[np.isnan(cells)] = filled[gaps[incomplete]]

        self._for_blocks(X, network, fill_block)
        return completed

    def _check(self, X: Matrix) -> Matrix:
        self._check_fitted()
        return check_matrix(self, X, reset=False)

    def _decode(self, H: Matrix, visible_means: Callable[[Any, Array, Array], None]) -> Array:
        """`inverse_transform`, given `visible_means(network, features, out)` for some rows."""
        self._check_fitted()
        H = check_array(H, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="H")
        if H.shape[1] != self._n_features_out:
            raise ValueError(
                f"H must have the {self._n_features_out} columns of transform; got {H.shape[1]}."
            )
        network, is_unit = self._network(float_type(H)), is_unit_range(self.input_range_)
        out = np.empty((len(H), self.n_features_in_), H.dtype)
        if len(H) > _ROWS_WORTH_PADDING:
            network.prepare_sampling()

        def decode(rows: slice) -> None:
            check_magnitude("H", H[rows], 1e6)
            visible_means(network, H[rows], out[rows])
            if not is_unit:
                out[rows] = to_input_scale(out[rows], self.input_range_)

        with Team(self.n_jobs) as team:
            team.map(decode, _blocks(len(H), network.n_units, is_product=True))
        return out

    def _draw_seed(self, random_state: Seed) -> int:
        if random_state is None:
            self._memo["n_draws"] += 1
            return int(self._training.seed + self._memo["n_draws"])
        check_arguments(random_state=random_state)
        return as_seed(random_state)

    def _for_blocks(
        self,
        X: Matrix,
        network: Network,
        work: Callable[[UnitRows, slice], Any],
        *,
        is_product: bool = False,
    ) -> None:
        """Share the rows of a checked X among threads, in blocks.

        If the work `is_product`, it is one matrix product, in which sparse rows stay sparse.
        """
        data = UnitRows(X, self.input_range_, network.weights.dtype.type)
        data.watch()
        network.modes = self._mode_starts
        if X.size > _ROWS_WORTH_PADDING * X.shape[1]:
            network.detach()
        width = network.n_units - (X.shape[1] - data.compact_width if is_product else 0)
        with Team(self.n_jobs) as team:
            team.map(partial(work, data), _blocks(X.shape[0], width, is_product))
        data.warn_about_range()

    def _map_rows(
        self, X: Matrix, function: Callable[[Any, Array], Array], *row_shape: int
    ) -> Array:
        """`function(network, visible)` for all rows of a checked X, in its precision."""
        network = self._network(float_type(X))
        out: Array = np.empty((X.shape[0], *row_shape), float_type(X))

        def work(data: UnitRows, rows: slice) -> None:
            out[rows] = function(network, data.take(rows))

        self._for_blocks(X, network, work)
        return out


def _blocks(n_rows: int, width: int, is_product: bool) -> list[slice]:
    # Narrow rows come in larger blocks, so that a block outweighs the cost of a call.
    size = max(_ROWS_PER_PRODUCT if is_product else _ROWS_PER_BLOCK, 2**17 // width)
    return split(n_rows, min(size, _CELLS_PER_BLOCK // width))


def _minimise_rows(
    energy: Energy, visible: Array, minimizer: Callable[..., Any], seed: int
) -> Array:
    """The lowest state that `minimizer` finds for each row, with its known cells rounded."""
    clamps = np.full((len(visible), energy.n_units), np.nan)
    clamps[:, : visible.shape[1]] = visible.round()
    for row in clamps:
        checkpoint()
        row[:] = minimizer(energy, clamp=row, random_state=seed % 2**32).states[0]
    return clamps


def _fingerprint(network: Network) -> list[int]:
    """Changes with the weights, also when they are edited in place."""
    return [checksum(array.ravel().view(np.uint32)) for array in (network.weights, network.biases)]
