"""Users' ids, kept exactly as they are: they never pass through a float."""

import warnings
from contextlib import suppress
from itertools import count
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from .._typing import Array, Matrix


def as_table(X: Matrix, name: str) -> Matrix:
    """A data frame as it is, and anything else as a 2D array that keeps its values' types."""
    if sparse.issparse(X):
        raise TypeError(
            f"{name} is sparse, but must be a table with a user id and an item id in each row. "
            "RatingsRBM takes a sparse users x items matrix."
        )
    if not hasattr(X, "columns"):
        X = np.asarray(X) if hasattr(X, "__array__") else np.asarray(X, dtype=object)
    if len(X.shape) != 2:
        raise ValueError(
            f"{name} must be a 2D table, but has shape {X.shape}. Reshape your data to a row of "
            "(user id, item id) per rating."
        )
    if getattr(X, "dtype", None) in (np.complex64, np.complex128):
        raise ValueError(f"Complex data not supported: {name} must hold ids.")
    return X


def id_columns(X: Matrix, name: str) -> tuple[Array, Array]:
    """The user ids and item ids in the first two columns of a table."""
    X = as_table(X, name)
    if X.shape[1] < 2:
        raise ValueError(
            f"{name} has {X.shape[1]} feature(s) (shape={X.shape}) while a minimum of 2 is "
            "required: a user id and an item id."
        )
    cells: Any = getattr(X, "iloc", X)
    return as_ids(cells[:, 0], f"{name}'s user column"), as_ids(
        cells[:, 1], f"{name}'s item column"
    )


def as_ids(values: Any, name: str) -> Array:
    """Ids as int64 if they are all whole numbers that fit, else as floats or Python objects."""
    ids = np.asarray(values) if hasattr(values, "__array__") else np.array(list(values), object)
    if ids.ndim != 1:
        raise ValueError(f"{name} must be one id or a flat sequence of ids; got shape {ids.shape}.")
    if ids.dtype.kind in "biu" and ids.max(initial=0) <= np.iinfo(np.int64).max:
        return ids.astype(np.int64, copy=False)
    if ids.dtype.kind == "f":
        return _float_ids(ids, name)

    ids = ids.astype(object, copy=False)
    kinds = set(map(type, ids))
    if all(issubclass(kind, Integral) for kind in kinds):
        with suppress(OverflowError):
            return ids.astype(np.int64)
    elif all(issubclass(kind, Real) for kind in kinds):
        return _float_ids(ids.astype(float), name)
    elif len({str if issubclass(kind, str) else kind for kind in kinds}) > 1 or type(None) in kinds:
        raise TypeError(
            f"{name} holds {' and '.join(sorted(kind.__name__ for kind in kinds))}, so some ids "
            "are missing or of another type. The argument must be all strings or all numbers."
        )
    return ids


def _float_ids(ids: Array, name: str) -> Array:
    if not np.isfinite(ids).all():
        raise ValueError(f"{name} has a missing id (NaN or infinity). Drop those rows.")
    if np.abs(ids).max(initial=0) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1):
        raise ValueError(
            f"{name} holds {ids.dtype} ids too large to be exact, so different ids may have "
            "merged. Pass them as integers or strings."
        )
    return ids.astype(np.int64) if (ids == np.round(ids)).all() else ids.astype(float)


def factorise(ids: Array) -> tuple[Array, Array]:
    """The sorted distinct ids, and each id's position among them."""
    if ids.dtype == object:
        # Hashing each id once is far faster than sorting them all as Python objects.
        first_seen: dict[Any, int] = {}
        firsts = np.fromiter(map(first_seen.setdefault, ids, count()), np.intp, len(ids))
        distinct, ranks = list(first_seen), np.empty(len(ids), np.intp)
        order = np.array(sorted(range(len(distinct)), key=distinct.__getitem__), np.intp)
        places = np.flatnonzero(firsts == np.arange(len(ids)))[order]
        ranks[places] = np.arange(len(places))
        return ids[places], ranks[firsts]
    if ids.dtype.kind == "i" and len(ids) and ids.min() >= 0 and ids.max() < 4 * len(ids):
        is_used = np.bincount(ids) > 0
        return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[ids]
    return np.unique(ids, return_inverse=True)


def locate(known: Array, ids: Array) -> Array:
    """The position of each id in the sorted `known`, or -1."""
    distinct, inverse = factorise(ids)
    if distinct.dtype != known.dtype:
        known, distinct = known.astype(object), distinct.astype(object)
    try:
        positions = np.searchsorted(known, distinct).clip(max=len(known) - 1)
    except TypeError:  # text against numbers
        return np.full(len(ids), -1)
    return np.where(len(known) and known[positions] == distinct, positions, -1)[inverse]


def warn_if_strangers(kind: str, ids: Array, is_known: Array, known: Array) -> None:
    """Name the likely cause when nearly every queried id is unknown."""
    if not len(ids) or is_known.mean() > 0.1:
        return
    (stranger,), (example,) = ids[~is_known][:1].tolist(), known[:1].tolist()
    if isinstance(stranger, str) != isinstance(example, str):
        cause = f"The types differ: fit saw ids like {example!r}, and these are like {stranger!r}."
    elif len(ids) >= 20:
        cause = (
            f"If a table sorted by {kind} was split without shuffling, use KFold(shuffle=True). "
            "For new users, pass their ratings as history."
        )
    else:
        return
    warnings.warn(
        f"{1 - is_known.mean():.0%} of the {kind} ids were not seen in fit, so they get fallback "
        f"results. {cause}",
        UserWarning,
        stacklevel=4,
    )
