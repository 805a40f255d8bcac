"""log Z: exact, or bracketed by annealed importance sampling (AIS) in both directions."""

import math
from copy import copy
from dataclasses import dataclass

import numpy as np

from .._networks.base import Network
from .._parallel.shards import Team
from .._random import chain_keys
from .._typing import Array
from .enumeration import ExactPosterior, log_sum_exp
from .tempering import annealing_path, effective_sample_size, traverse_in_shards

# Terms in the largest exact sum: about a second's work.
MAX_EXACT_TERMS = 2**30
_TARGET_STDERR = 0.05
# Steps times weights in the first automatic run, and in the longest: about ten seconds' work.
_FIRST_WORK, _MAX_WORK = 1e7, 7e9
_FEWEST_STEPS, _MOST_STEPS = 256, 65_536


@dataclass(frozen=True)
class LogPartition:
    """The logarithm of a model's partition function Z, in nats.

    Attributes
    ----------
    value : float
        The figure that scores use: `forward`, unless another run shows clearly that the forward run
        missed part of the model's mass; then that run's larger figure.
    stderr : float
        Its standard error; half the distance between the two runs in that case.
    method : {"exact", "ais"}
        How it was computed.
    forward : float
        The estimate by AIS, which errs on the low side and so flatters the model.
    reverse : float
        The estimate by reverse AIS, which errs on the high side.
    effective_sample_size : float
        What the forward run's weighted chains are worth; infinite when exact.
    n_steps : int
        Temperatures in each direction; 0 when exact.
    """

    value: float
    stderr: float
    method: str
    forward: float
    reverse: float
    effective_sample_size: float
    n_steps: int


def exact_log_partition(network: Network, team: Team) -> LogPartition:
    """Sum over all states."""
    prior = ExactPosterior.prior(network)
    parts = team.map(lambda codes: log_sum_exp(prior.log_weights(codes)), prior.code_shards())
    value = float(log_sum_exp(np.concatenate(parts)))
    return LogPartition(value, 0.0, "exact", value, value, math.inf, 0)


def annealed_log_partition(
    network: Network,
    anchors: Array,
    n_chains: int,
    n_steps: int,
    rng: np.random.Generator,
    team: Team,
) -> LogPartition:
    """Anneal from independent units to the model, and from the model back.

    The reverse run starts from the forward run's samples and from `anchors`, states near the
    training data, so that it notices mass which the forward run never reached.
    """
    path = annealing_path(n_steps)
    states, log_weights = _anneal_forward(network, n_chains, path, rng, team)
    forward, stderr = _log_mean(log_weights)

    n_each = max(n_chains // 4, 2)
    survivors = rng.choice(n_chains, n_each, p=np.exp(log_weights - log_sum_exp(log_weights)))
    starts = np.vstack([states[survivors], anchors[rng.choice(len(anchors), n_each)]])
    way_back = np.concatenate([np.ones(n_steps // 16), path[::-1]])
    losses = traverse_in_shards(
        network, starts.copy(), chain_keys(rng, len(starts)), way_back, team
    )
    loss, reverse_stderr = _log_mean(losses)
    reverse = _log_base(network) - loss

    rivals = [(reverse, reverse_stderr)]
    # A chain from a mode that annealing never finds has a far lower weight than the rest, which
    # their mean hides. Annealing from independent units that resemble it tells that mode's mass.
    usual = losses[:n_each]
    if losses.min() < usual.mean() - 4 * usual.std() - 1:
        nearby = _centred_on(network, starts[losses.argmin()])
        rivals.append(_log_mean(_anneal_forward(nearby, n_each, path, rng, team)[1]))

    value = forward
    for rival, rival_stderr in sorted(rivals):
        if rival - value > 3 * math.hypot(stderr, rival_stderr):
            value, stderr = rival, max(rival_stderr, (rival - forward) / 2)
    size = effective_sample_size(log_weights)
    return LogPartition(value, stderr, "ais", forward, reverse, size, n_steps)


def _anneal_forward(
    network: Network, n_chains: int, path: Array, rng: np.random.Generator, team: Team
) -> tuple[Array, Array]:
    """Final states, and log weights whose mean weight estimates Z."""
    states = np.zeros((n_chains, network.n_units), np.float32)
    gains = traverse_in_shards(network, states, chain_keys(rng, n_chains), path, team)
    return states, _log_base(network) + gains


def _log_base(network: Network) -> float:
    return float(np.logaddexp(0, network.base_biases().astype(float)).sum())


def _centred_on(network: Network, state: Array) -> Network:
    """The same network, with the means of the mode in which `state` lies."""
    means, nearby = state[None].copy(), copy(network)
    network.mean_field(means, np.ones(means.shape, bool), 10, 0.0)
    nearby.means = means[0].clip(0.01, 0.99)
    return nearby


def converged_log_partition(
    network: Network, anchors: Array, n_chains: int, rng: np.random.Generator, team: Team
) -> LogPartition:
    """Lengthen the annealing until the error is small, or the work limit is reached."""
    longest = int(np.clip(_MAX_WORK / network.weights.size, 4 * _FEWEST_STEPS, _MOST_STEPS))
    n_steps = int(np.clip(_FIRST_WORK / network.weights.size, _FEWEST_STEPS, 16 * _FEWEST_STEPS))
    while True:
        estimate = annealed_log_partition(network, anchors, n_chains, n_steps, rng, team)
        if estimate.stderr <= _TARGET_STDERR or n_steps == longest:
            return estimate
        # The error falls with the square root of the length.
        growth = np.clip(2 * (estimate.stderr / _TARGET_STDERR) ** 2, 2, 8)
        n_steps = longest if 2 * growth * n_steps > longest else int(growth * n_steps)


def _log_mean(log_weights: Array) -> tuple[float, float]:
    """The log of the mean weight, and its standard error by the jackknife."""
    n_chains = len(log_weights)
    before = np.logaddexp.accumulate(np.r_[-np.inf, log_weights[:-1]])
    after = np.logaddexp.accumulate(np.r_[-np.inf, log_weights[:0:-1]])[::-1]
    stderr = np.logaddexp(before, after).std() * math.sqrt(n_chains - 1)
    return float(log_sum_exp(log_weights)) - math.log(n_chains), float(stderr)
