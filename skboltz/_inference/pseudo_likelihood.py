"""The pseudo-likelihood: how well each cell is predicted from the rest of its row."""

import numpy as np
from scipy.special import log_expit

from .._kernels.units import flip_gains
from .._networks.base import Network
from .._typing import Array
from .enumeration import enumeration_cost, log_sum_exp
from .posterior import log_evidence, posterior_means

_MAX_TERMS_PER_ROW = 2**20


def pseudo_log_likelihood(network: Network, visible: Array) -> Array:
    """For an RBM, the sum over each row's known cells of log p(v_i | the other known cells)."""
    gaps = np.isnan(visible)
    states, free = network.start(visible)
    exact = enumeration_cost(network, free) * network.n_visible <= _MAX_TERMS_PER_ROW
    if (approximate := gaps.any(axis=1) & ~exact).any():
        states[approximate] = posterior_means(network, visible[approximate])
    log_odds = _log_odds(network, states, np.arange(network.n_visible))
    for row in np.flatnonzero(gaps.any(axis=1) & exact):
        log_odds[row] = _log_odds_by_enumeration(network, visible[row])
    return _log_chances(states[:, : network.n_visible], log_odds).sum(axis=1, where=~gaps)


def prediction_losses(network: Network, visible: Array, columns: Array, noise: Array) -> Array:
    """Each binary row's log-loss at predicting its known cells in `columns` from the rest.

    Every cell is predicted from all the others. Since that is trivial in a one-hot block, the on
    cell with the highest `noise` is also turned off, and has to be found among those that are off.
    """
    cells, rows = visible[:, columns], np.arange(len(visible))
    removed = np.argmax(np.where(cells == 1, noise, -1), axis=1)
    lacking = visible.copy()
    lacking[rows, columns[removed]] = 0
    states, free = network.start(np.vstack([visible, lacking]))
    network.mean_field(states, free, 3, 0.0)
    whole, rest = np.split(_log_odds(network, states, columns), 2)
    choices = np.where(lacking[:, columns] == 0, rest, -np.inf)
    finding = np.where(cells[rows, removed] == 1, log_sum_exp(choices) - rest[rows, removed], 0)
    return finding - _log_chances(cells, whole).sum(axis=1, where=~np.isnan(cells))


def _log_odds(network: Network, states: Array, columns: Array) -> Array:
    """Of each visible unit in `columns`, with the hidden units that it is coupled to summed out.

    It is exact if those are independent given the visible units. If not, they see each other at
    their means in `states`.
    """
    n_hidden = min(network.weights.shape[1], network.n_units - network.n_visible)
    hidden, fields = slice(network.n_units - n_hidden, None), network.fields(states)
    weights = network.weights[columns, network.weights.shape[1] - n_hidden :]
    direct = fields[:, columns] - states[:, hidden] @ weights.T
    parts = fields[:, hidden], weights, states[:, columns]
    return direct + flip_gains(*map(np.ascontiguousarray, parts))


def _log_chances(cells: Array, log_odds: Array) -> Array:
    return cells * log_odds + log_expit(-log_odds)


def _log_odds_by_enumeration(network: Network, row: Array) -> Array:
    known, log_odds = np.flatnonzero(~np.isnan(row)), np.zeros(len(row))
    variants = np.tile(row, (2, len(known), 1))
    variants[:, np.arange(len(known)), known] = [[0], [1]]
    off, on = log_evidence(network, variants.reshape(-1, len(row))).reshape(2, -1)
    log_odds[known] = on - off
    return log_odds
