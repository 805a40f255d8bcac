"""BernoulliRBM2 beside scikit-learn's BernoulliRBM."""

from functools import partial
from itertools import product

import numpy as np
from common import (
    BINARY_SETS,
    binary_mnist,
    binary_set,
    grey_mnist,
    likelihood_both_ways,
    on_one_thread,
    peak_memory,
    race,
    report,
    timed,
)
from peers import converted
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline

from skboltz import BernoulliRBM2


def compare(label, ours, theirs, X, rounds=3):
    mine, *peer = race(
        partial(ours, X), partial(theirs, X), partial(on_one_thread, theirs, X), rounds=rounds
    )
    report(label, f"{mine:.3f} s against {min(peer):.3f} s: {min(peer) / mine:.1f}x")


def speed(data):
    """784 x 500 on binary MNIST; the peer gets the better of one and all BLAS threads."""
    X, test = binary_mnist(data)
    for batch_size in (10, 100):
        options = {"n_iter": 1, "batch_size": batch_size, "random_state": 0}
        model = BernoulliRBM2(500, n_gibbs_steps=1, **options).fit(X[:1000])
        peer = BernoulliRBM(500, learning_rate=0.01, **options)
        compare(f"epoch, batch {batch_size}", model.fit, peer.fit, X)
    compare("transform", model.transform, peer.transform, X, rounds=9)
    scores = [model.set_params(random_state=seed).fit(X).score(test) for seed in range(5)]
    report("log-likelihood after that epoch, 5 seeds", " ".join(f"{s:.1f}" for s in scores))
    report("the same for the peer", f"{converted(peer).score(test):.2f}")

    peak, weights = peak_memory(model.fit, X), model.components_.nbytes
    report("peak memory of fit", f"{peak / 1e6:.1f} MB, {peak / weights:.1f} times the weights")


def likelihood(data):
    """Defaults with 500 hidden units on binary MNIST."""
    X, test = binary_mnist(data)
    model, seconds = timed(BernoulliRBM2(500, random_state=0).fit, X)
    report("fit", f"{seconds:.0f} s")
    score, seconds = timed(model.score, test)
    report("first score", f"{score:.2f} in {seconds:.1f} s")
    report("with 50,000 AIS steps", likelihood_both_ways(model, test, n_steps=50_000))


def features(data):
    """Test error of Pipeline([BernoulliRBM2, LogisticRegression]) on grey MNIST."""
    X, test, y, labels = grey_mnist(data)
    for options in ({"n_components": 500}, {"n_components": 1024, "sparsity": 0.05}):
        rbm = BernoulliRBM2(random_state=0, **options)
        pipeline, seconds = timed(make_pipeline(rbm, LogisticRegression(max_iter=1000)).fit, X, y)
        report(str(options), f"{1 - pipeline.score(test, labels):.2%} after {seconds:.0f} s")


def density(data):
    """Test log-likelihood of the defaults with 100 hidden units."""
    for name in BINARY_SETS:
        X, test = binary_set(data, name)
        model, seconds = timed(BernoulliRBM2(100, random_state=0).fit, X)
        peer = converted(BernoulliRBM(100, random_state=0).fit(X))
        report(name, f"{model.score(test):.2f} in {seconds:.1f} s; peer {peer.score(test):.2f}")


def modes(data):
    """Defaults on 1,000 rows around random centres; their sizes differ by a factor of up to 5."""
    for width, n_clusters, noise in [
        (200, 5, 0.02),
        (30, 20, 0.01),
        (400, 10, 0.01),
        (200, 2, 0.2),
        (1000, 20, 0.02),
    ]:
        rng = np.random.default_rng(100)
        centres, shares = rng.random((n_clusters, width)) < 0.5, np.geomspace(1, 0.2, n_clusters)
        labels = rng.choice(n_clusters, 2000, p=(shares := shares / shares.sum()))
        X, test = np.split(centres[labels] ^ (rng.random((2000, width)) < noise), 2)
        flips = (test[:, None] != centres).sum(axis=2)
        terms = np.log(shares) + flips * np.log(noise) + (width - flips) * np.log1p(-noise)
        source = logsumexp(terms, axis=1).mean()
        model, seconds = timed(BernoulliRBM2(random_state=0).fit, X)
        nearest = pairwise_distances_argmin(model.sample(2000, n_steps=200), centres)
        ratios = np.bincount(nearest, minlength=n_clusters) / 2 / np.bincount(labels[:1000])
        report(
            f"{width} columns, {n_clusters} clusters, {noise:.0%} noise",
            f"{model.score(test):.1f} in {seconds:.0f} s; source {source:.1f}; "
            f"shares {ratios.min():.2f} to {ratios.max():.2f} of the data's",
        )


def catching_up(data):
    """Time to the best test likelihood that BernoulliRBM reaches in twelve settings."""
    X, test = binary_mnist(data)
    runs = []
    for rate, (batch_size, n_iter) in product(
        (0.003, 0.01, 0.03), ((100, 5), (100, 20), (10, 2), (10, 6))
    ):
        options = {"learning_rate": rate, "batch_size": batch_size, "n_iter": n_iter}
        peer, seconds = timed(BernoulliRBM(500, random_state=0, **options).fit, X)
        runs.append((converted(peer).score(test), seconds))
        report(
            f"rate {rate}, batch {batch_size}, {n_iter} epochs",
            "{:.1f} in {:.1f} s".format(*runs[-1]),
        )
    best, theirs = max(runs)
    model = BernoulliRBM2(500, n_iter=1, random_state=0)
    for n_rows in (1000, 2000, 4000, 8000, 16_000, 32_000, 60_000):
        if (score := model.fit(X[:n_rows]).score(test)) >= best:
            break
    (mine,) = race(partial(model.fit, X[:n_rows]))
    report(f"one epoch on {n_rows:,} rows", f"{score:.1f} in {mine:.2f} s: {theirs / mine:.0f}x")


def record(data):
    """A long fit on binary MNIST."""
    X, test = binary_mnist(data)
    model = BernoulliRBM2(500, n_iter=120, n_gibbs_steps=10, random_state=0)
    report("fit", f"{timed(model.fit, X)[1]:.0f} s")
    report("with 50,000 AIS steps", likelihood_both_ways(model, test, n_steps=50_000))


PARTS = [speed, likelihood, features, density, modes]
LONG_PARTS = [catching_up, record]
