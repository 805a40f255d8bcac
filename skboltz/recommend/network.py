"""The RBM for ratings of Salakhutdinov, Mnih and Hinton (2007), with a basis over the levels."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._kernels.layout import aligned_zeros, padded_zeros
from .._kernels.products import sum_rows
from .._kernels.units import activate
from .._random import scatter
from .._typing import Array
from .defaults import Settings
from .kernels import item_products, level_softmax, select_inputs
from .matrix import Ratings

# Beyond the cache, spare columns gain nothing, and removing them would take a second copy.
_MOST_PADDED_WEIGHTS = 2**23
# What saved models call a network's fields, in their order. The format fixes these names.
_SAVED_NAMES = ("weights", "projection", "hidden_biases", "level_biases", "inputs", "damping")


class Selection(NamedTuple):
    """A CSR matrix that picks, scales and adds rows of another matrix."""

    indptr: Array
    indices: Array
    values: Array


class RatingsNetwork(NamedTuple):
    """One RBM per row, over the items that the row rated, all sharing their weights.

    A rating of level k for item i has the weights w_ik = P' sum_b input_basis[k, b] W_ib, and

        p(h_j = 1 | ratings) = sigmoid(c + scale * sum over rated items of w_ik)_j
        p(level k of item i | h) is proportional to exp(b_ki + sum_b basis[k, b] W_ib . P(h - 1/2))

    `input_basis` is `basis` with a last row for withheld ratings. A conditional network adds a last
    column, whose vector feeds the hidden units whatever the level. P is the `projection` of a
    factored network and the identity otherwise; vectors on the items' side of it are "codes". The
    scale falls with the power `damping` of the row's length, so that long rows do not saturate.
    """

    weights: Array  # W, shape (n_items * n_vectors, width), and in training spare columns
    projection: Array | None  # P, shape (width, n_hidden)
    hidden_biases: Array  # c
    level_biases: Array  # b, shape (n_levels, n_items)
    input_basis: Array  # shape (n_levels + 1, n_vectors)
    damping: float

    @classmethod
    def random(
        cls,
        basis: Array,
        rated_gain: float,
        level_biases: Array,
        n_hidden: int,
        rank: int | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Self:
        """A float32 network with small random weights; conditional unless `rated_gain` is 0."""
        inputs = np.vstack([basis, np.zeros(basis.shape[1])])
        if rated_gain:
            inputs = np.c_[inputs, np.full(len(inputs), rated_gain)]
        weights = _blank_weights(level_biases.shape[1] * inputs.shape[1], rank or n_hidden)
        scatter(weights, settings.initial_std, rng)
        projection = None
        if rank:
            projection = rng.standard_normal((rank, n_hidden), np.float32)
            projection /= np.sqrt(max(rank, n_hidden))
        biases = np.zeros(n_hidden, np.float32), level_biases.astype(np.float32, order="C")
        inputs = inputs.astype(np.float32, order="C")
        return cls(weights, projection, *biases, inputs, settings.damping)

    @classmethod
    def load(cls, saved: dict[str, Any]) -> Self:
        """The inverse of `save`."""
        return cls(*(saved[name] for name in _SAVED_NAMES))

    def save(self) -> dict[str, Any]:
        """The network as plain data."""
        return dict(zip(_SAVED_NAMES, self, strict=True))

    def copy(self) -> Self:
        """A float32 copy to train."""
        weights = _blank_weights(len(self.weights), self.width)
        weights[:, : self.width] = self.weights
        projection = None if self.projection is None else self.projection.astype(np.float32)
        biases = self.hidden_biases.copy(), self.level_biases.copy()
        return type(self)(weights, projection, *biases, self.input_basis.copy(), self.damping)

    def trimmed(self) -> Self:
        """The network to keep: its weights have no spare columns."""
        if self.weights.shape[1] == self.width:
            return self
        weights = aligned_zeros(len(self.weights), self.width)
        weights[:] = self.weights[:, : self.width]
        return self._replace(weights=weights)

    @property
    def width(self) -> int:
        """The length of a code."""
        return len(self.hidden_biases if self.projection is None else self.projection)

    @property
    def n_vectors(self) -> int:
        """Weight rows per item."""
        return self.input_basis.shape[1]

    @property
    def n_items(self) -> int:
        """Columns of the ratings matrix."""
        return self.level_biases.shape[1]

    @property
    def item_vectors(self) -> Array:
        """A view of W, shape (n_items, n_vectors, width)."""
        return self.weights.reshape(self.n_items, self.n_vectors, -1)[:, :, : self.width]

    @property
    def basis(self) -> Array:
        """The part of `input_basis` that also predicts levels."""
        is_conditional = self.input_basis[-1, -1] != 0
        return np.ascontiguousarray(self.input_basis[:-1, : self.n_vectors - int(is_conditional)])

    def input_scales(self, counts: Array) -> Array:
        """The factor on the hidden input of rows with so many ratings: 1 for 100 of them."""
        return (((counts + 5) / 105) ** -self.damping).astype(self.weights.dtype)

    def encode(self, ratings: Ratings, scales: Array | None = None) -> Selection:
        """The weight rows that each row's ratings switch on, times that row's scale."""
        scales = self.input_scales(ratings.counts) if scales is None else scales
        basis = self.input_basis
        return Selection(*select_inputs(*ratings, basis, scales.astype(basis.dtype)))

    def select_outputs(self, indptr: Array, items: Array, scales: Array) -> Selection:
        """The items' first vectors, scaled by `scales` of shape (n_ratings, n_used)."""
        n_used = scales.shape[1]
        indices = items[:, None] * self.n_vectors + np.arange(n_used, dtype=np.uint32)
        return Selection(indptr * n_used, indices.ravel(), scales.ravel())

    def sum_weights(self, selection: Selection, start: Array | None = None) -> Array:
        """`start + selection @ W`, where `start` has one row or all."""
        if start is None:
            start = np.zeros((1, self.width), self.weights.dtype)
        out = np.empty((len(selection.indptr) - 1, self.width), self.weights.dtype)
        sum_rows(*selection, self.weights, start, out)
        return out

    def hidden_means(self, input_codes: Array) -> Array:
        """p(h = 1), given the sums of the active weight rows."""
        field = input_codes if self.projection is None else input_codes @ self.projection
        field = (field + self.hidden_biases).astype(self.weights.dtype, copy=False)
        activate(field)
        return field

    def infer(self, ratings: Ratings) -> Array:
        """p(h = 1 | each row's ratings), shape (n_rows, n_hidden)."""
        return self.hidden_means(self.sum_weights(self.encode(ratings)))

    def output_codes(self, centred: Array) -> Array:
        """P(h - 1/2), given h - 1/2; shape (n_rows, width)."""
        if self.projection is None:
            return centred
        return (centred @ self.projection.T).astype(self.weights.dtype, copy=False)

    def products(self, pairs: Ratings, codes: Array, n_used: int) -> Array:
        """Each row's code times its items' first vectors, shape (n_used, n_ratings)."""
        return item_products(pairs.indptr, pairs.items, codes, self.weights, self.n_vectors, n_used)

    def probabilities(self, pairs: Ratings, codes: Array) -> Array:
        """The distribution over levels of each row's items, shape (n_levels, n_ratings)."""
        basis = self.basis
        products = self.products(pairs, codes, basis.shape[1])
        return level_softmax(products, basis, self.level_biases, pairs.items)

    def leave_one_out(self, left_out: Ratings, sums: Array, scales: Array) -> Array:
        """`probabilities` of one rating per row, after taking its weights out of `sums`."""
        others = self.sum_weights(self.encode(left_out, np.full(left_out.n_rows, -1.0)), sums)
        others *= scales[:, None]
        return self.probabilities(left_out, self.output_codes(self.hidden_means(others) - 0.5))


def _blank_weights(n_rows: int, width: int) -> Array:
    zeros = padded_zeros if n_rows * width <= _MOST_PADDED_WEIGHTS else aligned_zeros
    return zeros(n_rows, width)
