"""Each gradient rule, on average, against the enumerated gradient of the log-likelihood."""

import numpy as np
import pytest
from helpers import coin_flips, random_dbm, random_machine, random_rbm, with_gaps
from numpy.testing import assert_allclose
from oracle import Oracle, all_states, slopes
from scipy.special import expit

from skboltz._parallel.shards import Team
from skboltz._training.binary import BinaryLearner, Penalty
from skboltz._training.deep import MultiPrediction
from skboltz._training.gaps import GapChains
from skboltz._training.optimizer import Optimizer
from skboltz._training.rules import ContrastiveDivergence, Gradient
from skboltz._training.state import BinaryState, TrainingState


def mean_gradient(model, X, rng, n_steps=20):
    network = model._network(np.float32)
    model._constrain(network)
    rule, batch = (
        model.set_params(n_chains=4000)._rule(network),
        np.tile(X, (4000 // len(X), 1)).astype(np.float32),
    )
    gaps, steps = GapChains(rule.chains), []
    rule.review(network, lambda n_rows, rng: batch[:n_rows], 0, rng)
    for _ in range(n_steps + 5):
        rows = batch.copy()
        if rule.wants_whole_rows:
            gaps.fill(network, np.arange(len(rows)), rows, rng)
        steps.append(rule.gradient(network, rows, rng))
    del steps[:5]
    weights = np.mean([step.weights() for step in steps], axis=0)
    return weights, np.mean([step.biases for step in steps], axis=0)


@pytest.mark.parametrize("gap_share", [0, 0.4])
@pytest.mark.parametrize(("algorithm", "n_sweeps"), [("pcd", 1), ("pcd", 3), ("pt", 1), ("cd", 20)])
def test_expected_rbm_gradient(rng, algorithm, n_sweeps, gap_share):
    model = random_rbm().set_params(algorithm=algorithm, n_gibbs_steps=n_sweeps)
    X = with_gaps(coin_flips(8, 5), gap_share)
    weights, biases = mean_gradient(model, X, rng)
    exact = Oracle.of(model).gradient(X)
    assert np.abs(exact).max() > 0.1
    assert_allclose(weights, exact[:5, 5:], atol=0.01)
    assert_allclose(biases, exact.diagonal(), atol=0.01)


@pytest.mark.parametrize("gap_share", [0, 0.4])
@pytest.mark.parametrize("algorithm", ["pcd", "classic"])
def test_expected_machine_gradient(rng, algorithm, gap_share):
    model, X = (
        random_machine().set_params(algorithm=algorithm),
        with_gaps(coin_flips(8, 5), gap_share),
    )
    weights, biases = mean_gradient(model, X, rng)
    exact = Oracle.of(model).gradient(X)
    assert_allclose(weights, exact, atol=0.01)
    assert_allclose(biases, exact.diagonal(), atol=0.01)


@pytest.mark.parametrize("sizes", [(5, 3, 2), (5, 3, 2, 2)])
def test_expected_dbm_gradient_under_weak_couplings(rng, sizes):
    model, X = random_dbm(sizes, scale=0.25, posterior_sampling=1), coin_flips(8, 5)
    network, exact = model._network(float), Oracle.of(model).gradient(X)
    weights, biases = mean_gradient(model, X, rng)
    order = np.argsort(np.r_[tuple(network.layers)])
    exact = exact[order][:, order]
    assert_allclose(weights, exact[network.even, network.odd], atol=0.01)
    assert_allclose(biases, exact.diagonal(), atol=0.01)


def chances_of(states, means):
    """p(each state) under independent units, a row for each row of `means`."""
    return np.where(states, means[:, None], 1 - means[:, None]).prod(axis=2)


@pytest.mark.parametrize("gains", [(2, 1), (2, 2), (1, 2)])
def test_expected_gradient_of_a_doubled_rbm(rng, gains):
    model, X, V, H = random_rbm(), coin_flips(8, 5), all_states(5), all_states(3)

    def up(visible):
        return expit(gains[0] * (visible @ model.components_.T + model.intercept_hidden_))

    down = chances_of(V, expit(gains[1] * (H @ model.components_ + model.intercept_visible_)))
    shares = chances_of(H, up(X)).mean(axis=0) @ down @ chances_of(H, up(V)) @ down
    batch = np.tile(X, (10_000, 1)).astype(np.float32)
    gradient = ContrastiveDivergence(2, gains).gradient(model._network(np.float32), batch, rng)
    assert_allclose(gradient.weights(), X.T @ up(X) / 8 - V.T * shares @ up(V), atol=0.007)
    expected = np.r_[X.mean(axis=0) - shares @ V, up(X).mean(axis=0) - shares @ up(V)]
    assert_allclose(gradient.biases, expected, atol=0.007)


def test_the_mean_field_rule_contrasts_two_fixed_points(rng):
    model, X = random_machine(scale=0.3), coin_flips(8, 5)

    def fixed_point(states, first_free):
        states = states.copy()
        for _ in range(200):
            states[:, first_free:] = expit(states @ model.weights_ + model.biases_)[:, first_free:]
        return states

    clamped = fixed_point(np.c_[X, np.zeros((8, 3))], 5)
    free = fixed_point(clamped, 0)
    weights, biases = mean_gradient(
        model.set_params(algorithm="mean_field", n_gibbs_steps=30), X, rng, 1
    )
    assert_allclose(weights, (clamped.T @ clamped - free.T @ free) / 8, atol=1e-4)
    assert_allclose(biases, (clamped - free).mean(axis=0), atol=1e-4)


def test_posterior_sampling_mixes_the_variational_and_the_sampled_average(rng):
    model, X = (
        random_dbm(scale=1.5, posterior_sampling=0.5, n_mean_field_steps=40),
        coin_flips(8, 5),
    )
    (lower, upper), (_, first_bias, top_bias) = model.coefs_, model.intercepts_
    top, tops = np.tile(model._training.means[5:8], (8, 1)), all_states(3)
    for _ in range(200):
        first = expit(X @ lower + top @ upper.T + first_bias)
        top = expit(first @ upper + top_bias)
    responses = expit((X @ lower + first_bias)[:, None] + tops @ upper.T)
    sampled = np.einsum("rs,sk,rsj->kj", chances_of(tops, top), tops, responses) / 8
    variational, oracle = top.T @ first / 8, Oracle.of(model)
    free = ((oracle.states.T * oracle.joint()) @ oracle.states)[9:, 5:9]
    assert np.abs(sampled - variational).max() > 0.03
    assert_allclose(
        mean_gradient(model, X, rng)[0][5:], (sampled + variational) / 2 - free, atol=0.008
    )


@pytest.mark.parametrize("sizes", [(5, 4), (5, 4, 3), (5, 3, 2, 2)])
def test_multi_prediction_matches_finite_differences(sizes):
    network, X = random_dbm(sizes)._network(float), with_gaps(coin_flips(6, 5), 0.15)
    targets = (coin_flips(6, 5, seed=2) > 0) & ~np.isnan(X)

    def objective():
        states, free = network.start(np.where(targets, np.nan, X))
        network.mean_field(states, free, 4, 0.0)  # three sweeps, then the odd layers once more
        guess, truth = states[:, :5][targets], X[targets]
        return np.log(np.where(truth, guess, 1 - guess)).sum() / len(X)

    gradient = MultiPrediction(3, BinaryState()).backpropagate(network, X, targets, len(X))
    assert_allclose(gradient.weights(), slopes(objective, network.weights), atol=1e-7)
    assert_allclose(gradient.biases, slopes(objective, network.biases), atol=1e-7)


@pytest.mark.parametrize("sizes", [(5, 4, 3), (5, 3, 2, 2)])
def test_moving_the_offsets_leaves_the_distribution_alone(rng, sizes):
    model, X = (
        random_dbm(sizes, learning_rate=1e-12, warm_start=True, n_iter=20),
        coin_flips(200, 5),
    )
    before, offsets = Oracle.of(model).joint(), model._training.means.copy()
    assert_allclose(Oracle.of(model.fit(X)).joint(), before, rtol=1e-4)
    assert np.abs(model._training.means - offsets).max() > 0.05


@pytest.mark.parametrize("shape", [(5, 3), (37, 70), (700, 400)])
def test_a_step_is_the_step_of_the_centred_model(rng, shape):
    n_visible, n_hidden = shape
    network = random_rbm(*shape, scale=0.1)._network(np.float32)
    network.prepare_sampling()
    states = coin_flips(20, n_visible + n_hidden).astype(np.float32)
    shares = np.repeat(np.float32([0.1, -0.1]), 10)
    pull = shares @ states
    left, right = np.split(states, [n_visible], axis=1)
    gradient = Gradient(left, right, shares, pull.copy(), network.means)
    weights, biases = network.weights.copy(), network.biases.copy()

    # An optimiser that has long seen gradients of size 1 takes plain gradient steps.
    optimizer = Optimizer(TrainingState(n_steps=10**9), memory=1 - 1e-7)
    optimizer.squares("weights", weights.size)[:] = 1
    optimizer.squares("biases", biases.size)[:] = 1
    optimizer.begin_steps(optimizer.schedule([0.5]))
    with Team(1) as team:
        learner = BinaryLearner(
            network, None, ContrastiveDivergence(1), optimizer, Penalty(0.2, 0.01), True, {}, team
        )
        learner._follow(gradient)

    visible, hidden = np.split(states - network.means, [n_visible], axis=1)
    change = 0.5 * (visible.T * shares @ hidden - 0.2 * weights - 0.01 * np.sign(weights))
    visible_means, hidden_means = np.split(network.means, [n_visible])
    shift = np.r_[change @ hidden_means, visible_means @ change]
    assert_allclose(network.weights, weights + change, atol=1e-5)
    assert_allclose(network.biases, biases - shift + 0.5 * pull, atol=1e-4)
    assert_allclose(network.mirror[:, :n_visible], network.weights.T)
