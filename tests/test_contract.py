"""What every estimator promises in production: threads, processes, odd input and saved models."""

import gc
import pickle
import pickletools
import shutil
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from helpers import coin_flips, random_dbm, random_machine, random_rbm
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_allclose, assert_array_equal
from processes import python
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from subjects import BINARY_CALLS, SUBJECTS

import skboltz
from skboltz._training.optimizer import Optimizer
from skboltz.optimize import Energy, anneal, evolve

TESTS, PACKAGE = Path(__file__).parent, Path(skboltz.__file__).parent
MODELS = [subject for subject in SUBJECTS if hasattr(subject.estimator, "partial_fit")]
each_subject = pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)
each_model = pytest.mark.parametrize("subject", MODELS, ids=lambda subject: subject.name)
NUMBERS = st.sampled_from([0, 1, 0.5, 2, 5, -1, np.nan, 1e-300, 3e38, 1e308, -1e308, np.inf])


@contextmanager
def allowing_refusals():
    """Let through only errors that a check raised on purpose, here or in scikit-learn."""
    try:
        yield
    except ValueError as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_check = Path(origin.filename).is_relative_to(PACKAGE) or "sklearn" in origin.filename
        if not (is_check and origin.line.startswith("raise")):
            raise


@each_subject
@pytest.mark.filterwarnings("ignore::UserWarning")
@given(data=st.data())
def test_any_input_gives_an_answer_or_a_clear_error(subject, data):
    width = subject.X.shape[1]
    shapes = st.tuples(st.integers(1, 5), st.just(width)) | array_shapes(
        max_dims=3, min_side=0, max_side=3
    )
    X = data.draw(arrays(float, shapes, elements=NUMBERS))
    y = data.draw(arrays(float, X.shape[:1], elements=NUMBERS))
    original, model = X.copy(), subject.fit()
    # Rows like those of the fit have an answer, so refusing everything does not pass.
    rows = data.draw(st.lists(st.integers(0, len(subject.X) - 1), min_size=1, max_size=5))
    for call in subject.calls:
        assert np.isfinite(call(model, subject.X[rows])).all()
    for training in (None, getattr(model, "partial_fit", model.fit), model.fit):
        with allowing_refusals():
            if training:
                training(X, y)
        for call in subject.calls:
            with allowing_refusals():
                assert np.isfinite(call(model, X)).all()
    assert_array_equal(X, original)


@pytest.mark.parametrize("minimise", [anneal, evolve])
@given(arrays(float, st.integers(0, 4).map(lambda n: (n, n)), elements=NUMBERS))
def test_any_energy_gives_an_answer_or_a_clear_error(minimise, Q):
    with nullcontext() if (np.abs(Q) < 1e300).all() else allowing_refusals():
        assert np.isfinite(minimise(Energy.from_qubo(Q), random_state=0).energies).all()


@each_model
def test_weights_of_the_wrong_shape_are_refused(subject):
    model = subject.fit()
    names = [
        name
        for name in vars(model)
        if name.startswith(("comp", "coef", "inter", "weights", "bias"))
    ]
    assert len(names) >= 2
    for name in names:
        broken, values = pickle.loads(pickle.dumps(model)), getattr(model, name)
        setattr(
            broken,
            name,
            [part[:-1] for part in values] if isinstance(values, list) else values[:-1],
        )
        with pytest.raises(ValueError, match="must have shape"):
            broken.transform(subject.X)


@pytest.mark.parametrize(
    "make", [random_rbm, random_machine, lambda n, m, scale: random_dbm((n, m, m), scale)]
)
@pytest.mark.parametrize("size", [4, 40])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_huge_weights_give_finite_answers_in_float32(make, size, monkeypatch):
    monkeypatch.setattr("skboltz._inference.partition._MAX_WORK", 0)
    model, X = make(size, size, 1e3), coin_flips(5, size).astype(np.float32)
    X[0, :2] = np.nan
    assert all(np.isfinite(call(model, X)).all() for call in BINARY_CALLS)


def test_huge_rating_weights_give_finite_answers():
    subject = next(subject for subject in SUBJECTS if subject.name == "RatingsRBM")
    model = subject.fit()
    model.components_ = 1e3 * np.sign(model.components_)
    assert np.isfinite(subject.answers(model, subject.X.astype(np.float32))).all()


