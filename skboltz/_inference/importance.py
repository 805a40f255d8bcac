"""The posterior of a row with many gaps, by annealed importance sampling.

Mean field settles on one of a row's explanations, and a Gibbs chain stays in one. Many annealed
chains reach them all, and their weights give each its probability.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .._kernels.tiles import N_LANES
from .._kernels.unknowns import anneal_lanes, couplings_among
from .._networks.base import Network
from .._parallel.shards import checkpoint
from .._typing import Array
from .tempering import effective_sample_size, normalise

_FEWEST_STEPS, _AVERAGED_SWEEPS = 12, 16
# Chains whose means for a gap deviate by more than this are stuck in different explanations.
_LARGEST_MIXED_SPREAD = 0.2
# A quarter of the 0.05 within which completions should be.
_TARGET_STDERR = 0.0125
# Work counts the couplings that sweeps visit; this is about twenty milliseconds' worth.
_WORK_PER_ROW, _WORK_PER_UNIT = 2**25, 100
# Once no more than this share of the chains is alone in its completion, few others are left.
_N_LISTING_ROUNDS, _LARGEST_UNSEEN_SHARE = 6, 0.06
_N_EXPANDED, _MOST_MOVES, _MOST_CELLS_TO_VARY = 8, 500, 64

# The log p* and the posterior means of rows without gaps.
WholeRows = Callable[[Array], tuple[Array, Array]]


class Draws(NamedTuple):
    """Weighted states of the unknown units of one row."""

    units: Array
    gaps: Array  # (n_gaps, n_draws): the states of the visible ones, which come first
    means: Array  # (n_unknown, n_draws): p(unit | the rest), which is less noisy than a state
    weights: Array  # (n_draws,), summing to 1


def count_couplings(network: Network, free: Array) -> Array:
    """How many ordered pairs of each row's unknown units may be coupled."""
    n_pairs = free[:, network.row_units].sum(axis=1) * free[:, network.column_units].sum(axis=1)
    return n_pairs if network.row_units == network.column_units else 2 * n_pairs


def likely_modes(network: Network, states: Array, free: Array) -> tuple[Array, Array]:
    """The biases that resemble each mode, and roughly its probability given each row."""
    shares, biases = network.modes() if network.modes else (np.ones(1), network.base_biases()[None])
    scores = (states * ~free) @ biases.T - ~free @ np.logaddexp(0, biases).T
    return biases, softmax(scores + np.log(shares), axis=1)


def draw_unknowns(
    network: Network,
    states: Array,
    free: Array,
    bases: Array,
    chances: Array,
    keys: Array,
    whole: WholeRows,
    *,
    precise: bool,
) -> Iterator[Draws]:
    """Draws for each row: enough to pick one from, or if `precise` enough for the gaps' means.

    `bases` and `chances` are as `likely_modes` gives them.
    """
    fields = network.fields(states * ~free).astype(np.float32)
    bases, lanes = bases.astype(np.float32), (np.arange(N_LANES) + 0.5) / N_LANES
    for row, n_couplings in enumerate(count_couplings(network, free).tolist()):
        checkpoint()
        units, key = np.flatnonzero(free[row]), keys[row : row + 1].copy()
        couplings = couplings_among(network.padded, network.column_units.start, units, n_couplings)
        origins = np.searchsorted(chances[row].cumsum()[:-1], lanes)
        anneal = partial(_anneal, couplings, fields[row, units], bases[:, units], origins, key)
        most_sweeps = _WORK_PER_ROW // (n_couplings + _WORK_PER_UNIT * len(units))
        visible = states[row, : network.n_visible]
        yield _draw_row(anneal, most_sweeps, units, visible, whole, precise)


def _anneal(
    couplings: tuple[Array, Array, Array],
    fields: Array,
    bases: Array,
    origins: Array,
    key: Array,
    path: Array,
    n_rounds: int,
) -> tuple[Array, ...]:
    """`anneal_lanes` from the bases `origins`, whose chains weigh one mode each."""
    base = np.ascontiguousarray(bases[origins].T)
    ends, means, log_weights = anneal_lanes(*couplings, fields, base, key, path, n_rounds)
    if origins[0] != origins[-1]:
        offsets = np.logaddexp(0, base).sum(axis=0) - np.log(np.bincount(origins)[origins])
        log_weights += np.tile(offsets, n_rounds)
    return ends, means, log_weights


