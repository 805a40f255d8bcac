"""Running shards in other processes, through whichever joblib backend the user has configured."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import joblib
from joblib.parallel import get_active_backend

from ._blas import single_threaded_blas

# Shards are pure, so a step that lost a worker can simply be run again.
_ATTEMPTS = 3


class Cluster:
    """Worker processes, on this machine or on Dask's, that keep a copy of the lasting data."""

    def __init__(self, backend: Any, n_workers: int) -> None:
        self._backend, self._n_workers = backend, n_workers
        self._lasting: Any = None
        self._cleanup = ExitStack()

    @classmethod
    def configured(cls, n_jobs: int | None) -> Self | None:
        """The cluster that `parallel_config` names, or None if threads should do the work."""
        backend, configured_n_jobs = get_active_backend(prefer="threads")
        # Inside a worker, as in a grid search, the cluster is already busy with larger tasks.
        if getattr(backend, "supports_sharedmem", False) or backend.nesting_level:
            return None
        n_jobs = n_jobs or configured_n_jobs or 1
        return None if n_jobs == 1 else cls(backend, max(joblib.effective_n_jobs(n_jobs), 2))

    def map(
        self, function: Callable[..., Any], shards: Sequence[Any], lasting: Any, current: Any
    ) -> list[Any]:
        """`function(lasting, current, shard)` for each shard, in order."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._dispatch(function, shards, lasting, current)
            except Exception:
                self.close()
        return self._dispatch(function, shards, lasting, current)

    def close(self) -> None:
        """Release the workers' copy of the lasting data."""
        self._cleanup.close()
        self._lasting = None

    def _dispatch(
        self, function: Callable[..., Any], shards: Sequence[Any], lasting: Any, current: Any
    ) -> list[Any]:
        if lasting is not self._lasting:
            self.close()
            self._handle, self._lasting = (
                self._cleanup.enter_context(self._shared(lasting)),
                lasting,
            )
        parallel = joblib.Parallel(self._n_workers, batch_size=1, pre_dispatch="all")
        with self._shared(current) as handle:
            task = joblib.delayed(_run_shard)
            return list(parallel(task(function, self._handle, handle, shard) for shard in shards))

    @contextmanager
    def _shared(self, data: Any) -> Iterator[Any]:
        """Something cheap to send that workers see as `data`."""
        if client := getattr(self._backend, "client", None):
            (future,) = client.scatter([data], broadcast=True, hash=False)
            try:
                yield future
            finally:
                future.release()
        else:
            # joblib sends memory-mapped arrays by name.
            with TemporaryDirectory(prefix="skboltz-", ignore_cleanup_errors=True) as folder:
                joblib.dump(data, path := Path(folder, "data"))
                yield joblib.load(path, mmap_mode="r")


def _run_shard(function: Callable[..., Any], *arguments: Any) -> Any:
    # Threaded BLAS may round differently.
    with single_threaded_blas():
        return function(*arguments)
