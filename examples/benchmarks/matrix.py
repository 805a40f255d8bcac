"""Every public call on many kinds of input, beside a peer or else its own matrix products.

Each line gives our time, the reference's time over ours, and our peak memory beyond the input.
A `data` of None shrinks everything for a quick run.
"""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from common import binary_mnist, grey_mnist, on_one_thread, race, report, timed
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import Pipeline

from skboltz import (
    BernoulliRBM2,
    BoltzmannMachine,
    DeepBoltzmannMachine,
    RatingsRBM,
    RBMRecommender,
)
from skboltz.optimize import Energy, anneal, evolve


def cell(label, ours, name, *references):
    """Race `ours` against the fastest of `references`, repeating very short calls."""
    ours()
    tracemalloc.start()
    seconds = timed(ours)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    n_calls = int(np.clip(0.005 / seconds, 1, 100))
    contestants = [lambda f=f: [f() for _ in range(n_calls)] for f in (ours, *references)]
    mine, *theirs = np.divide(race(*contestants, pause=0.15), n_calls)
    report(
        label, f"{1000 * mine:9.2f} ms {min(theirs) / mine:6.1f}x {name:<15}{peak / 1e6:7.1f} MB"
    )


def against_sklearn(label, ours, theirs, X):
    cell(
        label,
        partial(ours, X),
        "BernoulliRBM",
        partial(theirs, X),
        partial(on_one_thread, theirs, X),
    )


def products(n_rows, n_inputs, n_outputs, count=1):
    """`count` dense float32 products of this shape, with BLAS on all its threads."""
    left, right = (
        np.ones((n_rows, n_inputs), np.float32),
        np.ones((n_inputs, n_outputs), np.float32),
    )

    def multiply():
        for _ in range(count):
            left @ right

    return multiply


def images(data):
    """Binary and grey rows."""
    if data is None:
        grey = load_digits().data[:300].astype(np.float32) / 16
        return grey.round(), grey
    return binary_mnist(data)[0], grey_mnist(data)[0]


