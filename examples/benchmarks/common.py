"""Data loading, timing and reporting for the benchmarks.

Each benchmark takes the data folder, laid out as docs/benchmarks.md describes, and optionally the
names of the parts to run.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np

BINARY_SETS = ["nltcs", "plants", "baudio", "dna", "mushrooms", "book", "nips"]


def run(description, *parts, on_request=()):
    """Parse the command line and call the chosen parts with the data folder."""
    by_name = {part.__name__: part for part in (*parts, *on_request)}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=by_name, default=[p.__name__ for p in parts])
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(f"\n{name}: {by_name[name].__doc__}", flush=True)
        by_name[name](arguments.data)


def report(label, text):
    print(f"  {label:<50}{text}", flush=True)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def race(*functions, rounds=3):
    """Median seconds of each function over alternating runs."""
    times = []
    for _ in range(rounds):
        for function in functions:
            time.sleep(0.3)  # BLAS threads spin for a while after the previous contestant
            times.append(timed(function)[1])
    return [median(times[k :: len(functions)]) for k in range(len(functions))]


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
