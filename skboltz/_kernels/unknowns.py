"""Annealing the unknown units of one row, in as many chains as a vector has lanes."""

import numpy as np

from .._typing import Array
from .compiler import kernel
from .elementary import sigmoid
from .noise import advance, uniform
from .tiles import N_LANES, sum_tile


@kernel
def couplings_among(
    weights: Array, first_column: int, units: Array, n_couplings: int
) -> tuple[Array, Array, Array]:
    """CSR arrays of the symmetric couplings among `units`, of which there are at most so many.

    The rows of `weights` are the first units, and its columns the units from `first_column` on.
    """
    indptr, count = np.zeros(len(units) + 1, np.int64), 0
    indices, values = np.empty(n_couplings + 1, np.uint32), np.empty(n_couplings + 1, np.float32)
    n_before = int(np.sum(units < first_column))
    for i in range(len(units)):
        is_row = units[i] < len(weights)
        for j in range(n_before, len(units)) if is_row else range(n_before):
            row, column = (units[i], units[j]) if is_row else (units[j], units[i])
            indices[count], values[count] = j, weights[row, column - first_column]
            count += values[count] != 0
        indptr[i + 1] = count
    return indptr, indices, values


@kernel
def anneal_lanes(
    indptr: Array,
    indices: Array,
    values: Array,
    biases: Array,
    base: Array,
    keys: Array,
    path: Array,
    n_rounds: int,
) -> tuple[Array, Array, Array]:
    """Gibbs sweeps at each beta of `path`, from independent units with the biases `base`.

    `base` has shape (n_units, N_LANES), so that lanes can start in different modes.

    Returns the final states and the mean of p(unit | the rest) over the sweeps at beta = 1, both
    of shape (n_units, n_rounds * N_LANES), and each chain's log importance weight.
    """
    n_units, n_chains = len(biases), n_rounds * N_LANES
    all_states = np.empty((n_units, n_chains), np.float32)
    all_means, log_weights = np.zeros((n_units, n_chains), np.float32), np.zeros(n_chains)
    zeros, fields = np.zeros((1, N_LANES), np.float32), np.empty((1, N_LANES), np.float32)
    chances, draws = np.empty(N_LANES, np.float32), np.empty(N_LANES, np.float32)
    n_lanes, share = len(draws), np.float32(1 / np.sum(path == 1))
    for first in range(0, n_chains, N_LANES):
        states, excess = np.zeros((n_units, N_LANES), np.float32), np.zeros(N_LANES, np.float32)
        for sweep in range(len(path)):
            beta, salt = path[sweep], advance(keys, 0)
            for lane in range(N_LANES):
                log_weights[first + lane] += (beta - path[max(sweep - 1, 0)]) * excess[lane]
            for unit in range(n_units):
                positions = (0, 0, indptr[unit], indptr[unit + 1], 0, 0)
                sum_tile(fields, zeros, states, indices, values, positions)
                # Each loop writes to one array only, so that it vectorises.
                for lane in range(n_lanes):
                    fields[0, lane] += biases[unit] - base[unit, lane]
                for lane in range(n_lanes):
                    chances[lane] = sigmoid(base[unit, lane] + beta * fields[0, lane])
                for lane in range(n_lanes):
                    draws[lane] = uniform(salt, unit * N_LANES + lane) < chances[lane]
                for lane in range(n_lanes):
                    excess[lane] += (draws[lane] - states[unit, lane]) * fields[0, lane]
                for lane in range(n_lanes):
                    states[unit, lane] = draws[lane]
                for lane in range(n_lanes if beta == 1 else 0):
                    all_means[unit, np.uint64(first + lane)] += share * chances[lane]
        for unit in range(n_units):
            for lane in range(N_LANES):
                all_states[unit, first + lane] = states[unit, lane]
    return all_states, all_means, log_weights
