"""Samples from a model's own distribution."""

import numpy as np

from .._networks.base import Network
from .._parallel.shards import Team, split
from .._random import chain_keys
from .._typing import Array
from .enumeration import ExactPosterior, log_sum_exp, total_enumeration_cost
from .tempering import annealing_path, effective_sample_size, traverse_in_shards

_MAX_EXACT_TERMS = 2**26
_CHAINS_AT_ONCE = 4096


def sample_visible(
    network: Network, n_samples: int, n_steps: int, rng: np.random.Generator, team: Team
) -> Array:
    """Visible vectors: exact draws from a small network, else the ends of annealed chains."""
    if total_enumeration_cost(network) <= _MAX_EXACT_TERMS:
        states = ExactPosterior.prior(network).sample_many(n_samples, rng, team)
        return states[:, : network.n_visible]
    network.prepare_sampling()
    samples = np.empty((n_samples, network.n_visible), np.float32)
    for rows in split(n_samples, _CHAINS_AT_ONCE):
        states = _anneal_population(network, rows.stop - rows.start, n_steps, rng, team)
        samples[rows] = states[:, : network.n_visible]
    return samples


def _anneal_population(
    network: Network, n_chains: int, n_steps: int, rng: np.random.Generator, team: Team
) -> Array:
    """Anneal, correct the modes' proportions by resampling, then let the copies drift apart."""
    n_drift = n_steps // 4
    states, keys = np.zeros((n_chains, network.n_units), np.float32), chain_keys(rng, n_chains)
    log_weights = traverse_in_shards(network, states, keys, annealing_path(n_steps - n_drift), team)
    # Uneven weights would leave copies of a few chains, so they are flattened as far as needed.
    while effective_sample_size(log_weights) < 0.4 * n_chains:
        log_weights *= 0.9
    shares = np.exp(log_weights - log_sum_exp(log_weights)).cumsum()
    parents = np.searchsorted(shares[:-1], (rng.permutation(n_chains) + rng.random()) / n_chains)
    states = states[parents]
    traverse_in_shards(network, states, keys, np.ones(n_drift + 2), team)
    return states
