"""What is particular to BernoulliRBM2, and the faults of scikit-learn's BernoulliRBM."""

import inspect

import numpy as np
import pytest
from helpers import coin_flips, random_rbm, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, all_states, assert_drawn_from
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline

from skboltz import BernoulliRBM2


def converted(peer):
    weights = peer.components_, peer.intercept_visible_, peer.intercept_hidden_
    return BernoulliRBM2.from_weights(*weights)


def model_mean(model):
    return model.sample(3000, random_state=0).mean()


def test_conditionals_and_free_energy():
    model, X = random_rbm(), np.vstack([all_states(5), with_gaps(all_states(5))])
    oracle, H = Oracle.of(model), all_states(3)
    assert_allclose(model.transform(X), oracle.means(X)[:, 5:])
    given_hidden = np.hstack([np.full((8, 5), np.nan), H])
    assert_allclose(model.inverse_transform(H), oracle.means(given_hidden)[:, :5])
    assert_allclose(-model.free_energy(X), oracle.log_likelihood(X) + oracle.log_z)


def test_pseudo_log_likelihood():
    model, X = random_rbm(), np.vstack([all_states(5), with_gaps(all_states(5))])
    oracle = Oracle.of(model)
    without = [oracle.log_likelihood(np.where(np.arange(5) == i, np.nan, X)) for i in range(5)]
    expected = (oracle.log_likelihood(X) - without).sum(axis=0)
    assert_allclose(model.pseudo_log_likelihood(X), expected, atol=1e-12)


def test_gibbs_takes_one_true_step_and_converges_to_the_model():
    model, start = random_rbm(), np.array([1.0, 0, 0, 1, 1])
    oracle, starts = Oracle.of(model), np.tile(start, (8000, 1))
    hidden = oracle.joint(start).reshape(32, 8).sum(axis=0)
    one_step = hidden @ [oracle.visible([np.nan] * 5 + list(h)) for h in all_states(3)]
    assert_drawn_from(model.gibbs(starts), one_step)
    assert_drawn_from(model.gibbs(starts, n_steps=30), oracle.visible())
    assert (model.gibbs(starts) != model.gibbs(starts)).any()
    assert model.gibbs(start).shape == (5,)


def test_a_grey_row_scores_below_the_rows_it_stands_for():
    model, chances, X = random_rbm(), np.array([0.2, 0.5, 1, 0.9, 0]), all_states(5)
    shares = np.where(X, chances, 1 - chances).prod(axis=1)
    assert model.score([chances]) < shares @ model.score_samples(X)


@pytest.mark.parametrize("algorithm", ["pcd", "cd", "pt"])
@pytest.mark.parametrize("centering", [True, False])
def test_every_algorithm_learns(binary_digits, algorithm, centering):
    train, test = binary_digits
    model = BernoulliRBM2(14, algorithm=algorithm, centering=centering, n_iter=60, random_state=0)
    assert model.fit(train).score(test) > -21.5  # independent pixels score -25
    assert ("swap_rate" in model.history_[-1]) == (algorithm == "pt")


def test_sparsity_sets_the_activity(binary_digits):
    for target in (0.05, 0.4):
        model = BernoulliRBM2(64, sparsity=target, random_state=0)
        assert model.fit_transform(binary_digits[0]).mean() == pytest.approx(target, rel=0.2)


def test_it_takes_the_arguments_and_weights_of_bernoulli_rbm(binary_digits):
    assert set(inspect.signature(BernoulliRBM).parameters) <= set(BernoulliRBM2().get_params())
    train, test = binary_digits
    peer = BernoulliRBM(12, n_iter=2, random_state=0).fit(train)
    model = converted(peer)
    assert_array_equal(model.components_, peer.components_)
    assert not np.shares_memory(model.components_, peer.components_)
    assert_allclose(model.transform(test), peer.transform(test))
    assert model.score(test) < model.set_params(warm_start=True, n_iter=30).fit(train).score(test)


