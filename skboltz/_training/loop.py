"""The one epoch loop."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .._random import Purpose, stream
from .._typing import Array
from .optimizer import Optimizer

_WARM_UP_STEPS = 100
# A stream has no end to decay towards; its rate falls as 1 / sqrt(1 + steps / this).
_STREAM_PATIENCE = 100
# No sigmoid tells weights of this size apart, so only runaway training gets there.
_RUNAWAY = 1e4


class Steps(NamedTuple):
    """Consecutive minibatches; step k takes `rows[bounds[k] : bounds[k + 1]]`."""

    rows: Array
    bounds: Array
    progress: Array  # from 0 to 1 during a fit
    settings: Array  # the optimiser's

    def part(self, steps: slice) -> "Steps":
        """Some of these steps."""
        bounds = self.bounds[steps.start : steps.stop + 1]
        rows = self.rows[bounds[0] : bounds[-1]]
        return Steps(rows, bounds - bounds[0], self.progress[steps], self.settings[steps])


class Learner(ABC):
    """A model, its training data and a gradient rule."""

    optimizer: Optimizer
    parameters: list[Array]

    def run(self, steps: Steps, rng: np.random.Generator) -> None:
        """Take these steps."""
        for k, (start, stop) in enumerate(pairwise(steps.bounds)):
            self.optimizer.begin_steps(steps.settings[k : k + 1])
            self.step(steps.rows[start:stop], steps.progress[k], rng)

    @abstractmethod
    def step(self, rows: Array, progress: float, rng: np.random.Generator) -> None:
        """Update the parameters from one minibatch."""

    def finish(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Make last corrections, once the steps are over."""

    @abstractmethod
    def report(self) -> dict[str, Any]:
        """This epoch's entry in `history_`."""

    def has_converged(self) -> bool:
        """Whether the rule's own stopping criterion is met."""
        return False


@dataclass(frozen=True)
class Plan:
    """How long and how fast to train."""

    n_epochs: int
    n_batches: int
    learning_rate: float
    shuffle: bool = True
    streaming: bool = False
    decay_power: int = 1
    patience: int = 0  # epochs without a better validation loss before stopping; 0 never stops

    def epoch(self, epoch: int, rows: Array, optimizer: Optimizer) -> Steps:
        """The minibatches of one epoch, with their rates."""
        positions = np.arange(self.n_batches)
        progress = (epoch + positions / self.n_batches) / self.n_epochs
        rates = self._rates(progress, optimizer.n_steps + positions)
        bounds = len(rows) * np.arange(self.n_batches + 1) // self.n_batches
        return Steps(rows, bounds, progress, optimizer.schedule(rates))

    def _rates(self, progress: Array, n_steps_taken: Array) -> Array:
        """Warm up, then decay: as a power of the time left, or slowly for ever on a stream."""
        if self.streaming:
            warm_up, decay = 10.0, 1 / np.sqrt(1 + n_steps_taken / _STREAM_PATIENCE)
        else:
            warm_up = min(_WARM_UP_STEPS, self.n_epochs * self.n_batches / 20)
            decay = (1 - progress) ** self.decay_power
        return self.learning_rate * np.minimum(1, (n_steps_taken + 1) / warm_up) * decay


class _BestEpoch:
    """Remembers the parameters with the lowest validation loss."""

    def __init__(self, parameters: list[Array]) -> None:
        self._parameters = parameters
        self._saved: list[Array] = []
        self._loss = math.inf
        self.age = 0

    def offer(self, loss: float) -> None:
        self.age += 1
        if loss < self._loss:
            self._loss, self.age = loss, 0
            self._saved = [array.copy() for array in self._parameters]

    def restore(self) -> None:
        for array, saved in zip(self._parameters, self._saved, strict=False):
            array[:] = saved


def train(
    learner: Learner,
    rows: Array,
    plan: Plan,
    history: list[dict[str, Any]],
    seed: int,
    label: str | None = None,
) -> None:
    """Train on `rows`, adding to `history` after each epoch. A `label` shows a progress bar."""
    best = _BestEpoch(learner.parameters)
    with tqdm(total=plan.n_epochs, desc=label, unit="epoch", disable=label is None) as bar:
        for epoch in range(plan.n_epochs):
            rng = stream(seed, Purpose.EPOCH, len(history))
            if plan.shuffle:
                rng.shuffle(rows)
            learner.run(plan.epoch(epoch, rows, learner.optimizer), rng)
            # A sample notices a runaway early; all of a large model would take too long.
            _check_stability([array[::16] for array in learner.parameters], plan.learning_rate)

            history.append({"epoch": len(history) + 1, **learner.report()})
            bar.set_postfix({k: v for k, v in history[-1].items() if "loss" in k}, refresh=False)
            bar.update()
            if plan.patience:
                best.offer(history[-1]["validation_loss"])
            if 0 < plan.patience <= best.age or learner.has_converged():
                break
    best.restore()
    _check_stability(learner.parameters, plan.learning_rate)
    if plan.n_epochs:
        learner.finish(rng)


def _check_stability(parameters: list[Array], learning_rate: float) -> None:
    for array in parameters:
        if not (array.min(initial=0) > -_RUNAWAY and array.max(initial=0) < _RUNAWAY):
            raise ValueError(
                f"Training diverged: the weights grew beyond {_RUNAWAY:g} with steps of "
                f"{learning_rate:g}. Lower learning_rate, or leave it at 'auto'."
            )
