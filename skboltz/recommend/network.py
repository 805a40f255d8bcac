"""The RBM for ratings of Salakhutdinov, Mnih and Hinton (2007), with a basis over the levels."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._kernels.layout import aligned_zeros, padded_zeros
from .._kernels.products import sum_rows
from .._kernels.units import activate
from .._random import scatter
from .._typing import Array
from .kernels import deal, level_chances, slot_products, spread

# Beyond the cache, spare columns gain nothing, and removing them would take a second copy.
_MOST_PADDED_WEIGHTS = 2**23


class Ratings(NamedTuple):
    """Rows of ratings in CSR form. A level equal to the number of levels is a withheld rating."""

    indptr: Array  # int64
    items: Array  # uint32
    levels: Array  # uint8

    @classmethod
    def empty(cls, n_rows: int) -> "Ratings":
        """Rows without ratings."""
        return cls(np.zeros(n_rows + 1, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.uint8))

    @property
    def n_rows(self) -> int:
        """Users, or items if the matrix was transposed."""
        return len(self.indptr) - 1

    @property
    def counts(self) -> Array:
        """The number of ratings in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    def owners(self) -> Array:
        """The row of each rating."""
        return np.repeat(np.arange(self.n_rows, dtype=np.uint32), self.counts)

    def deal(self, rows: Array, share: float, keys: Array) -> tuple["Ratings", "Ratings"]:
        """The ratings of `rows`, split at random: about `share` of them, and the rest."""
        hands = zip(*deal(*self, rows, share, keys), strict=True)
        first, rest = (Ratings(i, items[: i[-1]], levels[: i[-1]]) for i, items, levels in hands)
        return first, rest

    def take(self, rows: Array) -> "Ratings":
        """These rows."""
        return self.deal(rows, 1.0, np.zeros(len(rows), np.uint64))[0]

    def span(self, rows: slice) -> "Ratings":
        """Consecutive rows, without a copy."""
        bounds = self.indptr[rows.start : rows.stop + 1]
        entries = slice(bounds[0], bounds[-1])
        return Ratings(bounds - bounds[0], self.items[entries], self.levels[entries])

    def select(self, chosen: Array) -> "Ratings":
        """The same rows with only the ratings where `chosen` is true."""
        if chosen.all():
            return self
        indptr = self.indptr - np.searchsorted(np.flatnonzero(~chosen), self.indptr)
        return Ratings(indptr, self.items[chosen], self.levels[chosen])

    def known(self, n_levels: int) -> "Ratings":
        """The same rows without their withheld ratings."""
        return self.select(self.levels < n_levels)


class Selection(NamedTuple):
    """A CSR matrix that picks, scales and adds rows of another matrix."""

    indptr: Array
    indices: Array
    values: Array