@pytest.mark.parametrize("learning_rate", [0.001, 0.01, 0.1])
@pytest.mark.parametrize("n_iter", [1, 20])
def test_swapping_the_class_loses_no_likelihood(binary_digits, learning_rate, n_iter):
    train, test = binary_digits
    options = {"learning_rate": learning_rate, "batch_size": 10, "n_iter": n_iter}
    peer = BernoulliRBM(16, random_state=0, **options).fit(train)
    model = BernoulliRBM2(16, random_state=0, **options).fit(train)
    assert model.score(test) >= converted(peer).score(test)


def test_bad_given_weights_are_refused():
    with pytest.raises(ValueError, match=r"intercept_hidden_ must have shape \(2,\)"):
        BernoulliRBM2.from_weights(np.ones((2, 3)), np.ones(3), np.ones(3))
    with pytest.raises(ValueError, match="finite"):
        BernoulliRBM2.from_weights(np.ones((2, 3)), np.ones(3), [0, np.nan])


def test_a_bare_grid_search_prefers_the_better_model(binary_digits):
    search = GridSearchCV(BernoulliRBM2(n_iter=30, random_state=0), {"n_components": [1, 30]}, cv=2)
    assert search.fit(binary_digits[0]).best_params_ == {"n_components": 30}


def test_a_last_batch_of_one_row_does_no_harm():
    model = BernoulliRBM2(batch_size=100, n_iter=50, random_state=0).fit(coin_flips(101, 12, 0.3))
    assert model_mean(model) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("chunk_size", [1, 7, 100, 1000])
def test_partial_fit_on_chunks_of_any_size(chunk_size):
    model, X = BernoulliRBM2(batch_size=10, random_state=0), coin_flips(1000, 12, 0.3)
    for start in range(0, len(X), chunk_size):
        model.partial_fit(X[start : start + chunk_size])
    assert model_mean(model) == pytest.approx(0.3, abs=0.03)


def test_rows_sorted_by_class_do_as_well_as_shuffled_rows(digits, binary_digits):
    train, test = binary_digits
    by_class = train[np.argsort(digits[1][: len(train)])]
    model = BernoulliRBM2(16, n_iter=100, random_state=0)
    assert model.fit(by_class).score(test) == pytest.approx(model.fit(train).score(test), abs=0.2)


def test_raw_digits_do_as_well_as_scaled_ones(digits):
    X, y = digits
    pipeline = make_pipeline(
        BernoulliRBM2(100, n_iter=60, random_state=0), LogisticRegression(C=100, max_iter=2000)
    )
    raw, scaled = (pipeline.fit(Z[:1300], y[:1300]).score(Z[1300:], y[1300:]) for Z in (X, X / 16))
    assert raw > 0.95
    assert raw == pytest.approx(scaled, abs=0.015)


def test_clusters_planted_in_wide_sparse_data_are_recovered(rng):
    labels = rng.integers(5, size=1000)
    own_columns = np.arange(2000) // 400 == labels[:, None]
    X = sparse.csr_array(rng.random((1000, 2000)) < np.where(own_columns, 0.021, 0.001))
    features = BernoulliRBM2(32, n_iter=40, random_state=0).fit_transform(X)
    assert (
        adjusted_rand_score(labels, KMeans(5, n_init=5, random_state=0).fit_predict(features)) > 0.9
    )


def test_features_have_the_names_that_bernoulli_rbm_gives_them(binary_digits):
    peer = BernoulliRBM(25, n_iter=1).fit(binary_digits[0])
    assert_array_equal(converted(peer).get_feature_names_out(), peer.get_feature_names_out())


def test_a_row_has_one_score(binary_digits):
    train, test = binary_digits
    model = BernoulliRBM2(40, n_iter=5, random_state=0).fit(train)
    for method in (model.score_samples, model.pseudo_log_likelihood):
        assert_allclose(method(np.tile(test[0], (50, 1))), method(test)[0])
