"""How the models of binary data are set up for training."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from .._input.scaling import UnitRows, fit_range
from .._input.validation import check_matrix, float_type
from .._networks.base import Network
from .._parallel.shards import Team, map_rows, split
from .._random import Purpose, chain_keys, stream
from .._training.binary import BinaryLearner, Penalty, UpperLayers
from .._training.loop import Plan
from .._training.mixing import MonitoredChains
from .._training.optimizer import Optimizer
from .._training.probe import LossProbe
from .._training.restricted import fastest_learner
from .._training.rules import ClampedPhase, PersistentChains, Rule
from .._training.state import BinaryState
from .._training.tempering import TemperedChains
from .._typing import Array, Matrix
from . import defaults
from .base import TrainedModel, resolve

_N_ANCHORS, _ANCHOR_SWEEPS = 32, 25
_ROWS_FOR_MEANS = 5000

Net = TypeVar("Net", bound=Network)


class BinaryTraining(TrainedModel[BinaryState], Generic[Net]):
    """`fit` and `partial_fit` for a model that supplies a network and a gradient rule."""

    algorithm: str
    alpha: float | str
    centering: bool
    input_range: tuple[float, float] | str
    n_chains: int | str
    n_gibbs_steps: int | str
    n_temperatures: int
    validation_fraction: float

    input_range_: Array
    _state_type = BinaryState
    # What has been computed from the current weights. Mutable, so that scoring sets no attribute.
    _memo: dict[str, Any]

    @abstractmethod
    def _initial_network(self, visible_means: Array, rng: np.random.Generator) -> Net:
        """A float32 network to start training from."""

    @abstractmethod
    def _network(self, dtype: type) -> Net:
        """The network that the fitted attributes describe; it may share their memory."""

    @abstractmethod
    def _store_network(self, network: Net, dtype: type) -> None:
        """Set the fitted weights."""

    @abstractmethod
    def _rule(self, network: Net) -> Rule:
        """The gradient rule that the parameters ask for."""

    @abstractmethod
    def _penalty(self, weight_decay: float) -> Penalty:
        """The penalties, given the prior's strength on the mean gradient."""

    def _upper(self) -> UpperLayers:
        """How a deep model treats its upper layers."""
        return UpperLayers()

    def _rate_adjustment(self, streaming: bool) -> tuple[float, int]:
        """A factor on the automatic learning rate, and the power with which any rate decays."""
        return 1.0, 1

    def _constrain(self, network: Net) -> None:
        """Remove the weights that the parameters rule out, before training."""

    def _check_size(self, n_visible: int) -> None:
        """Refuse, before any work, a model that cannot be built for this many columns."""

    def _warm_up(self, learner: BinaryLearner, rows: Array, plan: Plan) -> None:
        """Improve a new network before the epoch loop takes it."""

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Learn the distribution of the rows of X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training data. NaN is an unknown value; see `input_range` for values outside [0, 1].
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted model. After an error the model is as it was before the call; after Ctrl-C
            it holds the weights reached so far.
        """
        return self._fit(X, streaming=False)

    def partial_fit(self, X: Matrix, y: object = None) -> Self:
        """Make one pass of minibatches over a chunk of any size.

        Every chunk counts as new data, so the prior weakens with each call. To make several
        passes over the same rows, use `fit` with `warm_start=True`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The chunk.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The updated model.
        """
        return self._fit(X, streaming=True)

    def _prepare(
        self, X: Matrix, team: Team, *, resume: bool, streaming: bool, **extra: Any
    ) -> tuple[BinaryLearner, Array, Plan]:
        state = self._training
        X = check_matrix(self, X, reset=not resume)
        self._check_size(X.shape[1])
        state.dtype = state.dtype if resume else np.dtype(float_type(X)).name
        self.input_range_ = fit_range(self, X, state, team, resume=resume, streaming=streaming)
        data = UnitRows(X, self.input_range_, np.float32)
        rows, probes = self._hold_out(data, X.shape[0], streaming)
        if not streaming:
            state.anchored_at = 0
        state.n_rows = len(rows) + (state.n_rows if streaming else 0)

        network = self._starting_network(data, rows, resume, streaming)
        plan = self._schedule(len(rows), network.n_units, streaming)
        if not isinstance(rule := self._rule(network), TemperedChains):
            state.modes, state.ladders, state.recent = None, np.empty(0), np.empty(0)
        optimizer, penalty = (
            Optimizer(state),
            self._penalty(self._weight_decay(network, state.n_rows)),
        )
        learner = fastest_learner(network, rule)(
            network, data, rule, optimizer, penalty, self.centering, probes, team, self._upper()
        )
        if plan.n_batches == 1 and not streaming:
            # Tiny data is repeated, so that sampled hidden units are not needlessly noisy.
            fewest = min(resolve(self.batch_size, defaults.BATCH_SIZE), defaults.BATCH_SIZE) // 2
            rows = np.tile(rows, max(fewest // len(rows), 1))
        learner.rows = rows
        if not resume:
            self._warm_up(learner, rows, plan)
        return learner, rows, plan

    def _starting_network(self, data: UnitRows, rows: Array, resume: bool, streaming: bool) -> Net:
        state = self._training
        rng = stream(state.seed, Purpose.START)
        counts: Any = state.value_counts if resume else np.full((2, self.n_features_in_), 0.5)
        state.value_counts = None
        if counts is not None:
            earlier_odds = counts[1] / counts[0]
            counts = counts + _count_values(data, rows, self.n_features_in_, rng)
            if streaming and state.n_rows < _ROWS_FOR_MEANS:
                state.value_counts = counts

        if resume:
            network = self._network(np.float32)
            if counts is not None:
                # A stream's first rows set the visible biases roughly; later ones correct them.
                network.biases[: network.n_visible] += np.log(counts[1] / counts[0] / earlier_odds)
        else:
            network = self._initial_network(counts[1] / counts.sum(axis=0), rng)
        network.detach()
        self._constrain(network)
        return network

    def _weight_decay(self, network: Network, n_rows: int) -> float:
        if isinstance(self.alpha, str):
            return defaults.weight_decay(network.means[: network.n_visible], n_rows)
        return self.alpha / n_rows

    def _schedule(self, n_rows: int, n_units: int, streaming: bool) -> Plan:
        size = resolve(self.batch_size, defaults.BATCH_SIZE)
        n_batches = -(-n_rows // size)
        n_epochs = resolve(self.n_iter, defaults.count_epochs(n_rows, self.n_features_in_, n_units))
        factor, decay_power = self._rate_adjustment(streaming)
        automatic = factor * defaults.learning_rate(
            0 if streaming else n_epochs * n_batches, n_units
        )
        rate = resolve(self.learning_rate, automatic)
        rate *= defaults.batch_factor(n_rows / n_batches if streaming else size)
        return replace(self._plan(n_batches, n_epochs, rate, streaming), decay_power=decay_power)

    def _hold_out(
        self, data: UnitRows, n_rows: int, streaming: bool
    ) -> tuple[Array, dict[str, LossProbe]]:
        """The rows to train on, and the probes whose losses go into `history_`."""
        seed = self._training.seed
        rng = stream(seed, Purpose.HOLDOUT)
        rows, probes = np.arange(n_rows, dtype=np.min_scalar_type(-n_rows)), {}
        if self.early_stopping and not streaming:
            if n_rows < 2:
                raise ValueError("early_stopping needs at least 2 rows; X has 1 sample.")
            n_held = min(math.ceil(self.validation_fraction * n_rows), n_rows - 1)
            held = np.sort(rng.choice(n_rows, n_held, replace=False))
            probes["validation_loss"] = LossProbe(data, held, seed)
            rows = np.delete(rows, held)
        n_watched = min(len(rows), max(len(rows) // 50, 10), 128)
        watched = rng.choice(rows, n_watched, replace=False)
        return rows, {"train_loss": LossProbe(data, watched, seed), **probes}

    def _n_chains(self) -> int:
        size = resolve(self.batch_size, defaults.BATCH_SIZE)
        return resolve(self.n_chains, defaults.count_chains(size))

    def _persistent_rule(self, network: Network, clamped: ClampedPhase, n_sweeps: int) -> Rule:
        """Plain or tempered persistent chains, with `n_sweeps` by default."""
        state, chains = self._training, self._persistent_chains(network, self._n_chains())
        parts = clamped, chains, resolve(self.n_gibbs_steps, n_sweeps)
        tempered = partial(TemperedChains, *parts, self.n_temperatures, state)
        if self.algorithm == "pcd":
            return PersistentChains(*parts)
        if self.algorithm == "pt" or state.modes:
            return tempered()
        return MonitoredChains(*parts, tempered, state)

    def _persistent_chains(self, network: Network, *shape: int) -> Array:
        """The stored chains, or new ones near the units' means if there are none of this shape."""
        state, shape = self._training, (*shape, network.n_units)
        if not state.chains.size:
            noise = stream(state.seed, Purpose.START, 1).random(shape, np.float32)
            state.chains = (noise < network.means).astype(np.float32)
        elif state.chains.shape != shape:
            state.chains = np.resize(state.chains, shape)
        return state.chains

    def _conclude(self, learner: BinaryLearner) -> None:
        state, network = self._training, learner.network
        # A stream of many small chunks renews the anchors only now and then.
        if learner.optimizer.n_steps >= 1.5 * state.anchored_at:
            self._store_anchors(network, _anchor_seeds(learner, state.seed))
            state.anchored_at = learner.optimizer.n_steps
        self._install(cast(Net, network))

    def _begin_from_weights(self, n_visible: int, n_units: int, dtype: type) -> None:
        """Complete a model whose weights were given rather than learned."""
        self.n_features_in_, self.n_iter_, self.history_ = n_visible, 0, []
        self._training = self._new_training_state()
        self._training.dtype, self._training.means = np.dtype(dtype).name, np.full(n_units, 0.5)
        with Team(1) as team:
            unknown = np.full((1, n_visible), np.nan)
            self.input_range_ = fit_range(self, unknown, self._training, team, resume=False)
        network, exact = self._network(np.float32), self._network(dtype)
        if not (np.isfinite(network.weights).all() and np.isfinite(network.biases).all()):
            raise ValueError("The weights and biases must be finite.")

        # Without data, chains from starts of every density show where the mass is.
        rng = stream(self._training.seed, Purpose.START)
        density = np.linspace(0, 1, 2 * _N_ANCHORS)[:, None]
        states = (rng.random((len(density), n_units)) < density).astype(np.float32)
        network.sweep(states, chain_keys(rng, len(states)), 4 * _ANCHOR_SWEEPS)
        network.means = (states.sum(axis=0) + 0.5) / (len(states) + 1)
        with Team(1):
            self._store_anchors(network, states)
        exact.means = network.means
        exact.detach()
        self._install(exact)

    def _store_anchors(self, network: Network, seeds: Array) -> None:
        """Keep model samples from the neighbourhood of `seeds`, to search for the modes from."""
        rng = stream(self._training.seed, Purpose.START, 2, len(self.history_))
        network.mirror = None  # early stopping may have put earlier weights back
        network.prepare_sampling()
        sweep, keys = partial(network.sweep, n_sweeps=_ANCHOR_SWEEPS), chain_keys(rng, len(seeds))
        map_rows(sweep, seeds, keys, work=network.weights.size, most_rows=16)
        self._training.anchors = seeds.astype(bool)

    def _install(self, network: Net) -> None:
        """Make `network` the fitted model."""
        self._training.means = network.means
        self._store_network(network, np.dtype(self._training.dtype).type)
        self._memo = {"n_draws": 0}


