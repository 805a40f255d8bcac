"""Random streams. Each is named by a seed and a path, so none depends on what ran before it."""

from enum import IntEnum

import numpy as np
from sklearn.utils import check_random_state

from ._typing import Array, Seed


class Purpose(IntEnum):
    """The first step of a stream's path."""

    START = 0
    EPOCH = 1
    HOLDOUT = 2
    PARTITION = 3
    DRAW = 4


def as_seed(random_state: Seed) -> int:
    """One integer from any kind of `random_state`."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))


def stream(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    """The generator at this path below `seed`."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))


def chain_keys(rng: np.random.Generator, n_chains: int) -> Array:
    """One key per chain, for the kernels' counter-based generator."""
    return rng.bit_generator.random_raw(n_chains)


def keys_from_seed(seed: int, n_chains: int) -> Array:
    """Keys without a generator, which takes longer to make than a Gibbs step of one row."""
    # The kernels hash their keys, so it is enough that those of nearby seeds lie far apart.
    first = seed * 0xD1342543DE82EF95 % 2**63
    return np.arange(first, first + n_chains, dtype=np.uint64)


def scatter(weights: Array, deviation: float, rng: np.random.Generator) -> None:
    """Fill contiguous float32 `weights` with noise around 0. Uniform noise is the fastest."""
    rng.random(dtype=np.float32, out=weights)
    weights -= 0.5
    weights *= 12**0.5 * deviation
