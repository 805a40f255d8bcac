"""Gaps and ids mean the same in every container."""

import datetime as dt
import enum
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import coin_flips, tastes, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

from skboltz import BernoulliRBM2, BoltzmannImputer, RatingsRBM, RBMRecommender

X = with_gaps(coin_flips(30, 5))
X[:, 4] = np.nan
STARS = tastes(12, 8, 0.6)
PAIRS, Y = np.argwhere(STARS), STARS[STARS > 0]


def objects(gap, convert=int):
    return np.array([[gap if np.isnan(x) else convert(x) for x in row] for row in X], object)


def arrow(kind, convert=int):
    return pa.table([pa.array(column, kind) for column in objects(None, convert).T], list("abcde"))


def masked(dtype):
    return np.ma.array(np.nan_to_num(X, nan=7).astype(dtype), mask=np.isnan(X))


GAPS = {
    "object array": lambda: objects(pd.NA),
    "list": lambda: objects(pd.NA).tolist(),
    "object frame": lambda: pd.DataFrame(objects(pd.NA)),
    "NaT": lambda: pd.DataFrame(objects(pd.NaT), dtype=object),
    "boolean": lambda: pd.DataFrame(X).astype("boolean"),
    "nullable categories": lambda: pd.DataFrame(X).astype("Int8").astype("category"),
    "pandas text": lambda: pd.DataFrame(objects(pd.NA, str), dtype="string"),
    "pandas sparse": lambda: pd.DataFrame(X).astype(pd.SparseDtype(float, np.nan)),
    "mixed frame": lambda: pd.DataFrame(objects(pd.NA)).astype({0: "Int8", 1: "boolean"}),
    "masked floats": lambda: masked(float),
    "masked integers": lambda: masked(np.uint8),
    "masked objects": lambda: masked(object),
    "masked rows": lambda: list(masked(int)),
    "polars inferred": lambda: pl.DataFrame(objects(None, bool).tolist(), orient="row"),
}
for kind, convert in [(pa.int8(), int), (pa.bool_(), bool), (pa.decimal128(3, 1), Decimal)]:
    table = arrow(kind, convert)
    GAPS[f"Arrow {kind}"] = lambda table=table: table
    GAPS[f"pandas {kind}"] = lambda table=table: table.to_pandas(types_mapper=pd.ArrowDtype)
    GAPS[f"polars {kind}"] = lambda table=table: pl.from_arrow(table)


@pytest.mark.parametrize("container", GAPS)
@pytest.mark.parametrize(
    "model",
    [
        BernoulliRBM2(3, n_iter=1, random_state=0),
        BoltzmannImputer(BernoulliRBM2(3, n_iter=1), random_state=0),
        RatingsRBM(3, n_iter=1, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_kind_of_gap_is_a_gap(model, container):
    given = GAPS[container]()
    before = str(given)
    # polars hands small integers over as float32.
    assert_allclose(model.fit_transform(given), model.fit_transform(X), atol=1e-6)
    assert str(given) == before


def recommender():
    return RBMRecommender(RatingsRBM(4, n_iter=1), orientation="user", random_state=0)


def test_a_gap_among_ratings_or_ids_is_named():
    for y in ([pd.NA, *Y[1:]], pd.Series([pd.NA, *Y[1:]]), np.ma.masked_equal(Y, 5)):
        with pytest.raises(ValueError, match="y contains NaN"):
            recommender().fit(PAIRS, y)
    for table in (np.ma.masked_equal(PAIRS, 3), [[pd.NA, 1], *PAIRS[1:].tolist()]):
        with pytest.raises((ValueError, TypeError), match=r"user column.*missing"):
            recommender().fit(table, Y)


Letter = enum.Enum("Letter", list("ABCDEFGHIJKLM"))
IDS = {
    "int": int,
    "float": float,
    "text": "{:02}".format,
    "bytes": lambda n: b"%02d" % n,
    "uuid": lambda n: uuid.UUID(int=n),
    "decimal": Decimal,
    "tuple": lambda n: ("shop", n),
    "enum": lambda n: Letter(n + 1),
    "date": lambda n: dt.date(2020, 1, n + 1),
    "datetime": lambda n: dt.datetime(2020, 1, 1, n),
    "zoned": lambda n: dt.datetime(2020, 1, 1, n, tzinfo=dt.timezone(dt.timedelta(hours=2))),
    "nanoseconds": lambda n: pd.Timestamp(10**18 + n),
    "datetime64": lambda n: np.datetime64(10**18 + n, "ns"),
    "duration": lambda n: dt.timedelta(n),
}


@pytest.fixture(scope="module")
def reference():
    return recommender().fit(PAIRS, Y)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("container", [list, pd.DataFrame])
@pytest.mark.parametrize("as_id", IDS.values(), ids=IDS)
def test_an_id_means_the_same_alone_in_a_list_and_in_a_column(reference, as_id, container):
    rows = [[as_id(user), as_id(item)] for user, item in PAIRS.tolist()]
    model, user = recommender().fit(container(rows), Y), as_id(3)
    for table in (rows, pd.DataFrame(rows)):
        assert_array_equal(model.predict(table), reference.predict(PAIRS))
    expected = [item if item is None else as_id(item) for item in reference.recommend(3, 8)[0][0]]
    for users in (user, [user], pd.Series([user]), model.users_[3], model.users_[3:4]):
        found = model.recommend(users, 8)[0][0].tolist()
        assert pd.Series(found).equals(pd.Series(expected))
    assert model.recommend(user, 1, items=expected[1])[1] == reference.recommend(3, 2)[1][0, 1]
    if container is list:
        assert type(found[0]) is type(user)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_ids_keep_their_dtype(dtype):
    assert recommender().fit(PAIRS.astype(dtype), Y).recommend(3, 1)[0].dtype == dtype


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("frame", FRAMES)
def test_named_columns_may_come_in_any_order(frame, reference):
    table = {"user": PAIRS[:, 0], "item": PAIRS[:, 1]}
    model = recommender().fit(frame(table), Y)
    expected = reference.recommend(99, 3, history=([[99, 1], [99, 2]], [5, 1]))[1]
    for names in (["user", "item"], ["item", "user"], ["item", "who"], ["a", "b"]):
        columns = [[1, 2], [99, 99]] if names[0] == "item" else [[99, 99], [1, 2]]
        history = frame(dict(zip(names, columns, strict=True))), [5, 1]
        assert_array_equal(model.recommend(99, 3, history=history)[1], expected)
    withheld = {"user": [1, 2, 3], "item": [7, 0, 5]}
    fits = [
        pickle.dumps(recommender().fit(frame(table), Y, withheld=frame(dict(columns)))._ratings)
        for columns in (withheld.items(), reversed(withheld.items()))
    ]
    assert fits[0] == fits[1] != pickle.dumps(model._ratings)


def test_ids_that_cannot_match_are_refused(reference):
    for call in (
        lambda: reference.recommend(999, history=([["999", 1]], [5])),
        lambda: reference.predict([[999, 2]], history=([["999", 1]], [5])),
        lambda: recommender().fit(PAIRS, Y, withheld=[["999", 1]]),
    ):
        with pytest.raises(TypeError, match="user ids are like '999'"):
            call()
