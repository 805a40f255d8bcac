"""Many training steps of an RBM in one call, which any number of threads may make at once.

The visible units are cut into parts, each with its own queue of tasks. A part's weights, moments
and states then stay in one core's cache, and only the hidden units' fields travel between cores.
"""

from typing import NamedTuple

import numpy as np

from .._typing import Array
from .compiler import ZERO, helper, kernel
from .layers import redraw
from .layout import as_row
from .noise import keys_after
from .products import product
from .tickets import claim, finish
from .units import activate, clamp_columns
from .updates import Parameters, step_biases, step_weights

VISIBLE, HIDDEN, CONTRAST, WEIGHTS, BIASES = range(5)
# Sweep 0 is the clamped pass. `n_draws` counts a free row's earlier draws in this step; it is -1
# for the draw from a row of data.
TASK = np.dtype([(name, np.int64) for name in ("kind", "sweep", "shard", "n_draws")])


class Workspace(NamedTuple):
    """What the tasks of a step hand to each other. Free rows come first, and then clamped rows."""

    tasks: Array  # of each part in each step
    stage_starts: Array  # the first task of each one's stage
    blocks: Array  # (n_parts, n_blocks + 1): the visible units at which blocks begin and end
    n_chains: int  # 0 under contrastive divergence, where free rows restart from the clamped ones
    n_sweeps: int
    mirrors: Array  # (n_parts, n_hidden, padded width of a part)
    visible: Array  # (n_parts, cells): each part's states, flattened
    visible_changes: Array  # the same for the free rows' last changes
    visible_fields: Array  # and for their fields
    upward: Array  # (n_parts, n_rows, n_hidden): each part's term of the hidden units' fields
    hidden: Array  # (n_free, n_hidden)
    hidden_changes: Array
    fewer_nonzeros: Array  # (n_shards, n_parts): what `redraw` reported for the hidden units
    hidden_means: Array  # (n_rows, padded n_hidden)
    shares: Array  # (n_parts, n_rows): each row's factor in the gradient
    averages: Array  # (2, n_units): the biases' gradient, and the clamped means
    column_shifts: Array  # (n_parts * n_blocks, n_hidden)
    betas: Array  # (n_free,) ones
    zeros: Array  # (1, n_hidden)


class Chunk(NamedTuple):
    """The input of some steps."""

    data: Array
    bounds: Array  # step k takes `data[bounds[k] : bounds[k + 1]]`
    settings: Array  # the optimiser's, a row per step
    keys: Array
    first_keys: Array  # (n_steps, 2): where the keys of the data and of the free rows begin