@each_model
def test_divergence_names_the_learning_rate_and_changes_nothing(subject):
    model = subject.fit()
    before = subject.answers(model)
    with pytest.raises(ValueError, match="learning_rate"):
        model.set_params(learning_rate=1e9, warm_start=True).fit(subject.X)
    assert_array_equal(subject.answers(model), before)


@each_model
def test_a_memory_map_trains_in_place(subject, tmp_path):
    np.save(tmp_path / "X.npy", subject.X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(
        subject.answers(subject._replace(X=mapped).fit(), mapped), subject.answers(subject.fit())
    )


@each_subject
def test_threads_share_a_model_and_fit_side_by_side(subject):
    expected, model = subject.answers(subject.fit()), subject.fit()
    with ThreadPoolExecutor(4) as pool:
        for answers in pool.map(
            lambda k: subject.answers(subject.fit() if k % 4 == 3 else model), range(8)
        ):
            assert_array_equal(answers, expected)


def test_a_new_process_any_hash_seed_and_a_fork_give_the_same_answers():
    code = """if True:
        import os, joblib, skboltz._parallel.shards
        from subjects import SUBJECTS
        skboltz._parallel.shards._HELPER_DELAY = -1
        for is_parent in (True, False):
            if is_parent or not (hasattr(os, "fork") and os.fork() and os.wait()):
                print(joblib.hash([s.answers(s.fit()) for s in SUBJECTS]), flush=True)
    """
    expected = joblib.hash([subject.answers(subject.fit()) for subject in SUBJECTS])
    for seed in ("1", "2"):
        assert python(code, PYTHONHASHSEED=seed).split() == [expected] * 2


def test_freshly_compiled_and_cached_kernels_agree(tmp_path):
    code = """if True:
        import joblib, skboltz
        from helpers import coin_flips
        model = skboltz.BernoulliRBM2(500, n_iter=3, random_state=0).fit(coin_flips(500, 300, 0.1))
        print(joblib.hash(model.components_))
    """
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == python(
        code, NUMBA_CACHE_DIR=str(tmp_path)
    )


def test_a_parallel_search_around_parallel_fits():
    model, X = skboltz.BernoulliRBM2(n_iter=10, random_state=0), coin_flips(600, 12)
    scores = [
        GridSearchCV(model.set_params(n_jobs=n), {"alpha": [0, 9]}, cv=2, n_jobs=n)
        .fit(X)
        .cv_results_["mean_test_score"]
        for n in (1, 2)
    ]
    get_reusable_executor().shutdown()
    assert_array_equal(*scores)


def test_importing_compiles_nothing_and_no_cache_folder_is_needed(tmp_path):
    package = shutil.copytree(
        PACKAGE,
        tmp_path / "skboltz",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # Files where the cache folders would go: unlike permissions, these stop root as well.
    for blocked in (package / "_kernels/__pycache__", tmp_path / "home"):
        blocked.touch()
    code = """if True:
        from numba.core import event
        with event.install_recorder("numba:compile") as compilations:
            import skboltz
        print(len(compilations.buffer), skboltz._kernels.units.activate.stats.cache_path)
        print(skboltz.optimize.anneal(skboltz.optimize.Energy([[0]], [2]), n_reads=1).energies[0])
    """
    home = str(tmp_path / "home")
    output = python(
        code, tmp_path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="", PYTHONPATH=""
    )
    assert output.split() == ["0", "None", "-2.0"]
    assert skboltz._kernels.units.activate.stats.cache_path


@each_model
def test_an_interrupted_fit_can_go_on(subject, monkeypatch):
    begin_steps = Optimizer.begin_steps

    def interrupt(self, settings):
        if self.n_steps >= 30:
            raise KeyboardInterrupt
        begin_steps(self, settings)

    model = clone(subject.estimator).set_params(n_iter=100, warm_start=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Optimizer, "begin_steps", interrupt)
        model.fit(subject.X)
    done = model.n_iter_
    assert 0 < done <= 30
    assert model.set_params(n_iter=2).fit(subject.X).n_iter_ == done + 2


@contextmanager
def heeding_interrupts():
    """Background jobs ignore SIGINT, and Python drops one that lands in a collector's callback."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: skboltz.BernoulliRBM2(n_iter=n, n_jobs=2).fit(coin_flips(999, 999)),
        lambda n: random_rbm(99, 99).set_params(n_jobs=2).gibbs(coin_flips(9999, 99), n_steps=n),
        lambda n: random_machine(99).set_params(n_jobs=2).recall(coin_flips(9999, 99), n_sweeps=n),
        lambda n: random_machine(400).set_params(n_jobs=2).log_partition(n_steps=n),
        lambda n: anneal(random_machine(500).to_energy(), n_sweeps=n, n_jobs=2),
    ],
    ids=["fit", "gibbs", "recall", "log_partition", "anneal"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_ctrl_c_ends_a_long_call_and_its_threads(call, monkeypatch):
    call(2)  # loading a kernel runs finalisers, which would drop the interrupt too
    monkeypatch.setattr("skboltz._parallel.shards._HELPER_DELAY", -1)
    work, pressed, helpers = skboltz._parallel.shards._Job.work, threading.Lock(), set()

    def press_once_helpers_are_busy(job):
        if threading.current_thread() is not threading.main_thread():
            helpers.add(threading.current_thread())
            if pressed.acquire(False):
                signal.raise_signal(signal.SIGINT)
        work(job)

    monkeypatch.setattr("skboltz._parallel.shards._Job.work", press_once_helpers_are_busy)
    with heeding_interrupts(), pytest.raises(KeyboardInterrupt):
        call(10**7)
    assert helpers
    for helper in helpers:
        helper.join(30)
        assert not helper.is_alive()


def through_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(model, path):
    skops.io.dump(model, path)
    untrusted = skops.io.get_untrusted_types(file=path)
    assert all(name.rpartition(".")[2] in skboltz.__all__ for name in untrusted)
    return skops.io.load(path, trusted=untrusted)


@each_subject
@pytest.mark.parametrize(
    "reload",
    [lambda model, _: pickle.loads(pickle.dumps(model)), through_joblib, through_skops],
    ids=["pickle", "joblib", "skops"],
)
def test_a_saved_model_answers_and_resumes_exactly(subject, reload, tmp_path):
    model = subject.fit()
    expected = subject.answers(model)
    loaded = reload(model, tmp_path / "model")
    assert_array_equal(subject.answers(loaded), expected)
    if hasattr(model, "partial_fit"):
        assert_array_equal(*(subject.answers(m.partial_fit(subject.X)) for m in (model, loaded)))


@each_subject
def test_a_pickle_names_nothing_private_and_carries_its_format(subject, monkeypatch):
    model = subject.fit()
    subject.answers(model)
    words = [
        word for _, word, _ in pickletools.genops(pickle.dumps(model)) if isinstance(word, str)
    ]
    assert [word for word in words if word.startswith("skboltz") and "._" in word] == []
    with monkeypatch.context() as patch:
        patch.setattr("skboltz._estimator.base.PICKLE_FORMAT", 99)
        newer = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade skboltz"):
        pickle.loads(newer)


@each_subject
def test_models_saved_in_earlier_releases_open(subject):
    paths = sorted(TESTS.glob(f"pickles/*/{subject.name}.pkl"))
    assert paths
    for path in paths:
        model, X, answers = pickle.loads(path.read_bytes())
        for call, expected in zip(subject.calls, answers, strict=False):
            assert_allclose(call(model, X), expected, rtol=1e-4, atol=1e-6)
        if hasattr(model, "partial_fit"):
            assert model.partial_fit(X).n_iter_ == 4


def test_a_ratings_model_of_format_1_keeps_its_step_sizes():
    model, X, _ = pickle.loads((TESTS / "pickles/format1/RatingsRBM.pkl").read_bytes())
    before, (squares, last_steps) = model.components_, model._training.row_records.T
    assert squares.shape == (before[..., 0].size,)
    assert squares.min() > 0
    assert set(last_steps) == {model._training.n_steps}
    # With its mean squares lost, it would take steps several times as long as the rate.
    change = model.set_params(learning_rate=0.01).partial_fit(X).components_ - before
    assert 0 < np.sqrt(np.mean(change**2)) < 0.025


def test_a_tempered_model_of_format_2_keeps_its_cold_chains_and_trains_on():
    model, X, scores = pickle.loads((TESTS / "pickles/format2/tempered.pkl").read_bytes())
    assert_allclose(model.score_samples(X), scores, rtol=1e-6)
    assert model._training.chains.shape == (5, 10)
    assert model.log_partition(method="ais").value == pytest.approx(
        model.log_partition().value, abs=0.1
    )
    assert model.partial_fit(X).history_[-1]["n_modes"] == 1
