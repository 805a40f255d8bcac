"""Brute-force answers for tiny models, from the energy alone. Shares no code with the package."""

from itertools import product

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chi2


def all_states(n_units):
    return np.array(list(product([0.0, 1.0], repeat=n_units))).reshape(2**n_units, n_units)


class Oracle:
    """p(s) proportional to exp(s'Ws / 2 + b's), with the visible units first."""

    def __init__(self, weights, biases, n_visible):
        self.n_visible = n_visible
        self.states = all_states(len(biases))
        pairs = np.einsum("si,ij,sj->s", self.states, weights, self.states, optimize=True)
        self.log_weights = pairs / 2 + self.states @ biases
        self.log_z = logsumexp(self.log_weights)

    @classmethod
    def layered(cls, coefs, intercepts):
        bounds = np.cumsum([0] + [len(layer) for layer in intercepts])
        weights = np.zeros((bounds[-1], bounds[-1]))
        for start, middle, stop, coef in zip(bounds, bounds[1:], bounds[2:], coefs, strict=False):
            weights[start:middle, middle:stop] = coef
        return cls(weights + weights.T, np.concatenate(intercepts), bounds[1])

    @classmethod
    def of(cls, model):
        if hasattr(model, "weights_"):
            return cls(model.weights_, model.biases_, model.n_features_in_)
        if hasattr(model, "coefs_"):
            return cls.layered(model.coefs_, model.intercepts_)
        intercepts = [model.intercept_visible_, model.intercept_hidden_]
        return cls.layered([model.components_.T], intercepts)

    def _consistent(self, row):
        known = np.flatnonzero(~np.isnan(row))
        agrees = (self.states[:, known] == row[known]).all(axis=1)
        return np.where(agrees, self.log_weights, -np.inf)

    def joint(self, row=()):
        """p(state | the known units of `row`), for each state."""
        log_weights = self._consistent(np.asarray(row, float))
        return np.exp(log_weights - logsumexp(log_weights))

    def visible(self, row=()):
        """The same with the hidden units summed out, in the order of `all_states`."""
        return self.joint(row).reshape(2**self.n_visible, -1).sum(axis=1)

    def log_likelihood(self, X):
        return np.array([logsumexp(self._consistent(row)) for row in X]) - self.log_z

    def means(self, X):
        return np.array([self.joint(row) @ self.states for row in X])

    def mode(self, X):
        return all_states(self.n_visible)[[self.visible(row).argmax() for row in X]]

    def gradient(self, X):
        """Of the mean log-likelihood: an (n, n) matrix with the biases' on its diagonal."""
        shares = np.mean([self.joint(row) for row in X], axis=0) - self.joint()
        return (self.states.T * shares) @ self.states


def slopes(objective, values):
    """Central finite differences of `objective()` in each of `values`."""
    result = np.empty(values.shape)
    for index in np.ndindex(values.shape):
        values[index] += 1e-5
        above = objective()
        values[index] -= 2e-5
        result[index] = (above - objective()) / 2e-5
        values[index] += 1e-5
    return result


def assert_drawn_from(samples, probabilities):
    """A chi-squared test of 0/1 rows against a distribution in the order of `all_states`."""
    codes = samples.astype(int) @ (1 << np.arange(samples.shape[1])[::-1])
    observed = np.bincount(codes, minlength=len(probabilities))
    expected = len(samples) * probabilities
    assert not observed[expected == 0].any()
    rare = expected < 5
    observed = np.r_[observed[~rare], observed[rare].sum()]
    expected = np.r_[expected[~rare], expected[rare].sum()]
    statistic = ((observed - expected) ** 2 / np.maximum(expected, 5)).sum()
    assert chi2.sf(statistic, len(expected) - 1) > 1e-4
