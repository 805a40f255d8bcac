"""Chains that move along the path from independent units (beta = 0) to the model (beta = 1)."""

from functools import partial

import numpy as np

from .._kernels.units import swap_rungs
from .._networks.base import Network
from .._parallel.shards import Team, checkpoint, split
from .._typing import Array

# Multiply-adds per shard between two chances to interrupt.
_WORK_PER_STAGE = 4e9


def annealing_path(n_steps: int) -> Array:
    """`n_steps + 1` betas from 0 to 1, closer together near 1, where chains mix slowest."""
    return 1 - np.linspace(1, 0, n_steps + 1) ** 1.5


def traverse(
    network: Network,
    states: Array,
    keys: Array,
    path: Array,
    free: Array | None = None,
    base: Array | None = None,
) -> Array:
    """Anneal `states` in place, sweeping at each beta of `path` but the last.

    Returns log importance weights w, with E[e^w] = Z(path[-1]) / Z(path[0]) (Neal 2001).
    With a `base` of zeros, beta is a plain inverse temperature.
    """
    base = network.base_biases() if base is None else base
    log_weights = np.zeros(len(states))
    for stage in _stages(network, len(states), path):
        checkpoint()
        betas = np.repeat(stage[:-1, None].astype(np.float32), len(states), axis=1)
        log_weights += np.diff(stage) @ network.tempered_sweeps(states, keys, base, betas, free)
    return log_weights


def _stages(network: Network, n_chains: int, path: Array) -> list[Array]:
    """Overlapping pieces of `path`, each a fraction of a second's work."""
    n_steps = int(_WORK_PER_STAGE / (n_chains * (network.weights.size + 10_000)))
    return [path[steps.start : steps.stop + 1] for steps in split(len(path) - 1, n_steps)]


def traverse_in_shards(
    network: Network, states: Array, keys: Array, path: Array, team: Team
) -> Array:
    """`traverse`, with the chains shared among a team."""

    def advance(stage: Array, chains: slice) -> Array:
        return traverse(network, states[chains], keys[chains], stage)

    shards = split(len(states), min(64, -(-len(states) // 2)), network.weights.size * len(path))
    team.expect(1e-11 * shards[0].stop * network.weights.size * len(path))
    log_weights = np.zeros(len(states))
    for stage in _stages(network, shards[0].stop + 1, path):
        log_weights += np.concatenate(team.map(partial(advance, stage), shards))
    return log_weights


def exchange(network: Network, ladders: Array, keys: Array, betas: Array) -> float:
    """One step of parallel tempering: sweep, then offer neighbouring rungs a swap.

    `ladders` has shape (n_chains, n_rungs, n_units) and `keys` one key per rung of each chain.
    Returns the mean chance of a swap.
    """
    n_chains, n_rungs, n_units = ladders.shape
    states, base = ladders.reshape(-1, n_units), network.base_biases()
    excess = network.tempered_sweeps(states, keys, base, np.tile(betas, (1, n_chains)))
    return swap_rungs(ladders, excess.reshape(n_chains, n_rungs), betas, keys)


def effective_sample_size(log_weights: Array) -> float:
    """How many unweighted samples these weighted ones are worth."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))