def _draw_row(
    anneal: Callable[[Array, int], tuple[Array, ...]],
    most_sweeps: int,
    units: Array,
    visible: Array,
    whole: WholeRows,
    precise: bool,
) -> Draws:
    """Lengthen the annealing until its weights are even, and then add rounds of chains."""
    path, gaps = _path(_FEWEST_STEPS), units[units < len(visible)]
    ends, means, log_weights = anneal(path, 1)
    if (spread := means[: len(gaps)].std(axis=1).max()) < _LARGEST_MIXED_SPREAD:
        # The chains agree, so they mix, and their weights would only add noise.
        if precise and (n_more := int(spread**2 / N_LANES / _TARGET_STDERR**2 / 2)):
            ends, means = map(np.hstack, zip((ends, means), anneal(path, n_more), strict=False))
        return Draws(units, ends[: len(gaps)], means, np.full(means.shape[1], 1 / means.shape[1]))
    while (is_uneven := 3 * effective_sample_size(log_weights) < N_LANES) and (
        32 * len(path) <= most_sweeps
    ):
        path = _path(2 * (len(path) - _AVERAGED_SWEEPS))
        ends, means, log_weights = anneal(path, 1)
    weights = normalise(log_weights, 0.2)
    deviations = means[: len(gaps)] - (means[: len(gaps)] @ weights)[:, None]
    n_wanted = int(np.max(deviations**2 @ weights**2) / _TARGET_STDERR**2) * (precise or is_uneven)
    if len(path) > _FEWEST_STEPS + _AVERAGED_SWEEPS:  # then its own error estimate is doubtful too
        n_wanted = max(n_wanted, _N_LISTING_ROUNDS + 1)
    n_more = min(n_wanted, most_sweeps // len(path) - 2)

    for n_rounds in (min(n_more, _N_LISTING_ROUNDS), n_more - _N_LISTING_ROUNDS):
        if n_rounds > 0:
            parts = zip((ends, means, log_weights), anneal(path, n_rounds), strict=True)
            ends, means, log_weights = map(np.hstack, parts)
            weights = normalise(log_weights, 12 / len(log_weights))
            found = _list_completions(ends[: len(gaps)].T) if n_wanted > _N_LISTING_ROUNDS else ()
            if len(found):
                rows = np.tile(visible, (len(found), 1))
                rows[:, gaps] = found
                evidence, exact_means = whole(rows)
                return Draws(units, rows[:, gaps].T, exact_means[:, units].T, normalise(evidence))
    return Draws(units, ends[: len(gaps)], means, weights)


def _list_completions(draws: Array) -> Array:
    """The likely completions, to be weighed exactly; none if there seem to be many.

    They are the distinct draws, and the neighbours of the commonest ones, since annealing
    can miss some categories of a one-hot block altogether.
    """
    distinct, counts = distinct_rows(draws)
    if np.sum(counts == 1) > _LARGEST_UNSEEN_SHARE * len(draws):
        return distinct[:0]
    nearby = map(neighbours, distinct[np.argsort(-counts)[:_N_EXPANDED]])
    return distinct_rows(np.vstack([distinct, *nearby]))[0]


def neighbours(cells: Array) -> Array:
    """The rows that differ from `cells` by a flip or, up to a limit, by moving an on cell."""
    if len(cells) > _MOST_CELLS_TO_VARY:
        return cells[None]
    eye = np.eye(len(cells), dtype=cells.dtype)
    moves = eye[cells == 0] - eye[cells == 1][: _MOST_MOVES // len(cells), None]
    return np.vstack([np.abs(cells - eye), cells + moves.reshape(-1, len(cells))])


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The distinct binary rows, and how often each occurs."""
    octets = np.ascontiguousarray(np.packbits(rows > 0, axis=1))
    words = octets.view(f"V{octets.shape[1]}")
    _, firsts, counts = np.unique(words, return_index=True, return_counts=True)
    return rows[firsts], counts


@cache
def _path(n_steps: int) -> Array:
    # Weights change fastest near beta = 0, where strong couplings first take hold.
    rising = np.linspace(0, 1, n_steps, endpoint=False) ** 2
    return np.r_[rising, np.ones(_AVERAGED_SWEEPS)].astype(np.float32)
