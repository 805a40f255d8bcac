import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import tastes
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import Pipeline

from skboltz import RatingsRBM, RBMRecommender
from skboltz.recommend.ranking import top_columns

MATRIX = tastes(300, 60)
X, X_TEST, Y, Y_TEST = train_test_split(np.argwhere(MATRIX), MATRIX[MATRIX > 0], random_state=0)


def recommender(n_iter=30, **options):
    return RBMRecommender(
        RatingsRBM(24, n_iter=n_iter), **{"ranking": False, "random_state": 0, **options}
    )


@pytest.fixture(scope="module")
def model():
    return recommender(ranking=True).fit(X, Y)


def test_both_is_no_worse_than_either(model):
    user, item = (recommender(orientation=side).fit(X, Y) for side in ("user", "item"))
    errors = [rmse(Y_TEST, fitted.predict(X_TEST)) for fitted in (model, user, item)]
    assert errors[0] <= min(errors[1:])
    assert max(errors) < 0.8 * Y_TEST.std()


def text(X):
    return [[f"u{user:03}", f"i{item:03}"] for user, item in X]


TABLES = {
    "floats": lambda X: X.astype(float),
    "past 2**53": lambda X: X + 2**62,
    "past 2**63": lambda X: X.astype(np.uint64) + np.uint64(2**63),
    "lists": text,
    "string array": lambda X: np.array(text(X)),
    "categorical": lambda X: pd.DataFrame(text(X), dtype="category"),
    "pandas, mixed": lambda X: pd.DataFrame({"u": X[:, 0] + 2**62, "i": X[:, 1] * 1.5, "t": "x"}),
    "nullable": lambda X: pd.DataFrame(X + 2**62, dtype="Int64"),
    "polars": lambda X: pl.DataFrame({"u": X[:, 0] + 2**62, "i": [row[1] for row in text(X)]}),
    "polars categorical": lambda X: pl.DataFrame(text(X), orient="row").cast(pl.Categorical),
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_any_kind_of_id_gives_the_same_results(model, table):
    other = recommender(ranking=True).fit(table(X), Y)
    assert_array_equal(other.predict(table(X_TEST)), model.predict(X_TEST))
    items = other.recommend(other.users_[:5].tolist())[0]
    assert_array_equal(items, other.items_[model.recommend(range(5))[0]])


def test_row_order_and_overwritten_ratings_change_nothing(model, rng):
    order = rng.permutation(len(X))
    other = recommender().fit(np.r_[X[:500], X[order]], np.r_[np.full(500, 9), Y[order]])
    assert_array_equal(other.predict(X_TEST), model.predict(X_TEST))


def test_held_out_ratings_do_not_leak(rng):
    def predictions(held_out_ratings):
        model = recommender(5).fit(np.c_[X, Y], Y, withheld=np.c_[X_TEST, held_out_ratings])
        return model.predict(np.c_[X_TEST, held_out_ratings])

    assert_array_equal(predictions(Y_TEST), predictions(rng.permutation(Y_TEST)))
    assert (predictions(Y_TEST) != recommender(5).fit(X, Y).predict(X_TEST)).any()


def test_a_continuous_scale_is_binned(rng):
    def stretch(y):
        return 100 * (y + rng.uniform(-0.5, 0.5, len(y))) - 300

    model, truth = recommender().fit(X, stretch(Y)), stretch(Y_TEST)
    assert len(model.levels_) == 16
    assert rmse(truth, model.predict(X_TEST)) < 0.75 * truth.std()


@pytest.mark.parametrize("orientation", ["user", "item", "both"])
@pytest.mark.parametrize("n_seen", [0, 3])
def test_history_serves_new_and_known_users_without_changing_the_model(orientation, n_seen):
    is_late = (X[:, 0] < 50) & (X[:, 1] >= 3 * n_seen)
    model = recommender(orientation=orientation, ranking=True).fit(X[~is_late], Y[~is_late])
    history, before = (X[is_late], Y[is_late]), pickle.dumps(model)
    errors = model.predict(X_TEST, history=history) - Y_TEST
    helped = X_TEST[:, 0] < 50
    assert np.sqrt(np.mean(errors[helped] ** 2)) < 0.8 * Y_TEST[helped].std()
    assert_allclose(errors[~helped], (model.predict(X_TEST) - Y_TEST)[~helped], atol=1e-6)
    assert not set(model.recommend(7, 20, history=history)[0][0]) & set(X[X[:, 0] == 7, 1])
    assert pickle.dumps(model) == before


def test_unknown_ids_fall_back_to_means():
    model = recommender(5).fit(X, Y + (X[:, 0] == 0) * 3 - (X[:, 1] == 0) * 3)
    generous_user, poor_item, neither = model.predict([[0, -1], [-1, 0], [-1, -1]])
    assert poor_item + 1 < neither < generous_user - 1
    assert neither == pytest.approx(Y.mean(), abs=0.1)


def test_mostly_unknown_ids_name_the_likely_cause(model):
    with pytest.warns(UserWarning, match="fit saw ids like 0, and these are like '196'"):
        model.predict([["196", 3]])
    with pytest.warns(UserWarning, match=r"KFold\(shuffle=True\)"):
        model.predict(X_TEST + np.array([1000, 0]))


@pytest.mark.parametrize(
    ("table", "ratings", "message"),
    [
        ([[1, 2], [np.nan, 3]], [1, 2], "user column has a missing id"),
        ([[1, "a"], [2, None]], [1, 2], "item column holds NoneType and str"),
        (pd.DataFrame([["a", "x"], [None, "y"]]), [1, 2], "missing"),
        ([[1, 2], ["1", 3]], [1, 2], "int and str"),
        (np.array([[2.0**60, 1], [1, 1]]), [1, 2], "too large to be exact"),
        ([[1, 2], [2, 3]], [1, np.nan], "y contains NaN"),
        ([[1, 2], [2, 3]], [1, 2, 3], "3 ratings for 2"),
        ([[1, 2], [2, 3]], [1, 1], "BernoulliRBM2"),
    ],
)
def test_bad_tables_leave_the_model_as_it_was(model, table, ratings, message):
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(table, ratings)
    assert pickle.dumps(model) == before


def test_a_few_users_get_the_scores_that_they_get_among_many(model):
    few, many = (model.recommend(range(n_users))[1] for n_users in (3, 100))
    assert_allclose(few, many[:3], rtol=1e-4)


def test_recommendations_are_ranked_unrated_and_independent_of_the_batch(model, monkeypatch):
    users = [5, 1, 5, 299, 0]
    items, scores = model.recommend(users)
    assert items.shape == scores.shape == (5, 10)
    assert (np.diff(scores) <= 0).all()
    assert not {(user, item) for user, row in zip(users, items, strict=True) for item in row} & set(
        map(tuple, X)
    )
    monkeypatch.setattr("skboltz.recommend.base._SCORES_PER_BLOCK", 1)
    assert_array_equal(model.recommend(users)[0], items)
    assert model.recommend(5, 60, exclude_rated=False)[1].sum() == pytest.approx(1)


def test_candidates_and_running_out_of_items(model):
    everything = model.recommend(5, 60)[0][0]
    unrated, rated = everything[[4, 1]].tolist(), X[X[:, 0] == 5, 1][0]
    items, scores = model.recommend([5], 4, items=[*unrated, *unrated, rated, 999])
    assert items.tolist() == [[unrated[1], unrated[0], None, None]]
    assert (scores > 0).tolist() == [[True, True, False, False]]
    assert model.recommend([5], 2, items=[])[0].tolist() == [[None, None]]
    assert model.recommend([], 2)[0].shape == (0, 2)


def test_it_ranks_by_being_picked_and_liked(rng):
    # Each of two groups picks its own 20 items; of those, it likes the even ones.
    users, items = np.nonzero(rng.random((400, 20)) < 0.5)
    table = np.c_[users, items + 20 * (users % 2)]
    model = recommender(2, ranking=True).fit(table, np.where(items % 2, 1, 5))
    best = model.recommend(range(400), 1)[0][:, 0]
    assert np.mean((best // 20 == np.arange(400) % 2) & (best % 2 == 0)) > 0.97
    likes = np.bincount(table[items % 2 == 0, 1], minlength=40)
    assert_array_equal(model.recommend([-1], 5)[0][0], np.argsort(-likes, kind="stable")[:5])


def test_a_seed_fixes_the_ranking_wherever_arrays_lie_in_memory():
    matrix, ballast, scores = tastes(300, 600, 0.06), [], []
    for n_arrays in range(4):
        ballast += [np.ones(size) for size in range(100 * n_arrays)]
        model = recommender(1, orientation="user", ranking=True)
        scores.append(model.fit(np.argwhere(matrix), matrix[matrix > 0]).recommend(0)[1])
        assert_array_equal(scores[-1], scores[0])


def test_recommend_needs_ranking():
    with pytest.raises(ValueError, match="ranking=True"):
        recommender(1).fit(X, Y).recommend([0])


@given(arrays(float, (3, 9), elements=st.integers(-1, 3)), st.integers(1, 9))
def test_ties_are_stable(scores, n_top):
    assert_array_equal(top_columns(scores, n_top), np.argsort(-scores, kind="stable")[:, :n_top])


@pytest.mark.parametrize(("n_items", "n_top"), [(512, 1), (700, 10), (3001, 32), (3001, 100)])
def test_top_items_of_a_catalogue_that_is_searched_in_groups(rng, n_items, n_top):
    scores = rng.normal(size=(6, n_items))
    scores[1] = scores[1].round()
    scores[2].sort()  # the best are past the last whole group
    scores[3, ::256] += 9  # the best share a group
    scores[4, rng.permutation(n_items)[5:]] = -np.inf
    assert_array_equal(top_columns(scores, n_top), np.argsort(-scores, kind="stable")[:, :n_top])


def test_the_ranking_network_is_saved_under_the_names_of_the_format(model):
    path = Path(__file__).parent / "pickles/format2/RBMRecommender.pkl"
    saved, released = model._choices, pickle.loads(path.read_bytes())[0]._choices
    assert {name: np.ndim(saved[name]) for name in saved} == {
        name: np.ndim(released[name]) for name in released
    }


def test_warnings_point_at_the_caller(model):
    for call in (
        lambda: model.predict([["196", 3]]),
        lambda: model.recommend(0, history=(X[:5], 100 * Y[:5])),
        lambda: recommender(1).fit(X, np.r_[Y[:-1], 99]),
    ):
        with pytest.warns(UserWarning, match="rating|ids") as caught:
            call()
        assert [(w.filename, w.lineno) for w in caught] == [
            (__file__, call.__code__.co_firstlineno)
        ]


def test_it_works_inside_scikit_learn():
    table, test = (
        pd.DataFrame(text(X), columns=["u", "i"]),
        pd.DataFrame(text(X_TEST), columns=["u", "i"]),
    )
    folds = KFold(2, shuffle=True, random_state=0)
    pipeline = Pipeline([("model", RBMRecommender(ranking=False, random_state=0))])
    grid = {"model__rbm__n_iter": [0, 20], "model__rbm__n_components": [16]}
    members = [("rbm", recommender()), ("mean", DummyRegressor())]
    for ensemble in (
        GridSearchCV(pipeline, grid, cv=folds, scoring="neg_root_mean_squared_error"),
        VotingRegressor(members, weights=[9, 1]),
        StackingRegressor(members, cv=folds),
    ):
        assert rmse(Y_TEST, ensemble.fit(table, Y).predict(test)) < 0.8 * Y_TEST.std()
