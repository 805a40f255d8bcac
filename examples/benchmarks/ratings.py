"""RatingsRBM and RBMRecommender beside cornac, Surprise and implicit."""

import resource
from functools import partial

import numpy as np
import pandas as pd
from common import race, report, timed
from scipy import sparse
from sklearn.metrics import root_mean_squared_error
from threadpoolctl import threadpool_limits

from skboltz import RatingsRBM, RBMRecommender

COLUMNS = ["user", "item", "rating"]
IDS = COLUMNS[:2]


def load(data, name):
    """Training and test tables: the published u1 split of 100K, else a random tenth for testing."""
    read = partial(pd.read_csv, names=COLUMNS, usecols=[0, 1, 2])
    if name == "movielens-100k":
        return [read(data / name / part, sep="\t") for part in ("u1.base", "u1.test")]
    table = read(next((data / name).glob("ratings.csv*")), header=0)
    is_test = np.random.default_rng(0).random(len(table)) < 0.1
    return table[~is_test], table[is_test]


def fit(train, rbm=None, **options):
    return RBMRecommender(rbm, random_state=0, **options).fit(train[IDS], train.rating)


def report_fit(label, train, test, rbm=None, **options):
    model, seconds = timed(fit, train, rbm, **options)
    error = root_mean_squared_error(test.rating, model.predict(test[IDS]))
    report(label, f"RMSE {error:.4f} in {seconds:.2f} s")
    return model


def report_svd(train, test):
    """Surprise's SVD, with the settings that do best on a tenth of the training ratings."""
    import surprise

    def error(settings, train, test):
        reader = surprise.Reader(rating_scale=(train.rating.min(), train.rating.max()))
        model = surprise.SVD(n_epochs=50, random_state=0, **settings)
        model.fit(surprise.Dataset.load_from_df(train, reader).build_full_trainset())
        predictions = [model.predict(*pair).est for pair in test[IDS].to_numpy().tolist()]
        return root_mean_squared_error(test.rating, predictions)

    scale = train.rating.std()
    grid = [
        {"lr_all": rate / scale**2, "reg_all": penalty * scale}
        for rate in (0.005, 0.012)
        for penalty in (0.06, 0.1, 0.2)
    ]
    valid = train.sample(frac=0.1, random_state=0)
    best = min(grid, key=lambda settings: error(settings, train.drop(valid.index), valid))
    report("  tuned Surprise SVD", f"RMSE {error(best, train, test):.4f}")


def accuracy(data):
    """Test RMSE of the defaults."""
    sets = {name: load(data, name) for name in ("movielens-100k", "movielens-small", "jester")}
    train, test = sets["movielens-100k"]
    sets["100K cut to 5,000"] = [t[(t.user % 8 == 0) & (t.item % 2 == 0)] for t in (train, test)]
    fit(train[:2000])
    for name, (train, test) in sets.items():
        report_fit(name, train, test)
        report_svd(train, test)


def million(data):
    """MovieLens 1M: accuracy, ranking and serving."""
    from implicit.als import AlternatingLeastSquares

    train, test = load(data, "movielens-1m")
    fit(train[:2000])
    model = report_fit("defaults", train, test)
    liked = test[test.rating >= 4].groupby("user").item.agg(set)
    report("NDCG@10", f"{ndcg(model.recommend(liked.index)[0], liked):.3f}")
    rated = sparse.csr_matrix((np.ones(len(train), np.float32), (train.user, train.item)))
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(32, regularization=10, alpha=1.5, random_state=0)
        peer.fit(rated, show_progress=False)
    users = liked.index.to_numpy()
    report("  implicit ALS", f"{ndcg(peer.recommend(users, rated[users])[0], liked):.3f}")

    history = pd.DataFrame({"user": -1, "item": train.item[:30]}), train.rating[:30]
    calls = {
        f"predict {len(test):,} pairs": partial(model.predict, test[IDS]),
        "top 10 for all users": partial(model.recommend, model.users_),
        "top 10 for one new user": partial(model.recommend, [-1], history=history),
    }
    for label, seconds in zip(calls, race(*calls.values(), rounds=5), strict=True):
        report(label, f"{1000 * seconds:.1f} ms")


def ndcg(recommended, liked):
    discounts = 1 / np.log2(np.arange(2, 12))
    pairs = zip(recommended.tolist(), liked, strict=True)
    return np.mean(
        [discounts @ [i in good for i in row] / discounts[: len(good)].sum() for row, good in pairs]
    )


def speed(data):
    """MovieLens 1M: time to RMSE 0.840 on one thread, and the gain from a second."""
    import cornac

    train, test = load(data, "movielens-1m")
    dataset = cornac.data.Dataset.from_uir(list(train.itertuples(index=False)), seed=0)
    peer = cornac.models.MF(k=100, max_iter=60, learning_rate=0.007, lambda_reg=0.05, seed=0)
    for n_iter in range(4, 20):
        ours = partial(fit, train, RatingsRBM(128, n_iter=n_iter), ranking=False, n_jobs=1)
        if (error := root_mean_squared_error(test.rating, ours().predict(test[IDS]))) <= 0.8395:
            break
    mine, theirs = race(ours, lambda: peer.clone().fit(dataset))
    peer.fit(dataset)
    seen = test[test.user.isin(train.user) & test.item.isin(train.item)]
    guesses = [peer.rate(dataset.uid_map[u], dataset.iid_map[i]) for u, i in seen[IDS].to_numpy()]
    report(
        f"128 hidden, {n_iter} epochs", f"RMSE {error:.4f} in {mine:.2f} s: {theirs / mine:.1f}x"
    )
    report(
        "  cornac MF", f"RMSE {root_mean_squared_error(seen.rating, guesses):.4f} in {theirs:.2f} s"
    )

    X = sparse.csr_array((train.rating, (train.user, train.item)))
    one, two = race(*(partial(RatingsRBM(n_iter=20, n_jobs=n).fit, X) for n in (1, 2)))
    report("RatingsRBM, n_jobs=2 against 1", f"{two:.2f} s against {one:.2f} s: {one / two:.2f}x")


def variants(data):
    """MovieLens 1M: the 2007 model."""
    train, test = load(data, "movielens-1m")
    classic = RatingsRBM(algorithm="cd", visible="softmax")
    for side in ("user", "item"):
        report_fit(
            f"CD, softmax, {side}-based", train, test, classic, orientation=side, ranking=False
        )


def scale(data):
    """One epoch on 100 million generated ratings, 480,000 x 17,770. Run it alone for the memory."""
    rng, n_users, n_items = np.random.default_rng(0), 480_000, 17_770
    counts = rng.lognormal(0, 1.1, n_users)
    counts = np.ceil(counts * 1e8 / counts.sum()).clip(max=n_items).astype(np.int32)
    indptr = np.r_[0, counts.cumsum()].astype(np.int32)
    items = np.empty(indptr[-1], np.int32)
    for start, count in zip(indptr.tolist(), counts.tolist(), strict=False):
        items[start : start + count] = np.sort(rng.choice(n_items, count, replace=False))
    values = rng.integers(1, 6, len(items), np.int8).astype(np.float32)
    X = sparse.csr_array((values, items, indptr), (n_users, n_items))
    model = RatingsRBM(128, n_iter=1).fit(X[:100])
    report(f"fit of one epoch, {X.nnz:,} ratings", f"{timed(model.fit, X)[1]:.1f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report("peak memory of the process, input included", f"{peak:.1f} GB")


PARTS = [accuracy, million, speed, variants]
LONG_PARTS = [scale]
