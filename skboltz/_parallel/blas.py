"""Keeping BLAS on one thread while our own threads use it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.RLock()  # the garbage collector may end an interrupted call at any point
_calls: set[object] = set()
# The thread counts of libraries with one setting for the process. The last call restores them.
_shared: dict[Any, int] = {}


@cache
def _libraries(user_api: str) -> list[Any]:
    return list(ThreadpoolController().select(user_api=user_api).lib_controllers)


@contextmanager
def single_threaded_blas() -> Iterator[int | None]:
    """Yields the threads that BLAS had, or those of OpenMP where no BLAS reports any."""
    call, own = object(), dict[Any, int]()
    try:
        with _lock:
            _calls.add(call)
            counts = []
            for library in _libraries("blas"):
                original = own if _is_set_per_thread(library) else _shared
                if (count := library.num_threads) > 1:
                    original[library] = count
                    _set(library, 1)
                counts.append(original.get(library, 1))
        yield min(counts or [pool.num_threads for pool in _libraries("openmp")], default=None)
    finally:
        with _lock:
            _calls.discard(call)
            _restore(own)
            if not _calls:
                _restore(_shared)


def _is_set_per_thread(library: Any) -> bool:
    api = library.internal_api
    return bool(api == "mkl" or (api == "openblas" and library.threading_layer == "openmp"))


def _restore(original: dict[Any, int]) -> None:
    for library, count in original.items():
        if library.num_threads == 1:  # else the program has set another count meanwhile
            _set(library, count)
    original.clear()


def _set(library: Any, count: int) -> None:
    # threadpoolctl 3.8 gives OpenBLAS to the first thread that sets it, and ignores the others.
    disown = getattr(library, "clear_controlling_thread", lambda force: None)
    disown(force=True)
    library.set_num_threads(count)
    disown(force=True)


def _end_calls_in_child() -> None:
    """The threads that would have ended them were not copied."""
    _calls.clear()
    _restore(_shared)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_end_calls_in_child
    )
