import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import cpu_count, parallel_config
from joblib.parallel import ThreadingBackend
from numba import njit
from processes import python
from threadpoolctl import threadpool_info, threadpool_limits

from skboltz._kernels.tickets import claim, new_board
from skboltz._parallel import blas
from skboltz._parallel.shards import Team, checkpoint, split


@pytest.fixture(autouse=True)
def start_threads_at_once(monkeypatch):
    monkeypatch.setattr("skboltz._parallel.shards._HELPER_DELAY", -1)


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


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_blas_is_restored_after_overlapping_calls_on_two_threads(first_to_end):
    with threadpool_limits(3), ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        calls = [(thread, thread.submit(Team(1).__enter__).result()) for thread in (one, other)]
        for thread, team in (calls[first_to_end], calls[1 - first_to_end]):
            assert thread.submit(blas_threads).result() <= {1}
            thread.submit(team.__exit__, None, None, None).result()
        assert blas_threads() <= {3}


def test_another_thread_can_limit_blas_after_a_call():
    def limit():
        with threadpool_limits(3):
            return blas_threads()

    with Team(1):
        pass
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(limit).result() <= {3}


def test_a_blas_with_a_setting_for_each_thread_is_limited_and_restored_on_each(monkeypatch):
    class MKL(threading.local):
        internal_api, num_threads = "mkl", 4

        def set_num_threads(self, count):
            self.num_threads = count

    def look(_):
        meeting.wait()
        return library.num_threads

    library, meeting = MKL(), threading.Barrier(2, timeout=30)
    monkeypatch.setattr(blas, "_libraries", lambda _: [library])
    with ThreadPoolExecutor(1) as thread:
        with Team(2) as team:
            assert team.map(look, range(2)) == [1, 1]
            overlapping = thread.submit(Team(1).__enter__).result()
        thread.submit(overlapping.__exit__, None, None, None).result()
        assert library.num_threads == thread.submit(lambda: library.num_threads).result() == 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_a_call_gets_its_blas_threads_back():
    code = """if True:
        import os, threading, threadpoolctl
        from skboltz._parallel.shards import Team
        def show():
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            print(min((pool["num_threads"] for pool in pools), default=3), flush=True)
        threadpoolctl.threadpool_limits(3)
        with Team(1):
            if not os.fork():
                show()
                with Team(1):
                    pass
                show()
                os._exit(0)
            os.wait()
        show()
    """
    assert python(code).split() == ["3"] * 3


@pytest.mark.parametrize(
    ("reported", "limit", "n_cores", "expected"),
    [("blas", 8, 3, 3), ("blas", 2, 3, 2), ("openmp", 2, 3, 2), ("nothing", 1, 3, 3)],
)
def test_the_default_follows_limits_and_cpu_quotas(monkeypatch, reported, limit, n_cores, expected):
    class Library:
        internal_api, num_threads = "blis", limit

        def set_num_threads(self, count):
            self.num_threads = count

    monkeypatch.setattr(blas, "_libraries", lambda api: [Library()] if api == reported else [])
    monkeypatch.setattr("skboltz._parallel.shards.cpu_count", lambda: n_cores)
    with Team(None) as team:
        assert team._thread_count() == expected


def test_a_waiting_thread_gives_up_its_core():
    resource = pytest.importorskip("resource")
    wait = njit(lambda board, queues, starts, n: claim(board, queues, starts, n))
    # The first task is claimed and never finished, and the second must wait for it.
    arguments = new_board(1), np.arange(1), np.arange(2), 2
    assert wait(*arguments) == (0, 0)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    assert wait(*arguments) == (-1, -1)
    after = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    if not after:
        pytest.skip("this system does not count context switches")
    assert after - before >= 16


@pytest.mark.parametrize("was_used", [False, True])
def test_a_closed_team_starts_no_threads_until_it_is_entered_again(was_used):
    meeting = threading.Barrier(2, timeout=30)
    with Team(2) as team:
        if was_used:
            team.map(lambda _: meeting.wait(), range(2))
    before = set(threading.enumerate())
    assert team.map(abs, range(9)) == list(range(9))
    assert set(threading.enumerate()) <= before
    with team:
        team.map(lambda _: meeting.wait(), range(2))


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
