"""The pseudo-likelihood of an RBM: how well each cell is predicted from the rest of its row."""

import numpy as np
from scipy.special import log_expit

from .._kernels.units import flip_gains
from .._networks.layered import LayeredNetwork
from .._typing import Array
from .enumeration import enumeration_cost
from .posterior import log_evidence, posterior_means

_MAX_TERMS_PER_ROW = 2**20


def pseudo_log_likelihood(network: LayeredNetwork, visible: Array) -> Array:
    """The sum over each row's known cells of log p(v_i | the other known cells)."""
    gaps = np.isnan(visible)
    states, free = network.start(visible)
    exact = enumeration_cost(network, free) * network.n_visible <= _MAX_TERMS_PER_ROW
    approximate = gaps.any(axis=1) & ~exact
    if approximate.any():
        states[approximate] = posterior_means(network, visible[approximate])
    filled = np.ascontiguousarray(states[:, network.even])
    log_odds = np.empty(visible.shape)
    for row, field in enumerate(network.odd_field(filled)):
        if exact[row] and gaps[row].any():
            log_odds[row] = _log_odds_by_enumeration(network, visible[row])
        else:
            gains = flip_gains(field, network.weights, filled[row])
            log_odds[row] = network.biases[network.even] + gains
    terms = filled * log_expit(log_odds) + (1 - filled) * log_expit(-log_odds)
    return terms.sum(axis=1, where=~gaps)


def _log_odds_by_enumeration(network: LayeredNetwork, row: Array) -> Array:
    known, log_odds = np.flatnonzero(~np.isnan(row)), np.zeros(len(row))
    variants = np.tile(row, (2, len(known), 1))
    variants[:, np.arange(len(known)), known] = [[0], [1]]
    off, on = log_evidence(network, variants.reshape(-1, len(row))).reshape(2, -1)
    log_odds[known] = on - off
    return log_odds
