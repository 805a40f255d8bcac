"""What inference and training need from a network of binary units."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from .._kernels.layout import padded_copy
from .._typing import Array, Matrix


class Conditional(NamedTuple):
    """The unknown units of rows that share one pattern of gaps.

    With s the `listed` units and t the `summed` ones, which are independent given s,

        log p*(s, t) = offset + listed_field.s + s'(inner)s / 2 + (summed_field + s'(outer)).t

    The offset and the fields have one row per data row.
    """

    listed: Array
    summed: Array
    offset: Callable[[], Array]  # on demand: only evidence needs it, and it can cost the most
    listed_field: Array
    summed_field: Array
    inner: Array
    outer: Array


class Network(ABC):
    """Binary units with pairwise couplings, p(s) proportional to exp(-E(s)).

    States are arrays of shape (n_rows, n_units) with the visible units first. A boolean array
    `free` of that shape marks the units that may change; the rest are clamped.

    Attributes
    ----------
    weights : the couplings between the units `row_units` and the units `column_units`.
    padded : the same memory, for kernels; it may have spare columns.
    mask : which of those couplings exist, or None for all.
    mirror : a padded, transposed copy of `weights`, if sampling keeps one. Whoever changes the
        weights updates it, or sets it to None.
    biases : one per unit.
    means : each unit's typical activity. Training centres on it and inference starts from it.
    modes : a fitted model's function for the shares of its separate modes, and the biases of
        independent units that resemble each. Inference on rows with gaps starts from them.
    """

    row_units: slice
    column_units: slice
    mask: Array | None = None
    mirror: Array | None = None
    modes: Callable[[], tuple[Array, Array]] | None = None

    def __init__(self, weights: Array, biases: Array, means: Array, n_visible: int) -> None:
        self.padded = self.weights = weights
        self.biases, self.means = biases, means
        self.n_visible, self.n_units = n_visible, len(biases)

    def start(self, known: Array) -> tuple[Array, Array]:
        """States and `free` for rows that give the first units, with NaN gaps.

        Unknown units rest at their means.
        """
        states = np.empty((len(known), self.n_units), self.weights.dtype)
        free, n_given = np.ones(states.shape, bool), known.shape[1]
        states[:, :n_given] = known
        states[:, n_given:] = self.means[n_given:]
        # Not isnan's `out`: NumPy 2.4 writes wrongly to a single strided column.
        gaps = free[:, :n_given] = np.isnan(known)
        if gaps.any():
            states = np.where(free, self.means, states)
        return states, free

    def base_biases(self) -> Array:
        """Biases of the independent units that resemble this network."""
        return logit(self.means.clip(1e-4, 1 - 1e-4))

    def detach(self) -> None:
        """Move to a private, padded copy of the weights, once: it is faster, and safe to train."""
        if self.padded is not self.weights:
            return
        self.padded = padded_copy(self.weights)
        self.weights = self.padded[:, : self.weights.shape[1]]

    def activity(self, visible: Array) -> dict[str, float]:
        """How active the hidden units are, for `history_`; `visible` is some training rows."""
        hidden = self.means[self.n_visible :]
        return {"hidden_activity": float(hidden.mean())} if len(hidden) else {}

    def prepare_sampling(self) -> None:
        """Spend time and memory now on making many sweeps faster, unless that is done."""
        self.detach()

    @abstractmethod
    def quadratic_form(self) -> tuple[Matrix, Array]:
        """W and b with -E = s'Ws / 2 + b's, for the units in the order that users know."""

    @abstractmethod
    def fields(self, states: Array) -> Array:
        """Each unit's bias plus its input from the others."""

    @abstractmethod
    def sweep(
        self,
        states: Array,
        keys: Array,
        n_sweeps: int = 1,
        *,
        free: Array | None = None,
        statistics: Array | None = None,
    ) -> None:
        """Gibbs-sample every free unit, in place.

        `statistics` receives the states, with means in place of the samples wherever that leaves
        the expected product of each coupled pair unchanged.
        """

    @abstractmethod
    def tempered_sweeps(
        self, states: Array, keys: Array, base: Array, betas: Array, free: Array | None = None
    ) -> Array:
        """Sweep distributions between independent units (beta = 0) and the model (beta = 1).

        They are log p*(s) = base.s + beta * excess(s), where excess(s) = -E(s) - base.s and each
        row has its own `base`. `betas` has shape (n_sweeps, n_rows), and so has the result: the
        excess after each sweep.
        """

    @abstractmethod
    def mean_field(self, states: Array, free: Array, n_sweeps: int, tolerance: float) -> bool:
        """Move the free units towards their mean-field fixed point, in place.

        A row stops once none of its units moves by more than `tolerance`. Returns whether no
        two free units are coupled, which makes the result exact.
        """

    @abstractmethod
    def negative_energy(self, states: Array) -> Array:
        """-E of each row; for means, its expectation under independent units."""

    @abstractmethod
    def count_unknowns(self, free: Array) -> tuple[Array, Array]:
        """How many units `condition` would list and sum for each row."""

    @abstractmethod
    def condition(self, states: Array, free: Array) -> Conditional:
        """The distribution of the free units, for rows that share one `free` (n_units,)."""
