"""Mixtures of independent units: distributions with separate modes and a known normaliser."""

from typing import Self

import numpy as np
from scipy.special import expit, logit

from .._kernels.units import softplus_sum
from .._typing import Array

_MOST_COMPONENTS = 48
_MOST_REASSIGNMENTS = 15


class Mixture:
    """q(s) = sum over components z of shares[z] * q_z(s), with independent units in each q_z.

    `biases` has shape (n_components, n_units): log q_z(s) = biases[z].s - log_normalisers[z].
    """

    def __init__(self, shares: Array, biases: Array) -> None:
        self.shares = np.maximum(shares / shares.sum(), 1e-30)
        self.log_shares = np.log(self.shares, dtype=np.float32)
        self.biases = np.ascontiguousarray(biases, np.float32)
        self.log_normalisers = softplus_sum(self.biases).astype(np.float32)

    @classmethod
    def independent(cls, biases: Array) -> Self:
        """A single component."""
        return cls(np.ones(1), biases[None])

    @classmethod
    def uniform(cls, n_units: int) -> Self:
        """All states alike. Tempering from it makes beta a plain inverse temperature."""
        return cls.independent(np.zeros(n_units))

    @classmethod
    def from_counts(cls, ones: Array, sizes: Array) -> Self:
        """The mixture for groups of `sizes` states, in which each unit was on `ones` times."""
        return cls(sizes.astype(float), logit(_smoothed(ones, sizes, _usual(ones, sizes))))

    @property
    def means(self) -> Array:
        """Each component's mean state."""
        return expit(self.biases)

    def evened(self, extent: float) -> Self:
        """The same components, with `extent` of the mass divided equally among them."""
        return type(self)((1 - extent) * self.shares + extent / len(self.shares), self.biases)

    def log_densities(self, states: Array) -> Array:
        """log q_z(s), shape (n_states, n_components)."""
        return states @ self.biases.T - self.log_normalisers

    def label(self, states: Array) -> Array:
        """The component from which each state most probably came."""
        return np.argmax(self.log_densities(states) + self.log_shares, axis=1)

    def draw(self, n_states: int, rng: np.random.Generator) -> Array:
        """States in random order, from each component as nearly in its share as can be."""
        means = self.means[resample(self.shares, n_states, rng)]
        return (rng.random(means.shape, np.float32) < means).astype(np.float32)


def resample(shares: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: positions in `shares`, which sum to 1, in random order."""
    points = (rng.permutation(n_draws) + rng.random()) / n_draws
    return np.searchsorted(shares.cumsum()[:-1], points)


def cluster(states: Array, rng: np.random.Generator) -> Array:
    """Membership of shape (n_clusters, n_states), with as many clusters as the states support.

    Each state repeatedly joins the cluster that predicts it best without having seen it. Larger
    clusters predict better, so parts of one mode merge.
    """
    labels, positions = _nearest_seeds(states, rng), np.arange(len(states))
    for _ in range(_MOST_REASSIGNMENTS):
        members = _membership(labels)
        labels, ones, sizes = members.argmax(axis=0), members @ states, members.sum(axis=1)
        usual = _usual(ones, sizes)
        scores = _log_predictive(states, ones, ones, sizes, usual) + np.log(sizes)
        own = _log_predictive(states, np.maximum(ones - 1, 0), ones, sizes - 1, usual)
        scores[positions, labels] = (own + np.log(np.maximum(sizes - 1, 1)))[positions, labels]
        labels, earlier = scores.argmax(axis=1), labels
        if np.array_equal(labels, earlier):
            break
    return _membership(labels)


def _nearest_seeds(states: Array, rng: np.random.Generator) -> Array:
    """Label states by seeds that lie far apart: in turn the remotest state, and a remote one."""
    norms, labels = np.vecdot(states, states), np.zeros(len(states), np.intp)
    nearest, seed = np.full(len(states), np.inf), rng.integers(len(states))
    for label in range(_MOST_COMPONENTS):
        distances = norms - 2 * (states @ states[seed]) + norms[seed]
        labels[distances < nearest] = label
        nearest = np.minimum(nearest, distances)
        seed = np.argmax(nearest * (rng.random(len(states)) if label % 2 else 1))
    return labels


def _membership(labels: Array) -> Array:
    return (np.unique(labels)[:, None] == labels).astype(np.float32)


def _usual(ones: Array, sizes: Array) -> Array:
    return (ones.sum(axis=0) + 0.5) / (sizes.sum() + 1)


def _smoothed(ones: Array, sizes: Array, usual: Array) -> Array:
    """Each group's means, as if it also held one usual state."""
    return ((ones + usual) / (sizes[:, None] + 1)).clip(1e-6, 1 - 1e-6)


def _log_predictive(
    states: Array, ones_if_on: Array, ones_if_off: Array, sizes: Array, usual: Array
) -> Array:
    """log p(state | group). A member leaves itself out of the counts of the units it has on."""
    log_on = np.log(_smoothed(ones_if_on, sizes, usual))
    log_off = np.log1p(-_smoothed(ones_if_off, sizes, usual))
    return states @ (log_on - log_off).T + log_off.sum(axis=1)
