"""Data in separate clusters: their weights after training, in samples and in log Z."""

import numpy as np
import pytest
from helpers import Clusters, coin_flips
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from skboltz import BernoulliRBM2, BoltzmannMachine, DeepBoltzmannMachine
from skboltz._inference.mixture import Mixture, cluster

pytestmark = pytest.mark.usefixtures("one_thread")


def is_tempered(model):
    return "swap_rate" in model.history_[-1]


@pytest.mark.parametrize(
    "model",
    [
        BernoulliRBM2(),
        BernoulliRBM2(n_iter=30, n_gibbs_steps=1),
        DeepBoltzmannMachine(n_iter=50),
        BoltzmannMachine(n_iter=100),
    ],
    ids=repr,
)
def test_five_tight_clusters(model):
    data = Clusters(200, 5, 0.02)
    data.assert_learned_by(model.set_params(random_state=0).fit(data.train))
    assert is_tempered(model)


@pytest.mark.parametrize(
    ("width", "n_clusters", "noise", "seed"),
    [(30, 20, 0.01, 0), (30, 2, 0.2, 1), (150, 4, 0.05, 2), (151, 4, 0.05, 2), (1000, 3, 0.1, 3)],
)
def test_clusters_of_unequal_sizes(width, n_clusters, noise, seed):
    data = Clusters(width, n_clusters, noise, skew=0.2, seed=seed)
    model = BernoulliRBM2(
        64 if width > 500 else 256, n_iter="auto" if width == 30 else 100, random_state=seed
    )
    data.assert_learned_by(model.fit(data.train), 2 + 5 * data.estimation_loss)


@pytest.mark.parametrize("model", [BernoulliRBM2(), DeepBoltzmannMachine()], ids=repr)
def test_a_stream_of_clusters(model):
    data = Clusters(200, 5, 0.02, seed=1)
    model.set_params(random_state=0)
    for chunk in np.split(np.tile(data.train, (20, 1)), 50):
        model.partial_fit(chunk)
    data.assert_learned_by(model)


def test_a_stream_of_single_rows():
    data, model = Clusters(120, 3, 0.02, skew=0.4), BernoulliRBM2(random_state=0)
    for row in data.train[:400]:
        model.partial_fit(row[None])
    data.assert_learned_by(model, 3)


def test_chains_that_mix_are_left_alone(binary_digits):
    auto, plain = (
        BernoulliRBM2(64, algorithm=algorithm, n_iter=100, random_state=0).fit(binary_digits[0])
        for algorithm in ("auto", "pcd")
    )
    assert not is_tempered(auto)
    np.testing.assert_array_equal(auto.components_, plain.components_)


def flips_with_copies(n_copies, seed):
    X = coin_flips(1000, 200, seed=seed)
    X[-n_copies:] = X[-1]
    return X


def test_log_z_counts_a_row_that_has_many_copies():
    errors = []
    for seed, algorithm in enumerate(["auto", "pcd", "cd"] * 4):
        model = BernoulliRBM2(16, algorithm=algorithm, n_iter=60, random_state=seed)
        estimate = model.fit(flips_with_copies(20 + 2 * seed, seed)).log_partition(method="ais")
        exact = model.log_partition().value
        assert estimate.value == pytest.approx(exact, abs=0.3)
        errors.append((estimate.value - exact) / estimate.stderr)
    assert 0.3 < np.sqrt(np.mean(np.square(errors))) < 2


def test_no_row_has_a_probability_above_one():
    X = flips_with_copies(50, 0)
    model = BernoulliRBM2(24, algorithm="pcd", n_iter=200, random_state=0).fit(X)
    assert model.log_partition().method == "ais"
    assert logsumexp(model.score_samples(np.unique(X, axis=0))) < 0.1


@pytest.mark.parametrize("algorithm", ["pcd", "cd"])
def test_both_directions_of_ais_are_right_for_badly_weighed_clusters(algorithm):
    model = BernoulliRBM2(16, algorithm=algorithm, n_iter=100, random_state=0)
    estimate = model.fit(Clusters(200, 5, 0.02).train).log_partition(method="ais")
    exact = model.log_partition().value
    assert estimate.forward == pytest.approx(exact, abs=0.3)
    assert estimate.reverse == pytest.approx(exact, abs=0.3)


@given(st.integers(1, 20), st.floats(0.01, 0.1), st.integers(0, 100))
def test_clustering_keeps_centres_apart_and_predicts_new_rows(n_clusters, noise, seed):
    data = Clusters(200, n_clusters, noise, skew=0.2, seed=seed)
    members = cluster(data.train.astype(np.float32), np.random.default_rng(seed))
    truth = data.distances(data.train).argmin(axis=1)
    assert all(len(set(truth[row > 0])) == 1 for row in members)
    mixture = Mixture.from_counts(members @ data.train, members.sum(axis=1))
    score = logsumexp(mixture.log_densities(data.test) + mixture.log_shares, axis=1).mean()
    assert score > data.source_score - 1 - 2 * data.estimation_loss
