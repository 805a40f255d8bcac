"""Block Gibbs sampling between two groups of units.

Whole sweeps run in one kernel: threads that returned to Python after every product would spend a
third of their time queueing for the GIL.
"""

from typing import Any

import numpy as np

from .._typing import Array
from .compiler import kernel, summing_kernel
from .elementary import exp
from .noise import advance, uniform
from .products import compress, sum_rows


@kernel
def _field(states: Array, weights: Array, start: Array, limit: int) -> Array:
    """`start + states @ weights`, skipping zeros if there are at most `limit` nonzeros."""
    indptr, indices, values = compress(states, limit)
    if len(indptr) > len(states):
        field = np.empty((len(states), weights.shape[1]), np.float32)
        sum_rows(indptr, indices, values, weights, start, field)
        return field
    field = np.dot(states, weights)
    for row in range(len(field)):
        for unit in range(field.shape[1]):
            field[row, unit] += start[min(row, len(start) - 1), unit]
    return field


@kernel
def _draw(
    field: Array,
    base: Array,
    betas: Array,
    keys: Array,
    free: Array | None,
    states: Array,
    changes: Array,
) -> Any:
    """Redraw `states`, recording new minus old. Returns whether that has fewer nonzeros."""
    one, saved = np.float32(1), np.int32(0)
    for row in range(len(field)):
        salt, beta = advance(keys, row), betas[row]
        for unit in range(field.shape[1]):
            tempered, old = base[unit] + beta * (field[row, unit] - base[unit]), states[row, unit]
            new = np.float32(uniform(salt, unit) * (one + exp(-tempered)) < one)
            if free is not None:
                new = new if free[row, unit] else old
            saved = np.int32(saved + np.int32(new != 0) - np.int32(new != old))
            states[row, unit], changes[row, unit] = new, new - old
    return saved > 0


@summing_kernel
def block_gibbs(
    even: Array,
    odd: Array,
    free: Array | None,
    up: Array,
    down: Array,
    limits: tuple[int, int],
    biases: Array,
    base: Array,
    betas: Array,
    keys: Array,
) -> tuple[Array, Array]:
    """Redraw `even` and then `odd` once for each row of `betas`, tempering fields towards `base`.

    `free` covers the even units. Returns the odd units' last field, and each sweep's -E - base.s.
    """
    n_even, excess = even.shape[1], np.empty(betas.shape, np.float32)
    even_biases, odd_biases = biases[:n_even].reshape(1, -1), biases[n_even:].reshape(1, -1)
    even_base, odd_base = base[:n_even], base[n_even:]
    even_changes, odd_changes = np.empty_like(even), np.empty_like(odd)
    even_field, odd_field, few_flips = even_biases, odd_biases, False
    for sweep in range(len(betas)):
        # Once few units flip, adding their weights to the last field beats a new sum.
        source, start = (odd_changes, even_field) if few_flips else (odd, even_biases)
        even_field = _field(source, down, start, limits[1])
        few_flips = _draw(even_field, even_base, betas[sweep], keys, free, even, even_changes)
        source, start = (even_changes, odd_field) if few_flips and sweep else (even, odd_biases)
        odd_field = _field(source, up, start, limits[0])
        few_flips = _draw(odd_field, odd_base, betas[sweep], keys, None, odd, odd_changes)
        for row in range(len(even)):
            total = np.float32(0)
            for unit in range(n_even):
                total += even[row, unit] * (even_biases[0, unit] - even_base[unit])
            for unit in range(odd.shape[1]):
                total += odd[row, unit] * (odd_field[row, unit] - odd_base[unit])
            excess[sweep, row] = total
    return odd_field, excess