@dataclass
class RatingsNetwork:
    """One RBM per row, over the items that the row rated, all sharing their weights.

    A rating of level k for item i has the weights w_ik = P' sum_b inputs[k, b] W_ib, and

        p(h_j = 1 | ratings) = sigmoid(c + scale * sum over rated items of w_ik)_j
        p(level k of item i | h) is proportional to exp(b_ki + sum_b basis[k, b] W_ib . P(h - 1/2))

    `inputs` is `basis` with a last row for withheld ratings. A conditional network adds a last
    column, whose slot feeds the hidden units whatever the level. P is the `projection` of a
    factored network and the identity otherwise; vectors on the items' side of it are "codes". The
    scale falls with the power `damping` of the row's length, so that long rows do not saturate.
    """

    weights: Array  # W, shape (n_items * n_slots, width), and in training spare columns
    projection: Array | None  # P, shape (width, n_hidden)
    hidden_biases: Array  # c
    level_biases: Array  # b, shape (n_levels, n_items)
    inputs: Array  # shape (n_levels + 1, n_slots)
    damping: float

    @classmethod
    def random(
        cls,
        inputs: Array,
        level_biases: Array,
        n_hidden: int,
        rank: int | None,
        damping: float,
        rng: np.random.Generator,
    ) -> Self:
        """A float32 network with small random weights."""
        weights = _blank_weights(level_biases.shape[1] * inputs.shape[1], rank or n_hidden)
        # Damped inputs are small even for long rows, so their weights can start larger.
        scatter(weights, 0.05 if damping else 0.01, rng)
        projection = None
        if rank:
            projection = rng.standard_normal((rank, n_hidden), np.float32)
            projection /= np.sqrt(max(rank, n_hidden))
        biases = np.zeros(n_hidden, np.float32), level_biases.astype(np.float32, order="C")
        return cls(weights, projection, *biases, inputs.astype(np.float32, order="C"), damping)

    def copy(self) -> Self:
        """A float32 copy to train."""
        others = vars(self).keys() - {"weights", "damping"}
        arrays = {k: np.array(v, np.float32) for k in others if (v := vars(self)[k]) is not None}
        arrays["weights"] = _blank_weights(len(self.weights), self.width)
        arrays["weights"][:, : self.width] = self.weights
        return replace(self, **arrays)  # type: ignore[arg-type]

    def trimmed(self) -> Self:
        """The network to keep: its weights have no spare columns."""
        if self.weights.shape[1] == self.width:
            return self
        weights = aligned_zeros(len(self.weights), self.width)
        weights[:] = self.weights[:, : self.width]
        return replace(self, weights=weights)

    @property
    def width(self) -> int:
        """The length of a code."""
        return len(self.hidden_biases if self.projection is None else self.projection)

    @property
    def n_slots(self) -> int:
        """Weight rows per item."""
        return int(self.inputs.shape[1])

    @property
    def n_items(self) -> int:
        """Columns of the ratings matrix."""
        return int(self.level_biases.shape[1])

    @property
    def basis(self) -> Array:
        """The part of `inputs` that also predicts levels."""
        is_conditional = self.inputs[-1, -1] != 0
        return np.ascontiguousarray(self.inputs[:-1, : self.n_slots - int(is_conditional)])

    def input_scales(self, counts: Array) -> Array:
        """The factor on the hidden input of rows with so many ratings: 1 for 100 of them."""
        return (((counts + 5) / 105) ** -self.damping).astype(self.weights.dtype)

    def encode(self, ratings: Ratings, scales: Array | None = None) -> Selection:
        """The weight rows that each row's ratings switch on, times that row's scale."""
        scales = self.input_scales(ratings.counts) if scales is None else scales
        return Selection(
            *spread(*ratings, self.inputs, self.n_slots, scales.astype(self.inputs.dtype))
        )

    def select_slots(self, indptr: Array, items: Array, scales: Array) -> Selection:
        """The items' first slots, scaled by `scales` of shape (n_ratings, n_used)."""
        n_used = scales.shape[1]
        indices = items[:, None] * self.n_slots + np.arange(n_used, dtype=np.uint32)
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
        """p(h = 1 | each row's ratings)."""
        return self.hidden_means(self.sum_weights(self.encode(ratings)))

    def output_codes(self, deviations: Array) -> Array:
        """What the items see of hidden units that deviate so far from 1/2."""
        if self.projection is None:
            return deviations
        return (deviations @ self.projection.T).astype(self.weights.dtype, copy=False)

    def chances(self, indptr: Array, items: Array, codes: Array) -> Array:
        """The distribution over levels of each row's `items`, shape (n_levels, n_ratings)."""
        basis = self.basis
        products = slot_products(indptr, items, codes, self.weights, self.n_slots, basis.shape[1])
        return level_chances(products, basis, self.level_biases, items)


def _blank_weights(n_rows: int, width: int) -> Array:
    return (padded_zeros if n_rows * width <= _MOST_PADDED_WEIGHTS else aligned_zeros)(
        n_rows, width
    )
