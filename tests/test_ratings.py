from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from helpers import tastes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax

from skboltz import RatingsRBM
from skboltz._parallel.shards import balanced_slices
from skboltz.recommend.learner import RatingsLearner
from skboltz.recommend.matrix import Ratings

X, NEW_USERS = np.split(tastes(500), [400])


def rbm(**options):
    return RatingsRBM(**{"n_components": 16, "n_iter": 5, "random_state": 0, **options})


@pytest.fixture(scope="module")
def model():
    return rbm(n_iter=20).fit(X)


@pytest.mark.parametrize("algorithm", ["multi_prediction", "cd"])
@pytest.mark.parametrize("visible", ["ordinal", "softmax"])
@pytest.mark.parametrize("conditional", [True, False])
@pytest.mark.parametrize("rank", [None, 6])
def test_every_combination_predicts_new_users(algorithm, visible, conditional, rank):
    model = rbm(algorithm=algorithm, visible=visible, conditional=conditional, rank=rank, n_iter=30)
    train, test = np.split(tastes(1600), [1500])
    assert -model.fit(train).score(test) < 0.8 * test[test > 0].std()
    assert model.components_.shape[2] == (rank or 16)


def test_the_documented_formulas(model):
    row = NEW_USERS[0]
    items = np.flatnonzero(row)
    weights = np.einsum("kb,ibj->ikj", model.basis_[:-1], model.components_)
    scale = ((len(items) + 5) / 105) ** -0.75
    hidden = expit(
        model.intercept_hidden_ + scale * weights[items, row[items].astype(int) - 1].sum(0)
    )
    chances = softmax(model.intercept_visible_.T + weights @ (hidden - 0.5), axis=1)
    assert_allclose(model.transform([row])[0], hidden, atol=1e-5)
    assert_allclose(model.predict_ratings([row], distribution=True)[0], chances, atol=1e-5)
    assert_allclose(model.predict_ratings([row])[0], chances @ model.levels_, atol=1e-5)


@pytest.mark.parametrize("distribution", [False, True])
def test_pairs_agree_with_the_full_matrix(model, rng, distribution):
    pairs = rng.integers(NEW_USERS.shape, size=(300, 2))
    full = model.predict_ratings(NEW_USERS, distribution=distribution)
    some = model.predict_ratings(NEW_USERS, pairs, distribution=distribution)
    assert_allclose(some, full[tuple(pairs.T)], atol=1e-5)
    assert len(model.predict_ratings(NEW_USERS, [], distribution=distribution)) == 0


@pytest.mark.parametrize("options", [{}, {"rank": 4}, {"algorithm": "cd", "visible": "softmax"}])
def test_scores_leave_each_rating_out(options):
    model, row = rbm(**options).fit(X), NEW_USERS[0]
    items = np.flatnonzero(row)
    others, pairs = np.where(np.eye(len(row))[items], 0, row), np.c_[np.arange(len(items)), items]
    chances = model.predict_ratings(others, pairs, distribution=True)
    expected = np.log(chances[pairs[:, 0], row[items].astype(int) - 1]).sum()
    assert_allclose(model.score_samples([row, 0 * row]), [expected, 0], rtol=1e-4)
    rmse = np.sqrt(np.mean((chances @ model.levels_ - row[items]) ** 2))
    assert model.score([row]) == pytest.approx(-rmse, rel=1e-4)


def repeated_coo(X):
    rows, columns = np.tile(np.nonzero(X), 2)
    return sparse.coo_array((np.r_[6 - X[X > 0], X[X > 0]], (rows, columns)), X.shape)


@pytest.mark.parametrize(
    "container",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.lil_array,
        repeated_coo,
        lambda X: sparse.bsr_array(X, blocksize=(2, 2)),
        lambda X: X.astype(np.uint8),
        lambda X: np.where(X > 0, X, np.nan),
        lambda X: pd.DataFrame(X).replace(0, np.nan).astype("Int64"),
    ],
)
def test_any_container_gives_the_same_model(container):
    assert_array_equal(rbm().fit_transform(container(X)), rbm().fit_transform(X))


def test_users_without_ratings_change_nothing():
    padded = np.insert(X, [0, 7, 400], 0, axis=0)
    assert_array_equal(rbm().fit(padded).components_, rbm().fit(X).components_)


@pytest.mark.parametrize(("slope", "shift"), [(0.5, 0), (1, -3), (20, -19), (1, -10)])
def test_any_scale_gives_the_same_predictions(model, slope, shift):
    scaled = np.where(X > 0, slope * X + shift, np.nan)
    predictions = rbm(n_iter=20).fit(scaled).predict_ratings(scaled)
    assert_allclose((predictions - shift) / slope, model.predict_ratings(X), atol=1e-3)


def test_a_continuous_scale_is_binned_and_too_many_levels_are_refused(rng):
    train, test = (np.where(Z > 0, Z + rng.uniform(-0.5, 0.5, Z.shape), 0) for Z in (X, NEW_USERS))
    model = rbm(n_iter=20).fit(train).partial_fit(train + 0.01 * (X > 0))
    assert len(model.levels_) == 16
    assert -model.score(test) < 0.8 * test[test > 0].std()
    with pytest.raises(ValueError, match="levels must be 2 to 255"):
        rbm(levels=range(1000)).fit(X)


