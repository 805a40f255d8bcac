"""Running shards in other processes, through whichever joblib backend the user has configured."""

from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import joblib
from joblib.parallel import get_active_backend

from .blas import single_threaded_blas

# Shards are pure, so a step that lost a worker can simply be run again.
_ATTEMPTS = 3


class Cluster:
    """Worker processes, on this machine or on Dask's, that keep a copy of the lasting data."""

    def __init__(self, backend: Any, n_jobs: int) -> None:
        self._backend, self._n_jobs = backend, n_jobs
        self._lasting: Any = None
        self._cleanup = ExitStack()

    @classmethod
    def configured(cls, n_jobs: int | None) -> Self | None:
        """The cluster that `parallel_config` names, or None if threads should do the work."""
        backend, configured_n_jobs = get_active_backend(prefer="threads")
        if getattr(backend, "supports_sharedmem", False) or _is_inside_worker(backend):
            return None
        n_jobs = n_jobs or configured_n_jobs or backend.default_n_jobs
        return None if n_jobs == 1 else cls(backend, n_jobs)

    def map(
        self, function: Callable[..., Any], shards: Sequence[Any], lasting: Any, current: Any
    ) -> list[Any]:
        """`function(lasting, current, shard)` for each shard, in order."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                results = self._dispatch(function, shards, lasting, current)
                break
            except (Exception, CancelledError):
                self.close()
                if not attempts_left:
                    raise
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def close(self) -> None:
        """Release the workers' copy of the lasting data."""
        self._cleanup.close()
        self._lasting = None

    def _dispatch(
        self, function: Callable[..., Any], shards: Sequence[Any], lasting: Any, current: Any
    ) -> list[Any]:
        # With one worker left, joblib would run the tasks here, where Dask's handles mean nothing.
        if joblib.effective_n_jobs(self._n_jobs) == 1:
            return [function(lasting, current, shard) for shard in shards]
        if lasting is not self._lasting:
            self.close()
            self._handle = self._cleanup.enter_context(self._shared(lasting))
            self._lasting = lasting
        parallel = joblib.Parallel(self._n_jobs, batch_size=1, pre_dispatch="all")
        with self._shared(current) as handle:
            task = joblib.delayed(_run_shard)
            return list(parallel(task(function, self._handle, handle, shard) for shard in shards))

    @contextmanager
    def _shared(self, data: Any) -> Iterator[Any]:
        """Something cheap to send that workers see as `data`."""
        if client := getattr(self._backend, "client", None):
            # Workers fetch it from each other. A broadcast would stall on a worker that has died.
            (future,) = client.scatter([data], hash=False)
            try:
                yield future
            finally:
                future.release()
        else:
            # joblib sends memory-mapped arrays by name.
            with TemporaryDirectory(prefix="skboltz-", ignore_cleanup_errors=True) as folder:
                joblib.dump(data, path := Path(folder, "data"))
                yield joblib.load(path, mmap_mode="r")


def _is_inside_worker(backend: Any) -> bool:
    """There, as in a grid search, the cluster is already busy with larger tasks."""
    if hasattr(backend, "client"):  # joblib leaves the nesting level at 0 in Dask's workers
        from distributed import get_worker

        with suppress(ValueError):
            return get_worker() is not None
    return bool(backend.nesting_level)


def _run_shard(function: Callable[..., Any], *arguments: Any) -> Any:
    """A shard's own error is returned, which tells it apart from the loss of a worker."""
    if hasattr(arguments[0], "release"):
        raise ConnectionError("The cluster lost a worker while a step was being sent.")
    try:
        with single_threaded_blas():  # threaded BLAS may round differently
            return function(*arguments)
    except Exception as error:
        return error
