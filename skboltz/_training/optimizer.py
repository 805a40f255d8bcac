"""The one optimiser: the gradient divided by its running RMS, which is Adam without momentum."""

import numpy as np

from .._kernels.updates import ascend, ascend_rows
from .._typing import Array
from .state import TrainingState


class Optimizer:
    """Running mean squares of the gradients of named parameters, kept in `state`."""

    def __init__(self, state: TrainingState, memory: float = 0.999) -> None:
        self._state, self._memory = state, memory
        self.settings = np.zeros(2, np.float32)

    @property
    def n_steps(self) -> int:
        """Steps begun so far, over all calls to fit."""
        return self._state.n_steps

    def schedule(self, rates: Array) -> Array:
        """A row of settings for each next step: its rate, and its weight in the mean squares."""
        settings = np.empty((len(rates), 2), np.float32)
        counts = self.n_steps + 1 + np.arange(len(rates))
        # Dividing by the total weight so far corrects for starting at zero.
        settings[:, 0], settings[:, 1] = rates, (1 - self._memory) / (1 - self._memory**counts)
        return settings

    def begin_steps(self, settings: Array) -> None:
        """Count steps with these rows of a schedule; the methods below use the last."""
        self._state.n_steps += len(settings)
        self.settings = settings[-1]

    def squares(self, name: str, size: int) -> Array:
        """The mean squares of one parameter, flattened."""
        if name not in self._state.moments:
            self._state.moments[name] = np.zeros(size, np.float32)
        return self._state.moments[name]

    def ascend(self, name: str, values: Array, gradient: Array, l2: float = 0.0) -> None:
        """Step contiguous float32 `values` up `gradient`."""
        squares = self.squares(name, values.size)
        ascend(values.reshape(-1), gradient.reshape(-1), squares, self.settings, l2)

    def row_records(self, n_rows: int) -> Array:
        """For each row of the parameter that `ascend_rows` steps: a mean square, and a step."""
        if not self._state.row_records.size:
            self._state.row_records = np.zeros((n_rows, 2))
        return self._state.row_records

    def ascend_rows(
        self, values: Array, rows: Array, gradient: Array, l2: float, usual: Array
    ) -> None:
        """Step some rows of a tall matrix; the others cost nothing. They decay towards `usual`."""
        clock = self.row_records(len(values)), self.n_steps, self._memory
        ascend_rows(values, rows, gradient, usual, *clock, self.settings, l2)
