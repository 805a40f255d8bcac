"""Data loading, timing and reporting for the benchmarks."""

import sys
import time
import tracemalloc
from collections import deque
from functools import cache
from statistics import median

import numpy as np
from threadpoolctl import ThreadpoolController

BINARY_SETS = ["nltcs", "plants", "baudio", "dna", "mushrooms", "book", "nips"]
# BLAS threads spin for a while after a contestant has finished.
PAUSE = 0.2


def report(label, text):
    print(f"  {label:<50}{text}", flush=True)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def race(*functions, rounds=3, pause=True):
    """Median seconds of each function over alternating runs."""
    times = []
    for _ in range(rounds):
        for function in functions:
            time.sleep(pause * PAUSE)
            times.append(timed(function)[1])
    return [median(times[k :: len(functions)]) for k in range(len(functions))]


def peak_memory(function, *args):
    """Bytes that NumPy and numba allocate during the call."""
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@cache
def thread_pools(n_modules):
    """Finding them takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


def on_one_thread(function, *args):
    with thread_pools(len(sys.modules)).limit(limits=1):
        return function(*args)


def cell(label, ours, rivals, quality=None):
    """Race `ours` against the fastest of `rivals`, which maps names to ways of making the call.

    Short calls are repeated for about 30 ms. `quality` compares results with a named rival.
    """
    ours()
    peak, n_calls = peak_memory(ours), int(np.clip(0.03 / timed(ours)[1], 1, 300))

    def repeated(call):
        return lambda: deque((call() for _ in range(n_calls)), maxlen=0)

    entrants = [(name, repeated(call)) for name, calls in rivals.items() for call in calls]
    heats = race(*(call for _, call in entrants), rounds=2 if n_calls > 1 else 1)
    finalists = [
        entrant for entrant, t in zip(entrants, heats, strict=True) if t < 1.5 * min(heats)
    ]
    mine, *theirs = race(repeated(ours), *(call for _, call in finalists))
    name = finalists[np.argmin(theirs)][0]
    figures = f"{1000 * mine / n_calls:9.2f} ms {min(theirs) / mine:5.1f}x {name:<15}"
    report(label, f"{figures}{peak / 1e6:7.1f} MB  {quality(name) if quality else ''}")


def products(n_rows, n_inputs, n_outputs, count=1):
    """A rival that only makes `count` dense float32 products, with BLAS on all its threads."""
    left = np.ones((n_rows, n_inputs), np.float32)
    right = np.ones((n_inputs, n_outputs), np.float32)
    return {"products": [lambda: deque((left @ right for _ in range(count)), maxlen=0)]}


def grey_mnist(data):
    """Training and test pixels in [0, 1], then their labels."""
    with np.load(data / "mnist/mnist.npz") as file:
        images = [file[name].reshape(-1, 784) / np.float32(255) for name in ("X_train", "X_test")]
        return *images, file["y_train"], file["y_test"]


def binary_mnist(data):
    """Training and test pixels, each sampled once."""
    rng = np.random.default_rng(0)
    return [(rng.random(grey.shape) < grey).astype(np.float32) for grey in grey_mnist(data)[:2]]


def binary_set(data, name):
    with np.load(data / f"binary/{name}.npz") as file:
        return [file[part].astype(np.float32) for part in ("train", "test")]


def likelihood_both_ways(model, X, **options):
    """The mean log-likelihood by forward and by reverse AIS."""
    log_z = model.log_partition(**options)
    evidence = model.score(X) + model.log_partition().value
    return f"{evidence - log_z.forward:.2f} (reverse AIS {evidence - log_z.reverse:.2f})"
