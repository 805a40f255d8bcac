"""Samples from a model's own distribution."""

from collections.abc import Callable

import numpy as np

from .._networks.base import Network
from .._parallel.shards import split
from .._random import chain_keys
from .._typing import Array
from .enumeration import ExactPosterior, total_enumeration_cost
from .mixture import Mixture, resample
from .modes import Modes
from .tempering import anneal, normalise, traverse_many

_MAX_EXACT_TERMS = 2**26
_CHAINS_AT_ONCE = 4096


def sample_visible(
    network: Network,
    modes: Callable[[], Modes],
    n_samples: int,
    n_steps: int,
    rng: np.random.Generator,
) -> Array:
    """Visible vectors: exact draws from a small network, else chains annealed from its `modes`."""
    if total_enumeration_cost(network) <= _MAX_EXACT_TERMS:
        states = ExactPosterior.prior(network).sample_many(n_samples, rng)
        return states[:, : network.n_visible]
    network.prepare_sampling()
    samples, base = np.empty((n_samples, network.n_visible), np.float32), modes().mixture
    for rows in split(n_samples, _CHAINS_AT_ONCE):
        states = _anneal_population(network, base, rows.stop - rows.start, n_steps, rng)
        samples[rows] = states[:, : network.n_visible]
    return samples


def _anneal_population(
    network: Network,
    base: Mixture,
    n_chains: int,
    n_steps: int,
    rng: np.random.Generator,
) -> Array:
    """Anneal, correct the modes' proportions by resampling, then let the copies drift apart."""
    n_drift = n_steps // 4
    states, log_weights = anneal(network, base, n_chains, n_steps - n_drift, rng)
    states = states[resample(normalise(log_weights, 0.4), n_chains, rng)]
    traverse_many(network, base, states, chain_keys(rng, n_chains), np.ones(n_drift + 2))
    return states
