"""Keeping BLAS on one thread while our own threads use it."""

import os
import threading
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasLimit:
    """The setting is global, so overlapping users are counted and the last one restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._original: list[int] = []

    def __enter__(self) -> int:
        """Returns the number of threads that BLAS had."""
        with self._lock:
            if not self._n_users:
                self._original = [library.num_threads for library in _blas_libraries()]
                self._set([1] * len(self._original))
            self._n_users += 1
            return min(self._original, default=1)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._set(self._original)

    def renew_lock(self) -> None:
        """A fork may copy the lock while another thread holds it."""
        self._lock = threading.Lock()

    @staticmethod
    def _set(counts: list[int]) -> None:
        for library, count in zip(_blas_libraries(), counts, strict=True):
            library.set_num_threads(count)


SINGLE_THREADED_BLAS = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SINGLE_THREADED_BLAS.renew_lock)