def test_what_zero_means_is_settled_in_fit():
    stored = sparse.csr_array(X)
    stored.data -= 1
    with pytest.raises(ValueError, match=r"list 0 in `levels`.*eliminate_zeros"):
        rbm().fit(stored)
    with_zero, without = rbm(levels=range(5)).fit(stored), rbm(levels=[1, 2, 3, 4]).fit(stored)
    zeros = np.zeros((1, 40))
    assert with_zero.score_samples(zeros) < 0
    assert without.score_samples(zeros) == 0
    assert_array_equal(without.transform(stored), without.transform(stored.toarray()))


def test_withheld_ratings_inform_a_conditional_model_only(rng):
    withheld = (rng.random(X.shape) < 0.2) & (X == 0)
    for conditional in (True, False):
        for algorithm in ("multi_prediction", "cd"):
            model = rbm(conditional=conditional, algorithm=algorithm)
            plain = model.fit_transform(X)
            assert np.allclose(model.transform(X, withheld=withheld), plain) != conditional
            assert_array_equal(model.transform(X, withheld=X > 0), plain)
            assert np.allclose(model.fit(X, withheld=withheld).transform(X), plain) != conditional
            assert np.isfinite(model.score(X, withheld=sparse.csr_array(withheld)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X > 0, "BernoulliRBM2"),
        (np.c_[np.argwhere(X), X[X > 0]], "RBMRecommender for a table"),
        (pd.DataFrame({"userId": [1, 2], "movieId": [1, 1], "rating": [3, 4]}), "RBMRecommender"),
        ([["ann", "Alien", 3], ["bo", "Alien", 4]], "RBMRecommender"),
        (np.where(X == 5, np.inf, X), "infinity"),
    ],
)
def test_mistaken_input_points_the_way(data, message):
    with pytest.raises(ValueError, match=message):
        rbm().fit(data)


def test_bad_queries(model):
    for pairs in ([[0, 40]], [[-1, 0]], [[0.5, 1]], [1, 2]):
        with pytest.raises(ValueError, match=r"^pairs"):
            model.predict_ratings(X, pairs)
    with pytest.raises(ValueError, match="Pass `pairs`"):
        model.predict_ratings(sparse.csr_array((6_000_000, 40)), distribution=True)
    with pytest.raises(ValueError, match="withheld must have the shape"):
        model.transform(X, withheld=X[:3])
    with pytest.warns(UserWarning, match="from 20 to 100"):
        model.transform(20 * X)


def test_partial_fit_learns_and_keeps_its_levels():
    model = rbm()
    for chunk in np.split(X, 8) * 20:
        model.partial_fit(chunk)
    assert -model.score(NEW_USERS) < 0.8 * NEW_USERS[NEW_USERS > 0].std()
    with pytest.raises(ValueError, match=r"2\.5 is not one of the model's levels"):
        model.partial_fit(np.where(X == 2, 2.5, X))


@pytest.mark.parametrize("rank", [None, 32])
def test_early_stopping_restores_the_best_epoch(monkeypatch, rank):
    epochs, report = [], RatingsLearner.report
    monkeypatch.setattr(
        RatingsLearner,
        "report",
        lambda self: (epochs.append(deepcopy(self.network)), report(self))[1],
    )
    model = rbm(
        n_components=64, n_iter=400, alpha=0, dropout=0, early_stopping=True, n_iter_no_change=9
    ).set_params(rank=rank)
    losses = [entry["validation_loss"] for entry in model.fit(X[:60]).history_]
    assert model.n_iter_ == np.argmin(losses) + 10 < 400
    best = epochs[np.argmin(losses)]
    assert (best.item_vectors != epochs[-1].item_vectors).any()
    assert_array_equal(model.components_, best.item_vectors)
    assert_array_equal(model.projection_, best.projection)
    assert_array_equal(model.intercept_hidden_, best.hidden_biases)
    assert_array_equal(model.intercept_visible_, best.level_biases)


@pytest.mark.parametrize("algorithm", ["multi_prediction", "cd"])
def test_the_model_does_not_depend_on_threads(monkeypatch, algorithm):
    monkeypatch.setattr("skboltz._parallel.shards._HELPER_DELAY", -1)
    monkeypatch.setattr("skboltz.recommend.learner._RATINGS_PER_SHARD", 100)
    models = [rbm(algorithm=algorithm, rank=8, n_jobs=n).fit(X) for n in (1, 2, 5)]
    for other in models[1:]:
        assert_array_equal(other.components_, models[0].components_)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=80), st.integers(1, 300))
def test_shards_are_balanced_by_ratings(sizes, capacity):
    shards = [sizes[shard] for shard in balanced_slices(np.array(sizes), capacity)]
    assert [size for shard in shards for size in shard] == sizes
    assert max(map(sum, shards)) <= capacity + max(sizes)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.integers(0, 9)), max_size=40))
def test_the_last_of_repeated_pairs_counts(triples):
    ratings = Ratings.from_triples(*np.array(triples, int).reshape(-1, 3).T, (5, 4))
    expected = sorted({(row, item): level for row, item, level in triples}.items())
    pairs = zip(ratings.rows(), ratings.items, strict=True)
    assert list(zip(pairs, ratings.levels, strict=True)) == expected


def test_items_that_nobody_rated_follow_the_user_s_other_ratings():
    X = np.random.default_rng(0).integers(6, size=(60, 30))
    X[:, :2] = 0
    model = RatingsRBM(16, n_iter=2, random_state=0).fit(X)
    assert_array_equal(*model.components_[:2])
    harsh, generous = model.predict_ratings(np.outer([1, 5], np.arange(30) >= 2))[:, 0]
    assert harsh + 0.5 < generous
