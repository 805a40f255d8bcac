"""Runs a network's inference on blocks of bounded size, which a team's threads share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._parallel.shards import Team, balanced_slices, split
from .._typing import Array
from .kernels import counting_sort, level_softmax
from .matrix import Ratings
from .network import RatingsNetwork

_RATINGS_PER_BLOCK = 50_000
_CELLS_PER_BLOCK = 2**18


class Predictor(NamedTuple):
    """Predictions are the levels' probabilities times a `readout`, which has a row per level.

    The levels' values give expected ratings, and the identity matrix gives the distribution.
    """

    network: RatingsNetwork
    team: Team

    def hidden_means(self, ratings: Ratings) -> Array:
        """p(h = 1) for every row, shape (n_rows, n_hidden)."""
        network = self.network
        means = np.empty((ratings.n_rows, len(network.hidden_biases)), network.weights.dtype)

        def infer(rows: slice) -> None:
            means[rows] = network.infer(ratings.span(rows))

        self.team.map(infer, balanced_slices(ratings.counts + 5, _RATINGS_PER_BLOCK))
        return means

    def codes(self, ratings: Ratings) -> Array:
        """Every row's output code, shape (n_rows, width)."""
        return self.network.output_codes(self.hidden_means(ratings) - 0.5)

    def pairs(self, codes: Array, rows: Array, items: Array, readout: Array) -> Array:
        """The prediction for each (row of `codes`, item), shape (n_pairs, ...)."""
        positions = np.arange(len(rows))  # they stand in for the levels, to undo the sorting
        pairs = Ratings(*counting_sort(rows, len(codes), items.astype(np.uint32), positions))
        out = np.empty((len(rows), *readout.shape[1:]))

        def predict(rows: slice) -> None:
            block = pairs.span(rows)
            out[block.levels] = self.network.probabilities(block, codes[rows]).T @ readout

        self.team.map(predict, balanced_slices(pairs.counts, _CELLS_PER_BLOCK // len(readout)))
        return out

    def all_items(self, codes: Array, readout: Array) -> Array:
        """The prediction for every item of every row, shape (n_rows, n_items, ...)."""
        n_items, basis, biases = self.network.n_items, self.network.basis, self.network.level_biases
        vectors = self.network.item_vectors[:, : basis.shape[1]]
        out = np.empty((len(codes), n_items, *readout.shape[1:]), readout.dtype)
        n_few = max(_CELLS_PER_BLOCK // (2 * n_items * len(readout)), 1)
        items = np.tile(np.arange(n_items, dtype=np.uint32), min(n_few, len(codes)))

        def predict(rows: slice) -> None:
            products = codes[rows] @ vectors.transpose(1, 2, 0)
            # The product needs many rows to be fast, and the softmax few, to stay in the cache.
            for few in split(products.shape[1], n_few):
                cells = np.ascontiguousarray(products[:, few]).reshape(len(products), -1)
                probabilities = level_softmax(cells, basis, biases, items[: cells.shape[1]])
                out[rows][few] = (readout.T @ probabilities).T.reshape(out[rows][few].shape)

        n_many = 8 * _CELLS_PER_BLOCK // (n_items * basis.shape[1])
        self.team.map(predict, split(len(codes), n_many))
        return out

    def leave_one_out(self, ratings: Ratings, measure: Callable[[Array, Array], Array]) -> Array:
        """Each row's sum of `measure(probabilities, levels)`, predicting a rating from the rest."""
        network = self.network

        def sum_block(span: slice) -> Array:
            block = ratings.span(span)
            sums = network.sum_weights(network.encode(block, np.ones(block.n_rows)))
            scales = network.input_scales(block.counts - 1)
            known = block.known(len(network.level_biases))
            all_rows, totals = known.rows(), np.zeros(block.n_rows)
            for part in split(len(all_rows), _CELLS_PER_BLOCK // len(network.hidden_biases)):
                rows = all_rows[part]
                left_out = Ratings(np.arange(len(rows) + 1), known.items[part], known.levels[part])
                probabilities = network.leave_one_out(left_out, sums[rows], scales[rows])
                totals += np.bincount(rows, measure(probabilities, left_out.levels), block.n_rows)
            return totals

        return np.concatenate(self.team.map(sum_block, balanced_slices(ratings.counts + 1, 10_000)))
