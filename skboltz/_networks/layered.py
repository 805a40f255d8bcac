"""Layers of binary units, each coupled to the next: the RBM and the deep Boltzmann machine."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from .._kernels.layers import block_gibbs
from .._kernels.layout import padded_zeros, transpose
from .._kernels.products import affine
from .._kernels.units import activate
from .._random import scatter
from .._typing import Array, Matrix
from .base import Conditional, Network

_INITIAL_SCALE = 0.01
# A unit whose mean varies less than this from row to row carries next to no information.
_IDLE_DEVIATION = 0.05
# Training holds upper units well above that, in small steps. Chosen on validation rows of digits.
_LEAST_DEVIATION, _LARGEST_GAIN, _LARGEST_NORM, _RECENTRING = 0.12, 1.2, 2.0, 0.3


class LayeredNetwork(Network):
    """-E = sum over layers l of s_l' W_l s_(l+1) + b_l' s_l.

    Any such network is an RBM between its even layers and its odd layers, and is stored as one:
    states list the even layers first, and `weights` has shape (n_even, n_odd). The upper even
    layers then behave like visible units that are always missing.
    """

    def __init__(
        self, coefs: Sequence[Array], intercepts: Sequence[Array], means: Array, dtype: type
    ) -> None:
        sizes = [len(layer) for layer in intercepts]
        self.n_even = sum(sizes[::2])
        self.layers, ends = [], [0, self.n_even]
        for depth, size in enumerate(sizes):
            self.layers.append(slice(ends[depth % 2], ends[depth % 2] + size))
            ends[depth % 2] += size
        self.even = self.row_units = slice(0, self.n_even)
        self.odd = self.column_units = slice(self.n_even, sum(sizes))

        biases: Array = np.concatenate([*intercepts[::2], *intercepts[1::2]], dtype=dtype)
        super().__init__(self._join(coefs, dtype), biases, means.astype(dtype), sizes[0])
        if len(coefs) > 2:
            self.mask = self._join([np.ones_like(coef) for coef in coefs], np.float32)

    @classmethod
    def random(cls, means: Sequence[Array], rng: np.random.Generator) -> Self:
        """Small random weights, and biases that give each layer these means."""
        coefs = [np.empty((len(a), len(b)), np.float32) for a, b in pairwise(means)]
        # Upper layers see little variation at first, and need larger weights to pick it up.
        for depth, coef in enumerate(coefs):
            scatter(coef, len(coef) ** -0.5 if depth else _INITIAL_SCALE, rng)
        stacked = np.concatenate([*means[::2], *means[1::2]])
        network = cls(coefs, [logit(layer) for layer in means], stacked, np.float32)
        network.biases[network.even] -= network.weights @ network.means[network.odd]
        network.biases[network.odd] -= network.means[network.even] @ network.weights
        return network

    def _join(self, coefs: Sequence[Array], dtype: type) -> Array:
        if len(coefs) == 1:
            return np.ascontiguousarray(coefs[0], dtype)
        weights: Array = np.zeros((self.n_even, self.odd.stop - self.n_even), dtype)
        for block, coef in zip(self._blocks(weights), coefs, strict=True):
            block[:] = coef
        return weights

    def _blocks(self, weights: Array) -> list[Array]:
        blocks = []
        for depth, pair in enumerate(pairwise(self.layers)):
            even, odd = pair[::-1] if depth % 2 else pair
            block = weights[even, odd.start - self.n_even : odd.stop - self.n_even]
            blocks.append(block.T if depth % 2 else block)
        return blocks

    @property
    def coefs(self) -> list[Array]:
        """Views of the weights between each layer and the next."""
        return self._blocks(self.weights)

    @property
    def intercepts(self) -> list[Array]:
        """Views of each layer's biases."""
        return [self.biases[layer] for layer in self.layers]

    def activity(self, visible: Array) -> dict[str, float]:
        report = super().activity(visible)
        if len(self.layers) > 2:
            deviations = self._settled(visible).std(axis=0)
            for depth, layer in enumerate(self.layers[1:], 1):
                report[f"activity_{depth}"] = float(self.means[layer].mean())
                report[f"in_use_{depth}"] = float(np.mean(deviations[layer] > _IDLE_DEVIATION))
        return report

    def amplify_idle_units(self, visible: Array, strength: float) -> None:
        """Scale up the input of upper units that hardly respond to these rows; `strength` <= 1.

        Mean field's errors act as a decay on the upper weights, and a unit whose weights have
        decayed gets no gradient that could bring it back.
        """
        states = self._settled(visible)
        for (below, above), coef in zip(pairwise(self.layers[1:]), self.coefs[1:], strict=True):
            # No unit can vary much while the layer below it does not.
            least = min(_LEAST_DEVIATION, 0.9 * states[:, below].std(axis=0).mean())
            gains = (least / (states[:, above].std(axis=0) + 1e-9)).clip(1, _LARGEST_GAIN**strength)
            gains[np.linalg.norm(coef, axis=0) > _LARGEST_NORM] = 1
            # The weights grow where the layer below varies: a step of Oja's rule.
            inputs = states[:, below] - states[:, below].mean(axis=0)
            fields = inputs @ coef
            change = inputs.T @ fields
            change *= (gains - 1) * (fields**2).sum(axis=0) / ((change**2).sum(axis=0) + 1e-20)
            coef += change
            # Idle units also drift towards being always on or off, where nothing can move them.
            activity = states[:, above].mean(axis=0).clip(1e-3, 1 - 1e-3)
            shifts = _RECENTRING * strength * logit(activity) * (gains > 1)
            self.biases[above] -= shifts
            self.biases[below] -= coef @ (expit(logit(activity) - shifts) - activity)
            self.biases[below] -= change @ self.means[above]
            self.biases[above] -= self.means[below] @ change
        self.mirror = None

    def _settled(self, visible: Array) -> Array:
        states, free = self.start(visible)
        self.mean_field(states, free, 5, 0.0)
        return states

    def quadratic_form(self) -> tuple[Matrix, Array]:
        coefs, n_layers = [sparse.coo_array(coef) for coef in self.coefs], len(self.layers)
        blocks = np.full((n_layers, n_layers), None)
        for depth, coef in enumerate(coefs):
            blocks[depth, depth + 1], blocks[depth + 1, depth] = coef, coef.T
        return sparse.block_array(blocks, format="csr"), np.concatenate(self.intercepts)

    def prepare_sampling(self) -> None:
        super().prepare_sampling()
        # With rows of its own, the downward product can skip inactive units too.
        if self.mirror is None:
            self.mirror = padded_zeros(self.weights.shape[1], self.n_even, self.weights.dtype)
            transpose(self.padded, 0, len(self.mirror), self.mirror, 0)

    def fields(self, states: Array) -> Array:
        even, odd = states[:, self.even], states[:, self.odd]
        return np.hstack([self.even_field(odd), self.odd_field(even)])

    def odd_field(self, even: Matrix, out: Array | None = None) -> Array:
        """The odd layers' input from these states of the even layers."""
        return affine(even, self.padded, self.biases[self.odd], out)

    def even_field(self, odd: Array, out: Array | None = None) -> Array:
        """The even layers' input from these states of the odd layers."""
        return affine(odd, self._downward_weights(), self.biases[self.even], out)

    def odd_means(self, even: Matrix, out: Array | None = None, gain: float = 1.0) -> Array:
        """p(odd unit on | the even layers), with its input multiplied by `gain`."""
        return _activated(self.odd_field(even, out), gain)

    def even_means(self, odd: Array, out: Array | None = None, gain: float = 1.0) -> Array:
        """p(even unit on | the odd layers), with its input multiplied by `gain`."""
        return _activated(self.even_field(odd, out), gain)

    def _downward_weights(self) -> Array:
        return self.weights.T if self.mirror is None else self.mirror

    def _block_gibbs(
        self,
        states: Array,
        keys: Array,
        base: Array,
        betas: Array,
        free: Array | None,
        excess: Array | None = None,
    ) -> Array:
        even, odd = states[:, self.even].copy(), states[:, self.odd].copy()
        free = None if free is None else free[:, self.even].copy()
        up, down = self.padded, self._downward_weights()
        bases = base[:, self.even].copy(), base[:, self.odd].copy()
        field = block_gibbs(even, odd, free, up, down, self.biases, bases, betas, keys, excess)
        states[:, self.even], states[:, self.odd] = even, odd
        return field

    def sweep(
        self,
        states: Array,
        keys: Array,
        n_sweeps: int = 1,
        *,
        free: Array | None = None,
        statistics: Array | None = None,
    ) -> None:
        betas = np.ones((n_sweeps, len(states)), np.float32)
        field = self._block_gibbs(states, keys, self.biases[None], betas, free)
        if statistics is not None:
            statistics[:, self.even] = states[:, self.even]
            statistics[:, self.odd] = _activated(field)

    def tempered_sweeps(
        self, states: Array, keys: Array, base: Array, betas: Array, free: Array | None = None
    ) -> Array:
        excess = np.empty_like(betas)
        self._block_gibbs(states, keys, base, betas, free, excess)
        return excess

    def mean_field(
        self,
        states: Array,
        free: Array,
        n_sweeps: int,
        tolerance: float,
        trace: list[Array] | None = None,
    ) -> bool:
        """A sweep updates the odd layers last; `trace` receives the states after each one."""
        unknown, is_odd_free = (
            np.flatnonzero(free[:, self.even].any(axis=0)),
            free[:, self.odd].all(),
        )
        if not len(unknown) and is_odd_free and trace is None:
            states[:, self.odd] = self.odd_means(states[:, self.even])
            return True
        # Clamped units drive the odd layers the same way in every sweep, so sweeps cover only
        # the span of even units that is free in some row.
        span = slice(unknown[0], unknown[-1] + 1) if len(unknown) else slice(0, 1)
        weights, downward, biases = self.padded[span], self.weights[span].T, self.biases[span]
        rows, is_free = np.arange(len(states)), free[:, span].astype(states.dtype)
        even = states[:, span] * is_free
        states[:, span] -= even
        drive = self.odd_field(states[:, self.even])
        for remaining in reversed(range(n_sweeps)):
            odd = _activated(affine(even, weights, drive))
            if not is_odd_free:
                odd = np.where(free[rows, self.odd], odd, states[rows, self.odd])
            if trace is not None:
                trace.append(np.hstack([states[:, self.even], odd]))
                trace[-1][:, span] += even
            updated, done = even, np.full(len(rows), not remaining)
            if remaining:
                updated = _activated(affine(odd, downward, biases))
                updated *= is_free
                if trace is None:
                    done = ~(np.abs(updated - even) > tolerance).any(axis=1)
            if done.any():
                settled = rows[done]
                states[settled, span] += even[done]
                states[settled, self.odd] = odd if len(settled) == len(odd) else odd[done]
                rows, is_free, drive, updated = (a[~done] for a in (rows, is_free, drive, updated))
            if not len(rows):
                break
            even = updated
        return False

    def negative_energy(self, states: Array) -> Array:
        even, odd = states[:, self.even], states[:, self.odd]
        return even @ self.biases[self.even] + np.vecdot(odd, self.odd_field(even))

    def count_unknowns(self, free: Array) -> tuple[Array, Array]:
        n_even = np.bitwise_count(np.packbits(free[:, self.even], axis=1)).sum(axis=1, dtype=int)
        n_odd = self.weights.shape[1]
        return np.minimum(n_even, n_odd), np.maximum(n_even, n_odd)

    def condition(self, states: Array, free: Array) -> Conditional:
        known = states[:, self.even] * ~free[self.even]
        even = np.flatnonzero(free[self.even])
        sides = [
            (even, np.broadcast_to(self.biases[even], (len(states), len(even)))),
            (np.arange(self.n_even, self.n_units), self.odd_field(known)),
        ]
        outer = self.weights[even]
        if len(outer) > outer.shape[1]:
            sides, outer = sides[::-1], outer.T
        (listed, listed_field), (summed, summed_field) = sides
        offset = partial(np.matmul, known, self.biases[self.even])
        inner = np.zeros((len(listed), len(listed)), outer.dtype)
        return Conditional(listed, summed, offset, listed_field, summed_field, inner, outer)


def _activated(field: Array, gain: float = 1.0) -> Array:
    if gain != 1:
        field *= gain
    activate(field)
    return field
