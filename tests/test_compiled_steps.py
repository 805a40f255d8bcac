"""The RBM's compiled steps, against the general learner whose gradients the oracle checks."""

import threading
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skboltz import BernoulliRBM2
from skboltz._parallel.shards import Team
from skboltz._training import restricted
from skboltz._training.binary import BinaryLearner


class StepByStep(BernoulliRBM2):
    def _fit(self, X, **options):
        with patch.object(restricted, "RestrictedLearner", BinaryLearner):
            return super()._fit(X, **options)


@pytest.fixture
def everything_is_shared(monkeypatch):
    monkeypatch.setattr("skboltz._parallel.shards._HELPER_DELAY", -1)
    monkeypatch.setattr(restricted, "_SMALLEST_SHARED_STEP", 0)
    monkeypatch.setattr(restricted, "_ROWS_PER_SHARD", 4)
    monkeypatch.setattr(restricted, "_CELLS_PER_CHUNK", 3000)


def grey_rows(n_rows, n_columns):
    return np.random.default_rng(0).random((n_rows, n_columns), np.float32) ** 4


def assert_same_training(X, n_hidden, **options):
    # A high alpha keeps gradients away from zero, where their sign would hang on rounding.
    options = {"n_iter": 2, "batch_size": 7, "alpha": 3, "random_state": 0} | options
    fast, plain = (kind(n_hidden, **options).fit(X) for kind in (BernoulliRBM2, StepByStep))
    assert np.abs(plain.intercept_hidden_ - plain.intercept_hidden_.mean()).max() > 1e-3
    assert_array_equal(fast._training.chains, plain._training.chains)
    assert_array_equal(fast._training.anchors, plain._training.anchors)
    for name in ("components_", "intercept_visible_", "intercept_hidden_"):
        assert_allclose(getattr(fast, name), getattr(plain, name), atol=2e-4)


@pytest.mark.usefixtures("everything_is_shared")
@pytest.mark.parametrize("shape", [(5, 3), (70, 90), (150, 70), (2300, 20)])
@pytest.mark.parametrize("algorithm", ["pcd", "cd"])
@pytest.mark.parametrize(
    "options", [{"n_gibbs_steps": 1}, {"n_gibbs_steps": 3, "sparsity": 0.1, "centering": False}]
)
def test_the_same_steps_are_taken(shape, algorithm, options):
    assert_same_training(grey_rows(20, shape[0]), shape[1], algorithm=algorithm, **options)


def test_chains_that_hardly_move_take_the_same_steps():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(80, 300)) / 5, rng.choice([-6, 6], 300), rng.choice([-20, 20], 80)
    options = {"n_gibbs_steps": 4, "n_chains": 50, "learning_rate": 1e-3}
    fast, plain = (
        kind.from_weights(*weights, **options).partial_fit(grey_rows(100, 300))
        for kind in (BernoulliRBM2, StepByStep)
    )
    assert_array_equal(fast._training.chains, plain._training.chains)
    assert_allclose(fast.components_, plain.components_, atol=1e-5)


@pytest.mark.usefixtures("everything_is_shared")
def test_a_late_gap_hands_over_to_the_general_learner():
    X = grey_rows(35, 150)
    X[-1, 3] = np.nan
    assert_same_training(X, 70, algorithm="pcd", shuffle=False)


@pytest.mark.usefixtures("everything_is_shared")
@pytest.mark.parametrize("n_jobs", [2, 3, 7])
def test_any_number_of_threads_gives_the_same_bits(n_jobs):
    X, model = grey_rows(40, 300), BernoulliRBM2(70, n_iter=2, batch_size=10, random_state=0)
    alone = model.set_params(n_jobs=1).fit(X).components_
    assert_array_equal(model.set_params(n_jobs=n_jobs).fit(X).components_, alone)


@pytest.mark.usefixtures("everything_is_shared")
def test_a_thread_that_never_comes_is_not_waited_for(monkeypatch):
    X, model = grey_rows(20, 300), BernoulliRBM2(70, n_iter=1, batch_size=10, random_state=0)
    alone = model.set_params(n_jobs=1).fit(X).components_
    monkeypatch.setattr(Team, "_help", lambda self, seat: None)
    assert_array_equal(model.set_params(n_jobs=2).fit(X).components_, alone)


@pytest.mark.usefixtures("everything_is_shared")
def test_a_thread_that_fails_stops_the_others(monkeypatch):
    take_steps = restricted.take_steps

    def fail_after_claiming(net, space, chunk, board, parts):
        if threading.current_thread() is threading.main_thread():
            board[0, 0] += 1
            raise MemoryError
        take_steps(net, space, chunk, board, parts)

    monkeypatch.setattr(restricted, "take_steps", fail_after_claiming)
    with pytest.raises(MemoryError):
        BernoulliRBM2(70, n_iter=3, batch_size=10, n_jobs=2).fit(grey_rows(40, 300))


def test_many_chains_for_few_rows_need_little_memory():
    model = BernoulliRBM2(2, n_iter=1, batch_size=1, n_chains=1000, n_gibbs_steps=1)
    model.fit(grey_rows(2, 3))
    tracemalloc.start()
    model.fit(grey_rows(4000, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # all of the steps' keys would take 32 MB


def test_numpy_integers_do_not_overflow():
    X, options = grey_rows(200, 200), {"n_iter": 1, "n_gibbs_steps": 3, "batch_size": 100}
    narrow = {name: np.int8(value) for name, value in options.items()}
    first, second = (BernoulliRBM2(64, random_state=0, **o).fit(X) for o in (options, narrow))
    assert_array_equal(first.components_, second.components_)
