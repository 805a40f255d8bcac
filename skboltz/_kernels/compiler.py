"""The one set of options with which every kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Serial and GIL-free: numba's own thread pool aborts under concurrent callers and after a fork.
# The fast-math flags let loops vectorise, but keep NaN and infinity meaningful.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and cache it if any cache folder is writable."""
    compiled = njit(**OPTIONS)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)
