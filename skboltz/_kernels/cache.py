"""Compiled kernels on disk.

numba's own files go stale only when a kernel's own module changes, though the kernel contains all
that it calls. They are also numbered through an index without a lock, so processes that compile at
once can each load the other's signature.
"""

import pickle
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def _digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()


_SOURCES = sorted(
    sha256(source.read_bytes()).hexdigest()
    for source in files(__package__).iterdir()
    if source.name.endswith(".py")
)


class KernelCache(FunctionCache):
    """Valid for one version of numba, of the kernel's module and of every module in this folder."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = _digest((numba.__version__, self._impl.locator.get_source_stamp(), _SOURCES))
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base), stamp.encode())


class _Files:
    """A file for each signature and processor, which begins with the stamp of its sources."""

    def __init__(self, stem: Path, stamp: bytes) -> None:
        self._stem, self._stamp = stem, stamp

    def load(self, key: object) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        is_current = content.startswith(self._stamp)
        return pickle.loads(content[len(self._stamp) :]) if is_current else None

    def save(self, key: object, compiled: object) -> None:
        # Renaming is atomic, so no process reads half a file.
        temporary = self._stem.with_name(f"{uuid4().hex}.tmp")
        try:
            temporary.write_bytes(self._stamp + dumps(compiled))
            temporary.replace(self._path(key))
        finally:
            temporary.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        return Path(f"{self._stem}.{_digest((key, numba.config.BOUNDSCHECK))[:16]}.nbc")
