"""The ratings network's conditionals and gradients, against enumeration and finite differences."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import all_states, slopes
from scipy import sparse
from scipy.special import expit, log_softmax, logsumexp, softmax

from skboltz._kernels.noise import uniforms
from skboltz._random import chain_keys
from skboltz.recommend.matrix import Ratings
from skboltz.recommend.network import RatingsNetwork
from skboltz.recommend.rules import ContrastiveDivergence, ItemPrediction, RatingPrediction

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
        total = total + (HIDDEN - 0.5) @ (network.input_basis[level] @ vectors[item])
        total += 0 if level == WITHHELD else network.level_biases[level, item]
    return total


def log_likelihood(network, row):
    options = [[WITHHELD] if level == WITHHELD else range(N_LEVELS) for level in row.values()]
    others = [
        log_weights(network, dict(zip(row, other, strict=True))) for other in product(*options)
    ]
    return logsumexp(log_weights(network, row)) - logsumexp(others)


def assert_is_gradient(gradient, objective, network, atol, n_copies=1):
    weights = sum(
        sparse.csr_array(selection[::-1], (len(vectors), len(network.weights))).T
        @ vectors.astype(float)
        for selection, vectors in gradient.factors
    )
    found = {"weights": weights, **gradient.dense}
    assert set(found) == {k for k, v in network._asdict().items() if np.ndim(v)} - {"input_basis"}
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
    chances = network.probabilities(asked, network.output_codes(HIDDEN - 0.5))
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


def masked_rows(keys, share, dropout):
    """Each row's given ratings, targets and surviving hidden units: the draws that a rule makes."""
    draws = (
        uniforms(keys, N_ITEMS),
        uniforms(keys, N_HIDDEN) if dropout else np.ones((len(keys), 1)),
    )
    rows = []
    for row, split, units in zip(ROWS * (len(keys) // 2), *draws, strict=True):
        given = {item: row[item] for item, draw in zip(row, split, strict=False) if draw < share}
        rows.append((given, {i: k for i, k in row.items() if i not in given}, units > dropout))
    return rows


def item_fields(network, given, survives, share, dropout):
    """W_ib . (h - 1/2) for every item and vector, from the formulas in the docstrings."""
    vectors = network.weights.reshape(N_ITEMS, -1, network.weights.shape[1])
    vectors = vectors if network.projection is None else vectors @ network.projection
    total = sum(network.input_basis[level] @ vectors[item] for item, level in given.items())
    scale = ((len(given) / share + 5) / 105) ** -network.damping / share
    hidden = expit(network.hidden_biases + scale * total)
    return vectors @ ((hidden - 0.5) * survives / (1 - dropout))


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_rating_prediction_gradient(kind, dropout, rng):
    network, keys = make_network(*kind, damping=0.1), chain_keys(rng, 16)
    rows = masked_rows(keys.copy(), 0.4, dropout)
    basis = VALUES[:, None] if kind[0] == "ordinal" else np.eye(N_LEVELS)

    def predictions():
        for given, targets, survives in rows:
            fields = item_fields(network, given, survives, 0.4, dropout)[:, : basis.shape[1]]
            log_p = log_softmax(network.level_biases + basis @ fields.T, axis=0)
            yield from ((log_p[:, i], k) for i, k in targets.items() if k != WITHHELD)

    rule = RatingPrediction(0.4, dropout, VALUES)
    gradient = rule(network, as_ratings(ROWS), np.tile([0, 1], 8), keys, 0.0)
    assert_is_gradient(gradient, lambda: sum(p[k] for p, k in predictions()), network, 1e-5)
    errors = [(VALUES @ np.exp(log_p) - VALUES[k]) ** 2 for log_p, k in predictions()]
    assert_allclose([gradient.loss, gradient.n_targets], [sum(errors), len(errors)], rtol=1e-5)


@pytest.mark.parametrize("inclusion", [[1, 1, 1, 1], [0.9, 0.7, 0.8, 0.6], [0.9, 0.5, 1e-6, 0.6]])
def test_item_prediction_gradient(rng, inclusion):
    network, keys = make_network("softmax", True, None, damping=0.1), chain_keys(rng, 16)
    network = network._replace(level_biases=network.level_biases[:1])
    relevance, inclusion, copy = np.array([0, 1, 0.5, 0]), np.array(inclusion, float), keys.copy()
    rows = masked_rows(copy, 0.4, 0.3)
    sampled = np.flatnonzero(uniforms(copy[:1], N_ITEMS)[0] < inclusion)
    assert {0, 2} & set(sampled)  # the items that a row has not rated

    def objective():
        total = 0
        for given, targets, survives in rows:
            z = network.level_biases[0] + item_fields(network, given, survives, 0.4, 0.3)[:, 0]
            negatives = [z[i] - np.log(inclusion[i]) for i in sampled if i not in given | targets]
            for item, level in targets.items():
                total += relevance[level] * (z[item] - logsumexp([*z[list(targets)], *negatives]))
        return total

    rule = ItemPrediction(0.4, 0.3, relevance, inclusion)
    gradient = rule(network, as_ratings(ROWS), np.tile([0, 1], 8), keys, 0.0)
    assert_is_gradient(gradient, objective, network, 1e-5)
    assert gradient.loss == pytest.approx(-objective(), rel=1e-5)
