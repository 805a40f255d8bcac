"""The part that a mixture plays in tempering.

At inverse temperature beta, a state s and a component z have the weight
exp(-beta E(s)) * share_z * q_z(s)^(1 - beta). `densities` holds log q_z(s), a row per state.
"""

from typing import Any

import numpy as np

from .._typing import Array
from .compiler import helper, kernel
from .elementary import exp
from .noise import advance, uniform


@helper
def _component_weights(densities: Array, log_shares: Array, beta: Any, out: Array) -> Any:
    """Fill `out` with p(z | s), and return the log of the sum over z that normalises it."""
    top, total = np.float32(-np.inf), np.float32(0)
    for z in range(len(out)):
        out[z] = log_shares[z] + (np.float32(1) - beta) * densities[z]
        top = max(top, out[z])
    for z in range(len(out)):
        out[z] = exp(out[z] - top)
    for z in range(len(out)):
        total += out[z]
    for z in range(len(out)):
        out[z] /= total
    return top + np.log(total)


@kernel
def draw_components(
    densities: Array, log_shares: Array, betas: Array, keys: Array
) -> tuple[Array, Array]:
    """A component for each state at its own beta, and the log of the state's sum over z."""
    labels, log_sums = np.zeros(len(betas), np.intp), np.empty(len(betas))
    chances = np.empty(len(log_shares), np.float32)
    for row in range(len(betas)):
        log_sums[row] = _component_weights(densities[row], log_shares, betas[row], chances)
        remaining = uniform(advance(keys, row), 0)
        for z in range(len(chances) - 1):
            remaining -= chances[z]
            labels[row] += remaining > 0
    return labels, log_sums


@kernel
def swap_rungs(
    energies: Array, densities: Array, log_shares: Array, betas: Array, keys: Array
) -> tuple[Array, Array]:
    """Offer the even and then the odd rungs of each ladder a swap with the next.

    Rows list one ladder after another, and `energies` holds -E. Returns the new order of the rows,
    and the chance of each swap, shape (n_ladders, n_rungs - 1).
    """
    n_rungs, order = len(betas), np.arange(len(energies))
    chances = np.empty((len(energies) // n_rungs, n_rungs - 1))
    scratch = np.empty(len(log_shares), np.float32)
    for ladder in range(len(chances)):
        salt = advance(keys, ladder * n_rungs)
        for parity in range(2):
            for rung in range(parity, n_rungs - 1, 2):
                place, gain = ladder * n_rungs + rung, 0.0
                for source in range(2):
                    row = order[place + source]
                    for target in range(2):
                        beta = betas[rung + target]
                        weight = _component_weights(densities[row], log_shares, beta, scratch)
                        gain += (weight + beta * energies[row]) * (-1 if source == target else 1)
                chances[ladder, rung] = np.exp(min(gain, 0.0))
                if uniform(salt, rung) < chances[ladder, rung]:
                    order[place], order[place + 1] = order[place + 1], order[place]
    return order, chances
