"""Checks on what users pass in. Kernels check nothing, so everything goes through here first."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._typing import Array, Matrix
from .gaps import gaps_as_nan


@dataclass(frozen=True)
class Allowed:
    """The values that a parameter may take; combine alternatives with `|`."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Allowed") -> "Allowed":
        return Allowed(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def check(self, name: str, value: Any) -> None:
        """Raise unless `value` is allowed."""
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}; got {value!r}.")


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)  # type: ignore[arg-type]


def integer(minimum: int) -> Allowed:
    """Whole numbers from `minimum` up."""
    return Allowed(f"an integer >= {minimum}", lambda v: _is_number(v, Integral) and v >= minimum)


def one_of(*options: str | None) -> Allowed:
    """These strings, or None."""
    return Allowed(
        " or ".join(map(repr, options)), lambda v: isinstance(v, str | None) and v in options
    )


def instance(description: str, *kinds: type) -> Allowed:
    """Instances of these classes."""
    return Allowed(description, lambda v: isinstance(v, kinds))


def sequence(description: str, accepts: Callable[[Any], bool]) -> Allowed:
    """Flat sequences of numbers that pass a test."""

    def is_allowed(value: Any) -> bool:
        is_flat = isinstance(value, tuple | list | range) or np.ndim(value) == 1
        return is_flat and all(map(_is_number, value)) and accepts(value)

    return Allowed(description, is_allowed)


AUTO, NONE = one_of("auto"), one_of(None)
FLAG = instance("True or False", bool, np.bool_)
POSITIVE = Allowed("a number > 0", lambda v: _is_number(v) and v > 0)
NON_NEGATIVE = Allowed("a number >= 0", lambda v: _is_number(v) and v >= 0)
FRACTION = Allowed("a number strictly between 0 and 1", lambda v: _is_number(v) and 0 < v < 1)
PROBABILITY = Allowed("a number from 0 to 1", lambda v: _is_number(v) and 0 <= v <= 1)
_INTERVAL = sequence("(low, high) with low < high", lambda v: len(v) == 2 and v[0] < v[1])
_GENERATOR = instance("a NumPy random generator", np.random.RandomState, np.random.Generator)

# One name means one thing throughout the package.
_SHARED = {
    "alpha": NON_NEGATIVE | AUTO,
    "batch_size": integer(1) | AUTO,
    "centering": FLAG,
    "early_stopping": FLAG,
    "input_range": _INTERVAL | AUTO,
    "learning_rate": POSITIVE | AUTO,
    "n_chains": integer(1) | AUTO,
    "n_components": integer(1),
    "n_gibbs_steps": integer(1) | AUTO,
    "n_iter": integer(0) | AUTO,
    "n_iter_no_change": integer(1) | AUTO,
    "n_jobs": Allowed("a nonzero integer", lambda v: _is_number(v, Integral) and v != 0) | NONE,
    "n_samples": integer(1),
    "n_steps": integer(1),
    "n_temperatures": integer(2),
    "random_state": integer(0) | _GENERATOR | NONE,
    "shuffle": FLAG,
    "sparsity": FRACTION | NONE,
    "validation_fraction": FRACTION,
    "verbose": integer(0) | FLAG,
    "warm_start": FLAG,
}


def check_arguments(own: Mapping[str, Allowed] | None = None, /, **arguments: Any) -> None:
    """Check each argument against the caller's `own` rules, else the shared rule for its name."""
    for name, value in arguments.items():
        (own[name] if own and name in own else _SHARED[name]).check(name, value)


_LIBRARIES = ("skboltz.", "sklearn.", "joblib.")


def warn(message: str) -> None:
    """Warn about input, at the user's line, even if that called through scikit-learn."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


@contextmanager
def refusing_text(name: str) -> Iterator[None]:
    """Add the argument's name and a way out to NumPy's and scikit-learn's complaints about text."""
    try:
        yield
    except ValueError as error:
        if "string" not in str(error):
            raise
        raise ValueError(
            f"{name} holds text where numbers are needed ({error}). Encode or drop that column, "
            "and write a missing value as NaN."
        ) from error


