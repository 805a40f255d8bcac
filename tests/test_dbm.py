from itertools import count

import numpy as np
import pytest
from helpers import coin_flips, random_dbm, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, all_states

from skboltz import BernoulliRBM2, DeepBoltzmannMachine
from skboltz._training.deep import MultiPrediction

pytestmark = pytest.mark.usefixtures("one_thread")
X = all_states(5)
depths = pytest.mark.parametrize("sizes", [(5, 4, 3), (5, 3, 2, 2)])


@depths
def test_each_choice_of_features(sizes):
    model = random_dbm(sizes)
    layers = np.split(Oracle.of(model).means(X), np.cumsum(sizes)[:-1], axis=1)
    for choice, expected in [("all", np.hstack(layers[1:])), ("top", layers[-1]), (1, layers[1])]:
        assert_allclose(model.set_params(output_layer=choice).transform(X), expected)
        assert len(model.get_feature_names_out()) == expected.shape[1]
    with pytest.raises(ValueError, match="output_layer must be at most"):
        model.set_params(output_layer=9).transform(X)


@depths
def test_inverse_transform(sizes):
    for choice, scale, atol in [(1, 1.0, 1e-12), (len(sizes) - 1, 0.3, 0.01)]:
        model, H = random_dbm(sizes, scale, output_layer=choice), all_states(sizes[choice])
        known = np.c_[np.full((len(H), sum(sizes[:choice])), np.nan), H]
        assert_allclose(model.inverse_transform(H), Oracle.of(model).means(known)[:, :5], atol=atol)


@depths
@pytest.mark.usefixtures("approximate")
def test_mean_field_is_exact_without_upper_weights(sizes):
    model = random_dbm(sizes)
    for coef in model.coefs_[1:]:
        coef[:] = 0
    oracle = Oracle.of(model)
    assert_allclose(model.transform(X), oracle.means(X)[:, 5:], atol=1e-3)
    assert_allclose(model.score_samples(X), oracle.log_likelihood(X), atol=1e-5)


@depths
@pytest.mark.usefixtures("approximate")
def test_importance_sampling_tightens_the_bound(sizes):
    model, rows = random_dbm(sizes, scale=1.5), with_gaps(X, 0.1)
    exact = Oracle.of(model).log_likelihood(rows)
    tighter = model.score_samples(rows, n_importance_samples=5000)
    assert np.abs(exact - tighter).mean() < 0.3 * (exact - model.score_samples(rows)).mean()
    assert_allclose(model.score_samples(rows[::-1], n_importance_samples=5000)[::-1], tighter)


def test_one_hidden_layer_is_the_rbm():
    data, options = coin_flips(300, 30), {"n_iter": 4, "random_state": 0}
    dbm, rbm = (
        DeepBoltzmannMachine((7,), **options).fit(data),
        BernoulliRBM2(7, **options).fit(data),
    )
    assert_array_equal(dbm.coefs_[0], rbm.components_.T)
    assert_allclose(dbm.transform(data), rbm.transform(data))
    assert_allclose(dbm.score_samples(data), rbm.score_samples(data))


@pytest.mark.parametrize("sizes", [(14, 6), (10, 6, 4)])
@pytest.mark.parametrize(
    "route",
    [
        {},
        {"pretrain": True},
        {"pretrain": True, "centering": False},
        {"pretrain": True, "centering": False, "posterior_sampling": 0},
        {"algorithm": "pt"},
        {"algorithm": "multi_prediction"},
    ],
    ids=str,
)
def test_each_route_beats_its_starting_point(binary_digits, sizes, route, monkeypatch):
    train, test = binary_digits

    def quality():
        model = DeepBoltzmannMachine(sizes, n_iter=60, random_state=0, **route).fit(train)
        if model.algorithm != "multi_prediction":
            return model.score(test)
        return -np.sum((model.complete(with_gaps(test)) - test) ** 2, axis=1).mean()

    trained = quality()
    monkeypatch.setattr("skboltz._estimator.base.train", lambda *arguments: None)
    assert trained > quality() + 0.3


def test_pretraining_alone_learns_and_tolerates_gaps(binary_digits, monkeypatch):
    train, test = binary_digits
    monkeypatch.setattr("skboltz._estimator.base.train", lambda *arguments: None)
    stacked, random = (
        DeepBoltzmannMachine((14, 8, 4), n_iter=200, pretrain=pretrain, random_state=0).fit(
            with_gaps(train, 0.1)
        )
        for pretrain in (True, False)
    )
    assert stacked.score(test) > random.score(test) + 2
    assert min(coef.std() for coef in stacked.coefs_) > 0.05


