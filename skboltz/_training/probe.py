"""The losses in a binary model's `history_`."""

from functools import partial

import numpy as np

from .._inference.pseudo_likelihood import prediction_losses
from .._kernels.units import binarise
from .._networks.base import Network
from .._parallel.shards import map_rows
from .._random import chain_keys
from .._typing import Array, RowSource

_FEWEST_PROBED_COLUMNS = 48


class LossProbe:
    """The log-loss of predicting some cells of some rows, each from the rest of its row.

    Unlike the likelihood it needs no partition function, and unlike the reconstruction error it
    cannot be lowered by copying the input.
    """

    def __init__(self, data: RowSource, rows: Array, seed: int) -> None:
        self._data, self.rows, self._seed = data, rows, seed

    def loss(self, network: Network) -> float:
        """Nats per cell."""
        positions, work = np.arange(len(self.rows)), 4 * network.weights.size
        total, count = np.sum(map_rows(partial(self._sum, network), positions, work=work), axis=0)
        return float(total / max(count, 1))

    def _sum(self, network: Network, positions: Array) -> tuple[float, int]:
        rng, n_visible = np.random.default_rng([self._seed, positions[0]]), network.n_visible
        visible = self._data.take(self.rows[positions])
        visible = binarise(visible, chain_keys(rng, len(visible)))
        columns = rng.permutation(n_visible)[: max(n_visible // 5, _FEWEST_PROBED_COLUMNS)]
        noise = rng.random((len(visible), len(columns)))
        losses = prediction_losses(network, visible, columns, noise)
        return losses.sum(), int(np.sum(~np.isnan(visible[:, columns])))
