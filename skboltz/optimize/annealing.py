"""Simulated annealing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._input.validation import NONE, check_arguments, integer, one_of, sequence
from .._parallel.shards import Team
from .._random import Purpose, as_seed, stream
from .._typing import Array, Seed
from ._annealer import Annealer
from ._problem import Problem
from ._schedule import Range, cooling_schedule
from .energy import Energy

_RULES = {
    "n_reads": integer(1) | NONE,
    "n_sweeps": integer(0) | NONE,
    "schedule": one_of("auto", "geometric", "linear")
    | sequence("a sequence of temperatures >= 0", lambda values: min(values, default=0) >= 0),
    "temperature_range": sequence(
        "(hot, cold) with hot >= cold > 0", lambda pair: len(pair) == 2 and pair[0] >= pair[1] > 0
    )
    | NONE,
}


@dataclass(frozen=True, eq=False)
class AnnealResult:
    """What `anneal` found.

    Attributes
    ----------
    states : ndarray of shape (n_reads, n), dtype int8
        Each read's final state, best first.
    energies : ndarray of shape (n_reads,)
        Their energies.
    temperatures : ndarray of shape (n_sweeps,)
        The schedule that was used.
    mean_energies : ndarray of shape (n_sweeps,)
        The reads' mean energy after each sweep.
    """

    states: Array
    energies: Array
    temperatures: Array
    mean_energies: Array


def anneal(
    energy: Energy,
    *,
    n_reads: int | None = None,
    n_sweeps: int | None = None,
    schedule: Any = "auto",
    temperature_range: tuple[float, float] | None = None,
    clamp: Any = None,
    initial_states: Any = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> AnnealResult:
    """Minimise an energy by simulated annealing.

    Each read offers every free unit a flip in each sweep, and accepts it with probability
    ``min(1, exp(-change in energy / temperature))``. The results are minima, not fair samples.

    Parameters
    ----------
    energy : Energy
        What to minimise.
    n_reads : int, default=None
        Independent runs. None is 64, or one per initial state. On sparse energies 64 reads cost
        about as much as 8, so use multiples of 64.
    n_sweeps : int, default=None
        Sweeps in each run. None is 1,000, or the length of a custom schedule.
    schedule : {"auto", "geometric", "linear"} or array-like, default="auto"
        How the temperature falls. "auto" is near linear, and ends with a few sweeps at zero unless
        `temperature_range` is given. An array lists temperatures, which are held for equal shares
        of `n_sweeps`.
    temperature_range : (hot, cold), default=None
        The ends of a named schedule. None derives a range for each scale of the energy from the
        depths of a few local minima, and also offers strongly coupled units a flip together.
    clamp : dict of unit to {0, 1}, or array-like of shape (n,), default=None
        Units to hold fixed. In an array, NaN marks a free unit.
    initial_states : array-like of shape (n,) or (n_states, n), default=None
        Where the reads start, repeated as needed; None is at random. A hot schedule forgets them,
        so pass a cool one to refine them.
    n_jobs : int, default=None
        Workers. None takes joblib's `parallel_config`, else as many threads as BLAS would use.
        Results do not depend on it.
    random_state : int, Generator or RandomState, default=None
        Seeds the reads.

    Returns
    -------
    result : AnnealResult
        `states` and `energies`, best first, and the schedule.

    Examples
    --------
    >>> from skboltz.optimize import Energy, anneal
    >>> square = [[0, 1, 0, 1], [1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0]]
    >>> result = anneal(Energy.from_max_cut(square), clamp={0: 1}, random_state=0)
    >>> result.states[0].tolist(), float(result.energies[0])
    ([1, 0, 1, 0], -4.0)
    """
    check_arguments(
        _RULES,
        n_reads=n_reads,
        n_sweeps=n_sweeps,
        schedule=schedule,
        temperature_range=temperature_range,
        n_jobs=n_jobs,
        random_state=random_state,
    )
    problem, rng = Problem(energy, clamp), stream(as_seed(random_state), Purpose.DRAW)
    if initial_states is None:
        states = problem.random_states(n_reads or 64, rng)
    else:
        states = problem.check_initial_states(initial_states)
        states = states[np.arange(n_reads or len(states)) % len(states)]

    is_automatic = isinstance(schedule, str) and temperature_range is None
    annealer = Annealer(problem.energy.weights, problem.energy.biases, clusters=is_automatic)
    with Team(n_jobs) as team:
        if isinstance(schedule, str):
            temperatures = cooling_schedule(
                schedule,
                [Range(*temperature_range)]
                if temperature_range is not None
                else annealer.temperature_ranges(),
                1000 if n_sweeps is None else n_sweeps,
                quench=is_automatic and schedule == "auto",
            )
        else:
            temperatures = np.array(schedule, float)
            if n_sweeps is not None and len(temperatures):
                temperatures = temperatures[np.arange(n_sweeps) * len(schedule) // max(n_sweeps, 1)]
        falls = annealer.run(states, temperatures, rng, team)
    states, energies = problem.ranked(states)
    later_falls = np.r_[falls, 0][:0:-1].cumsum()[::-1]
    return AnnealResult(states, energies, temperatures, energies.mean() + later_falls)
