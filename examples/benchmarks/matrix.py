"""Every public call on many kinds of input, beside the fastest peer or its own matrix products.

Each line gives our time, the reference's time over ours, our peak memory beyond the input and,
where both learn or search, our quality and the peer's. A `data` of None shrinks everything.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import binary_mnist, cell, grey_mnist, on_one_thread, products
from peers import converted, rbm_peers
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import root_mean_squared_error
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

ONE_EPOCH = {"n_iter": 1, "batch_size": 100, "random_state": 0}


def images(data):
    """Binary and grey rows."""
    if data is None:
        grey = load_digits().data[:300].astype(np.float32) / 16
        return grey.round(), grey
    return binary_mnist(data)[0], grey_mnist(data)[0]


def same_call(peers, method, *arguments):
    """Each peer's method, on all threads and on one."""
    calls = {type(peer).__name__: partial(getattr(peer, method), *arguments) for peer in peers}
    return {name: [call, partial(on_one_thread, call)] for name, call in calls.items()}


def fit_cell(label, data, X, n_hidden, algorithm="pcd", **options):
    """Race a fit with one Gibbs step. Returns the fitted model and peers.

    Quality is the log-likelihood of held-out rows; the peer gets the best of three rates.
    """
    n_held, options = min(X.shape[0] // 10, 1000), ONE_EPOCH | options
    X, held = X[n_held:], X[:n_held]
    kinds = {kind.__name__: partial(kind, n_hidden, **options) for kind in rbm_peers(data)}
    model = BernoulliRBM2(n_hidden, n_gibbs_steps=1, algorithm=algorithm, **options)
    peers = [kind(learning_rate=0.01) for kind in kinds.values()]

    def likelihood(rbm, rows):
        return -rbm.free_energy(rows).mean() - rbm.log_partition(n_steps=1000).value

    def quality(name):
        fits = (kinds[name](learning_rate=rate).fit(X) for rate in (0.003, 0.02, 0.1))
        rows = held.to_numpy() if isinstance(held, pd.DataFrame) else held
        best = max(likelihood(converted(peer), rows) for peer in fits)
        return f"log-likelihood {likelihood(model, held):.1f} against {best:.1f}"

    cell(f"fit, {label}", partial(model.fit, X), same_call(peers, "fit", X), quality)
    return model, peers


def inputs(data):
    """One epoch with one Gibbs step in batches of 100, and transform, for each kind of input."""
    (binary, grey), rng = images(data), np.random.default_rng(0)
    n, digits = len(binary) // 6, load_digits().data / 16
    wide = sparse.random_array(
        (n // 5, 2 * n), density=0.005, format="csr", dtype=np.float32, random_state=0
    ).ceil()
    kinds = {
        "digits, 100 hidden": (digits, 100),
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
        model, peers = fit_cell(kind, data, X, n_hidden)
        cell(f"transform, {kind}", partial(model.transform, X), same_call(peers, "transform", X))
    fit_cell("digits, 10 epochs of batch 10", data, digits, 100, n_iter=10, batch_size=10)
    fit_cell("binary, batch 10", data, binary[:n], 500, batch_size=10)
    fit_cell("binary, cd", data, binary[:n], 500, algorithm="cd")


def sizes(data):
    """The same on all of MNIST, and on ten copies of it with 100 hidden units."""
    binary = images(data)[0]
    for kind, X, n_hidden in (
        ("MNIST", binary, 500),
        ("10 x MNIST", np.tile(binary, (10, 1)), 100),
    ):
        model, peers = fit_cell(kind, data, X, n_hidden)
        cell(f"transform, {kind}", partial(model.transform, X), same_call(peers, "transform", X))


def rbm_calls(data):
    """BernoulliRBM2's other calls, with 500 hidden units."""
    binary = images(data)[0]
    X, width = binary[: len(binary) // 6], binary.shape[1]
    model = BernoulliRBM2(500, n_iter=3, random_state=0).fit(X)
    peers = [kind(500, learning_rate=0.01, **ONE_EPOCH).fit(X) for kind in rbm_peers(data)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.log_partition()
    for label, method, rows, rivals in (
        ("transform, one row", "transform", X[:1], peers[:1]),
        ("score_samples, one row", "score_samples", X[:1], peers[:1]),
        ("gibbs, one row", "gibbs", X[:1], peers[:1]),
        ("score_samples", "score_samples", X, peers[:1]),
        ("gibbs", "gibbs", X, peers),
    ):
        cell(label, partial(getattr(model, method), rows), same_call(rivals, method, rows))

    def run_chains(gibbs, states=X[:100]):
        for _ in range(50):
            states = gibbs(states).astype(np.float32, copy=False)

    chains = {type(peer).__name__: partial(run_chains, peer.gibbs) for peer in peers}
    chains = {name: [call, partial(on_one_thread, call)] for name, call in chains.items()}
    cell("sample, 100 chains x 50 steps", partial(model.sample, 100, n_steps=50), chains)
    rivals = same_call(peers[1:2], "log_partition", 200) or products(192, width, 500, 400)
    cell("log_partition, 200 steps", partial(model.log_partition, n_steps=200), rivals)

    dense = np.random.default_rng(0).random(X.shape, np.float32)
    cell("transform, binary", partial(model.transform, X), products(len(X), width, 500))
    cell("transform, no zeros", partial(model.transform, dense), products(len(X), width, 500))
    decode = partial(model.inverse_transform, model.transform(X))
    cell("inverse_transform", decode, products(len(X), 500, width))

    gappy = np.where(dense < 0.3, np.nan, X)[: len(X) // 5]
    few = gappy[: len(gappy) // 4]
    for method, n_sweeps in (("mean", 20), ("sample", 200), ("mode", 220)):
        complete = partial(model.complete, few, method=method)
        cell(f"complete, {method}", complete, products(len(few), width, 500, 2 * n_sweeps))
    for label, rows, options, n_products in (
        ("pt", X, {"algorithm": "pt"}, 15),
        ("30% missing", gappy, {"n_gibbs_steps": 1}, 16),
    ):
        fit = partial(BernoulliRBM2(500, n_iter=1, **options).fit, rows)
        cell(f"fit, {label}", fit, products(100, width, 500, n_products * len(rows) // 100))
    update = partial(model.set_params(n_gibbs_steps=1).partial_fit, X[:100])
    cell("partial_fit, 100 rows", update, same_call(peers[:1], "partial_fit", X[:100]))


def searching(data):
    """GridSearchCV over a Pipeline on the digits, ten epochs."""

    def search(rbm):
        pipeline = Pipeline([("rbm", rbm), ("classifier", RidgeClassifier())])
        digits, labels = load_digits(return_X_y=True)
        grid = {"rbm__n_components": [64, 256]}
        return GridSearchCV(pipeline, grid, cv=2).fit(digits / 16, labels).best_score_

    options = ONE_EPOCH | {"n_iter": 10}
    ours = partial(search, BernoulliRBM2(n_gibbs_steps=1, **options))
    theirs = partial(search, BernoulliRBM(**options))
    rivals = {"BernoulliRBM": [theirs, partial(on_one_thread, theirs)]}
    cell("GridSearchCV", ours, rivals, lambda _: f"accuracy {ours():.3f} against {theirs():.3f}")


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
        floor = products(100, width + 100, 500, n_products * n_steps)
        cell(f"deep fit, {label}", partial(model.fit, X), floor)
    for algorithm, n_products in (("pcd", 6), ("mean_field", 6), ("classic", 28)):
        model = BoltzmannMachine(algorithm=algorithm, n_iter=1, random_state=0)
        floor = products(100, width, width, n_products * n_steps)
        cell(f"machine fit, {algorithm}", partial(model.fit, X), floor)
    cell("machine transform", partial(model.transform, X), products(len(X), width + 1024, 10))
    sample = partial(model.sample, 100, n_steps=50)
    cell("machine sample, 100 x 50 steps", sample, products(100, width, width, 50))


def generated_ratings(n_ratings, n_users, n_items, skew):
    """A table with string ids, and 1 to 5 stars from offsets, three factors and noise."""
    rng = np.random.default_rng(0)
    users = (n_users * rng.random(n_ratings) ** skew).astype(int)
    table = pd.DataFrame({"user": users, "item": rng.integers(n_items, size=n_ratings)})
    table = table.drop_duplicates()
    left, right = (
        rng.normal(size=(n_users, 4))[table.user],
        rng.normal(size=(n_items, 4))[table.item],
    )
    taste = left[:, 0] + right[:, 0] + np.vecdot(left[:, 1:], right[:, 1:]) / 2
    stars = 3.3 + 0.45 * taste + rng.normal(0, 0.7, len(table))
    return table.map("id {}".format), stars.round().clip(1, 5)


def rating_cells(kind, table, stars):
    import cornac

    n_held = len(table) // 20
    X, y, pairs, truth = table[n_held:], stars[n_held:], table[:n_held], stars[:n_held]
    model = RBMRecommender(RatingsRBM(128, n_iter=10), orientation="user", ranking=False)

    def fit_peer(rate=0.01):
        dataset = cornac.data.Dataset.from_uir(list(zip(X.user, X.item, y, strict=True)))
        return cornac.models.MF(k=128, max_iter=10, learning_rate=rate).fit(dataset)

    def predict_by(peer):
        users, items = peer.uid_map, peer.iid_map
        return [peer.rate(users.get(u, -1), items.get(i, -1)) for u, i in pairs.to_numpy()]

    def quality(_):
        guesses = [predict_by(fit_peer(rate)) for rate in (0.01, 0.02, 0.05)]
        ours, *theirs = (
            root_mean_squared_error(truth, g) for g in (model.predict(pairs), *guesses)
        )
        return f"RMSE {ours:.3f} against {min(theirs):.3f}"

    cell(f"fit, {kind}, string ids", partial(model.fit, X, y), {"cornac": [fit_peer]}, quality)
    rivals = {"cornac": [partial(predict_by, fit_peer())]}
    cell(f"predict, {kind}", partial(model.predict, pairs), rivals)


def recommending(data):
    """Ten epochs with 128 factors on generated ratings; cornac and implicit get both cores."""
    from implicit.als import AlternatingLeastSquares

    rng, n = np.random.default_rng(0), 2000 if data is None else 300_000
    rating_cells("heavy users", *generated_ratings(n, n // 100, n // 50, skew=4))
    rating_cells("large catalogue", *generated_ratings(n, n // 30, 2 * n // 3, skew=1))

    pairs = rng.integers([n // 120, n // 30], size=(n, 2))
    X = sparse.csr_matrix((np.ones(n, np.float32), pairs.T))
    model = RBMRecommender(RatingsRBM(128, n_iter=1), orientation="user")
    model.fit(pairs, rng.integers(1, 6, n))
    peer = on_one_thread(lambda: AlternatingLeastSquares(256, iterations=1))
    on_one_thread(partial(peer.fit, show_progress=False), X)
    for label, asked in (("all users", model.users_), ("one user", model.users_[:1])):
        rivals = {"implicit": [partial(peer.recommend, asked, X[asked])]}
        cell(f"recommend, {label}", partial(model.recommend, asked), rivals)
    rows = sparse.csr_array(X[:, model.items_]).sign()
    every_cell = partial(model.user_rbm_.predict_ratings, rows)
    cell("predict_ratings, every cell", every_cell, products(rows.shape[0], 128, rows.shape[1]))


def minimising_cells(kind, couplings):
    import openjij
    from dwave.samplers import SimulatedAnnealingSampler

    energy = Energy.from_ising(np.zeros(couplings.shape[0]), couplings)
    samplers = {"dwave-samplers": SimulatedAnnealingSampler(), "OpenJij": openjij.SASampler()}
    rivals = {
        name: [partial(sampler.sample, energy.to_bqm(), num_reads=64, num_sweeps=200)]
        for name, sampler in samplers.items()
    }
    for label, ours in (
        ("anneal", partial(anneal, energy, n_sweeps=200, n_jobs=1)),
        ("evolve", partial(evolve, energy, population_size=64, n_generations=2, n_jobs=1)),
    ):

        def quality(name, ours=ours):
            calls = (lambda: ours().energies[0]), (lambda: rivals[name][0]().first.energy)
            mine, theirs = (np.mean([call() for _ in range(5)]) for call in calls)
            return f"best energy {mine:.1f} against {theirs:.1f}"

        cell(f"{label}, {kind}", ours, rivals, quality)


def minimising(data):
    """200 sweeps of 64 reads on one thread; for evolve, two generations of 100 sweeps."""
    rng, n = np.random.default_rng(0), 30 if data is None else 1000
    couplings = sparse.random_array(
        (2 * n, 2 * n), density=2 / n, random_state=0, data_sampler=rng.standard_normal
    )
    minimising_cells("sparse", couplings)
    minimising_cells("dense", np.triu(rng.normal(size=(n // 3, n // 3)), 1))
    minimising_cells("20 units", np.triu(rng.normal(size=(20, 20)), 1))


PARTS = [inputs, sizes, rbm_calls, searching, other_models, recommending, minimising]
LONG_PARTS = []
