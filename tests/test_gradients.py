"""Each gradient rule, on average, against the enumerated gradient of the log-likelihood."""

import numpy as np
import pytest
from helpers import coin_flips, random_dbm, random_machine, random_rbm, with_gaps
from numpy.testing import assert_allclose
from oracle import Oracle, slopes

from skboltz._parallel.shards import Team
from skboltz._training.binary import BinaryLearner, Penalty
from skboltz._training.deep import MultiPrediction
from skboltz._training.optimizer import Optimizer
from skboltz._training.rules import Gradient
from skboltz._training.state import TrainingState


def mean_gradient(model, X, rng, n_steps=20):
    network = model._network(np.float32)
    model._constrain(network)
    rule, batch = (
        model.set_params(n_chains=4000)._rule(network),
        np.tile(X, (4000 // len(X), 1)).astype(np.float32),
    )
    with Team(1) as team:
        rule.review(network, lambda n_rows, rng: batch[:n_rows], 0, rng, team)
        steps = [rule.gradient(network, batch, rng, team) for _ in range(n_steps + 5)][5:]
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


@pytest.mark.parametrize("sizes", [(5, 4), (5, 4, 3), (5, 3, 2, 2)])
def test_multi_prediction_matches_finite_differences(sizes):
    network, X = random_dbm(sizes)._network(float), with_gaps(coin_flips(6, 5), 0.15)
    targets = (coin_flips(6, 5, seed=2) > 0) & ~np.isnan(X)

    def objective():
        states, free = network.start(np.where(targets, np.nan, X))
        network.mean_field(states, free, 4, 0.0)  # three sweeps, then the odd layers once more
        guess, truth = states[:, :5][targets], X[targets]
        return np.log(np.where(truth, guess, 1 - guess)).sum() / len(X)

    gradient = MultiPrediction(3, {}).backpropagate(network, X, targets, len(X))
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
        learner = BinaryLearner(network, None, None, optimizer, Penalty(0.2, 0.01), True, {}, team)
        learner._follow(gradient)

    visible, hidden = np.split(states - network.means, [n_visible], axis=1)
    change = 0.5 * (visible.T * shares @ hidden - 0.2 * weights - 0.01 * np.sign(weights))
    visible_means, hidden_means = np.split(network.means, [n_visible])
    shift = np.r_[change @ hidden_means, visible_means @ change]
    assert_allclose(network.weights, weights + change, atol=1e-5)
    assert_allclose(network.biases, biases - shift + 0.5 * pull, atol=1e-4)
    assert_allclose(network.mirror[:, :n_visible], network.weights.T)
