"""The annealer's compiled loops, which update many reads at once, without a branch.

`sweep_lanes` is the fast one for sparse weights; dense ones take the machine's `sweep_chains`.
`sweep_moves` is several times slower, but works in float64, on clusters and in any order.
"""

from typing import Any

import numpy as np

from .._kernels.compiler import helper, kernel
from .._kernels.graph import threshold
from .._kernels.noise import advance, uniform
from .._kernels.tiles import N_LANES, sum_tile
from .._typing import Array
from ._moves import Moves

_POOL_SIZE = 4096


@kernel
def sweep_lanes(
    states: Array,
    biases: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    temperatures: Array,
    keys: Array,
    metropolis: bool,
) -> Array:
    """Sweeps of `states`, of shape (n_units, N_LANES), driven by the first key.

    Returns how much each sweep raised -E, shape (n_sweeps, N_LANES).
    """
    gains = np.zeros((len(temperatures), N_LANES), np.float32)
    zeros, fields = np.zeros((1, N_LANES), np.float32), np.empty((1, N_LANES), np.float32)
    # Fresh noise would cost more than the rest of the update. Each unit instead reads its lanes'
    # noise from a random place in a pool, part of which is drawn anew for every sweep.
    pool = np.empty(_POOL_SIZE + N_LANES, np.float32)
    for sweep in range(len(temperatures)):
        salt, temperature = advance(keys, 0), temperatures[sweep]
        n_fresh = min(4 * len(states) + N_LANES, len(pool)) if sweep else len(pool)
        fresh = pool[sweep * n_fresh % (len(pool) - n_fresh + 1) :]
        for entry in range(n_fresh):
            fresh[entry] = threshold(uniform(salt, entry), np.float32(0), metropolis)
        salt = advance(keys, 0)
        for unit in range(len(states)):
            positions = (0, 0, indptr[unit], indptr[unit + 1], 0, 0)
            sum_tile(fields, zeros, states, indices, values, positions)
            bias, first = biases[unit], np.uint64(uniform(salt, unit) * _POOL_SIZE)
            for lane in range(states.shape[1]):
                field, old = fields[0, lane] + bias, states[unit, lane]
                noise = (np.float32(1) - old - old) * pool[first + np.uint64(lane)]
                new = np.float32(field > temperature * noise)
                gains[sweep, lane] += (new - old) * field
                states[unit, lane] = new
    return gains


@kernel
def sweep_moves(
    spins: Array,
    moves: Moves,
    temperatures: Array,
    keys: Array,
    metropolis: bool,
    random_order: bool,
) -> Array:
    """Sweeps of `spins`, of shape (n_units, n_reads), driven by the first key.

    Returns how much each sweep raised -E, shape (n_sweeps, n_reads).
    """
    n_moves, n_reads = len(moves.term_starts) - 1, spins.shape[1]
    gains, costs = np.zeros((len(temperatures), n_reads)), np.empty(n_reads)
    signs = np.empty(n_reads, np.float32)
    for sweep in range(len(temperatures)):
        salt, temperature = advance(keys, 0), temperatures[sweep]
        for step in range(n_moves):
            move: Any = np.intp(advance(keys, 0) % np.uint64(n_moves)) if random_order else step
            _cost(spins, moves, move, costs)
            for read in range(n_reads):
                noise = threshold(uniform(salt, step * n_reads + read), np.float32(0), metropolis)
                flips = -costs[read] > temperature * noise
                gains[sweep, read] -= flips * costs[read]
                signs[read] = 1 - 2 * flips
            for member in range(moves.member_starts[move], moves.member_starts[move + 1]):
                unit = moves.members[member]
                for read in range(n_reads):
                    spins[unit, read] *= signs[read]
    return gains


@kernel
def move_costs(spins: Array, moves: Moves) -> Array:
    """How much each move would raise the energy, shape (n_moves, n_reads)."""
    costs = np.empty((len(moves.term_starts) - 1, spins.shape[1]))
    for move in range(len(costs)):
        _cost(spins, moves, move, costs[move])
    return costs


@helper
def _cost(spins: Array, moves: Moves, move: int, costs: Array) -> None:
    for read in range(len(costs)):
        costs[read] = 0
    for member in range(moves.member_starts[move], moves.member_starts[move + 1]):
        unit = moves.members[member]
        field = moves.fields[unit]
        for read in range(len(costs)):
            costs[read] += field * spins[unit, read]
    for term in range(moves.term_starts[move], moves.term_starts[move + 1]):
        inner, outer, coupling = moves.inner[term], moves.outer[term], moves.couplings[term]
        for read in range(len(costs)):
            costs[read] += coupling * (spins[inner, read] * spins[outer, read])
