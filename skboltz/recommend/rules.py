"""Gradient rules for ratings."""

import math
from dataclasses import dataclass

import numpy as np

from .._kernels.noise import uniforms
from .._kernels.units import binarise
from .._typing import Array
from .kernels import draw_levels, surprise
from .learner import ShardGradient
from .network import Ratings, RatingsNetwork, Selection


class MaskedPass:
    """A pass up from a random part of each row, and the way back for a loss on the other part.

    The inputs are scaled up by 1 / `input_share`, and the hidden units that survive `dropout`
    likewise, so that whole rows and all units later give fields of the same size.
    """

    def __init__(
        self,
        network: RatingsNetwork,
        given: Ratings,
        input_share: float,
        dropout: float,
        keys: Array,
    ) -> None:
        self._network = network
        self._inputs = network.encode(
            given, network.input_scales(given.counts / input_share) / input_share
        )
        self._input_codes = network.sum_weights(self._inputs)
        hidden = network.hidden_means(self._input_codes)
        self._deviations, self._slopes = hidden - 0.5, hidden * (1 - hidden)
        if dropout:
            kept = (uniforms(keys, hidden.shape[1]) > dropout) * np.float32(1 / (1 - dropout))
            self._deviations *= kept
            self._slopes *= kept
        self.codes = network.output_codes(self._deviations)

    def backward(self, code_gradient: Array) -> tuple[tuple[Selection, Array], dict[str, Array]]:
        """The input weights' term of the gradient, and the hidden layer's own gradients."""
        projection = self._network.projection
        if projection is None:
            fields = code_gradient * self._slopes
            return (self._inputs, fields), {"hidden_biases": fields.sum(axis=0)}
        fields = code_gradient @ projection * self._slopes
        through = self._input_codes.T @ fields + code_gradient.T @ self._deviations
        dense = {"hidden_biases": fields.sum(axis=0), "projection": through}
        return (self._inputs, fields @ projection.T), dense


@dataclass(frozen=True)
class _RatingsRule:
    """Reports the RMSE of expected ratings; `values` are the ratings that the levels stand for."""

    values: Array

    def summarise(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss)

    def _squared_error(self, chances: Array, levels: Array) -> float:
        errors = self.values @ chances - self.values.take(levels)
        return float(errors @ errors)


@dataclass(frozen=True)
class MultiPrediction(_RatingsRule):
    """The log-likelihood of a random part of each row's ratings, predicted from the rest."""

    input_share: float
    dropout: float

    def __call__(
        self, network: RatingsNetwork, ratings: Ratings, rows: Array, keys: Array, progress: float
    ) -> ShardGradient:
        given, targets = ratings.deal(rows, self.input_share, keys)
        targets = targets.known(len(self.values))
        forward = MaskedPass(network, given, self.input_share, self.dropout, keys)
        errors = network.chances(targets.indptr, targets.items, forward.codes)
        loss = self._squared_error(errors, targets.levels)
        level_biases = surprise(errors, targets.items, targets.levels, network.n_items)

        outputs = network.select_slots(targets.indptr, targets.items, errors.T @ network.basis)
        inputs, dense = forward.backward(network.sum_weights(outputs))
        dense["level_biases"] = level_biases
        terms = [inputs, (outputs, forward.codes)]
        return ShardGradient.of(len(network.weights), terms, dense, loss, len(targets.items))


@dataclass(frozen=True)
class ContrastiveDivergence(_RatingsRule):
    """CD-k, with k rising from 1 to `n_sweeps` as training goes on."""

    n_sweeps: int

    def __call__(
        self, network: RatingsNetwork, ratings: Ratings, rows: Array, keys: Array, progress: float
    ) -> ShardGradient:
        data = ratings.take(rows)
        known, is_known = data.known(len(self.values)), data.levels < len(self.values)
        phases, fantasy, loss = [], data, 0.0
        n_sweeps = 1 + int(progress * self.n_sweeps)
        for sweep in range(n_sweeps + 1):
            inputs = network.encode(fantasy)
            input_codes = network.sum_weights(inputs)
            hidden = network.hidden_means(input_codes)
            if sweep in (0, n_sweeps):
                phases.append((inputs, input_codes, hidden - 0.5))
            if sweep < n_sweeps:
                codes = network.output_codes(binarise(hidden, keys) - 0.5)
                chances = network.chances(known.indptr, known.items, codes)
                loss = loss if sweep else self._squared_error(chances, known.levels)
                levels = data.levels.copy()
                levels[is_known] = draw_levels(chances, keys)
                fantasy = data._replace(levels=levels)

        (clamped, clamped_codes, above), (free, free_codes, below) = phases
        dense = {
            "hidden_biases": (above - below).sum(axis=0),
            "level_biases": surprise(chances, known.items, known.levels, network.n_items),
        }
        if network.projection is not None:
            dense["projection"] = clamped_codes.T @ above - free_codes.T @ below
        terms = [(clamped, network.output_codes(above)), (free, network.output_codes(-below))]
        return ShardGradient.of(len(network.weights), terms, dense, loss, len(known.items))
