"""log Z: exact, or by annealed importance sampling (AIS), checked by a run in reverse."""

import math
from dataclasses import dataclass

import numpy as np

from .._networks.base import Network
from .._random import chain_keys
from .._typing import Array
from .enumeration import ExactPosterior, log_sum_exp
from .mixture import Mixture, resample
from .tempering import anneal, annealing_path, effective_sample_size, normalise, traverse_many

# Terms in the largest exact sum: about a second's work.
MAX_EXACT_TERMS = 2**30
_TARGET_STDERR = 0.05
# Steps times weights in the first automatic run, and in the longest: about ten seconds' work.
_FIRST_WORK, _MAX_WORK = 1e7, 7e9
_FEWEST_STEPS, _MOST_STEPS = 256, 65_536
# The share of chains that is spread over all modes alike, in case one was weighed too lightly.
_SPARE_SHARE = 0.1


@dataclass(frozen=True)
class LogPartition:
    """The logarithm of a model's partition function Z, in nats.

    Attributes
    ----------
    value : float
        The figure that scores use.
    stderr : float
        Its standard error; or half the way up to `reverse`, if that is clearly larger.
    method : {"exact", "ais"}
        How it was computed.
    forward : float
        The estimate by AIS, which is `value`. A run that is too short errs on the low side.
    reverse : float
        The estimate by AIS from the forward run's samples back. A run that is too short errs on the
        high side. It is a check on `forward` and not a bound: a mode that one misses, both miss.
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


def exact_log_partition(network: Network) -> LogPartition:
    """Sum over all states."""
    prior = ExactPosterior.prior(network)
    value = float(log_sum_exp(prior.in_pieces(lambda codes: log_sum_exp(prior.log_weights(codes)))))
    return LogPartition(value, 0.0, "exact", value, value, math.inf, 0)


def annealed_log_partition(
    network: Network,
    modes: Mixture,
    n_chains: int,
    n_steps: int,
    rng: np.random.Generator,
) -> LogPartition:
    """Anneal from a mixture of the model's `modes` to the model, and from its samples back."""
    return _anneal_both_ways(network, modes, n_chains, n_steps, rng)[0]


def _anneal_both_ways(
    network: Network, modes: Mixture, n_chains: int, n_steps: int, rng: np.random.Generator
) -> tuple[LogPartition, Mixture]:
    """The estimate, and the modes with the shares that it found."""
    states, log_weights = anneal(network, modes.evened(_SPARE_SHARE), n_chains, n_steps, rng)
    forward, stderr = _log_mean(log_weights)

    # The way back is shortest to a mixture with the shares that the forward run found.
    weights, size = normalise(log_weights), effective_sample_size(log_weights)
    shares = size * np.bincount(modes.label(states), weights, len(modes.shares)) + 2 * modes.shares
    modes, starts = (
        Mixture(shares, modes.biases),
        states[resample(weights, max(n_chains // 2, 2), rng)],
    )
    way_back = np.concatenate([np.ones(n_steps // 16), annealing_path(n_steps)[::-1]])
    keys = chain_keys(rng, len(starts))
    loss, reverse_stderr = _log_mean(traverse_many(network, modes, starts, keys, way_back))
    reverse = -loss

    # A forward run that is too short errs on the low side, by more than its own weights show.
    if reverse - forward > 3 * math.hypot(stderr, reverse_stderr):
        stderr = max(stderr, (reverse - forward) / 2)
    return LogPartition(forward, stderr, "ais", forward, reverse, size, n_steps), modes


def converged_log_partition(
    network: Network, modes: Mixture, n_chains: int, rng: np.random.Generator
) -> LogPartition:
    """Lengthen the annealing until the error is small, or the work limit is reached."""
    longest = int(np.clip(_MAX_WORK / network.weights.size, 4 * _FEWEST_STEPS, _MOST_STEPS))
    n_steps = int(np.clip(_FIRST_WORK / network.weights.size, _FEWEST_STEPS, 16 * _FEWEST_STEPS))
    while True:
        estimate, modes = _anneal_both_ways(network, modes, n_chains, n_steps, rng)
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