def test_history_shows_a_dead_layer(binary_digits):
    model = DeepBoltzmannMachine((20, 6), n_iter=80, random_state=0).fit(binary_digits[0])
    assert model.history_[-1]["in_use_2"] > 0.8
    model.coefs_[1][:] = 0
    last = (
        model.set_params(warm_start=True, n_iter=1, learning_rate=1e-9)
        .fit(binary_digits[0])
        .history_[-1]
    )
    assert (last["in_use_1"] > 0.8, last["in_use_2"]) == (True, 0)


@pytest.mark.parametrize(("seed", "n_iter"), [(0, "auto"), (1, "auto"), (2, 700)])
def test_every_layer_stays_in_use(binary_digits, seed, n_iter):
    train, test = binary_digits
    model = DeepBoltzmannMachine((64, 32, 16), n_iter=n_iter, random_state=seed).fit(train)
    layers = np.split(model.transform(test).std(axis=0) > 0.05, [64, 96])
    assert min(layer.mean() for layer in layers) >= 0.7
    assert model.score(test) > -17


def test_small_chunks_keep_the_top_layer_in_use(binary_digits):
    train, test = binary_digits
    model = DeepBoltzmannMachine((64, 32, 16), output_layer="top", random_state=1)
    for chunk in np.split(np.tile(train, (2, 1)), 350):
        model.partial_fit(chunk)
    assert np.mean(model.transform(test).std(axis=0) > 0.05) >= 0.7


@pytest.mark.parametrize(("algorithm", "rate"), [("pcd", 0.01), ("multi_prediction", 0.006)])
def test_the_automatic_rate_is_as_documented(binary_digits, algorithm, rate):
    model = DeepBoltzmannMachine((200, 16), algorithm=algorithm, n_iter=1, random_state=0)
    automatic = model.fit(binary_digits[0]).coefs_[0]
    explicit = model.set_params(learning_rate=rate).fit(binary_digits[0]).coefs_[0]
    assert np.allclose(automatic, explicit)


@pytest.mark.parametrize("algorithm", ["pcd", "multi_prediction"])
def test_classifying_by_completing_labels(digits, binary_digits, algorithm):
    (train, test), labels = binary_digits, np.split(digits[1], [1400])
    model = DeepBoltzmannMachine((64, 16), algorithm=algorithm, n_iter=100, random_state=0)
    model.fit(np.c_[train, np.eye(10)[labels[0]]])
    asked = np.c_[with_gaps(test, 0.2), np.full((len(test), 10), np.nan)]
    assert np.mean(model.complete(asked)[:, 64:].argmax(axis=1) == labels[1]) > 0.8


def test_pretraining_a_single_layer(binary_digits):
    train, test = binary_digits
    models = (
        DeepBoltzmannMachine((8,), pretrain=p, n_iter=4, random_state=0) for p in (False, True)
    )
    plain, pretrained = (model.fit(train).score(test) for model in models)
    assert plain != pretrained > plain - 0.5


def fit_with_one_odd_gradient(monkeypatch, X, position, distort):
    """Forty steps of multi-prediction, of which one sees `distort(gradient)`."""
    backpropagate, calls = MultiPrediction.backpropagate, count(1)

    def distorted(*arguments, **options):
        gradient = backpropagate(*arguments, **options)
        return distort(gradient) if next(calls) == position else gradient

    model = DeepBoltzmannMachine((8, 4), algorithm="multi_prediction", n_iter=40, random_state=0)
    with monkeypatch.context() as patch:
        patch.setattr(MultiPrediction, "backpropagate", distorted)
        return model.fit(X[:60])


def test_an_exploding_gradient_does_no_more_than_a_large_one(binary_digits, monkeypatch):
    def weights_after(factor):
        def scale(gradient):
            return gradient._replace(
                shares=factor * gradient.shares, biases=factor * gradient.biases
            )

        return fit_with_one_odd_gradient(monkeypatch, binary_digits[0], 10, scale).coefs_[0]

    large = weights_after(5)
    assert np.abs(weights_after(500) - large).max() < 1e-4 < np.abs(weights_after(1) - large).max()


def test_the_start_of_mean_field_settles_with_the_weights(binary_digits, monkeypatch):
    def means_after(position, shift):
        def raise_activity(gradient):
            return gradient._replace(activity=gradient.activity + shift)

        model = fit_with_one_odd_gradient(monkeypatch, binary_digits[0], position, raise_activity)
        return model._training.means

    usual = means_after(1, 0)
    assert np.abs(means_after(40, 1) - usual).max() < np.abs(means_after(1, 1) - usual).max() / 10