def inputs(data):
    """One epoch with one Gibbs step in batches of 100, and transform, for each kind of input."""
    (binary, grey), rng = images(data), np.random.default_rng(0)
    n = len(binary) // 6
    wide = sparse.random_array(
        (n // 5, 2 * n), density=0.005, format="csr", dtype=np.float32, random_state=0
    ).ceil()
    kinds = {
        "digits, 100 hidden": (load_digits().data / 16, 100),
        "binary": (binary[:n], 500),
        "grey": (grey[:n], 500),
        "half ones": (rng.integers(2, size=binary[:n].shape).astype(np.float32), 500),
        "float64": (binary[:n].astype(float), 500),
        "DataFrame": (pd.DataFrame(binary[:n]), 500),
        "CSR": (sparse.csr_array(binary[:n]), 500),
        "16 columns, 32 hidden": (binary[:, binary.var(axis=0).argsort()[-16:]].copy(), 32),
        "very wide, 0.5% ones, 100 hidden": (wide, 100),
    }
    for kind, (X, n_hidden) in kinds.items():
        options = {"n_iter": 1, "batch_size": 100, "random_state": 0}
        model = BernoulliRBM2(n_hidden, n_gibbs_steps=1, **options)
        peer = BernoulliRBM(n_hidden, learning_rate=0.01, **options)
        against_sklearn(f"fit, {kind}", model.fit, peer.fit, X)
        against_sklearn(f"transform, {kind}", model.transform, peer.transform, X)


def rbm_calls(data):
    """BernoulliRBM2's other calls, with 500 hidden units."""
    binary = images(data)[0]
    X, width = binary[: len(binary) // 6], binary.shape[1]
    model = BernoulliRBM2(500, n_iter=1, n_gibbs_steps=1, random_state=0).fit(X)
    peer = BernoulliRBM(500, n_iter=1, batch_size=100, learning_rate=0.01, random_state=0).fit(X)
    for method in ("transform", "gibbs"):
        against_sklearn(f"{method}, one row", getattr(model, method), getattr(peer, method), X[:1])
    against_sklearn("gibbs", model.gibbs, peer.gibbs, X)
    against_sklearn("partial_fit, 100 rows", model.partial_fit, peer.partial_fit, X[:100])
    model = BernoulliRBM2(500, n_iter=3, random_state=0).fit(X)
    model.score(X[:1])
    against_sklearn("score_samples, one row", model.score_samples, peer.score_samples, X[:1])
    against_sklearn("score_samples", model.score_samples, peer.score_samples, X)
    cell(
        "inverse_transform",
        partial(model.inverse_transform, model.transform(X)),
        "products",
        products(len(X), 500, width),
    )

    def chain(start):
        for _ in range(50):
            start = peer.gibbs(start).astype(np.float32)

    cell(
        "sample, 100 chains x 50 steps",
        partial(model.sample, 100, n_steps=50),
        "BernoulliRBM",
        partial(chain, X[:100]),
    )
    cell(
        "log_partition, 200 steps",
        partial(model.log_partition, n_steps=200),
        "products",
        products(192, width, 500, 400),
    )
    for algorithm, n_products in (("cd", 5), ("pt", 15)):
        other = BernoulliRBM2(500, algorithm=algorithm, n_iter=1)
        cell(
            f"fit, {algorithm}",
            partial(other.fit, X),
            "products",
            products(100, width, 500, n_products * len(X) // 100),
        )
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)[: len(X) // 5]
    other = BernoulliRBM2(500, n_iter=1, n_gibbs_steps=1)
    cell(
        "fit, 30% missing",
        partial(other.fit, gappy),
        "products",
        products(100, width, 500, 16 * len(gappy) // 100),
    )
    for method, n_sweeps in (("mean", 20), ("sample", 200), ("mode", 220)):
        few = gappy[: len(gappy) // 4]
        cell(
            f"complete, {method}",
            partial(model.complete, few, method=method),
            "products",
            products(len(few), width, 500, 2 * n_sweeps),
        )

    def search(rbm):
        pipeline = Pipeline([("rbm", rbm), ("classifier", RidgeClassifier())])
        digits, labels = load_digits(return_X_y=True)
        GridSearchCV(pipeline, {"rbm__n_components": [64, 256]}, cv=2).fit(digits / 16, labels)

    ours, theirs = (
        BernoulliRBM2(n_iter=10, n_gibbs_steps=1),
        BernoulliRBM(n_iter=10, batch_size=100),
    )
    cell(
        "GridSearchCV over a Pipeline, digits",
        partial(search, ours),
        "BernoulliRBM",
        partial(search, theirs),
    )


def other_models(data):
    """The deep and the fully connected machine."""
    binary = images(data)[0]
    X, width = binary[: max(len(binary) // 20, 100)], binary.shape[1]
    n_steps = len(X) // 100
    for label, options, n_products in (
        ("pcd", {}, 14),
        ("pretrained", {"pretrain": True}, 22),
        ("multi_prediction", {"algorithm": "multi_prediction"}, 29),
    ):
        model = DeepBoltzmannMachine((500, 100), n_iter=1, random_state=0, **options)
        cell(
            f"deep fit, {label}",
            partial(model.fit, X),
            "products",
            products(100, width + 100, 500, n_products * n_steps),
        )
    for algorithm, n_products in (("pcd", 6), ("mean_field", 6), ("classic", 28)):
        model = BoltzmannMachine(algorithm=algorithm, n_iter=1, random_state=0)
        cell(
            f"machine fit, {algorithm}",
            partial(model.fit, X),
            "products",
            products(100, width, width, n_products * n_steps),
        )
    cell(
        "machine transform",
        partial(model.transform, X),
        "products",
        products(len(X), width + 1024, 10),
    )
    cell(
        "machine sample, 100 x 50 steps",
        partial(model.sample, 100, n_steps=50),
        "products",
        products(100, width, width, 50),
    )


def recommending(data):
    """Ten epochs with 128 factors on generated ratings; cornac and implicit get both cores."""
    import cornac
    from implicit.als import AlternatingLeastSquares

    rng, n = np.random.default_rng(0), 2000 if data is None else 300_000
    for kind, n_users, n_items, skew in (
        ("heavy users", n // 100, n // 50, 4),
        ("large catalogue", n // 30, 2 * n // 3, 1),
    ):
        users, items = (n_users * rng.random(n) ** skew).astype(int), rng.integers(n_items, size=n)
        table = pd.DataFrame({"user": users, "item": items}).drop_duplicates().map("id {}".format)
        y = rng.integers(1, 6, len(table))
        model = RBMRecommender(RatingsRBM(128, n_iter=10), orientation="user", ranking=False)

        def fit_peer(table=table, y=y):
            dataset = cornac.data.Dataset.from_uir(
                list(zip(table.user, table.item, y, strict=True))
            )
            return cornac.models.MF(k=128, max_iter=10).fit(dataset)

        cell(f"fit, {kind}, string ids", partial(model.fit, table, y), "cornac", fit_peer)
        peer, pairs = fit_peer(), table[: n // 10]

        def rate(peer=peer, pairs=pairs):
            return [peer.rate(peer.uid_map[u], peer.iid_map[i]) for u, i in pairs.to_numpy()]

        cell(f"predict, {kind}", partial(model.predict, pairs), "cornac", rate)

    X = sparse.csr_matrix((np.ones(n, np.float32), (users // 4, items // 20)))
    model = RBMRecommender(RatingsRBM(128, n_iter=1), orientation="user")
    model.fit(np.c_[users // 4, items // 20], rng.integers(1, 6, n))
    peer = on_one_thread(lambda: AlternatingLeastSquares(256, iterations=1))
    on_one_thread(partial(peer.fit, show_progress=False), X)
    for label, asked in (("all users", model.users_), ("one user", model.users_[:1])):
        cell(
            f"recommend, {label}",
            partial(model.recommend, asked),
            "implicit",
            partial(peer.recommend, asked, X[asked]),
        )
    rows, rbm = sparse.csr_array(X[:, model.items_]).sign(), model.user_rbm_
    cell(
        "predict_ratings, every cell",
        partial(rbm.predict_ratings, rows),
        "products",
        products(rows.shape[0], 128, rows.shape[1]),
    )


def minimising(data):
    """200 sweeps of 64 reads on one thread, against the faster of dwave-samplers and OpenJij."""
    import openjij
    from dwave.samplers import SimulatedAnnealingSampler

    rng, n = np.random.default_rng(0), 30 if data is None else 1000
    couplings = {
        "sparse": sparse.random_array(
            (2 * n, 2 * n),
            density=2 / n,
            random_state=0,
            data_sampler=lambda size: rng.normal(size=size),
        ),
        "dense": np.triu(rng.normal(size=(n // 3, n // 3)), 1),
        "tiny": np.triu(rng.normal(size=(20, 20)), 1),
    }
    for kind, J in couplings.items():
        energy = Energy.from_ising(np.zeros(J.shape[0]), J)
        samplers = SimulatedAnnealingSampler(), openjij.SASampler()
        peers = [partial(s.sample, energy.to_bqm(), num_reads=64, num_sweeps=200) for s in samplers]
        cell(f"anneal, {kind}", partial(anneal, energy, n_sweeps=200, n_jobs=1), "either", *peers)
        two_generations = partial(evolve, energy, population_size=64, n_generations=2, n_jobs=1)
        cell(f"evolve, {kind}, as many sweeps", two_generations, "dwave-samplers", peers[0])


PARTS = [inputs, rbm_calls, other_models, recommending, minimising]
LONG_PARTS = []
