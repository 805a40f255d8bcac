"""What all models of binary data promise about input and training."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import coin_flips, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from skboltz import BernoulliRBM2, BoltzmannMachine, DeepBoltzmannMachine

MODELS = [BernoulliRBM2(12), BoltzmannMachine(3), DeepBoltzmannMachine((12, 4))]
X = coin_flips(60, 8, 0.4)


@pytest.fixture(params=MODELS, ids=lambda model: type(model).__name__)
def model(request):
    return clone(request.param).set_params(n_iter=3, random_state=0)


def unsorted_csr(X):
    reverse = sparse.csr_array(X[:, ::-1])
    indices = (X.shape[1] - 1 - reverse.indices).astype(np.int64)
    return sparse.csr_array((reverse.data, indices, reverse.indptr.astype(np.int64)), X.shape)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


CONTAINERS = {
    "list": np.ndarray.tolist,
    "list with None": lambda X: np.where(np.isnan(X), None, X).tolist(),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "unsorted csr": unsorted_csr,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int8"),
    "categorical": lambda X: pd.DataFrame(X).astype("category"),
    "polars": lambda X: pl.DataFrame(X, nan_to_null=True),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "data", [X, with_gaps(X), 6 * X, 2 * X - 1], ids=["01", "nan", "06", "spin"]
)
def test_any_container_gives_the_same_results(model, container, data):
    reference, given = clone(model).fit(data), CONTAINERS[container](data)
    model.fit(given)
    for method in ("transform", "score_samples", "complete"):
        result = getattr(model, method)(given)
        result = result.toarray() if sparse.issparse(result) else result
        assert result.dtype == (np.float32 if container == "float32" else np.float64)
        assert_allclose(result, getattr(reference, method)(data), atol=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_integer_input(model, dtype):
    assert_allclose(clone(model).fit_transform(X.astype(dtype)), model.fit_transform(X))


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1), (1, 2), (1e9, 1e9 + 1)])
def test_other_scales_are_mapped_there_and_back(model, low, high):
    gappy, stretch = with_gaps(X), lambda values: low + (high - low) * values
    reference = clone(model).fit(gappy)
    for input_range in ("auto", (low, high)):
        features = model.set_params(input_range=input_range).fit_transform(stretch(gappy))
        assert_allclose(features, reference.transform(gappy))
        assert_allclose(model.complete(stretch(gappy)), stretch(reference.complete(gappy)))
        assert_allclose(
            model.inverse_transform(features), stretch(reference.inverse_transform(features))
        )
        assert_array_equal(
            model.sample(9, random_state=0), stretch(reference.sample(9, random_state=0))
        )


def test_later_input_is_clipped_and_another_scale_is_named(model):
    model.fit(X)
    assert_allclose(model.transform(1.2 * X - 0.1), model.transform(X))
    assert_array_equal(model.complete(1.2 * X), 1.2 * X)
    for other in (255 * X, sparse.csr_array(255 * X)):
        with pytest.warns(UserWarning, match=r"\[0, 255\].*\[0, 1\]"):
            assert_allclose(model.transform(other), model.transform(X))
    with pytest.warns(UserWarning, match=r"\[-1, 1\].*\[0, 1\]"):
        model.transform(2 * X - 1)


@pytest.mark.filterwarnings("ignore:X has values")
def test_a_stream_finds_the_range_of_the_whole(model, digits):
    for chunk in np.array_split(digits[0], 20):
        model.partial_fit(chunk)
    assert_array_equal(model.input_range_, clone(model).fit(digits[0]).input_range_)


def test_empty_rows_and_columns(model):
    data = X.copy()
    data[0], data[1], data[:, 0], data[:, 1] = np.nan, 0, np.nan, 7
    for part in (data, data[:1], data[:, :1], data[2:3]):
        for method in ("transform", "score_samples", "complete"):
            assert np.isfinite(getattr(model.fit(part), method)(part)).all()


def test_training_with_gaps_beats_filling_them_in(model, binary_digits):
    train, test = binary_digits
    model.set_params(n_iter=40)
    gappy = with_gaps(train)
    filled = np.where(np.isnan(gappy), train.mean(axis=0), gappy)
    assert model.fit(gappy).score(test) > model.fit(filled).score(test) + 0.5


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.where(X, np.inf, 0), "infinity"),
        (sparse.csr_array(np.where(X, np.inf, 0)), "infinity"),
        (np.where(X, "yes", "no"), "X holds text"),
        (X[0], "2D"),
        (sparse.csr_array((np.ones(1), [99], [0, 1]), (1, 8)), "malformed"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(model, bad, message):
    before = pickle.dumps(model.fit(X))
    for method in (model.fit, model.partial_fit, model.transform, model.score, model.complete):
        with pytest.raises(ValueError, match=message):
            method(bad)
    assert pickle.dumps(model) == before


def test_warm_start_goes_on(model, binary_digits):
    train, test = binary_digits
    first = model.set_params(warm_start=True).fit(train).score(test)
    assert model.fit(train).score(test) > first
    assert [entry["epoch"] for entry in model.history_] == [1, 2, 3, 4, 5, 6]
    assert model.n_iter_ == 6
    assert model.history_[-1]["train_loss"] < model.history_[0]["train_loss"]
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(
            **{model._structure[0]: np.add(getattr(model, model._structure[0]), 1)}
        ).fit(train)


def test_early_stopping_restores_the_best_weights(model, binary_digits, monkeypatch):
    learners, conclude = [], type(model)._conclude
    monkeypatch.setattr(type(model), "_conclude", lambda *a: (learners.append(a[1]), conclude(*a)))
    model.set_params(early_stopping=True, validation_fraction=0.6, alpha=0, learning_rate=0.05)
    model.set_params(n_iter=500, n_iter_no_change=20).fit(binary_digits[0][:100])
    losses = [entry["validation_loss"] for entry in model.history_]
    assert model.n_iter_ == np.argmin(losses) + 21 < 500
    probe = learners[0].probes["validation_loss"]
    assert probe.loss(model._network(np.float32)) == pytest.approx(min(losses))


def test_progress_is_shown_on_request_only(model, capsys):
    model.fit(X)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit(X)
    assert "3/3" in capsys.readouterr().err


def test_results_do_not_depend_on_threads(monkeypatch, model):
    monkeypatch.setattr("skboltz._parallel.shards._HELPER_DELAY", -1)
    monkeypatch.setattr("skboltz._parallel.shards._SMALLEST_SHARD", 1)
    monkeypatch.setattr("skboltz._training.binary._WEIGHTS_PER_SHARD", 1000)
    data, results = with_gaps(coin_flips(1200, 130), 0.05), []
    for n_jobs in (1, 3):
        model.set_params(n_jobs=n_jobs, n_iter=1).fit(data)
        draws = model.complete(data, method="sample", random_state=0)
        log_z = model.log_partition(method="ais", n_steps=20).value
        results.append(np.r_[model.transform(data).ravel(), draws.ravel(), log_z])
    assert_array_equal(*results)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_fit_needs_no_more_than_an_index_for_each_extra_row(model, rng, is_sparse):
    data = rng.integers(200, size=(80_000, 200), dtype=np.uint8) // 198 * 5
    data = sparse.csr_array(data) if is_sparse else data
    model.set_params(n_iter=1, n_jobs=1).fit(data[:500])
    peaks = []
    for part in (data[:40_000], data):
        tracemalloc.start()
        model.fit(part)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 16 * 40_000


def test_a_single_column_with_a_gap_scores_each_row_alone(model):
    column = coin_flips(40, 1)
    model.fit(column)
    column[5] = np.nan
    alone = [model.score_samples(row[None])[0] for row in column]
    assert_allclose(model.score_samples(column), alone, atol=1e-9)
    assert_allclose(alone[5], 0, atol=1e-9)
    assert model.partial_fit(column).n_iter_ == 4
