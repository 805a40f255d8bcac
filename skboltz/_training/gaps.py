"""Filling the gaps of training rows, for rules that learn from whole rows."""

import numpy as np

from .._kernels.noise import uniforms
from .._kernels.units import binarise
from .._networks.base import Network
from .._parallel.shards import map_rows
from .._random import chain_keys
from .._typing import Array

_N_SWEEPS = 4


class GapChains:
    """A Gibbs chain over the unknown units of each row with gaps, kept from epoch to epoch.

    A chain that started afresh would not get far from its start where gaps are strongly coupled,
    as in a one-hot block, and training would learn that start. For the same reason, a row's first
    start is a sample from the model.
    """

    def __init__(self, samples: Array | None) -> None:
        self._samples = samples  # the persistent chains, if there are any
        self._bits: dict[int, bytes] = {}

    def fill(self, network: Network, rows: Array, visible: Array, rng: np.random.Generator) -> None:
        """Advance the chains of these training rows, and write their draws into `visible`."""
        incomplete = np.flatnonzero(np.isnan(visible).any(axis=1))

        def advance(positions: Array, keys: Array) -> Array:
            states, free = network.start(visible[positions])
            kept = [self._bits.get(row) for row in rows[positions].tolist()]
            draws = np.empty_like(states)
            if not all(kept):
                draws = self._starts(network, states, free, keys)
            if seen := [k for k, bits in enumerate(kept) if bits]:
                octets = np.frombuffer(b"".join(filter(None, kept)), np.uint8)
                packed = octets.reshape(len(seen), -1)
                draws[seen] = np.unpackbits(packed, axis=1, count=network.n_units)
            np.copyto(states, draws, where=free)
            network.sweep(states, keys, _N_SWEEPS, free=free)
            visible[positions] = states[:, : network.n_visible]
            return np.packbits(states > 0.5, axis=1)

        if len(incomplete):
            keys, work = chain_keys(rng, len(incomplete)), _N_SWEEPS * network.weights.size
            bits = map(bytes, np.vstack(map_rows(advance, incomplete, keys, work=work)))
            self._bits.update(zip(rows[incomplete].tolist(), bits, strict=True))

    def _starts(self, network: Network, states: Array, free: Array, keys: Array) -> Array:
        """For each row, a model sample drawn by how well it predicts the row's known cells."""
        if self._samples is None:
            network.mean_field(states, free, 1, 0.0)
            return binarise(states, keys)
        fields, is_known = network.fields(self._samples), ~free
        scores = (states * is_known) @ fields.T - is_known @ np.logaddexp(0, fields).T
        gumbel = -np.log(-np.log(uniforms(keys, len(fields))))
        return self._samples[np.argmax(scores + gumbel, axis=1)]
