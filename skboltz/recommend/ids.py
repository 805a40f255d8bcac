"""Users' ids, kept exactly as they are: they never pass through a float."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, timedelta
from enum import Enum
from itertools import count
from numbers import Integral, Number, Real
from typing import Any

import numpy as np
from scipy import sparse

from .._input.gaps import GAP_TYPES
from .._input.validation import warn
from .._typing import Array, Matrix

# Ids of one family can be equal; any other type is a family of its own.
_FAMILIES: dict[str, Any] = {
    "text": str,
    "bytes": bytes,
    "durations": timedelta | np.timedelta64,
    "numbers": Number | np.bool_,
    "dates": date | np.datetime64,
    "tuples": tuple,
}


def _family(kind: type) -> str:
    return next((name for name in _FAMILIES if issubclass(kind, _FAMILIES[name])), kind.__name__)


def as_table(X: Matrix, name: str) -> Matrix:
    """A data frame as it is, and anything else as a 2D array that keeps its values' types."""
    if sparse.issparse(X):
        raise TypeError(
            f"{name} is sparse, but must be a table with a user id and an item id in each row. "
            "RatingsRBM takes a sparse users x items matrix."
        )
    if not hasattr(X, "columns") and not np.ma.isMaskedArray(X):
        is_array = hasattr(X, "__array__")
        cells = np.asarray(X, None if is_array else object)
        has_tuple_ids = not is_array and cells.ndim == 3 and isinstance(X[0][0], tuple)
        X = np.array([np.fromiter(row, object) for row in X]) if has_tuple_ids else cells
    if len(X.shape) != 2:
        raise ValueError(
            f"{name} must be a 2D table, but has shape {X.shape}. Reshape your data to a row of "
            "(user id, item id) per rating."
        )
    if getattr(X, "dtype", None) in (np.complex64, np.complex128):
        raise ValueError(f"Complex data not supported: {name} must hold ids.")
    return X


def column_names(table: Matrix) -> list[str]:
    """The names of a table's columns, if they are all text."""
    names = list(getattr(table, "column_names", getattr(table, "columns", [])))
    return list(map(str, names)) if all(isinstance(name, str) for name in names) else []


def id_columns(X: Matrix, name: str, fitted_names: Any = ()) -> tuple[Array, Array]:
    """A table's user ids and item ids: the columns named as in fit, else the first two."""
    X = as_table(X, name)
    if X.shape[1] < 2:
        raise ValueError(
            f"{name} has {X.shape[1]} feature(s) (shape={X.shape}) while a minimum of 2 is "
            "required: a user id and an item id."
        )
    names = column_names(X)
    user, item = [names.index(n) if n in names else None for n in fitted_names[:2]] or (0, 1)
    # Where only one of the names is found, the other id is in the first remaining column.
    user = int(item == 0) if user is None else user
    item = int(user == 0) if item is None else item
    cells: Any = getattr(X, "iloc", X)
    column = X.column if hasattr(X, "column_names") else lambda position: cells[:, position]
    users = as_ids(column(user), f"{name}'s user column")
    return users, as_ids(column(item), f"{name}'s item column")


def one_or_many(values: Any, name: str, known: Array) -> Array:
    """One id or a sequence of them, as a flat array."""
    values = values.as_py() if hasattr(values, "as_py") else values
    if getattr(values, "ndim", None) == 0:
        return as_ids(np.reshape(values, 1), name)
    is_single = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    if isinstance(values, tuple) and isinstance(known[0], tuple):
        is_single = not all(isinstance(value, tuple) for value in values)
    return as_ids([values] if is_single else values, name)


def as_ids(values: Any, name: str) -> Array:
    """Checked ids of the type that they came in; text and huge integers are Python objects."""
    ids = np.asarray(values) if hasattr(values, "__array__") else np.fromiter(values, object)
    if ids.ndim != 1:
        raise ValueError(f"{name} must be one id or a flat sequence of ids; got shape {ids.shape}.")
    if np.ma.is_masked(values) or (ids.dtype.kind in "mM" and np.isnat(ids).any()):
        raise ValueError(f"{name} has a missing id (masked or NaT). Drop those rows.")
    if ids.dtype.kind in "biumM":
        return ids
    if ids.dtype.kind == "f":
        return _float_ids(ids, name)

    ids = ids.astype(object, copy=False)
    kinds = set(map(type, ids))
    if any(hasattr(kind, "as_py") for kind in kinds):  # the elements of an Arrow array
        return as_ids([cell.as_py() for cell in ids], name)
    if kinds & {list, np.ndarray}:
        raise ValueError(f"{name} must be one id or a flat sequence of ids; got nested sequences.")
    families, names = set(map(_family, kinds)), sorted(kind.__name__ for kind in kinds)
    if len(families) > 1 or {"NoneType", *GAP_TYPES}.intersection(names):
        raise TypeError(
            f"{name} holds {' and '.join(names)}, so some ids are missing or of another type. "
            "The argument must be all strings or all numbers, or all of one other type."
        )
    if families - {"numbers"} or any(issubclass(kind, Enum) for kind in kinds):
        return ids
    if kinds and kinds <= {bool, np.bool_}:
        return ids.astype(bool)
    if all(issubclass(kind, Integral) for kind in kinds):
        with suppress(OverflowError):
            return ids.astype(np.int64)
    elif all(issubclass(kind, Real) for kind in kinds):
        return _float_ids(ids.astype(float), name)
    elif (ids != ids).any():
        raise ValueError(f"{name} has a missing id (NaN). Drop those rows.")
    return ids


