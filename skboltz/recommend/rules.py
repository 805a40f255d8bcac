"""Gradient rules: each is a pure function of a network, a block of rows and their random keys."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._kernels.noise import uniforms
from .._kernels.units import binarise
from .._typing import Array
from .kernels import draw_levels, level_errors, softmax_errors
from .matrix import Ratings
from .network import RatingsNetwork, Selection


class Gradient(NamedTuple):
    """The gradient of an objective that is summed over rows, and a loss to report."""

    factors: list[tuple[Selection, Array]]  # each adds `selection.T @ vectors` for the weights
    dense: dict[str, Array]  # for the other parameters, by attribute name
    loss: float
    n_targets: int


class Rule(ABC):
    """An objective, or an estimate of its gradient."""

    @abstractmethod
    def __call__(
        self, network: RatingsNetwork, ratings: Ratings, rows: Array, keys: Array, progress: float
    ) -> Gradient:
        """The gradient for these rows. `progress` runs from 0 to 1 during a fit."""

    def summarise(self, mean_loss: float) -> float:
        """The figure for `history_`: the RMSE, if the loss is a squared error."""
        return math.sqrt(mean_loss)


@dataclass(frozen=True)
class MultiPrediction(Rule):
    """Backpropagation for an objective on a random part of each row, predicted from the rest.

    With s = `input_share`, a row's n given ratings enter with the scale of n / s ratings, over s.
    The h - 1/2 that survive `dropout` are divided by 1 - dropout. So whole rows and all units
    later give fields of the same size.
    """

    input_share: float
    dropout: float

    @abstractmethod
    def _output_layer(
        self, network: RatingsNetwork, codes: Array, given: Ratings, targets: Ratings, keys: Array
    ) -> tuple[Gradient, Array]:
        """The objective's gradient for the output weights and biases, and for `codes`."""

    def __call__(
        self, network: RatingsNetwork, ratings: Ratings, rows: Array, keys: Array, progress: float
    ) -> Gradient:
        share = self.input_share
        given, targets = ratings.random_split(rows, share, keys)
        inputs = network.encode(given, network.input_scales(given.counts / share) / share)
        input_codes = network.sum_weights(inputs)
        hidden = network.hidden_means(input_codes)
        centred, slopes = hidden - 0.5, hidden * (1 - hidden)
        if self.dropout:
            kept = uniforms(keys, hidden.shape[1]) > self.dropout
            mask = kept * np.float32(1 / (1 - self.dropout))
            centred *= mask
            slopes *= mask
        codes = network.output_codes(centred)
        gradient, code_errors = self._output_layer(network, codes, given, targets, keys)

        if network.projection is None:
            field_errors = code_errors * slopes
        else:
            field_errors = code_errors @ network.projection * slopes
            gradient.dense["projection"] = input_codes.T @ field_errors + code_errors.T @ centred
        gradient.dense["hidden_biases"] = field_errors.sum(axis=0)
        gradient.factors.insert(0, (inputs, network.output_codes(field_errors)))
        return gradient


@dataclass(frozen=True)
class RatingPrediction(MultiPrediction):
    """The objective is the sum of log p(level | h) over the targets that are not withheld."""

    values: Array  # the ratings that the levels stand for

    def _output_layer(
        self, network: RatingsNetwork, codes: Array, given: Ratings, targets: Ratings, keys: Array
    ) -> tuple[Gradient, Array]:
        targets = targets.known(len(self.values))
        errors = network.probabilities(targets, codes)
        loss = _squared_error(errors, targets.levels, self.values)
        dense = {
            "level_biases": level_errors(errors, targets.items, targets.levels, network.n_items)
        }
        outputs = network.select_outputs(targets.indptr, targets.items, errors.T @ network.basis)
        gradient = Gradient([(outputs, codes)], dense, loss, len(targets.items))
        return gradient, network.sum_weights(outputs)


