"""Small models and data sets."""

from itertools import pairwise

import numpy as np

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
