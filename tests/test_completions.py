"""Rows whose gaps have several explanations, such as a missing one-hot block."""

import numpy as np
import pytest
from helpers import Clusters, coin_flips
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from skboltz import BernoulliRBM2, BoltzmannImputer, BoltzmannMachine, DeepBoltzmannMachine

pytestmark = pytest.mark.usefixtures("one_thread")
SHARES = np.array([0.5, 0.2, 0.1, 0.1, 0.05, 0.05])


def category_beside_bits(shares, n_rows=3000):
    """A one-hot block with exactly these shares, and eight unrelated columns."""
    labels = np.searchsorted(shares.cumsum(), (np.arange(n_rows) + 0.5) / n_rows)
    block = np.eye(len(shares))[np.random.default_rng(1).permutation(labels)]
    return np.c_[block, coin_flips(n_rows, 8)]


def without_block(X, width):
    return np.where(np.arange(X.shape[1]) < width, np.nan, X)


@pytest.mark.parametrize("n_incomplete", [0, 900])
def test_the_imputer_gives_a_missing_category_its_shares(n_incomplete):
    X = category_beside_bits(SHARES)
    X[:n_incomplete] = without_block(X[:n_incomplete], 6)
    filled = BoltzmannImputer(random_state=0).fit(X).transform(without_block(X[:200], 6))
    assert_allclose(filled[:, :6].mean(axis=0), SHARES, atol=0.05)


@pytest.mark.parametrize("model", [BernoulliRBM2(32), BoltzmannMachine(4)], ids=repr)
def test_a_stream_learns_the_shares_although_most_blocks_are_missing(model, rng):
    X = category_beside_bits(SHARES, 100_000)
    X[:60_000] = without_block(X[:60_000], 6)
    model.set_params(random_state=0)
    # A stream's steps never get short, so its shares are judged over the second half.
    shares = [
        model.partial_fit(chunk).sample(300)[:, :6].mean(axis=0)
        for chunk in np.split(rng.permutation(X), 40)
    ]
    assert_allclose(np.mean(shares[20:], axis=0), SHARES, atol=0.07)


def test_the_mode_of_several_blocks(rng):
    kinds = rng.integers(6, size=(2000, 1))
    X = np.eye(6)[np.where(rng.random((2000, 5)) < 0.5, kinds, rng.integers(6, size=(2000, 5)))]
    X = X.reshape(2000, -1)
    model = BernoulliRBM2(18, n_iter=100, random_state=0).fit(X)
    blocks = np.eye(6)[np.indices((6, 6, 6)).reshape(3, -1).T].reshape(216, 18)
    for row in model.complete(without_block(X[:40], 18), method="mode"):
        valid = np.c_[blocks, np.tile(row[18:], (216, 1))]
        assert model.free_energy([row])[0] < model.free_energy(valid).min() + 0.01


def one_hot_machine(widths, n_hidden=0):
    """Independent blocks, in which no two cells are ever on and one nearly always is."""
    block = np.repeat(np.arange(len(widths)), widths)
    shares = np.concatenate([softmax(-np.log(np.arange(width, 0, -1))) for width in widths])
    weights = -30.0 * (block[:, None] == block) * (1 - np.eye(len(block)))
    weights, biases = np.pad(weights, (0, n_hidden)), np.pad(14 + np.log(shares), (0, n_hidden))
    return BoltzmannMachine.from_weights(weights, biases, n_hidden), block, shares


@pytest.mark.parametrize("widths", [(30,), (30, 4), (6, 8, 5, 10, 3)])
def test_wide_blocks_follow_the_model(widths):
    model, block, shares = one_hot_machine(widths)
    unknown = np.full((500, len(block)), np.nan)
    assert_allclose(model.complete(unknown[:1])[0], shares, atol=0.05)
    draws = model.complete(unknown, method="sample", random_state=0)
    assert_array_equal(draws @ (block[:, None] == np.unique(block)), 1)
    assert_allclose(draws.mean(axis=0), shares, atol=0.08)
    mode = model.complete(unknown[:1], method="mode")[0]
    assert_array_equal(np.flatnonzero(mode), np.cumsum(widths) - 1)


@pytest.mark.parametrize(
    "model",
    [BernoulliRBM2(64), DeepBoltzmannMachine((30, 3)), BoltzmannMachine(4)],
    ids=lambda model: type(model).__name__,
)
def test_means_are_those_of_the_exact_posterior(model, monkeypatch):
    X = category_beside_bits(softmax(-np.log(np.arange(1, 14))))
    model.set_params(n_iter=100, random_state=0).fit(X)
    asked = without_block(X[:10], 13)
    sampled = model.complete(asked)
    monkeypatch.setattr("skboltz._inference.posterior._MAX_TERMS_PER_ROW", 2**23)
    assert 0 < np.abs(sampled - model.complete(asked)).max() < 0.05


@pytest.mark.parametrize(("width", "from_weights"), [(100, False), (100, True), (400, False)])
def test_rows_that_fit_several_clusters(width, from_weights):
    data = Clusters(width, 4, 0.02, skew=0.3)
    model = BernoulliRBM2(n_iter=60, random_state=0).fit(data.train)
    if from_weights:
        weights = model.components_, model.intercept_visible_, model.intercept_hidden_
        model = BernoulliRBM2.from_weights(*weights)
    for n_known in (0, 3, 20):
        asked = np.where(np.arange(width) < n_known, data.test[:6], np.nan)
        flips = (data.test[:6, None, :n_known] != data.centres[:, :n_known]).sum(axis=2)
        chances = softmax(np.log(data.shares(data.train)) + flips * np.log(0.02 / 0.98), axis=1)
        errors = model.complete(asked) - chances @ (0.02 + 0.96 * data.centres)
        assert np.abs(errors[:, n_known:]).mean() < 0.04
    for method in ("sample", "mode"):
        filled = model.complete(asked, method=method, random_state=0)
        assert_array_equal(
            *(data.distances(rows).argmin(axis=1) for rows in (filled, data.test[:6]))
        )


def test_early_stopping_does_not_hurt_on_one_hot_data(rng):
    kinds = rng.integers(4, size=(3000, 1))
    levels = np.where(rng.random((3000, 6)) < 0.6, kinds, rng.integers(6, size=(3000, 6)))
    train, test = np.split(np.eye(6)[levels].reshape(3000, -1), [2000])
    whole, stopped = (
        BernoulliRBM2(20, early_stopping=stops, random_state=0).fit(train)
        for stops in (False, True)
    )
    losses = [
        part.mean() for part in np.split(np.array([e["train_loss"] for e in whole.history_]), 5)
    ]
    assert losses[-1] < 1.05 * min(losses) < losses[0]
    assert stopped.score(test) > whole.score(test) - 0.15
