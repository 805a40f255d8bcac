"""The steps of an RBM, without returning to Python between them."""

from typing import Any

import numpy as np
from scipy import sparse

from .._kernels import restricted
from .._kernels.layout import aligned_zeros, padded_zeros, transpose
from .._kernels.restricted import Chunk, Workspace, take_steps
from .._kernels.tickets import has_tickets, new_board, withdraw
from .._networks.base import Network
from .._networks.layered import LayeredNetwork
from .._parallel.shards import split
from .._random import chain_keys
from .._typing import Array
from .binary import BinaryLearner, cut_into_blocks
from .loop import Steps
from .mixing import MonitoredChains
from .rules import ContrastiveDivergence, PersistentChains, Rule
from .tempering import TemperedChains

# Work is counted in the multiply-adds of dense products.

_WORK_PER_UNIT = 50  # drawing it, and finding it among the states
_SMALLEST_SHARED_STEP = 8e6
_WORK_PER_CHUNK = 1e10  # between two chances to interrupt
_CELLS_PER_CHUNK, _CELLS_PER_FETCH = 2**19, 2**17
_ROWS_PER_SHARD = 128


class RestrictedLearner(BinaryLearner):
    """Takes the same steps of persistent chains or contrastive divergence, in compiled chunks.

    From the first chunk with a gap on, it leaves them to the general learner.
    """

    data: Any
    rule: Any
    _has_gaps = False
    _space: Workspace | None = None

    def _take_steps(self, steps: Steps, rng: np.random.Generator) -> None:
        if isinstance(self.rule, TemperedChains):
            return super()._take_steps(steps, rng)
        network, n_steps = self.network, len(steps.settings)
        n_rows, n_chains = (
            -(-len(steps.rows) // n_steps),
            0 if self.rule.chains is None else len(self.rule.chains),
        )
        n_passes = n_rows + (n_chains or n_rows) * self.rule.n_sweeps
        work = (network.weights.size + _WORK_PER_UNIT * network.n_units) * (n_passes + 20)
        if is_shared := work > _SMALLEST_SHARED_STEP:
            self.team.expect(1e-11 * work * n_steps)
        n_cells = n_rows * (network.n_visible + 4) + 2 * n_chains  # a key takes two
        size = min(_CELLS_PER_CHUNK // n_cells, int(_WORK_PER_CHUNK / work))
        for part in split(n_steps, size):
            if (chunk := self._fetch(steps.part(part), n_chains, rng)) is None:
                super()._take_steps(steps.part(slice(part.start, n_steps)), rng)
                break
            self._space = self._space or self._workspace(n_rows, n_chains, is_shared)
            self._take(self._space, chunk, is_shared)
            del chunk  # so that the next one can take its memory
        if len(steps.rows) * network.n_visible > 4 * _CELLS_PER_CHUNK:
            self._space = None  # after a long epoch it is cheap to rebuild, and others need room

    def _fetch(self, steps: Steps, n_chains: int, rng: np.random.Generator) -> Chunk | None:
        """These steps' rows, and the keys that the rules would draw; None if there are gaps."""
        data = np.empty((len(steps.rows), self.network.n_visible), np.float32)

        def fetch(rows: slice) -> bool:
            block, has_gaps = self.data.take_compact(steps.rows[rows])
            if sparse.issparse(block):
                block.toarray(out=data[rows])
            else:
                data[rows] = block
            return has_gaps

        pieces = split(len(data), _CELLS_PER_FETCH // self.data.compact_width)
        self._has_gaps = self._has_gaps or any(self.team.map(fetch, pieces))
        if self._has_gaps:
            return None
        starts = 2 * steps.bounds + n_chains * np.arange(len(steps.bounds))
        n_free = n_chains or steps.bounds[1:] - steps.bounds[:-1]
        first_keys = np.stack([starts[:-1], starts[1:] - n_free], axis=1)
        return Chunk(data, steps.bounds, steps.settings, chain_keys(rng, starts[-1]), first_keys)

    def _take(self, space: Workspace, chunk: Chunk, is_shared: bool) -> None:
        n_parts, n_tickets = len(space.blocks), len(chunk.settings) * len(space.tasks)
        board = new_board(n_parts)

        def work(rank: int, n_threads: int) -> None:
            n_owners = min(n_threads, n_parts)
            parts = np.arange(rank % n_owners, n_parts, n_owners)
            try:
                while has_tickets(board, n_tickets):
                    take_steps(self._updated, space, chunk, board, parts)
                    parts = np.arange(n_parts)  # their own threads are late, or missing
            finally:
                withdraw(board, n_tickets)

        self.network.mirror = None
        self.optimizer.begin_steps(chunk.settings)
        self.team.gather(work, n_parts * (1 + space.tasks["shard"].max()) if is_shared else 1)
        if n_chains := space.n_chains:
            self.rule.chains[:, self.network.n_visible :] = space.hidden
            for cells, (first, *_, last) in zip(space.visible, space.blocks.tolist(), strict=True):
                states = cells[: n_chains * (last - first)].reshape(n_chains, -1)
                self.rule.chains[:, first:last] = states

    def _workspace(self, n_rows: int, n_chains: int, is_shared: bool) -> Workspace:
        network, n_free, n_sweeps = self.network, n_chains or n_rows, self.rule.n_sweeps
        n_visible, n_hidden = network.weights.shape
        # Each part costs a hidden field per row and sweep, so it needs enough visible units.
        n_parts = 1
        if is_shared and n_visible >= max(128, n_hidden / 4):
            n_parts = 2 * min(max(n_visible // (4 * n_hidden + 1000), 1), 4)
        n_shards = len(split(max(n_rows, n_free), _ROWS_PER_SHARD))
        n_shards = max(n_shards, 2 // n_parts) if is_shared else 1
        blocks = cut_into_blocks(n_visible, n_hidden, n_parts)
        n_blocks, width = blocks.shape[1] - 1, int((blocks[:, -1] - blocks[:, 0]).max())

        mirrors = padded_zeros(n_parts * n_hidden, width).reshape(n_parts, n_hidden, -1)
        for mirror, (first, *_, last) in zip(mirrors, blocks, strict=True):
            transpose(network.padded[first:last], 0, n_hidden, mirror, 0)
        hidden = np.zeros((n_free, n_hidden), np.float32)
        if n_chains:
            hidden[:] = self.rule.chains[:, n_visible:]
        return Workspace(
            *_list_tasks(n_sweeps, n_shards, n_blocks, restarts=not n_chains),
            blocks,
            n_chains,
            n_sweeps,
            mirrors,
            visible=aligned_zeros(n_parts, (n_free + n_rows) * width),
            visible_changes=aligned_zeros(n_parts, n_free * width),
            visible_fields=aligned_zeros(n_parts, n_free * width),
            upward=np.empty((n_parts, n_free + n_rows, n_hidden), np.float32),
            hidden=hidden,
            hidden_changes=np.empty_like(hidden),
            fewer_nonzeros=np.zeros((n_shards, n_parts), np.int64),
            hidden_means=padded_zeros(n_free + n_rows, n_hidden),
            shares=np.empty((n_parts, n_free + n_rows), np.float32),
            averages=np.empty((2, network.n_units), np.float32),
            column_shifts=np.empty((n_parts * n_blocks, n_hidden), np.float32),
            betas=np.ones(n_free, np.float32),
            zeros=np.zeros((1, n_hidden), np.float32),
        )


def fastest_learner(network: Network, rule: Rule) -> type[BinaryLearner]:
    """The compiled learner where it applies, and otherwise the general one."""
    # It ignores the rule's clamped phase: without gaps, all agree on an RBM's exact posterior.
    is_restricted = isinstance(network, LayeredNetwork) and len(network.layers) == 2
    is_plain = type(rule) in (PersistentChains, MonitoredChains, ContrastiveDivergence)
    return RestrictedLearner if is_restricted and is_plain else BinaryLearner


def _list_tasks(n_sweeps: int, n_shards: int, n_blocks: int, restarts: bool) -> tuple[Array, Array]:
    """One part's tasks in a step, and the first task of each one's stage."""
    stages = [(restricted.VISIBLE, 0, n_shards, -1), (restricted.HIDDEN, 0, n_shards, 0)]
    for half_sweep in range(2 * n_sweeps):
        kind = restricted.HIDDEN if half_sweep % 2 else restricted.VISIBLE
        stages.append((kind, half_sweep // 2 + 1, n_shards, half_sweep + restarts))
    ending = (restricted.CONTRAST, 1), (restricted.WEIGHTS, n_blocks), (restricted.BIASES, 1)
    stages += [(kind, 0, size, 0) for kind, size in ending]
    tasks: list[tuple[int, ...]] = []
    starts = []
    for kind, sweep, size, n_draws in stages:
        starts += [len(tasks)] * size
        tasks += [(kind, sweep, shard, n_draws) for shard in range(size)]
    return np.array(tasks, restricted.TASK), np.array(starts, np.int64)
