"""Gradient rules that only deep layered networks need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from .._kernels.units import binarise
from .._networks.layered import LayeredNetwork
from .._parallel.shards import map_rows
from .._random import Purpose, as_seed, stream
from .._typing import Array, RowSource
from .binary import BinaryLearner
from .loop import Plan, train
from .optimizer import Optimizer
from .rules import ContrastiveDivergence, Gradient, Rule
from .state import BinaryState

_PRETRAINING_SWEEPS = 3
# A gradient may be so many times the usual size, which is a running mean that moves at this rate.
_LARGEST_GRADIENT, _SIZE_RATE = 1.5, 0.02


def _total(arrays: Sequence[Array]) -> Array:
    return reduce(np.add, arrays)


def clamped_layers(
    network: Any,
    states: Array,
    free: Array,
    keys: Array,
    out: Array,
    n_sweeps: int,
    sampled_share: float,
) -> None:
    """The clamped average by mean field, which some rows follow with a draw of the even layers.

    The odd layers then respond to that draw, which restores the covariance that mean field omits.
    """
    is_exact = network.mean_field(states, free, n_sweeps, 0.0)
    if not is_exact and (n_sampled := round(sampled_share * len(states))):
        sampled = states[:n_sampled]
        np.copyto(sampled, binarise(sampled, keys), where=free[:n_sampled])
        sampled[:, network.odd] = network.odd_means(sampled[:, network.even])
    out[:] = states


class Features:
    """The training data of the next RBM in a stack, computed as it is needed."""

    def __init__(
        self, below: RowSource, network: LayeredNetwork, rule: ContrastiveDivergence
    ) -> None:
        self._below, self._network, self._rule = below, network, rule

    def take(self, rows: Array) -> Array:
        """The hidden means for these rows."""
        return self._rule.hidden_means(self._network, self._below.take(rows))


class MultiPrediction(Rule):
    """Back-propagation through unrolled mean field (Goodfellow et al. 2013).

    The objective is the log-likelihood of a random part of each row, predicted from the rest.
    Gradients are clipped relative to their usual size, which is kept in `state`: as in any
    recurrent network they can explode, and a few such steps saturate the top layer for good.
    """

    depends_on_means = True

    def __init__(self, n_sweeps: int, state: BinaryState) -> None:
        self._n_sweeps, self._state = n_sweeps, state

    def gradient(self, network: Any, visible: Array, rng: np.random.Generator) -> Gradient:
        shares = rng.uniform(0.1, 0.9, (len(visible), 1))
        targets = (rng.random(visible.shape, np.float32) < shares) & ~np.isnan(visible)
        backpropagate = partial(self.backpropagate, network, batch_size=len(visible))
        work = 4 * self._n_sweeps * network.weights.size
        parts = map_rows(backpropagate, visible, targets, work=work)
        *factors, biases, activity = zip(*parts, strict=True)
        left, right, shares = map(np.concatenate, factors)
        return self._clip(Gradient(left, right, shares, _total(biases), _total(activity)))

    def _clip(self, gradient: Gradient) -> Gradient:
        # The biases' part stands for the whole, whose weights are never multiplied out.
        if not (size := float(np.linalg.norm(gradient.biases))):
            return gradient
        usual = self._state.gradient_size or size
        factor = min(_LARGEST_GRADIENT * usual / size, 1.0)
        self._state.gradient_size = usual + _SIZE_RATE * (factor * size - usual)
        return gradient._replace(shares=factor * gradient.shares, biases=factor * gradient.biases)

    def backpropagate(
        self, network: LayeredNetwork, visible: Array, targets: Array, batch_size: int
    ) -> Gradient:
        """These rows' share of the gradient, when the cells in `targets` are to be predicted."""
        states, free = network.start(np.where(targets, np.nan, visible))
        trace: list[Array] = []
        network.mean_field(states, free, self._n_sweeps + 1, 0.0, trace)
        evens = [sweep[:, network.even] for sweep in trace]
        odds = [sweep[:, network.odd] for sweep in trace[:-1]]

        last, shown = evens.pop(), slice(0, network.n_visible)
        even_error = np.zeros_like(last)
        even_error[:, shown] = np.where(targets, visible - last[:, shown], 0) / batch_size
        even_errors, odd_errors = [], []
        for even, odd in zip(evens[::-1], odds[::-1], strict=True):
            even_errors.append(even_error)
            odd_errors.append(even_error @ network.weights * (odd - odd * odd))
            if even is not evens[0]:
                even_error = odd_errors[-1] @ network.weights.T * (even - even * even)
                even_error *= free[:, network.even]

        left = np.vstack([*even_errors, *evens[::-1]])
        right = np.vstack([*odds[::-1], *odd_errors])
        biases = np.r_[_total(even_errors).sum(axis=0), _total(odd_errors).sum(axis=0)]
        activity = np.r_[last.sum(axis=0), odds[-1].sum(axis=0)] / batch_size
        return Gradient(left, right, np.ones(len(left), left.dtype), biases, activity)


def pretrain_layers(
    joint: BinaryLearner, rows: Array, plan: Plan, seed: int, label: str | None
) -> None:
    """Train each pair of layers of `joint.network` as an RBM, from the bottom up, in place.

    An inner layer's input is doubled (Salakhutdinov and Hinton 2009), so a middle RBM is held at
    half the weights with which it would stand alone.
    """
    deep: Any = joint.network
    data, top = joint.data, len(deep.coefs) - 1
    plan = replace(plan, n_epochs=-(-plan.n_epochs // 4), patience=0)
    for depth, (below, above) in enumerate(pairwise(deep.layers)):
        rng = stream(seed, Purpose.START, 3, depth)
        rule = ContrastiveDivergence(_PRETRAINING_SWEEPS, (1 + (depth < top), 1 + (depth > 0)))
        rbm = LayeredNetwork.random([deep.means[below], deep.means[above]], rng)
        rbm.biases /= np.repeat(rule.gains[::-1], rbm.weights.shape)
        rbm.detach()
        learner = BinaryLearner(
            rbm, data, rule, Optimizer(BinaryState()), joint.penalty, joint.centred, {}, joint.team
        )
        train(learner, rows, plan, [], as_seed(rng), label)

        # A layer between two RBMs gets half its bias from each.
        deep.coefs[depth][:] = rbm.weights
        deep.biases[below] = rbm.biases[rbm.even] + (deep.biases[below] if depth else 0)
        deep.biases[above], deep.means[above] = (
            rbm.biases[rbm.odd],
            rbm.means[rbm.odd].clip(1e-3, 1 - 1e-3),
        )
        data = Features(data, rbm, rule)
