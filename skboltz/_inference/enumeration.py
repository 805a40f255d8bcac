"""Exact inference, by listing the states of some unknown units and summing the others out."""

from collections.abc import Callable

import numpy as np

from .._kernels.units import activate, softplus_sum
from .._networks.base import Network
from .._parallel.shards import map_rows
from .._typing import Array


def bit_patterns(codes: Array, n_bits: int, dtype: np.dtype | type) -> Array:
    """The binary digits of each code, least significant first, along a new last axis."""
    octets = np.ascontiguousarray(codes, "<u4")[..., None].view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=n_bits, bitorder="little").astype(dtype)


def enumeration_cost(network: Network, free: Array) -> Array:
    """The number of terms in each row's exact sum."""
    n_listed, n_summed = network.count_unknowns(free)
    return np.where(n_listed, 2.0 ** np.minimum(n_listed, 64) * (n_listed + n_summed), 1)


def total_enumeration_cost(network: Network) -> float:
    """The number of terms in the partition function."""
    return float(enumeration_cost(network, np.ones((1, network.n_units), bool))[0])


def log_sum_exp(log_weights: Array) -> Array:
    """log(sum(exp(.))) over the last axis; SciPy's has too much overhead for one small row."""
    top = log_weights.max(axis=-1)
    return top + np.log(np.exp(log_weights - top[..., None]).sum(axis=-1))


class ExactPosterior:
    """The unknown units of rows that share one pattern `free`, of shape (n_units,)."""

    def __init__(self, network: Network, states: Array, free: Array) -> None:
        self._states = states
        self._unknown = network.condition(states, free)
        self.n_states = 2 ** len(self._unknown.listed)

    @classmethod
    def prior(cls, network: Network) -> "ExactPosterior":
        """The model's own distribution: one row in which nothing is known."""
        states, free = network.start(np.full((1, network.n_visible), np.nan))
        return cls(network, states, free[0])

    def _listed(self, codes: Array) -> Array:
        return bit_patterns(codes, len(self._unknown.listed), self._states.dtype)

    def _summed_field(self, listed: Array) -> Array:
        """Shape (n_rows, n_codes, n_summed)."""
        return np.add(self._unknown.summed_field[:, None], listed @ self._unknown.outer, order="C")

    def _log_weights(self, listed: Array, summed_field: Array) -> Array:
        """log p* of each listed state, less its row's offset; shape (n_rows, n_codes)."""
        unknown = self._unknown
        n_rows, n_codes, n_summed = summed_field.shape
        log_weights = softplus_sum(summed_field.reshape(n_rows * n_codes, n_summed))
        log_weights = log_weights.reshape(n_rows, n_codes)
        log_weights += unknown.listed_field @ listed.T
        log_weights += np.vecdot(listed @ unknown.inner, listed) / 2
        return log_weights

    def log_weights(self, codes: range) -> Array:
        """The same for a range of listed states. The offset of the `prior` is 0."""
        listed = self._listed(np.arange(codes.start, codes.stop))
        return self._log_weights(listed, self._summed_field(listed))

    def in_pieces(self, function: Callable[[range], Array]) -> Array:
        """`function` of all listed states, in ranges whose terms fit in the processor's cache."""
        size = 2**16 // max(len(self._unknown.listed) + len(self._unknown.summed), 1)
        return np.hstack(map_rows(function, range(self.n_states), most_rows=size))

    def log_evidence(self) -> Array:
        """log p* of each row's known units."""
        return log_sum_exp(self.log_weights(range(self.n_states))) + self._unknown.offset()

    def means(self) -> Array:
        """The states, with each unknown unit at its posterior mean."""
        listed = self._listed(np.arange(self.n_states))
        summed = self._summed_field(listed)
        chances = _normalise(self._log_weights(listed, summed), summed.dtype)
        activate(summed.reshape(chances.size, summed.shape[2]))
        means = self._states.copy()
        means[:, self._unknown.listed] = chances @ listed
        means[:, self._unknown.summed] = (chances[:, None] @ summed)[:, 0]
        return means

    def sample(self, rng: np.random.Generator) -> Array:
        """One draw of the states for each row."""
        log_weights = self.log_weights(range(self.n_states))
        codes = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=1)
        return self._states_given(codes[:, None], rng)[:, 0]

    def sample_many(self, n_samples: int, rng: np.random.Generator) -> Array:
        """Many draws of the states for the first row."""
        log_weights = self.in_pieces(self.log_weights)
        codes = rng.choice(self.n_states, n_samples, p=_normalise(log_weights)[0])
        return self._states_given(codes[None], rng)[0]

    def _states_given(self, codes: Array, rng: np.random.Generator) -> Array:
        listed = self._listed(codes)
        field = self._summed_field(listed)
        states = np.repeat(self._states[:, None], codes.shape[1], axis=1)
        states[..., self._unknown.listed] = listed
        states[..., self._unknown.summed] = rng.logistic(size=field.shape) < field
        return states


def _normalise(log_weights: Array, dtype: np.dtype | type = np.float64) -> Array:
    weights: Array = np.empty(log_weights.shape, dtype)
    np.subtract(log_weights, log_weights.max(axis=1, keepdims=True), out=weights)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights
