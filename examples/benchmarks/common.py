"""Data loading, timing and reporting for the benchmarks."""

import time
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

BINARY_SETS = ["nltcs", "plants", "baudio", "dna", "mushrooms", "book", "nips"]


def report(label, text):
    print(f"  {label:<50}{text}", flush=True)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def race(*functions, rounds=3, pause=0.2):
    """Median seconds of each function over alternating runs."""
    times = []
    for _ in range(rounds):
        for function in functions:
            time.sleep(pause)  # BLAS threads spin for a while after the previous contestant
            times.append(timed(function)[1])
    return [median(times[k :: len(functions)]) for k in range(len(functions))]


def on_one_thread(function, *args):
    with threadpool_limits(1):
        return function(*args)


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


def likelihood_bracket(model, X, **options):
    """The mean log-likelihood by forward and by reverse AIS."""
    log_z = model.log_partition(**options)
    evidence = model.score(X) + model.log_partition().value
    return f"{evidence - log_z.forward:.2f} (reverse AIS {evidence - log_z.reverse:.2f})"
