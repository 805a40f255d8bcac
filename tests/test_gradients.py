"""Each gradient rule, on average, against the enumerated gradient of the log-likelihood."""

import numpy as np
import pytest
from helpers import coin_flips, random_rbm, with_gaps
from numpy.testing import assert_allclose
from oracle import Oracle

from skboltz._shards import Team
from skboltz._training.binary import BinaryLearner, Prior
from skboltz._training.optimizer import Optimizer
from skboltz._training.rules import Gradient


def mean_gradient(model, X, rng, n_steps=20):
    network = model._network(np.float32)
    rule, batch = model._rule(network, 4000), np.tile(X, (4000 // len(X), 1)).astype(np.float32)
    with Team(1) as team:
        steps = [rule.gradient(network, batch, rng, team) for _ in range(n_steps + 5)][5:]
    weights = np.mean([step.left.T @ step.right for step in steps], axis=0)
    return weights, np.mean([step.biases for step in steps], axis=0)


@pytest.mark.parametrize("gap_share", [0, 0.4])
@pytest.mark.parametrize(("algorithm", "n_sweeps"), [("pcd", 1), ("pcd", 3), ("pt", 1), ("cd", 20)])
def test_expected_rbm_gradient(rng, algorithm, n_sweeps, gap_share):
    model = random_rbm().set_params(algorithm=algorithm, n_gibbs_steps=n_sweeps, n_chains=4000)
    X = with_gaps(coin_flips(8, 5), gap_share)
    weights, biases = mean_gradient(model, X, rng)
    exact = Oracle.of(model).gradient(X)
    assert np.abs(exact).max() > 0.1
    assert_allclose(weights, exact[:5, 5:], atol=0.01)
    assert_allclose(biases, exact.diagonal(), atol=0.01)


@pytest.mark.parametrize("shape", [(5, 3), (37, 70), (700, 400)])
def test_a_step_is_the_step_of_the_centred_model(rng, shape):
    n_visible, n_hidden = shape
    network = random_rbm(*shape, scale=0.1)._network(np.float32)
    network.prepare_sampling()
    states = coin_flips(20, n_visible + n_hidden).astype(np.float32)
    shares = np.repeat(np.float32([0.1, -0.1]), 10)[:, None]
    pull = (shares * states).sum(axis=0)
    gradient = Gradient(states[:, :n_visible], shares * states[:, n_visible:], pull, network.means)
    weights, biases = network.weights.copy(), network.biases.copy()

    # An optimiser that has long seen gradients of size 1 takes plain gradient steps.
    optimizer = Optimizer({"n_steps": 10**9}, memory=1 - 1e-7)
    optimizer.moments("weights", weights.size)[0][:] = 1
    optimizer.begin_step(0.5)
    with Team(1) as team:
        learner = BinaryLearner(network, None, None, optimizer, Prior(0.2, 0.01), True, {}, team)
        learner._step_weights(gradient)

    visible, hidden = np.split(states - network.means, [n_visible], axis=1)
    change = 0.5 * (visible.T @ (shares * hidden) - 0.2 * weights - 0.01 * np.sign(weights))
    visible_means, hidden_means = np.split(network.means, [n_visible])
    shift = np.r_[change @ hidden_means, visible_means @ change]
    assert_allclose(network.weights, weights + change, atol=1e-5)
    assert_allclose(network.biases, biases - shift, atol=1e-4)
    assert_allclose(network.mirror, network.weights.T)
