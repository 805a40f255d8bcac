"""Shards on real worker processes give what one thread gives."""

import os

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import tastes
from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_array_equal

from skboltz import RatingsRBM
from skboltz._parallel.cluster import Cluster
from skboltz._parallel.shards import Team
from skboltz.optimize import Energy, anneal
from skboltz.recommend.learner import RatingsLearner
from skboltz.recommend.matrix import Ratings

X = tastes()


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "3s"})
    with impatient, LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(params=["dask", "loky"])
def backend(request):
    if request.param == "dask":
        request.getfixturevalue("client")
    yield request.param
    get_reusable_executor().shutdown()


@pytest.fixture(autouse=True)
def several_shards(monkeypatch):
    monkeypatch.setattr("skboltz.recommend.learner._RATINGS_PER_SHARD", 400)


def fit(**options):
    return (
        RatingsRBM(8, n_iter=2, batch_size=70, rank=4, random_state=0, **options).fit(X).components_
    )


def test_results_match_and_ratings_are_sent_once(backend, monkeypatch):
    energy = Energy.from_max_cut(np.triu(tastes(60, 60, 0.1), 1))
    expected = (
        fit(n_jobs=1),
        anneal(energy, n_reads=130, n_sweeps=5, n_jobs=1, random_state=0).states,
    )
    sent, share = [], Cluster._shared
    monkeypatch.setattr(
        Cluster, "_shared", lambda self, data: (sent.append(type(data)), share(self, data))[1]
    )
    with parallel_config(backend=backend, n_jobs=2):
        assert_array_equal(fit(), expected[0])
        assert (sent.count(Ratings), len(sent)) == (1, 1 + 2 * 3)
        assert_array_equal(
            anneal(energy, n_reads=130, n_sweeps=5, random_state=0).states, expected[1]
        )
        assert len(sent) == 9


def test_shards_run_elsewhere_and_their_errors_come_back(backend):
    with parallel_config(backend=backend, n_jobs=2), Team(None) as team:
        assert os.getpid() not in team.map_anywhere(lambda *_: os.getpid(), range(4), X, X)
        with pytest.raises(ZeroDivisionError):
            team.map_anywhere(lambda *_: 1 / 0, range(2), X, X)


def test_a_call_inside_a_worker_stays_there_on_its_share_of_the_cores(backend):
    def call():
        with Team(None) as team:
            places = team.map_anywhere(lambda *_: os.getpid(), range(4), None, None)
            return team._cluster is None and set(places) == {os.getpid()}, team._thread_count()

    with parallel_config(backend=backend, n_jobs=2):
        for stayed, n_threads in Parallel()(delayed(call)() for _ in range(2)):
            assert stayed
            assert n_threads <= max(cpu_count() // 2, 1)


@pytest.mark.parametrize("position", [0, 1])
def test_a_fit_survives_the_loss_of_a_worker(client, monkeypatch, position):
    expected, step = fit(n_jobs=1), RatingsLearner.step

    def step_then_kill(self, *arguments):
        step(self, *arguments)
        if self.optimizer.n_steps == 2:
            assert self.team._cluster is not None
            os.kill(victim, 9)

    monkeypatch.setattr(RatingsLearner, "step", step_then_kill)
    client.wait_for_workers(2)
    victim = sorted(client.run(os.getpid).values())[-position]
    with parallel_config(backend="dask"):
        assert_array_equal(fit(), expected)
    assert victim not in client.run(os.getpid).values()
