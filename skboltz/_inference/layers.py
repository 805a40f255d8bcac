"""Inference that only deep layered networks need."""

import math

import numpy as np

from .._kernels.noise import uniforms
from .._kernels.units import softplus_sum
from .._networks.layered import LayeredNetwork
from .._parallel.shards import checkpoint
from .._typing import Array
from .enumeration import log_sum_exp
from .posterior import is_exact, log_evidence, posterior_means

_TOP_DOWN_SWEEPS = 20


def sampled_log_evidence(
    network: LayeredNetwork, visible: Array, n_samples: int, key: Array
) -> Array:
    """log p* of each row's known cells by importance sampling; a lower bound in expectation.

    The even layers are drawn from the mean field and the odd ones summed out. All rows use the
    same random numbers, so that a row's result does not depend on its position.
    """
    states, free = network.start(visible)
    exact, evidence = is_exact(network, free), np.empty(len(visible))
    if exact.any():
        evidence[exact] = log_evidence(network, visible[exact])
    noise = uniforms(key.copy(), n_samples * network.n_even).reshape(n_samples, -1)
    means = states[:0] if exact.all() else posterior_means(network, visible[~exact])
    for row, mean in zip(np.flatnonzero(~exact), means, strict=True):
        checkpoint()
        unknown = np.flatnonzero(free[row, network.even])
        known = states[row, network.even] * ~free[row, network.even]
        chances = mean[unknown].clip(1e-3, 1 - 1e-3)
        draws = (noise[:, unknown] < chances).astype(mean.dtype)
        log_q = draws @ np.log(chances) + (1 - draws) @ np.log1p(-chances)
        field = draws @ network.weights[unknown] + network.odd_field(known[None])
        log_p = (
            softplus_sum(field)
            + draws @ network.biases[unknown]
            + known @ network.biases[network.even]
        )
        evidence[row] = log_sum_exp(log_p - log_q) - math.log(n_samples)
    return evidence


def top_down_visible(network: LayeredNetwork, known: Array) -> Array:
    """The visible means by mean field, given any hidden units; `known` has NaN for the others."""
    states, free = network.start(known)
    if not free[:, network.layers[1]].any():
        return network.even_means(states[:, network.odd])[:, : network.n_visible]
    network.mean_field(states, free, _TOP_DOWN_SWEEPS + 1, 0.0)
    return states[:, : network.n_visible]