@dataclass(frozen=True)
class ItemPrediction(MultiPrediction):
    """The objective is the sum of relevance * log softmax(z)_i over the target items i.

    The logit z_i = b_i + W_i0 . (h - 1/2) uses an item's only level bias and its first vector. The
    softmax is sampled: it runs over a row's targets, and over those of a shared sample of negative
    items that the row has not rated, whose logits are lowered by log(inclusion).
    """

    relevance: Array  # of a rating of each level
    inclusion: Array  # each item's probability of being sampled

    def summarise(self, mean_loss: float) -> float:
        return mean_loss

    def _output_layer(
        self, network: RatingsNetwork, codes: Array, given: Ratings, targets: Ratings, keys: Array
    ) -> tuple[Gradient, Array]:
        (biases,), n_items = network.level_biases, network.n_items
        sampled = np.flatnonzero(uniforms(keys[:1], n_items)[0] < self.inclusion)
        sampled_weights = network.item_vectors[sampled, 0]
        negatives = codes @ sampled_weights.T
        negatives += biases[sampled] - np.log(self.inclusion[sampled])
        columns = np.full(n_items, -1)
        columns[sampled] = np.arange(len(sampled))
        for part in (given, targets):
            rated = columns[part.items]
            negatives[part.rows()[rated >= 0], rated[rated >= 0]] = -np.inf

        logits = network.products(targets, codes, 1)[0] + biases[targets.items]
        relevance = self.relevance[targets.levels]
        errors, loss = softmax_errors(targets.indptr, logits, relevance, negatives)

        bias_errors = np.bincount(targets.items, errors, n_items).astype(biases.dtype)
        bias_errors[sampled] += negatives.sum(axis=0)
        outputs = network.select_outputs(targets.indptr, targets.items, errors[:, None])
        ones = np.ones((len(sampled), 1), biases.dtype)
        each = network.select_outputs(np.arange(len(ones) + 1), sampled.astype(np.uint32), ones)
        factors = [(outputs, codes), (each, negatives.T @ codes)]
        gradient = Gradient(factors, {"level_biases": bias_errors[None]}, loss, len(targets.items))
        return gradient, network.sum_weights(outputs, negatives @ sampled_weights)


@dataclass(frozen=True)
class ContrastiveDivergence(Rule):
    """CD-k, with k rising from 1 to `n_sweeps` as training goes on."""

    values: Array  # the ratings that the levels stand for
    n_sweeps: int

    def __call__(
        self, network: RatingsNetwork, ratings: Ratings, rows: Array, keys: Array, progress: float
    ) -> Gradient:
        data = ratings.take(rows)
        known, is_known = data.known(len(self.values)), data.levels < len(self.values)
        clamped = network.encode(data)
        clamped_codes = network.sum_weights(clamped)
        hidden = network.hidden_means(clamped_codes)
        positive, levels = hidden - 0.5, data.levels.copy()
        for sweep in range(1 + int(progress * self.n_sweeps)):
            codes = network.output_codes(binarise(hidden, keys) - 0.5)
            probabilities = network.probabilities(known, codes)
            if sweep == 0:
                loss = _squared_error(probabilities, known.levels, self.values)
            levels[is_known] = draw_levels(probabilities, keys)
            free = network.encode(data._replace(levels=levels))
            free_codes = network.sum_weights(free)
            hidden = network.hidden_means(free_codes)

        negative = hidden - 0.5
        dense = {
            "hidden_biases": (positive - negative).sum(axis=0),
            "level_biases": level_errors(probabilities, known.items, known.levels, network.n_items),
        }
        if network.projection is not None:
            dense["projection"] = clamped_codes.T @ positive - free_codes.T @ negative
        phases = (clamped, network.output_codes(positive)), (free, network.output_codes(-negative))
        return Gradient(list(phases), dense, loss, len(known.items))


def _squared_error(probabilities: Array, levels: Array, values: Array) -> float:
    errors = values @ probabilities - values.take(levels)
    return float(errors @ errors)