def _float_ids(ids: Array, name: str) -> Array:
    if not np.isfinite(ids).all():
        raise ValueError(f"{name} has a missing id (NaN or infinity). Drop those rows.")
    if np.abs(ids).max(initial=0) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1):
        raise ValueError(
            f"{name} holds {ids.dtype} ids too large to be exact, so different ids may have "
            "merged. Pass them as integers or strings."
        )
    return ids


def _comparable(ids: Array) -> Array:
    """Ids in a form that sorts, and in which equal ids are equal whatever held them."""
    if ids.dtype != object or not len(ids):
        return ids
    if isinstance(ids[0], Enum):
        return np.fromiter((member.value for member in ids), object)
    if _family(type(ids[0])) in ("dates", "durations"):
        return np.array([_numpy_time(time) for time in ids])
    return ids


def _numpy_time(time: Any) -> Any:
    time = time.astimezone(UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time
    if hasattr(time, "to_numpy"):  # pandas keeps nanoseconds
        return time.to_numpy()
    return np.datetime64(time) if _family(type(time)) == "dates" else np.timedelta64(time)


def factorise(ids: Array) -> tuple[Array, Array]:
    """The sorted distinct ids, and each id's position among them."""
    if ids.dtype == object:
        # Hashing each id once is far faster than sorting them all as Python objects.
        first_seen: dict[Any, int] = {}
        firsts = np.fromiter(map(first_seen.setdefault, ids, count()), np.intp, len(ids))
        places, ranks = np.flatnonzero(firsts == np.arange(len(ids))), np.empty(len(ids), np.intp)
        keys = list(_comparable(ids[places]))
        places = places[sorted(range(len(keys)), key=keys.__getitem__)]
        ranks[places] = np.arange(len(places))
        return ids[places], ranks[firsts]
    is_numeric = ids.dtype.kind in "iuf" and len(ids)
    is_small = is_numeric and 0 <= ids.min() <= ids.max().item() < 4 * len(ids)
    if is_small and ((whole := ids.astype(np.intp, copy=False)) is ids or (whole == ids).all()):
        is_used = np.bincount(whole) > 0
        return np.flatnonzero(is_used).astype(ids.dtype), (np.cumsum(is_used) - 1)[whole]
    return np.unique(ids, return_inverse=True)


def locate(known: Array, ids: Array) -> Array:
    """The position of each id in the sorted `known`, or -1."""
    if not _same_family(known, ids):
        return np.full(len(ids), -1)
    distinct, inverse = factorise(ids)
    known, distinct = _comparable(known), _comparable(distinct)
    if distinct.dtype.kind != known.dtype.kind:  # NumPy would compare them as floats
        known, distinct = known.astype(object), distinct.astype(object)
    try:
        positions = np.searchsorted(known, distinct).clip(max=len(known) - 1)
    except TypeError:  # tuples of text against tuples of numbers
        return np.full(len(ids), -1)
    return np.where(known[positions] == distinct, positions, -1)[inverse]


def _same_family(first: Array, second: Array) -> bool:
    return bool(len(first) and len(second)) and _family(type(first[0])) == _family(type(second[0]))


def ids_at(known: Array, positions: Array) -> Array:
    """The inverse of `locate`: an array of objects with None, if any position is -1."""
    ids = known[positions]
    if (positions < 0).any():
        # astype would turn dates in nanoseconds into integers.
        cells = ids.flat if ids.dtype.kind in "mM" else ids.astype(object).flat
        ids = np.fromiter(cells, object).reshape(positions.shape)
        ids[positions < 0] = None
    return ids


def show_id(ids: Array, position: int = 0) -> str:
    """An id as its owner would write it."""
    is_time = ids.dtype.kind in "mM"
    return str(ids[position]) if is_time else repr(ids[position : position + 1].tolist()[0])


def check_same_family(name: str, ids: Array, other_name: str, others: Array) -> None:
    """Refuse ids that could not match any of the `others`, and would be ignored."""
    if len(ids) and len(others) and not _same_family(ids, others):
        raise TypeError(
            f"{name} are like {show_id(ids)}, but {other_name} are like {show_id(others)}, so none "
            "can match. Convert them to one type, and check the order of the columns."
        )


def warn_if_unknown(kind: str, ids: Array, is_known: Array, known: Array) -> None:
    """Name the likely cause when nearly every queried id is unknown."""
    if not len(ids) or is_known.mean() > 0.1:
        return
    if not _same_family(known, ids):
        unknown, example = show_id(ids[~is_known]), show_id(known)
        cause = f"The types differ: fit saw ids like {example}, and these are like {unknown}."
    elif len(ids) >= 20:
        cause = (
            f"If a table sorted by {kind} was split without shuffling, use KFold(shuffle=True). "
            "For new users, pass their ratings as history."
        )
    else:
        return
    warn(
        f"{1 - is_known.mean():.0%} of the {kind} ids were not seen in fit, so they get fallback "
        f"results. {cause}"
    )
