"""Cutting work into shards, and running them through joblib.

Shard boundaries depend on the work alone and results come back in order, so nothing that is
computed depends on `n_jobs`.
"""

import operator
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from functools import partial
from itertools import pairwise
from math import inf
from queue import SimpleQueue
from time import perf_counter, sleep
from typing import Any, Self, TypeVar

import numpy as np
from joblib import Parallel, cpu_count, delayed
from joblib.parallel import get_active_backend

from .._typing import Array
from .blas import single_threaded_blas
from .cluster import Cluster

Shard = TypeVar("Shard")
Result = TypeVar("Result")

# Multiply-adds below which a shard is not worth handing to another thread.
_SMALLEST_SHARD = 8_000_000
# Starting and stopping joblib costs over a millisecond. So helpers start when so many seconds
# of work lie ahead, or when the call has lasted so long that this cost is small.
_WORK_WORTH_THREADS, _HELPER_DELAY = 0.005, 0.03
_helping = threading.local()
_current_team: ContextVar["Team | None"] = ContextVar("team", default=None)


def even_slices(n_items: int, n_slices: int) -> Iterator[slice]:
    """Consecutive slices whose lengths differ by at most one."""
    bounds = (n_items * k // n_slices for k in range(n_slices + 1))
    return (slice(start, stop) for start, stop in pairwise(bounds))


def split(n_items: int, size: int, work_per_item: float = inf) -> list[slice]:
    """Shards of at most `size` items, or larger ones where an item is little work."""
    size = max(size, int(_SMALLEST_SHARD / max(work_per_item, 1)), 1)
    if n_items <= size:
        return [slice(0, n_items)]
    n_shards = -(-n_items // size)
    if n_shards < n_items:
        n_shards += n_shards % 2
    return list(even_slices(n_items, n_shards))


def balanced_slices(sizes: Array, capacity: int) -> list[slice]:
    """Shards of items with these sizes, each holding about `capacity` or less."""
    middles = np.cumsum(sizes) - sizes / 2
    starts = np.searchsorted(middles, [s.start for s in split(int(sizes.sum()), capacity)])
    return [slice(a, b) for a, b in pairwise([*starts.tolist(), len(sizes)]) if a < b]


class Team:
    """Threads that share the shards of many small steps; a context manager.

    A `Parallel` call costs more than a training step, so helpers are dispatched once and then
    claim shards as they appear. The caller claims shards too, so a step finishes however few
    threads joblib provides. Outside its `with` block, a team starts nothing and the caller works
    alone.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._n_helpers: int | None = 0  # None until they are needed
        self._cluster: Cluster | None = None
        self._seeks_cluster = False
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._blas_threads = self._cleanup.enter_context(single_threaded_blas())
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._n_helpers, self._seeks_cluster = None, True
        self._start_time = perf_counter() + _HELPER_DELAY
        self._cleanup.callback(_current_team.reset, _current_team.set(self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._n_helpers, self._cluster, self._seeks_cluster = 0, None, False
        self._cleanup.close()
        # numba wraps a Ctrl-C that arrives while a kernel is returning arrays.
        while isinstance(error, SystemError):
            error = error.__cause__
            if isinstance(error, KeyboardInterrupt):
                raise error from None

    def map(self, function: Callable[[Shard], Result], shards: Sequence[Shard]) -> list[Result]:
        """`[function(shard) for shard in shards]`, shared among the threads."""
        results: list[Result] = []
        token = _current_team.set(None)  # a shard does its own work alone
        try:
            for position, shard in enumerate(shards):
                if position < len(shards) - 1 and self._has_helpers():
                    return results + self._share(_Job(function, shards[position:]))
                started = perf_counter()
                results.append(function(shard))
                self.expect((perf_counter() - started) * (len(shards) - position - 1))
        finally:
            _current_team.reset(token)
        return results

    def map_anywhere(
        self, function: Callable[..., Result], shards: Sequence[Shard], lasting: Any, current: Any
    ) -> list[Result]:
        """`function(lasting, current, shard)` for each shard, on joblib's processes if any are set.

        `function` must be pure and picklable. Workers get `lasting` once, `current` each time.
        """
        if self._seeks_cluster:
            self._cluster, self._seeks_cluster = Cluster.configured(self._n_jobs), False
            if self._cluster is not None:
                self._cleanup.callback(self._cluster.close)
        if self._cluster is None:
            return self.map(partial(function, lasting, current), shards)
        return self._cluster.map(function, shards, lasting, current)

    def run(self, tasks: Sequence[Callable[[], None]], work: float) -> None:
        """Call tasks of different kinds, sharing them if `work` multiply-adds make that pay."""
        if work > _SMALLEST_SHARD:
            self.map(operator.call, tasks)
        else:
            for task in tasks:
                task()

    def gather(self, function: Callable[[int, int], None], most: int) -> None:
        """Call `function(rank, n_threads)` on up to `most` threads, which keep their ranks.

        A rank may be missing, or come twice, so any one call must be able to do all the work.
        """
        n_threads = min(most, 1 + (self._n_helpers or 0)) if most > 1 and self._has_helpers() else 1
        self.map(lambda _: function(getattr(_helping, "rank", 0), n_threads), range(n_threads))

    def _share(self, job: "_Job") -> list[Any]:
        try:
            for _ in range(min(self._n_helpers or 0, job.n_shards - 1)):
                self._jobs.put(job)
            return job.finish()
        finally:
            job.abandon()

    def _has_helpers(self) -> bool:
        if self._n_helpers is None and perf_counter() > self._start_time:
            self._start_helpers()
        return bool(self._n_helpers)

    def expect(self, seconds: float) -> None:
        """Announce so much work, so that helpers need not wait for the first shard to end."""
        if seconds > _WORK_WORTH_THREADS:
            self._start_time = -inf

    def _start_helpers(self) -> None:
        n_threads = self._thread_count()
        self._n_helpers = n_threads - 1
        if self._n_helpers:
            parallel = Parallel(n_threads, backend="threading", return_as="generator", batch_size=1)
            helpers = parallel(delayed(self._help)(rank) for rank in range(1, n_threads))
            # These run last to first, and each does even if Ctrl-C lands in another.
            self._cleanup.callback(list, helpers)
            self._cleanup.callback(_await_tasks, parallel, self._n_helpers)
            for _ in range(self._n_helpers):
                self._cleanup.callback(self._jobs.put, None)

    def _thread_count(self) -> int:
        n_jobs = get_active_backend()[1] if self._n_jobs is None else self._n_jobs
        if n_jobs is None:
            # joblib's workers and threadpoolctl limit BLAS, but BLAS knows nothing of CPU quotas.
            return int(min(self._blas_threads or inf, cpu_count()))
        # joblib's own count for -1 would be that of a whole cluster, if one is configured.
        return int(n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1))

    def _help(self, rank: int) -> None:
        _helping.rank = rank
        with single_threaded_blas():  # some libraries have a setting for each thread
            while job := self._jobs.get():
                _helping.job = job
                job.work()


def map_rows(
    function: Callable[..., Result], *arrays: Any, work: float = inf, most_rows: int = 64
) -> list[Result]:
    """Apply a function that treats each row by itself, a block of the arrays' rows at a time.

    `work` is its multiply-adds per row. The enclosing `Team`, if there is one, shares the blocks.
    """
    shards, team = split(len(arrays[0]), most_rows, work), _current_team.get()

    def run(rows: slice) -> Result:
        return function(*(array[rows] for array in arrays))

    if team is None or len(shards) == 1:
        return [run(rows) for rows in shards]
    if work < inf:
        team.expect(1e-11 * work * shards[0].stop)
    return team.map(run, shards)


def _await_tasks(parallel: Parallel, n_tasks: int) -> None:
    # joblib sleeps for 10 ms unless its tasks have already finished when it first looks.
    for _ in range(20):
        if parallel.n_completed_tasks < n_tasks:
            sleep(1e-5)


def checkpoint() -> None:
    """Call this in long shards: it ends a helper's work once the caller has given up."""
    if hasattr(_helping, "job") and _helping.job.is_abandoned:
        raise InterruptedError


class _Job:
    """The shards of one `Team.map`, claimed one at a time."""

    def __init__(self, function: Callable[[Any], Any], shards: Sequence[Any]) -> None:
        self.n_shards = len(shards)
        self.is_abandoned = False
        self._function = function
        self._unclaimed = deque(enumerate(shards))
        self._results: list[Any] = [None] * len(shards)
        self._outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    def work(self) -> None:
        with suppress(IndexError):
            while True:
                position, shard = self._unclaimed.popleft()
                try:
                    self._results[position] = self._function(shard)
                except Exception as error:
                    self._unclaimed.clear()
                    self._outcomes.put(error)
                else:
                    self._outcomes.put(None)

    def finish(self) -> list[Any]:
        self.work()
        for _ in range(self.n_shards):
            if (error := self._outcomes.get()) is not None:
                raise error
        return self._results

    def abandon(self) -> None:
        self._unclaimed.clear()
        self.is_abandoned = True
