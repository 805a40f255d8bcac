"""Block Gibbs sampling between two groups of units.

Whole sweeps run in one kernel: threads that returned to Python after every product would spend a
third of their time queueing for the GIL.
"""

from typing import Any

import numpy as np

from .._typing import Array
from .compiler import ZERO, helper, kernel
from .elementary import exp
from .layout import as_row
from .noise import advance, uniform
from .products import product, row_dot


@helper
def redraw(
    field: Array,
    base: Array,
    betas: Array,
    keys: Array,
    first: int,
    free: Array | None,
    states: Array,
    changes: Array,
) -> Any:
    """Redraw `states`, recording new minus old. Returns how many fewer nonzeros that has.

    They are a layer's units from `first` on. `base` has one row, or one for each state.
    """
    one, n_fewer = np.float32(1), np.int32(0)
    for row in range(len(field)):
        salt, beta, own = advance(keys, row), betas[row], min(row, len(base) - 1)
        for unit in range(states.shape[1]):
            origin, old = base[own, unit], states[row, unit]
            tempered = origin + beta * (field[row, unit] - origin)
            new = np.float32(uniform(salt, first + unit) * (one + exp(-tempered)) < one)
            if free is not None:
                new = new if free[row, unit] else old
            n_fewer = np.int32(n_fewer + np.int32(new != 0) - np.int32(new != old))
            states[row, unit], changes[row, unit] = new, new - old
    return n_fewer


@kernel
def block_gibbs(
    even: Array,
    odd: Array,
    free: Array | None,
    up: Array,
    down: Array,
    biases: Array,
    bases: tuple[Array, Array],
    betas: Array,
    keys: Array,
    excess: Array | None,
) -> Array:
    """Redraw `even` and then `odd` once for each row of `betas`, tempering fields towards a base.

    `bases` holds that of the even and of the odd units. `free` covers the even units, and `excess`
    receives each sweep's -E - base.s. Returns the odd units' last field.
    """
    n_even = even.shape[1]
    even_biases, odd_biases = as_row(biases[:n_even]), as_row(biases[n_even:])
    even_base, odd_base = bases
    even_changes, even_field = np.empty(even.shape, np.float32), np.empty(even.shape, np.float32)
    odd_changes, odd_field = np.empty(odd.shape, np.float32), np.empty(odd.shape, np.float32)
    n_fewer = 0
    for sweep in range(len(betas)):
        # Once few units flip, adding their weights to the last field beats a new sum.
        source, start = (odd_changes, even_field) if n_fewer > 0 else (odd, even_biases)
        product(source, down, start, even_field)
        n_fewer = redraw(even_field, even_base, betas[sweep], keys, ZERO, free, even, even_changes)
        source, start = (even_changes, odd_field) if n_fewer > 0 and sweep else (even, odd_biases)
        product(source, up, start, odd_field)
        n_fewer = redraw(odd_field, odd_base, betas[sweep], keys, ZERO, None, odd, odd_changes)
        if excess is not None:
            for row in range(len(even)):
                full = row_dot(even, row, even_biases, ZERO) + row_dot(odd, row, odd_field, row)
                full -= row_dot(even, row, even_base, row)
                excess[sweep, row] = full - row_dot(odd, row, odd_base, row)
    return odd_field
