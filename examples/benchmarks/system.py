"""Start-up, threads, growth with size, and Dask."""

import os
import pickle
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from common import binary_mnist, peak_memory, race, report, timed
from joblib import parallel_config
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import check_estimator

import skboltz
from skboltz import BernoulliRBM2, BoltzmannMachine, DeepBoltzmannMachine, RatingsRBM
from skboltz.optimize import Energy, anneal

FIRST_FIT = """
import time, numpy, skboltz
X = numpy.random.default_rng(0).integers(3, size=(200, 100))
start = time.perf_counter()
skboltz.{}(n_iter=1).fit(X)
print(time.perf_counter() - start)
"""


def python(code, **environment):
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment)


def random_ratings(n_users, n_items, n_ratings):
    def stars(size):
        return np.random.default_rng(0).integers(1, 6, size)

    density = n_ratings / n_users / n_items
    return sparse.random_array(
        (n_users, n_items),
        density=density,
        format="csr",
        data_sampler=stars,
        random_state=np.random.default_rng(0),
    )


def start_up(data):
    """Importing, compiling, and loading compiled code."""
    ours, theirs = race(
        *(partial(python, f"import {name}") for name in ("skboltz", "sklearn.neural_network"))
    )
    report(
        "import, against sklearn.neural_network",
        f"{ours:.2f} s against {theirs:.2f} s: {ours / theirs:.2f}",
    )
    for name in ("BernoulliRBM2", "BoltzmannMachine", "DeepBoltzmannMachine", "RatingsRBM"):
        with TemporaryDirectory() as cache:
            cold, warm = (
                float(python(FIRST_FIT.format(name), NUMBA_CACHE_DIR=cache)) for _ in range(2)
            )
        report(f"first fit of {name}", f"{cold:.1f} s compiling, {warm:.2f} s from the cache")


def checks(data):
    """check_estimator on default instances."""
    for name in skboltz.__all__:
        if hasattr(kind := getattr(skboltz, name), "fit"):
            report(name, f"{timed(check_estimator, kind(), on_skip=None)[1]:.0f} s")


def threads(data):
    """Time on one thread over time on two."""
    X, digits = binary_mnist(data)[0], load_digits().data
    rbm = BernoulliRBM2(500, n_iter=1, random_state=0).fit(X)
    ratings = random_ratings(40_000, 5000, 4_000_000)
    energy = Energy.from_max_cut(sparse.triu(random_ratings(3000, 3000, 30_000), 1))
    calls = {
        "BernoulliRBM2.fit, MNIST": lambda n: BernoulliRBM2(500, n_iter=1, n_jobs=n).fit(X),
        "transform": lambda n: rbm.set_params(n_jobs=n).transform(X),
        "log_partition": lambda n: rbm.set_params(n_jobs=n).log_partition(n_steps=1000),
        "DeepBoltzmannMachine.fit": lambda n: DeepBoltzmannMachine(
            (500, 100), n_iter=1, n_jobs=n
        ).fit(X[:30_000]),
        "BoltzmannMachine.fit": lambda n: BoltzmannMachine(n_iter=1, n_jobs=n).fit(X[:30_000]),
        "RatingsRBM.fit, 4 million ratings": lambda n: RatingsRBM(n_iter=3, n_jobs=n).fit(ratings),
        "anneal, 128 reads": lambda n: anneal(energy, n_reads=128, n_sweeps=3000, n_jobs=n),
        "small: BernoulliRBM2.fit, digits": lambda n: BernoulliRBM2(64, n_iter=50, n_jobs=n).fit(
            digits
        ),
        "small: RatingsRBM.fit": lambda n: RatingsRBM(n_iter=10, n_jobs=n).fit(ratings[:200, :300]),
        "small: transform, 1,000 rows": lambda n: rbm.set_params(n_jobs=n).transform(X[:1000]),
    }
    for label, call in calls.items():
        one, two = race(partial(call, 1), partial(call, 2), pause=False)
        report(label, f"{one / two:.2f}")


def growth(data):
    """One epoch on ten times the data: the factors on time and on peak memory."""
    X = binary_mnist(data)[0].astype(np.uint8)
    rbm, ratings = BernoulliRBM2(100, n_iter=1, n_gibbs_steps=1), RatingsRBM(128, n_iter=1)
    for label, model, usual, tenfold in (
        ("600,000 rows", rbm, X, np.tile(X, (10, 1))),
        ("7,840 columns", rbm, X[:20_000], np.tile(X[:20_000], 10)),
        (
            "10 million ratings",
            ratings,
            random_ratings(6000, 4000, 1e6),
            random_ratings(60_000, 4000, 1e7),
        ),
    ):
        model.fit(usual)  # Compiling is no part of the growth.
        times = race(partial(model.fit, usual), partial(model.fit, tenfold), rounds=1)
        peaks = [peak_memory(model.fit, table) for table in (usual, tenfold)]
        report(label, f"time {times[1] / times[0]:.1f}, memory {peaks[1] / peaks[0]:.1f}")


def cluster(data):
    """A RatingsRBM step on one thread and on two Dask workers, with the bytes that move."""
    from distributed import Client, LocalCluster

    from skboltz.recommend import learner as training

    X = random_ratings(40_000, 4000, 6_000_000)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as workers, Client(workers):
        for batch_size in (500, 5000, 40_000):
            model = RatingsRBM(batch_size=batch_size, n_iter=1, random_state=0)
            part, n_steps = X[: batch_size * 8], min(8, X.shape[0] // batch_size)
            local = race(partial(model.set_params(n_jobs=1).fit, part))[0] / n_steps
            with parallel_config(backend="dask"):
                remote = race(partial(model.set_params(n_jobs=2).fit, part))[0] / n_steps
            network, (ratings, _) = model._network(), model._read(X[:batch_size], None)
            ticket = np.arange(batch_size), np.arange(batch_size, dtype=np.uint64), 0.0
            gradient = training._shard_gradient(model._rule(), ratings, network, ticket)
            down, up = (len(pickle.dumps(value)) / 1e6 for value in (network, gradient))
            report(
                f"{len(ratings.items):,} ratings a step",
                f"{local:.3f} s against {remote:.3f} s; "
                f"{down:.0f} MB to each worker, {up:.0f} MB back",
            )


PARTS = [start_up, checks, threads, growth, cluster]
LONG_PARTS = []
