"""Tickets with which threads share the tasks of many small steps, without returning to Python.

Waking a sleeping thread, or waiting for the GIL, takes longer than many such tasks. A board has
several queues with the same tasks, and counts the tickets claimed from each and those finished in
all. A ticket can be claimed once all earlier stages are finished, and only by a thread that runs it
at once, so any number of threads will do.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .._typing import Array
from .compiler import helper

# The spin takes a fraction of a millisecond. After it, the awaited thread has a long task or no
# core, so the waiting one sleeps between its checks, for a few milliseconds in all.
_N_SPINS, _N_SLEEPS, _MICROSECONDS_PER_SLEEP = 2**16, 32, 100
# Counters sit on cache lines of their own.
_SPACING = 16

_new_lock = types.ExternalFunction("PyThread_allocate_lock", types.voidptr())
_acquire = types.ExternalFunction(
    "PyThread_acquire_lock_timed", types.intc(types.voidptr, types.longlong, types.intc)
)
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.voidptr))
_free_lock = types.ExternalFunction("PyThread_free_lock", types.void(types.voidptr))


def new_board(n_queues: int) -> Array:
    """A row of counters for each queue, and a last one for the finished tickets."""
    return np.zeros((n_queues + 1, _SPACING), np.int64)


def has_tickets(board: Array, n_tickets: int) -> bool:
    """Whether any queue of `n_tickets` has some left."""
    return bool(board[:-1, 0].min() < n_tickets)


def withdraw(board: Array, n_tickets: int) -> None:
    """Let no thread claim any more."""
    board[:-1, 0] = n_tickets


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    board, row = context.make_array(signature.args[0])(context, builder, arguments[0]), arguments[1]
    return builder.gep(board.data, [builder.mul(row, row.type(_SPACING))])


@intrinsic
def _read(typing_context: Any, board: Any, row: Any) -> Any:
    """A counter, along with all that other threads wrote before they raised it."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, *call), "acquire", 8)

    return types.int64(board, types.intp), generate


@intrinsic
def _raise(typing_context: Any, board: Any, row: Any, count: Any) -> Any:
    """Atomically add 1 to a counter if it is still `count`. Returns whether it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter, count = _counter(context, builder, signature, arguments), arguments[2]
        outcome = builder.cmpxchg(counter, count, builder.add(count, count.type(1)), "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(board, types.intp, types.int64), generate


@helper
def _sleep(microseconds: int) -> None:
    """Time out on a held lock of CPython's, which needs no GIL and exists on every system."""
    lock = _new_lock()
    _acquire(lock, 0, 0)
    _acquire(lock, microseconds, 0)
    _release(lock)
    _free_lock(lock)


@helper
def claim(board: Array, queues: Array, stage_starts: Array, n_tickets: int) -> tuple[int, int]:
    """A queue out of `queues` and its next ticket; -1 if none is left, or none is ready for long.

    Each step has the same tasks, and `stage_starts` gives the first task of each one's stage.
    """
    n_queues = len(board) - 1
    for attempt in range(_N_SPINS + _N_SLEEPS):
        if attempt >= _N_SPINS:
            _sleep(_MICROSECONDS_PER_SLEEP)
        is_over = True
        for k in range(len(queues)):
            ticket = _read(board, queues[k])
            if ticket < n_tickets:
                task, is_over = ticket % len(stage_starts), False
                n_before = n_queues * (ticket - task + stage_starts[task])
                if _read(board, n_queues) >= n_before and _raise(board, queues[k], ticket):
                    return queues[k], ticket
        if is_over:
            break
    return -1, -1


@helper
def finish(board: Array) -> None:
    """Report a claimed ticket as done."""
    while not _raise(board, len(board) - 1, _read(board, len(board) - 1)):
        pass