def check_matrix(estimator: BaseEstimator, X: Matrix, *, reset: bool) -> Matrix:
    """X as a numeric array or canonical CSR matrix, copied only if it must be. NaN may remain."""
    # scikit-learn's checks take longer than transforming a row; a plain array needs few of them.
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    if is_plain and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return X
    X = check_structure(gaps_as_nan(X), "X")
    with refusing_text("X"):
        X = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        if X.dtype.kind not in "biuf":
            X = check_array(gaps_as_nan(X), dtype=np.float64, ensure_all_finite=False)
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def check_structure(X: Matrix, name: str) -> Matrix:
    """Refuse a sparse matrix whose indices point outside it, before SciPy or a kernel follows them.

    Returns a shallow copy, since SciPy's own checks rebind attributes.
    """
    if not sparse.issparse(X):
        return X
    try:
        if X.format == "coo":
            return sparse.coo_array((X.data, X.coords), shape=X.shape)
        X = copy(X)
        if hasattr(X, "check_format"):
            X.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix ({error}); rebuild it.") from error
    return X


def check_shape(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    """Weights as an array of this shape; users may have set them by hand."""
    values = np.asarray(values)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to fit this model; got {values.shape}.")
    return values


def check_magnitude(name: str, values: Array, limit: float) -> None:
    """Refuse infinities, and numbers so large that they would overflow. NaN passes."""
    ends = (np.fmin.reduce(values, None), np.fmax.reduce(values, None)) if values.size else ()
    if any(abs(float(end)) > limit for end in ends):
        raise ValueError(
            f"{name} contains infinity or a number beyond {limit:g}. Values must be finite and "
            "below that: rescale them, or leave them out as missing."
        )


def check_numbers(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    """A float64 array of this shape with finite values."""
    values = np.asarray(values)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {values.shape}.")
    if values.dtype.kind not in "biufO" or not np.isfinite(values := values.astype(float)).all():
        raise ValueError(f"{name} must be finite real numbers.")
    check_magnitude(name, values, 1e150)
    return values


def check_square(name: str, matrix: Matrix) -> Matrix:
    """A float64 copy of a finite square matrix, as an ndarray or a CSR array."""
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square matrix; got shape {shape}.")
    if not sparse.issparse(matrix):
        return check_numbers(name, matrix, shape)
    matrix = sparse.csr_array(check_structure(matrix, name), copy=True)
    matrix.data = check_numbers(name, matrix.data, matrix.data.shape)
    matrix.sum_duplicates()
    return matrix


def check_symmetric(name: str, matrix: Matrix) -> Matrix:
    """The matrix, without any asymmetry that rounding explains."""
    if not matrix.size or not (matrix != matrix.T).sum():
        return matrix
    if not abs(matrix - matrix.T).max() <= 1e-6 * abs(matrix).max():
        raise ValueError(
            f"{name} must be symmetric. If it lists each pair once, pass it plus its transpose."
        )
    return (matrix + matrix.T) / 2


def check_positions(name: str, positions: Any, shape: tuple[int, ...]) -> Array:
    """Rows of indices into an array of this shape."""
    positions = np.asarray(positions)
    if positions.size == 0:
        return np.empty((0, len(shape)), np.intp)
    if positions.dtype.kind not in "iu" or positions.shape[1:] != (len(shape),):
        raise ValueError(
            f"{name} must be integers of shape (n, {len(shape)}); got {positions.dtype} of shape "
            f"{positions.shape}."
        )
    if (outside := ((positions < 0) | (positions >= shape)).any(axis=1)).any():
        raise ValueError(
            f"{name} holds {positions[outside][0].tolist()}, outside the shape {shape}."
        )
    return positions.astype(np.intp)


def float_type(X: Matrix) -> type:
    """The precision in which to answer: float32 stays float32, all else is float64."""
    return np.float32 if X.dtype == np.float32 else np.float64
