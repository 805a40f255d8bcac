"""The one optimiser: Adam, which without momentum divides the gradient by its running RMS."""

from typing import Any

import numpy as np

from .._kernels.updates import ascend
from .._typing import Array


class Optimizer:
    """Running moments for named parameters.

    `state` is plain data that an estimator stores; it is updated in place.
    """

    def __init__(self, state: dict[str, Any], momentum: float = 0.0, memory: float = 0.999) -> None:
        self._state = state
        self._decays = np.array([memory, momentum])
        self.settings = np.zeros(3, np.float32)
        state.setdefault("n_steps", 0)
        state.setdefault("moments", {})

    @property
    def n_steps(self) -> int:
        """Steps begun so far, over all calls to fit."""
        return int(self._state["n_steps"])

    def schedule(self, rates: Array) -> Array:
        """The kernels' settings for the next steps, which have these rates; one row each."""
        counts, settings = (
            self.n_steps + 1 + np.arange(len(rates)),
            np.empty((len(rates), 3), np.float32),
        )
        settings[:, 0] = rates
        # Dividing by the total weight so far is Adam's correction for starting at zero.
        settings[:, 1:] = (1 - self._decays) / (1 - self._decays ** counts[:, None])
        return settings

    def begin_steps(self, settings: Array) -> None:
        """Count steps with these rows of a schedule; `ascend` uses the last."""
        self._state["n_steps"] += len(settings)
        self.settings = settings[-1]

    def moments(self, name: str, size: int) -> tuple[Array, Array | None]:
        """The running square of a parameter's gradient, and its running mean under momentum."""
        moments, has_momentum = self._state["moments"], bool(self._decays[1])
        if name not in moments:
            moments[name] = np.zeros((1 + has_momentum, size), np.float32)
        return moments[name][0], moments[name][1] if has_momentum else None

    def ascend(self, name: str, values: Array, gradient: Array, l2: float = 0.0) -> None:
        """Step contiguous float32 `values` up `gradient`."""
        moments = self.moments(name, values.size)
        ascend(values.reshape(-1), gradient.reshape(-1), *moments, self.settings, l2)
