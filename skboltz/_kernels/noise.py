"""Counter-based random numbers.

Each chain owns a 64-bit key. `advance` turns it into a fresh salt, and `uniform` hashes that salt
with a position. A number thus depends on its chain alone, not on threads or neighbouring rows, and
a loop over positions vectorises.
"""

from typing import Any

import numpy as np

from .._typing import Array
from .compiler import helper, kernel

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


@helper
def advance(keys: Array, chain: int) -> Any:
    """Step one chain's key and return a 64-bit salt (the SplitMix64 generator)."""
    keys[chain] += _STRIDE
    salt = keys[chain]
    salt = (salt ^ (salt >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    salt = (salt ^ (salt >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return salt ^ (salt >> np.uint64(31))


@helper
def keys_after(keys: Array, n_steps: int) -> Array:
    """A copy of the keys, as so many calls of `advance` would leave them."""
    later = np.empty(len(keys), np.uint64)
    for chain in range(len(keys)):
        later[chain] = keys[chain] + np.uint64(n_steps) * _STRIDE
    return later


@helper
def uniform(salt: Any, position: int) -> Any:
    """A float32 strictly between 0 and 1."""
    # numba widens every integer result to 64 bits; casting back keeps the lanes narrow.
    word = np.uint32
    x = word(word(position) * word(0x9E3779B1) + word(salt))
    x = word(word(x ^ (x >> word(16))) * word(0x21F0AAAD) + word(salt >> np.uint64(32)))
    x = word(word(x ^ (x >> word(15))) * word(0x735A2D97))
    x = word(x ^ (x >> word(15)))
    return (np.float32(np.int32(x >> word(9))) + np.float32(0.5)) * np.float32(2.0**-23)


@kernel
def uniforms(keys: Array, n_columns: int) -> Array:
    """A row of uniform numbers from each key, shape (n_keys, n_columns)."""
    out = np.empty((len(keys), n_columns), np.float32)
    for chain in range(len(keys)):
        salt = advance(keys, chain)
        for column in range(n_columns):
            out[chain, column] = uniform(salt, column)
    return out


@kernel
def checksum(words: Array) -> int:
    """A digest of uint32 words and their order, at the speed of memory."""
    total = np.uint64(0)
    for position in range(len(words)):
        factor = np.uint32(np.uint32(position) * np.uint32(0x9E3779B1)) | np.uint32(1)
        total += np.uint64(words[position] ^ np.uint32(factor >> np.uint32(7))) * np.uint64(factor)
    return int(total >> np.uint64(1))
