import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import cpu_count, parallel_config
from joblib.parallel import ThreadingBackend
from threadpoolctl import threadpool_info, threadpool_limits

from skboltz._parallel.shards import Team, checkpoint, split


@pytest.fixture(autouse=True)
def hire_at_once(monkeypatch):
    monkeypatch.setattr("skboltz._parallel.shards._HIRING_DELAY", -1)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@given(st.integers(0, 1000), st.integers(0, 100))
def test_shards_cover_each_item_once(n_items, size):
    shards = [range(n_items)[shard] for shard in split(n_items, size)]
    assert [item for shard in shards for item in shard] == list(range(n_items))
    assert max(map(len, shards)) <= max(size, 1)


@pytest.mark.parametrize(("n_jobs", "configured"), [(3, 1), (None, 3)])
def test_shards_run_at_once_and_return_in_order(n_jobs, configured):
    meeting = threading.Barrier(3, timeout=30)

    def meet(shard):
        meeting.wait()
        return shard

    with parallel_config(n_jobs=configured), Team(n_jobs) as team:
        assert team.map(meet, range(9)) == list(range(9))


def test_the_default_respects_a_limit_on_blas():
    with threadpool_limits(1), Team(None) as team:
        assert set(team.map(lambda _: threading.get_ident(), range(9999))) == {
            threading.get_ident()
        }


def test_all_cores_means_those_of_this_machine():
    class LargeCluster(ThreadingBackend):
        def effective_n_jobs(self, n_jobs):
            return 1000

    with parallel_config(backend=LargeCluster()):
        assert Team(-1)._thread_count() == cpu_count()


def test_an_error_on_a_helper_reaches_the_caller():
    meeting = threading.Barrier(2, timeout=30)

    def fail_on_the_helper(_):
        meeting.wait()
        if threading.current_thread() is not threading.main_thread():
            raise IndexError("from the shard")

    with pytest.raises(IndexError, match="from the shard"), Team(2) as team:
        team.map(fail_on_the_helper, range(2))


def test_blas_is_restored_after_overlapping_teams():
    before = blas_threads()
    first, second = Team(1).__enter__(), Team(1).__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() <= {1}
    second.__exit__(None, None, None)
    assert blas_threads() == before


def test_a_ctrl_c_that_numba_has_wrapped_is_unwrapped():
    with pytest.raises(KeyboardInterrupt), Team(1):
        raise SystemError from KeyboardInterrupt()


def test_a_ctrl_c_just_after_sharing_stops_the_helpers(monkeypatch):
    started, ended = threading.Event(), []

    def long_shard(shard):
        started.set()
        for _ in range(5000):
            checkpoint()
            time.sleep(0.001)
        ended.append(shard)

    def interrupt(job):
        assert started.wait(30)
        raise KeyboardInterrupt

    monkeypatch.setattr("skboltz._parallel.shards._Job.finish", interrupt)
    with pytest.raises(KeyboardInterrupt), Team(2) as team:
        team.map(long_shard, range(2))
    assert ended == []