@kernel
def take_steps(net: Parameters, space: Workspace, chunk: Chunk, board: Array, parts: Array) -> None:
    """Run the tickets of these parts, for as long as `claim` finds any."""
    blocks, means = space.blocks, space.hidden_means
    (n_parts, _, n_hidden), n_tasks = space.upward.shape, len(space.tasks)
    bias_gradient, activity, hidden_biases = (
        space.averages[0],
        space.averages[1],
        as_row(net.biases[-n_hidden:]),
    )
    while True:
        part, ticket = claim(board, parts, space.stage_starts, n_tasks * len(chunk.settings))
        if ticket < 0:
            return
        step, task = ticket // n_tasks, space.tasks[ticket % n_tasks]
        first, last, shard, sweep = blocks[part, 0], blocks[part, -1], task.shard, task.sweep
        visible = _as_matrix(space.visible[part], last - first)
        n_clamped = chunk.bounds[step + 1] - chunk.bounds[step]
        n_free = space.n_chains or n_clamped
        start, stop = _piece(ZERO, n_free if sweep else n_clamped, shard, len(space.fewer_nonzeros))
        if task.kind == HIDDEN:
            start, stop = _piece(start, stop, part, n_parts)
        rows = slice(start, stop) if sweep else slice(n_free + start, n_free + stop)
        keys = chunk.keys[chunk.first_keys[step, int(task.n_draws >= 0)] :][start:stop]
        keys = keys_after(keys, max(task.n_draws, 0))

        if task.kind == VISIBLE:
            source, earlier, upward = visible[rows], space.zeros, space.upward[part, rows]
            if sweep:
                # As in `block_gibbs`, a few flips are added to the last field.
                changes = _as_matrix(space.visible_changes[part], last - first)[rows]
                field = _as_matrix(space.visible_fields[part], last - first)[rows]
                biases = as_row(net.biases[first:last])
                above, origin = space.hidden, biases
                if sweep > 1 and _total(space.fewer_nonzeros[shard]) > 0:
                    above, origin = space.hidden_changes, field
                product(above[rows], space.mirrors[part], origin, field)
                n_fewer = redraw(field, biases, space.betas, keys, first, None, source, changes)
                if n_fewer > 0 and sweep > 1:
                    source, earlier = changes, upward
            else:
                given = chunk.data[chunk.bounds[step] + start :]
                clamp_columns(given, keys, first, not net.sparsity, source)
            product(source, net.weights[first:last], earlier, upward)
        elif task.kind == HIDDEN:
            field = means[rows]
            _add_up(hidden_biases[0], space.upward, rows.start, field)
            if sweep or not space.n_chains:
                states, changes = space.hidden[start:stop], space.hidden_changes[start:stop]
                space.fewer_nonzeros[shard, part] = redraw(
                    field, hidden_biases, space.betas, keys, ZERO, None, states, changes
                )
            if sweep == 0 or sweep == space.n_sweeps:
                activate(field)
        elif task.kind == CONTRAST:
            shares = space.shares[part, : n_free + n_clamped]
            for row in range(len(shares)):
                shares[row] = -1 / n_free if row < n_free else 1 / n_clamped
            _average(visible, ZERO, shares, bias_gradient[first:last], activity[first:last])
            low, high = _piece(net.n_visible, len(bias_gradient), part, n_parts)
            _average(
                means, low - net.n_visible, shares, bias_gradient[low:high], activity[low:high]
            )
        elif task.kind == WEIGHTS:
            used, units = n_free + n_clamped, (first, blocks[part, shard], blocks[part, shard + 1])
            step_weights(
                net,
                space.mirrors[part],
                visible[:used],
                means[:used],
                space.shares[part],
                bias_gradient,
                units,
                chunk.settings[step],
                space.column_shifts[shard * n_parts + part],
            )
        elif task.kind == BIASES and part == 0:
            step_biases(net, bias_gradient, activity, space.column_shifts, chunk.settings[step])
        finish(board)


@helper
def _as_matrix(cells: Array, width: int) -> Array:
    n_rows = len(cells) // width
    return cells[: n_rows * width].reshape(n_rows, width)


@helper
def _piece(start: int, stop: int, which: int, n_pieces: int) -> tuple[int, int]:
    size = stop - start
    return start + size * which // n_pieces, start + size * (which + 1) // n_pieces


@helper
def _total(counts: Array) -> int:
    total = 0
    for k in range(len(counts)):
        total += counts[k]
    return total


@helper
def _add_up(biases: Array, upward: Array, first_row: int, field: Array) -> None:
    for row in range(len(field)):
        for unit in range(len(biases)):
            field[row, unit] = biases[unit]
        for part in range(len(upward)):
            for unit in range(len(biases)):
                field[row, unit] += upward[part, first_row + row, unit]


@helper
def _average(
    states: Array, column: int, shares: Array, bias_gradient: Array, activity: Array
) -> None:
    """From this column of `states` on: the sum weighted by `shares`, and its positive terms."""
    for j in range(len(bias_gradient)):
        bias_gradient[j] = activity[j] = 0
    for row in range(len(shares)):
        share, clamped_share = shares[row], max(shares[row], np.float32(0))
        for j in range(len(bias_gradient)):
            state = states[row, np.uint64(column + j)]
            bias_gradient[j] += share * state
            activity[j] += clamped_share * state
