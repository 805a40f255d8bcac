"""One odd value must not change how the others are read, and odd data must be left alone."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from helpers import coin_flips, tastes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.pipeline import make_pipeline

from skboltz import (
    BernoulliRBM2,
    BoltzmannImputer,
    BoltzmannMachine,
    DeepBoltzmannMachine,
    RatingsRBM,
    RBMRecommender,
)

MODELS = [BernoulliRBM2(6), BoltzmannMachine(2), DeepBoltzmannMachine((6, 3))]
BITS, STARS = coin_flips(120, 8, np.linspace(0.03, 0.9, 8)), tastes(100)
FIVE = tuple(np.argwhere(STARS == 5)[0])
each_container = pytest.mark.parametrize("container", [np.array, sparse.csr_array, pd.DataFrame])


@pytest.fixture(params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param).set_params(n_iter=2, random_state=0)


def replaced(X, cell, value):
    X = X.astype(float)
    X[cell] = value
    return X


def fitted_range(X, chunk_size=None):
    model, size = BernoulliRBM2(1), chunk_size or X.shape[0]
    for start in range(0, X.shape[0], size):
        model.partial_fit(X[start : start + size])
    return model.input_range_


@each_container
@pytest.mark.parametrize(("stray", "meant"), [(999, 1), (2, 1), (-1, 0)])
def test_a_stray_in_a_binary_column_changes_nothing_else(model, container, stray, meant):
    clean = clone(model).fit(replaced(BITS, (7, 3), meant))
    with pytest.warns(UserWarning, match=f"{stray} in row 7, column 3.*input_range"):
        model.fit(container(replaced(BITS, (7, 3), stray)))
    assert_allclose(model.transform(BITS), clean.transform(BITS), atol=1e-5)


@given(
    cell=st.tuples(st.integers(0, 119), st.integers(0, 7)),
    stray=st.sampled_from([-999, 99, 1e6]),
    scale=st.sampled_from([(0, 1), (-1, 1), (1, 2)]),
    chunk_size=st.sampled_from([7, 50, None]),
)
def test_a_stray_anywhere_in_a_stream_leaves_the_range_alone(cell, stray, scale, chunk_size):
    X = np.c_[
        np.where(BITS, scale[1], scale[0]), np.linspace(0, 5000, 120)[np.arange(120) * 49 % 120]
    ]
    with pytest.warns(UserWarning, match="stray"):
        found = fitted_range(replaced(X, cell, stray), chunk_size)
    assert_array_equal(found, fitted_range(replaced(X, cell, np.nan)))


def test_a_code_for_unknown_in_many_cells_is_left_out_of_the_range(rng):
    X = coin_flips(3000, 8)
    X[rng.random(X.shape) < 0.02] = 999
    with pytest.warns(UserWarning, match=f"has {np.sum(X == 999)} stray"):
        assert_array_equal(fitted_range(X), [[0] * 8, [1] * 8])


@pytest.mark.filterwarnings("ignore:X seems to hold measurements")
@pytest.mark.parametrize("load", [load_wine, load_digits])
def test_a_row_on_another_scale_is_left_out_of_the_range(load):
    X = load().data
    with pytest.warns(UserWarning, match="in row 5,"):
        found = fitted_range(replaced(X, 5, 10 * X[5]))
    assert_array_equal(found, fitted_range(np.delete(X, 5, axis=0)))


LEGITIMATE = {
    "digits": lambda rng: load_digits().data[:600],
    "rare pixels": lambda rng: (
        rng.integers(256, size=(600, 40)) * coin_flips(600, 40, 0.8 ** np.arange(40))
    ),
    "photographs": lambda rng: rng.normal(120, 30, (600, 25)).round().clip(0, 255),
    "percentages": lambda rng: 100 * rng.beta(0.5, 2, (600, 30)).round(2),
    "proportions": lambda rng: rng.beta(0.2, 5, (600, 9)),
    "sparse counts": lambda rng: rng.poisson(rng.lognormal(-2, 1.5, 300), (600, 300)),
    "rare counts": lambda rng: rng.poisson(0.05, (600, 200)),
    "tiny": lambda rng: np.array([[0, 1, 300], [2, 50, 1], [1, 0, 7]]),
}


@pytest.mark.parametrize("kind", LEGITIMATE)
@pytest.mark.parametrize("chunk_size", [None, 25])
def test_awkward_data_keeps_its_range_without_a_warning(kind, chunk_size, rng):
    X = LEGITIMATE[kind](rng)
    expected = np.where(X.max(axis=0) > 1, [X.min(axis=0), X.max(axis=0)], [[0], [1]])
    assert_array_equal(fitted_range(sparse.csr_array(X), chunk_size), expected)


@pytest.mark.parametrize("constant", [2024, -7.3])
def test_a_constant_column_comes_back_as_it_is(model, constant):
    X = np.c_[BITS, np.full(len(BITS), constant)]
    gappy = replaced(X, (slice(None), -1), np.nan)
    model.fit(X)
    outputs = [model.complete(gappy, method=method) for method in ("mean", "mode", "sample")]
    outputs += [model.sample(500), model.inverse_transform(model.transform(X))]
    assert set(np.vstack(outputs)[:, -1]) == {constant}


def test_spins_that_never_flip_stay_spins():
    assert_array_equal(fitted_range([[-1, 1, 1], [-1, 1, -1]] * np.ones(1)), [[-1] * 3, [1] * 3])


def test_measurements_are_named_once(model, rng):
    table = pd.DataFrame(coin_flips(200, 20)).add_prefix("bit")
    table = table.assign(
        age=rng.integers(18, 90, 200), share=rng.random(200), kg=rng.normal(70, 9, 200)
    )
    for learn in (
        lambda: clone(model).fit(table),
        lambda: BoltzmannImputer(model).fit(table).transform(table),
        lambda: [model.partial_fit(table[start : start + 20]) for start in range(0, 200, 20)],
    ):
        with pytest.warns(UserWarning, match=r"2 column\(s\): 'age', 'kg'\.") as caught:
            learn()
        assert len(caught) == 1


@each_container
@pytest.mark.parametrize("strays", [[5], [-1], [-1, -1], [-1, 2]])
@pytest.mark.parametrize("beside", ["bits", "constant", "counts"])
def test_a_binary_column_is_binary_whatever_the_others_hold(container, strays, beside, rng):
    others = {"bits": 1, "constant": 2024, "counts": rng.poisson(0.2, (500, 5))}[beside]
    X = np.c_[coin_flips(500, 9, 0.3), np.ones((500, 5)) * others]
    cells = np.diag_indices(len(strays))
    with pytest.warns(UserWarning, match=f"has {len(strays)} stray"):
        assert_array_equal(fitted_range(container(replaced(X, cells, strays))), fitted_range(X))


def test_a_two_among_rare_ones_may_be_a_count():
    X = replaced(np.c_[coin_flips(200, 100, 0.05), np.full(200, 2024)], (7, 3), 2)
    assert fitted_range(X)[1, 3] == 2


def test_a_stray_is_found_in_a_wide_sparse_matrix(rng):
    X = sparse.random_array((300, 60_000), density=0.01, format="csr", random_state=rng).ceil()
    X.data[0] = 999
    with pytest.warns(UserWarning, match="999 in row 0"):
        assert fitted_range(X).max() == 1
    with pytest.warns(UserWarning, match="999 in row 149"):
        assert fitted_range(X[::-1], 150).max() == 1


@pytest.mark.parametrize("chunk_size", [3, 50, 300])
def test_a_column_that_wakes_up_in_a_stream_gets_its_range(chunk_size):
    X = coin_flips(600, 6, 0.3) * [5, 1, 1, 1, 1, 1]
    X[:300, 0] = 0
    assert_array_equal(fitted_range(X, chunk_size), [[0] * 6, [5, 1, 1, 1, 1, 1]])


@pytest.mark.parametrize("chunk_size", [None, 10])
def test_a_saved_model_holds_only_the_extremes_of_a_column(chunk_size, rng):
    X, model = np.c_[BITS, rng.uniform(1e4, 9e4, 120)], BernoulliRBM2(1, n_iter=1)
    for chunk in np.split(X, 120 // (chunk_size or 120)):
        (model.partial_fit if chunk_size else model.fit)(chunk)
    saved, salaries = pickle.dumps(model), X[:, -1]
    assert {v for v in salaries if v.tobytes() in saved} == {salaries.min(), salaries.max()}


def test_warnings_point_at_the_caller(model, rng):
    X = replaced(np.c_[coin_flips(200, 8), rng.normal(70, 9, 200)], (7, 3), 999)
    for learner in (model, BoltzmannImputer(model), make_pipeline(model, "passthrough")):
        with pytest.warns(UserWarning, match="stray|measurements|clipped") as caught:
            learner.fit_transform(X)
        assert {warning.filename for warning in caught} == {__file__}


def test_infinite_ratings_and_huge_scales_are_refused():
    with pytest.raises(ValueError, match="infinity"):
        ratings_rbm().fit(replaced(STARS, FIVE, np.inf))
    with pytest.raises(ValueError, match=r"for row \d+, column \d+ is beyond 1e\+15"):
        ratings_rbm().fit(STARS * 1e20)


def ratings_rbm(**options):
    return RatingsRBM(8, n_iter=3, random_state=0, **options)


@each_container
@pytest.mark.parametrize("levels", [None, range(1, 6)])
@pytest.mark.parametrize("stray", [99, 11, 1e20])
def test_a_mistyped_rating_counts_as_the_nearest_level(container, levels, stray):
    clean, model = ratings_rbm(levels=levels), ratings_rbm(levels=levels)
    named = f"{stray:g} for row {FIVE[0]}, column {FIVE[1]}"
    for method in ("fit", "partial_fit"):
        getattr(clean, method)(STARS)
        with pytest.warns(UserWarning, match=re.escape(named)):
            getattr(model, method)(container(replaced(STARS, FIVE, stray)))
        assert_array_equal(model.predict_ratings(STARS), clean.predict_ratings(STARS))


@pytest.mark.parametrize(("noise", "stray"), [(0, 99), (0.4, 99), (0, 1e308)])
def test_a_mistyped_rating_does_not_change_the_recommender(noise, stray, rng):
    pairs = np.argwhere(STARS)
    y = STARS[STARS > 0] + rng.uniform(-noise, noise, len(pairs))
    model = RBMRecommender(ratings_rbm(), ranking=False)
    user, item = pairs[9]
    expected = model.fit(pairs, replaced(y, 9, y.max())).predict(pairs)
    with pytest.warns(UserWarning, match=re.escape(f"{stray:g} for user {user}, item {item}")):
        assert_array_equal(model.fit(pairs, replaced(y, 9, stray)).predict(pairs), expected)


@pytest.mark.parametrize(
    "counts",
    [{1: 1, 4: 99, 5: 900}, {1: 900, 2: 99, 5: 1}, {1: 1, 9: 99, 10: 900}, {-1: 2, 1: 998}],
)
def test_skewed_ratings_keep_their_rare_levels(counts, rng):
    X = rng.permutation(np.repeat(list(counts), list(counts.values()))).reshape(100, 10)
    assert ratings_rbm().fit(X).levels_.tolist() == list(counts)


def test_one_nan_does_not_turn_zeros_into_ratings():
    X = replaced(STARS, (3, 4), np.nan)
    with pytest.raises(ValueError, match=r"row 3, column 4.*`levels`"):
        ratings_rbm().fit(X)
    expected = ratings_rbm().fit(np.nan_to_num(X)).transform(X)
    assert_array_equal(ratings_rbm(levels=range(1, 6)).fit_transform(X), expected)
    likes = replaced(BITS, (3, 4), np.nan)
    assert ratings_rbm().fit(likes).levels_.tolist() == [0, 1]


def test_zeros_on_a_continuous_scale_stay_ratings(rng):
    X = np.where(STARS > 0, (STARS - 3 + rng.uniform(-0.5, 0.5, STARS.shape)).round(2), np.nan)
    model, zeros = ratings_rbm().fit(X), np.zeros((1, 40))
    for _ in range(2):
        assert_array_equal(model.transform(zeros), model.transform(zeros + 1e-9))
        model.partial_fit(X)
