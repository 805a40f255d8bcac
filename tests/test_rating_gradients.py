"""The ratings network's conditionals and gradients, against enumeration and finite differences."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import all_states, slopes
from scipy import sparse
from scipy.special import logsumexp, softmax

from skboltz._random import chain_keys
from skboltz.recommend.network import Ratings, RatingsNetwork
from skboltz.recommend.ranking import ChoicePrediction
from skboltz.recommend.rules import ContrastiveDivergence, MultiPrediction

N_ITEMS, N_LEVELS, N_HIDDEN, WITHHELD = 4, 3, 3, 3
VALUES = np.array([-1.0, 0.2, 1.3])
HIDDEN = all_states(N_HIDDEN)
ROWS = [{0: 2, 1: 0, 3: 1}, {1: 1, 2: WITHHELD, 3: 2}]


def make_network(visible, conditional, rank, damping=0.0, dtype=float):
    rng = np.random.default_rng(0)
    basis = VALUES[:, None] if visible == "ordinal" else np.eye(N_LEVELS)
    inputs = np.vstack([basis, 0 * basis[0]])
    inputs = np.c_[inputs, np.full(4, 1.5)] if conditional else inputs
    shapes = [
        (N_ITEMS * inputs.shape[1], rank or N_HIDDEN),
        (2, N_HIDDEN),
        N_HIDDEN,
        (N_LEVELS, N_ITEMS),
    ]
    weights, projection, *biases = (rng.normal(0, 0.6, shape).astype(dtype) for shape in shapes)
    return RatingsNetwork(
        weights, projection if rank else None, *biases, inputs.astype(dtype), damping
    )


def as_ratings(rows):
    items, levels = ([x for row in rows for x in part(row)] for part in (dict.keys, dict.values))
    indptr = np.cumsum([0, *map(len, rows)])
    return Ratings(indptr, np.array(items, np.uint32), np.array(levels, np.uint8))


def log_weights(network, row):
    """-E for each hidden state, straight from the definition."""
    vectors = network.weights.reshape(N_ITEMS, -1, network.weights.shape[1])
    vectors = vectors if network.projection is None else vectors @ network.projection
    total = HIDDEN @ network.hidden_biases
    for item, level in row.items():
        total = total + (HIDDEN - 0.5) @ (network.inputs[level] @ vectors[item])
        total += 0 if level == WITHHELD else network.level_biases[level, item]
    return total


def log_likelihood(network, row):
    options = [[WITHHELD] if level == WITHHELD else range(N_LEVELS) for level in row.values()]
    others = [
        log_weights(network, dict(zip(row, other, strict=True))) for other in product(*options)
    ]
    return logsumexp(log_weights(network, row)) - logsumexp(others)


def assert_is_gradient(gradient, objective, network, atol, n_copies=1):
    picks = sparse.csr_array(gradient.picks[::-1], (len(network.weights), len(gradient.vectors)))
    found = {"weights": picks @ gradient.vectors, **gradient.dense}
    assert set(found) == {k for k, v in vars(network).items() if np.ndim(v) and k != "inputs"}
    for name, total in found.items():
        expected = slopes(objective, getattr(network, name))
        assert np.abs(expected).max() > 2 * atol
        assert_allclose(total / n_copies, expected, atol=atol, err_msg=name)


@pytest.fixture(params=list(product(["ordinal", "softmax"], [False, True], [None, 2])), ids=str)
def kind(request):
    return request.param


def test_conditionals(kind):
    network = make_network(*kind)
    expected = [softmax(log_weights(network, row)) @ HIDDEN for row in ROWS]
    assert_allclose(network.infer(as_ratings(ROWS)), expected)
    asked = as_ratings([{2: 0}] * len(HIDDEN))
    chances = network.chances(asked.indptr, asked.items, network.output_codes(HIDDEN - 0.5))
    assert_allclose(
        chances, softmax([log_weights(network, {2: k}) for k in range(N_LEVELS)], axis=0)
    )


def test_contrastive_divergence_approaches_the_likelihood_gradient(kind, rng):
    exact, n_copies = make_network(*kind), 100_000
    rows = np.tile([0, 1], n_copies)
    rule, network = ContrastiveDivergence(VALUES, 15), make_network(*kind, dtype=np.float32)
    gradient = rule(network, as_ratings(ROWS), rows, chain_keys(rng, len(rows)), 0.99)
    assert_is_gradient(
        gradient, lambda: sum(log_likelihood(exact, row) for row in ROWS), exact, 0.007, n_copies
    )


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_multi_prediction_gradient(kind, dropout, rng, monkeypatch):
    network, ratings = make_network(*kind, damping=0.1), as_ratings(ROWS)
    rows, keys = np.tile([0, 1], 8), chain_keys(rng, 16)
    rule = MultiPrediction(VALUES, 0.5, dropout)

    def log_loss(self, chances, levels):
        return -np.log(chances[levels, np.arange(len(levels))]).sum()

    monkeypatch.setattr(MultiPrediction, "_squared_error", log_loss)

    def run():
        return rule(network, ratings, rows, keys.copy(), 0.0)

    assert_is_gradient(run(), lambda: -run().loss, network, 1e-5)


@pytest.mark.parametrize("inclusion", [1.0, 0.7])
def test_choice_gradient(rng, inclusion):
    network = make_network("softmax", True, None, damping=0.1)
    network.level_biases = network.level_biases[:1]
    ratings, rows, keys = as_ratings(ROWS), np.tile([0, 1], 8), chain_keys(rng, 16)
    rule = ChoicePrediction(np.array([0, 1, 1, 0.0]), np.full(N_ITEMS, inclusion), 0.5, 0.3)

    def run():
        return rule(network, ratings, rows, keys.copy(), 0.0)

    assert_is_gradient(run(), lambda: -run().loss, network, 1e-5)
