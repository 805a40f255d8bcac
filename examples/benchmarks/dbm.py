"""DeepBoltzmannMachine on MNIST."""

from functools import partial

import numpy as np
from common import binary_mnist, grey_mnist, likelihood_both_ways, race, report, timed
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from skboltz import DeepBoltzmannMachine

ROUTES = {
    "pretrained": {"pretrain": True, "centering": False, "posterior_sampling": 0},
    "centred": {},
    "multi-prediction": {"algorithm": "multi_prediction"},
}


def report_bound(model, X, test, **options):
    seconds = timed(model.fit, X)[1]
    report("fit", f"{seconds:.0f} s, {model.history_[-1]['in_use_2']:.0%} of the top units in use")
    report("test bound", likelihood_both_ways(model, test, **options))
    some = test[:1000]
    gain = model.score_samples(some, n_importance_samples=200).mean() - model.score(some)
    report("importance sampling adds", f"{gain:.2f}")


def defaults(data):
    """The bound of a (500, 100) model, and transform against its own matrix products."""
    X, test = binary_mnist(data)
    model = DeepBoltzmannMachine((500, 100), random_state=0)
    report_bound(model, X, test)

    (lower, upper), hidden = model.coefs_, model.transform(X)
    first, top = hidden[:, :500].copy(), hidden[:, 500:].copy()
    n_sweeps = mean_sweeps(model, X[:2000])
    ours, bottom, sweep = race(
        partial(model.transform, X), lambda: X @ lower, lambda: (first @ upper, top @ upper.T)
    )
    products = bottom + n_sweeps * sweep
    report(
        f"transform, {n_sweeps:.1f} sweeps a row",
        f"{ours:.2f} s against {products:.2f} s: {ours / products:.2f}",
    )


def mean_sweeps(model, X):
    """How many sweeps a row takes until no top unit moves by more than 0.001."""
    (lower, upper), (_, first_bias, top_bias) = model.coefs_, model.intercepts_
    top = np.tile(model.transform(X)[:, -len(top_bias) :].mean(axis=0), (len(X), 1))
    drive, moving, total = X @ lower + first_bias, np.ones(len(X), bool), 0
    for _ in range(50):
        total += moving.mean()
        previous, top = top, expit(expit(drive + top @ upper.T) @ upper + top_bias)
        moving &= np.abs(top - previous).max(axis=1) > 1e-3
    return total


def features(data):
    """Test error of classifiers on the features of grey MNIST."""
    X, test, y, labels = grey_mnist(data)
    model = DeepBoltzmannMachine((500, 100), random_state=0).fit(X)
    for classifier in (LogisticRegression(max_iter=1000), SVC(C=10, cache_size=2000)):
        classifier.fit(model.transform(X), y)
        report(
            type(classifier).__name__, f"{1 - classifier.score(model.transform(test), labels):.2%}"
        )


def routes(data):
    """Half the pixels missing: their Brier score, and the error of completing a one-hot label."""
    (X, test), (y, labels) = binary_mnist(data), grey_mnist(data)[2:]
    gaps = np.random.default_rng(0).random(test.shape) < 0.5
    asked = np.hstack(
        [np.where(gaps, np.nan, test), np.full((len(test), 10), np.nan)], dtype=np.float32
    )
    for name, options in ROUTES.items():
        model = DeepBoltzmannMachine((500, 100), n_iter=10, random_state=0, **options)
        seconds = timed(model.fit, np.hstack([X, np.eye(10, dtype=np.float32)[y]]))[1]
        pixels, guesses = np.split(model.complete(asked), [784], axis=1)
        brier, error = (
            np.mean((pixels - test)[gaps] ** 2),
            np.mean(guesses.argmax(axis=1) != labels),
        )
        report(name, f"Brier {brier:.4f}, label error {error:.2%}, after {seconds:.0f} s")


def record(data):
    """A wider model, trained for the bound alone."""
    model = DeepBoltzmannMachine(
        (1000, 100), n_iter=120, n_gibbs_steps=10, posterior_sampling=0, random_state=0
    )
    report_bound(model, *binary_mnist(data), n_steps=30_000)


PARTS = [defaults, features, routes]
LONG_PARTS = [record]