def _anchor_seeds(learner: BinaryLearner, seed: int) -> Array:
    """States at some random training rows, and at those that the model favours most."""
    network, rng = learner.network, stream(seed, Purpose.START, 4)
    n_rows = min(max(4 * learner.optimizer.n_steps, _N_ANCHORS), _ROWS_FOR_MEANS)
    rows = rng.choice(learner.rows, min(n_rows, len(learner.rows)), replace=False)

    def settle(rows: Array) -> Array:
        states, free = network.start(learner.data.take(rows))
        network.mean_field(states, free, 2, 0.0)
        return states

    size = max(2**17 // network.n_units, 16)
    energies = map_rows(lambda part: -network.negative_energy(settle(part)), rows, most_rows=size)
    favoured = np.argsort(np.concatenate(energies))[: _N_ANCHORS // 4]
    return settle(rows[np.union1d(np.arange(len(rows))[:_N_ANCHORS], favoured)])


def _count_values(data: UnitRows, rows: Array, n_columns: int, rng: np.random.Generator) -> Array:
    """The zeros and ones in each column of a sample of the rows, shape (2, n_columns)."""
    rows = rng.choice(rows, min(len(rows), _ROWS_FOR_MEANS), replace=False)
    counts = np.zeros((2, n_columns))
    for shard in split(len(rows), max(2**17 // data.compact_width, 16)):
        block, has_gaps = data.take_compact(rows[shard])
        n_known = shard.stop - shard.start - (np.isnan(block).sum(axis=0) if has_gaps else 0)
        ones = np.ones(block.shape[0], block.dtype) @ (np.fmax(block, 0) if has_gaps else block)
        counts += n_known - ones, ones
    return counts
