"""Small models and data sets."""

from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from skboltz import BernoulliRBM2, BoltzmannMachine, DeepBoltzmannMachine


def random_rbm(n_visible=5, n_hidden=3, scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    shapes = [(n_hidden, n_visible), n_visible, n_hidden]
    return BernoulliRBM2.from_weights(*(rng.normal(0, scale, shape) for shape in shapes))


def random_dbm(sizes=(5, 4, 3), scale=1.0, seed=0, **params):
    rng = np.random.default_rng(seed)
    coefs = [rng.normal(0, scale, shape) for shape in pairwise(sizes)]
    return DeepBoltzmannMachine.from_weights(
        coefs, [rng.normal(0, scale, n) for n in sizes], **params
    )


def random_machine(n_visible=5, n_hidden=3, scale=1.0, seed=0, restricted=False):
    rng, n_units = np.random.default_rng(seed), n_visible + n_hidden
    upper = np.triu(rng.normal(0, scale, (n_units, n_units)), 1)
    upper[n_visible:] *= not restricted
    return BoltzmannMachine.from_weights(upper + upper.T, rng.normal(0, scale, n_units), n_hidden)


def coin_flips(n_rows, n_columns, chance=0.5, seed=0):
    return (np.random.default_rng(seed).random((n_rows, n_columns)) < chance).astype(float)


def with_gaps(X, share=0.3, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def tastes(n_users=200, n_items=40, density=0.4, seed=0):
    """1-5 ratings of low rank, with 0 for unrated."""
    rng = np.random.default_rng(seed)
    liking = rng.normal(size=(n_users, 2)) @ rng.normal(size=(2, n_items))
    stars = np.clip(np.round(3 + 0.8 * liking + rng.normal(0, 0.4, liking.shape)), 1, 5)
    return stars * (rng.random(stars.shape) < density)


class Clusters:
    """Random binary centres with flipped bits; the rarest has `skew` of the commonest's rows."""

    def __init__(self, width, n_clusters, noise, skew=1.0, seed=0):
        rng = np.random.default_rng(seed)
        self.centres, shares = (
            rng.random((n_clusters, width)) < 0.5,
            np.geomspace(1, skew, n_clusters),
        )
        shares /= shares.sum()
        rows = self.centres[rng.choice(n_clusters, 2000, p=shares)] ^ (
            rng.random((2000, width)) < noise
        )
        self.train, self.test = np.split(rows, 2)
        flips = self.distances(self.test)
        terms = np.log(shares) + flips * np.log(noise) + (width - flips) * np.log1p(-noise)
        self.source_score = logsumexp(terms, axis=1).mean()
        # What it costs any model to estimate the centres' cells from 1,000 rows.
        self.estimation_loss = n_clusters * width / 2000

    def distances(self, rows):
        return (rows[:, None] != self.centres).sum(axis=2)

    def shares(self, rows):
        return np.bincount(self.distances(rows).argmin(axis=1), minlength=len(self.centres)) / len(
            rows
        )

    def assert_learned_by(self, model, tolerance=2.0):
        assert self.source_score - tolerance < model.score(self.test) < self.source_score + 0.3
        ratios = self.shares(model.sample(2000, n_steps=40)) / self.shares(self.train)
        assert 0.5 < ratios.min() <= ratios.max() < 2
