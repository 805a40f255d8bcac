"""Predictions from a ratings network, in blocks of bounded size."""

from collections.abc import Callable

import numpy as np

from .._parallel.shards import Team, balanced_slices, split
from .._typing import Array
from .kernels import bucket, level_chances
from .network import Ratings, RatingsNetwork

_RATINGS_PER_BLOCK = 50_000
_CELLS_PER_BLOCK = 2**18
# Up to here, packing the items' weights takes longest, and BLAS packs its left factor faster.
_FEW_ROWS = 16


def hidden_means(network: RatingsNetwork, ratings: Ratings, team: Team) -> Array:
    """p(h = 1) for every row, shape (n_rows, n_hidden)."""
    means = np.empty((ratings.n_rows, len(network.hidden_biases)), network.weights.dtype)

    def infer(rows: slice) -> None:
        means[rows] = network.infer(ratings.span(rows))

    team.map(infer, balanced_slices(ratings.counts + 5, _RATINGS_PER_BLOCK))
    return means


def row_codes(network: RatingsNetwork, ratings: Ratings, team: Team) -> Array:
    """What each row shows to the items, shape (n_rows, width)."""
    return network.output_codes(hidden_means(network, ratings, team) - 0.5)


def predict_pairs(
    network: RatingsNetwork, codes: Array, rows: Array, items: Array, readout: Array, team: Team
) -> Array:
    """The chances of the levels times `readout`, for each (row of `codes`, item).

    `readout` has one row per level: the levels' values give expected ratings, and the identity
    matrix gives the distribution itself.
    """
    indptr, items, order = bucket(rows, len(codes), items.astype(np.uint32), np.arange(len(rows)))
    out = np.empty((len(rows), *readout.shape[1:]))

    def predict(block: slice) -> None:
        bounds = indptr[block.start : block.stop + 1]
        pairs = slice(bounds[0], bounds[-1])
        chances = network.chances(bounds - bounds[0], items[pairs], codes[block])
        out[order[pairs]] = chances.T @ readout

    team.map(predict, balanced_slices(np.diff(indptr), _CELLS_PER_BLOCK // len(readout)))
    return out


def predict_all(network: RatingsNetwork, codes: Array, readout: Array, team: Team) -> Array:
    """The same for every item of every row, shape (n_rows, n_items, ...)."""
    n_items, basis = network.n_items, network.basis
    slots = network.weights.reshape(n_items, network.n_slots, -1)[:, : basis.shape[1]]
    out = np.empty((len(codes), n_items, *readout.shape[1:]), readout.dtype)
    n_few = max(_CELLS_PER_BLOCK // (2 * n_items * len(readout)), 1)
    items = np.tile(np.arange(n_items, dtype=np.uint32), min(n_few, len(codes)))

    def predict(rows: slice) -> None:
        products = codes[rows] @ slots.transpose(1, 2, 0)
        # The product needs many rows to be fast, and the softmax few, to stay in the cache.
        for few in split(products.shape[1], n_few):
            cells = np.ascontiguousarray(products[:, few]).reshape(len(products), -1)
            chances = level_chances(cells, basis, network.level_biases, items[: cells.shape[1]])
            out[rows][few] = (readout.T @ chances).T.reshape(out[rows][few].shape)

    team.map(predict, split(len(codes), 8 * _CELLS_PER_BLOCK // (n_items * basis.shape[1])))
    return out


def leave_one_out(
    network: RatingsNetwork, ratings: Ratings, measure: Callable[[Array, Array], Array], team: Team
) -> Array:
    """Each row's sum of `measure(chances, levels)`, predicting each rating from the row's others.

    A rating's own weights are taken back out of the hidden input, so it cannot give itself away.
    """
    n_levels = len(network.level_biases)

    def sum_block(rows: slice) -> Array:
        block = ratings.span(rows)
        whole = network.sum_weights(network.encode(block, np.ones(block.n_rows)))
        scales = network.input_scales(block.counts - 1)
        is_known = block.levels < n_levels
        owners, items, levels = (a[is_known] for a in (block.owners(), block.items, block.levels))
        totals = np.zeros(block.n_rows)
        for part in split(len(items), _CELLS_PER_BLOCK // len(network.hidden_biases)):
            single = Ratings(np.arange(part.stop - part.start + 1), items[part], levels[part])
            own = network.encode(single, np.full(single.n_rows, -1.0))
            others = network.sum_weights(own, whole[owners[part]])
            others *= scales[owners[part], None]
            codes = network.output_codes(network.hidden_means(others) - 0.5)
            chances = network.chances(single.indptr, single.items, codes)
            totals += np.bincount(owners[part], measure(chances, single.levels), block.n_rows)
        return totals

    return np.concatenate(team.map(sum_block, balanced_slices(ratings.counts + 1, 10_000)))


def choice_logits(
    network: RatingsNetwork, popularity: Array, ratings: Ratings, exclude_rated: bool
) -> Array:
    """The logit of each item as a row's next liked pick, or -inf if it is excluded.

    `network` is a choice network. Rows without ratings follow `popularity`.
    """
    codes = network.output_codes(network.infer(ratings) - 0.5)
    outputs = network.weights[:: network.n_slots]
    if len(codes) > _FEW_ROWS:
        logits = codes @ outputs.T
    else:
        logits = np.ascontiguousarray((outputs @ codes.T).T)
    logits += network.level_biases
    if not ratings.counts.all():
        logits[ratings.counts == 0] = np.log(popularity)
    if exclude_rated:
        logits[ratings.owners(), ratings.items] = -np.inf
    return logits


def top_columns(scores: Array, n_top: int) -> Array:
    """The columns of each row's highest scores, best first; the earlier column wins a tie."""
    # The n-th best of some groups' maxima is at most the n-th best score, and seldom far below.
    n_groups = min(max(8 * n_top, 256), scores.shape[1])
    size = scores.shape[1] // n_groups
    grouped = scores[:, : size * n_groups].reshape(len(scores), size, n_groups)
    cutoffs = np.partition(grouped.max(axis=1), -n_top, axis=1)[:, -n_top, None]
    rows, columns = np.divmod(np.flatnonzero(scores >= cutoffs), scores.shape[1])
    ranked = columns[np.lexsort((-scores[rows, columns], rows))]
    return ranked[np.searchsorted(rows, np.arange(len(scores)))[:, None] + np.arange(n_top)]
