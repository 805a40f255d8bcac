"""An energy with some units clamped, as the minimisers see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._input.validation import instance
from .._typing import Array
from .energy import Energy


class Problem:
    """Clamped units are folded into the biases, so searches only handle the free ones."""

    def __init__(self, energy: Energy, clamp: Any) -> None:
        instance("an Energy, such as Energy.from_qubo(Q)", Energy).check("energy", energy)
        # Rebuilding it checks arrays that may have been edited since.
        energy = Energy(energy.weights, energy.biases, energy.offset, energy.labels)
        values = _clamped_values(energy, clamp)
        self._free, self._fixed = np.flatnonzero(np.isnan(values)), np.fmax(values, 0)
        if len(self._free) < energy.n_units:
            biases = (energy.biases + energy.weights @ self._fixed)[self._free]
            energy = Energy(energy.weights[self._free][:, self._free], biases, energy(self._fixed))
        self.energy = energy

    def check_initial_states(self, initial_states: Any) -> Array:
        """The free units of the given states, shape (n_states, n_free)."""
        states = np.atleast_2d(initial_states)
        if (
            not len(states)
            or states.shape[1:] != self._fixed.shape
            or not np.isin(states, (0, 1)).all()
        ):
            raise ValueError(
                f"initial_states must be rows of {len(self._fixed)} values that are 0 or 1."
            )
        return states[:, self._free].astype(np.float32, order="C")

    def random_states(self, n_states: int, rng: np.random.Generator) -> Array:
        """Uniformly random states of the free units."""
        return rng.integers(2, size=(n_states, len(self._free)), dtype=np.int8).astype(np.float32)

    def ranked(self, states: Array) -> tuple[Array, Array]:
        """Whole states and their energies, best first."""
        energies = self.energy(states)
        order = np.argsort(energies, kind="stable")
        whole = np.tile(self._fixed.astype(np.int8), (len(states), 1))
        whole[:, self._free] = states[order]
        return whole, energies[order]


def _clamped_values(energy: Energy, clamp: Any) -> Array:
    values = np.full(energy.n_units, np.nan)
    if clamp is None:
        return values
    if isinstance(clamp, Mapping):
        positions = {label: position for position, label in enumerate(energy.labels)}
        for label, value in clamp.items():
            if label not in positions:
                raise ValueError(f"clamp names {label!r}, which is not one of the energy's units.")
            values[positions[label]] = value
    else:
        values = np.asarray(clamp, float)
    if values.shape != (energy.n_units,) or not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise ValueError(
            f"clamp must map units to 0 or 1, or list {energy.n_units} values with NaN where free."
        )
    return values
