"""Chains that move along a path from a mixture q (beta = 0) to the model (beta = 1).

    p_beta(s) is proportional to exp(-beta E(s)) * sum over z of share_z * q_z(s)^(1 - beta)

Given a component z, that is a network whose fields are pulled towards the biases of q_z. So a
sweep draws z and then the units, and a mixture with a component at each mode leads to all of them.
"""

from functools import partial

import numpy as np

from .._kernels.tempering import draw_components, swap_rungs
from .._networks.base import Network
from .._parallel.shards import checkpoint, map_rows
from .._random import chain_keys
from .._typing import Array
from .mixture import Mixture

# Multiply-adds per shard between two chances to interrupt.
_WORK_PER_STAGE = 4e9
# Chains keep their components while log(1 - beta) changes by less than this.
_COMPONENT_SPAN = 0.02


def annealing_path(n_steps: int) -> Array:
    """`n_steps + 1` betas from 0 to 1, closer together near 1, where chains mix slowest."""
    return 1 - np.linspace(1, 0, n_steps + 1) ** 1.5


def traverse(
    network: Network,
    base: Mixture,
    states: Array,
    keys: Array,
    path: Array,
    free: Array | None = None,
) -> Array:
    """Anneal `states` in place, sweeping at each beta of `path` but the last.

    Returns log importance weights w, with E[e^w] = Z(path[-1]) / Z(path[0]) (Neal 2001).
    """
    log_weights, rows = np.zeros(len(states)), np.arange(len(states))
    densities = base.log_densities(states)
    for stage in _stages(network, base, len(states), path):
        checkpoint()
        betas = np.repeat(stage[:, None].astype(np.float32), len(states), axis=1)
        labels, _ = draw_components(densities, base.log_shares, betas[0], keys)
        excess = network.tempered_sweeps(states, keys, base.biases[labels], betas[:-1], free)
        log_weights += np.diff(stage) @ (excess + base.log_normalisers[labels])
        if len(base.shares) > 1:
            # The stage's last step sums over the components, so that they can be drawn anew.
            densities = base.log_densities(states)
            before, after = (
                draw_components(densities, base.log_shares, beta, keys)[1] for beta in betas[-2:]
            )
            log_weights += after - before + (stage[-1] - stage[-2]) * densities[rows, labels]
    return log_weights


def _stages(network: Network, base: Mixture, n_chains: int, path: Array) -> list[Array]:
    """Overlapping pieces of `path`, each at most a fraction of a second's work."""
    longest = max(int(_WORK_PER_STAGE / (n_chains * (network.weights.size + 10_000))), 1)
    is_start = np.arange(len(path) - 1) % longest == 0
    if len(base.shares) > 1:
        spans = np.log(np.maximum(1 - path[:-1], 1e-9)) // _COMPONENT_SPAN
        is_start[1:] |= spans[1:] != spans[:-1]
    starts = np.flatnonzero(is_start).tolist()
    return [path[a : b + 1] for a, b in zip(starts, [*starts[1:], len(path)], strict=False)]


def traverse_many(
    network: Network, base: Mixture, states: Array, keys: Array, path: Array
) -> Array:
    """`traverse` for a population of chains in which no unit is clamped."""
    advance, work = partial(traverse, network, base, path=path), network.weights.size * len(path)
    most_rows = min(64, -(-len(states) // 2))
    return np.concatenate(map_rows(advance, states, keys, work=work, most_rows=most_rows))


def anneal(
    network: Network,
    base: Mixture,
    n_chains: int,
    n_steps: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Annealed importance sampling: final states, and log weights whose mean weight estimates Z."""
    states, keys = base.draw(n_chains, rng), chain_keys(rng, n_chains)
    return states, traverse_many(network, base, states, keys, annealing_path(n_steps))


def exchange(network: Network, base: Mixture, ladders: Array, keys: Array, betas: Array) -> Array:
    """One step of parallel tempering: sweep, then offer neighbouring rungs a swap.

    `ladders` has shape (n_ladders, n_rungs, n_units), and `keys` one key for each of its states.
    Returns the mean chance of a swap between each rung and the next.
    """
    states, own_betas = ladders.reshape(-1, network.n_units), np.tile(betas, len(ladders))
    labels, _ = draw_components(base.log_densities(states), base.log_shares, own_betas, keys)
    (excess,) = network.tempered_sweeps(states, keys, base.biases[labels], own_betas[None])
    densities = base.log_densities(states)
    energies = excess + densities[np.arange(len(states)), labels] + base.log_normalisers[labels]
    order, chances = swap_rungs(energies, densities, base.log_shares, betas, keys)
    states[:] = states[order]
    return chances.mean(axis=0)


def effective_sample_size(log_weights: Array) -> float:
    """How many unweighted samples these weighted ones are worth."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def normalise(log_weights: Array, least_share: float = 0.0) -> Array:
    """Weights that sum to 1, flattened until they are worth `least_share` of their number.

    Very uneven weights would leave the answer to a few chains.
    """
    while effective_sample_size(log_weights) < least_share * len(log_weights):
        log_weights = 0.9 * log_weights
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
