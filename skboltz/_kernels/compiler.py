"""The options with which kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.extending import register_jitable

from .cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Serial and GIL-free: numba's own thread pool aborts under concurrent callers and after a fork.
# Fused multiply-add is the only liberty taken, so NaN and infinity stay meaningful.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}

# numba compiles a callee once more for each literal argument. This 0 does not count as one.
ZERO = cast(int, np.intp(0))


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and cache it if any cache folder is writable."""
    return _compile(function, OPTIONS)


def helper(function: Function) -> Function:
    """A function for kernels to call. It has no entry from Python, and so compiles faster."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def summing_kernel(function: Function) -> Function:
    """A kernel that may reorder floating-point sums, so that they vectorise.

    It is inlined into other kernels. Otherwise they would call one optimisation of it when just
    compiled and another when loaded from the cache, and a seed would not fix the result.
    """
    return _compile(
        function, OPTIONS | {"fastmath": {"contract", "reassoc", "nsz"}, "inline": "always"}
    )


def _compile(function: Function, options: dict[str, Any]) -> Function:
    compiled = njit(**options)(function)
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)
