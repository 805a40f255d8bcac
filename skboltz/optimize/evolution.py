"""A genetic algorithm."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from .._input.validation import AUTO, FLAG, PROBABILITY, check_arguments, integer
from .._parallel.shards import Team
from .._random import Purpose, as_seed, stream
from .._typing import Array, Seed
from ._annealer import Annealer
from ._problem import Problem
from ._schedule import Range, cooling_schedule
from .energy import Energy

# Cool enough for a child to keep most of what it inherits.
_POLISH_HEAT = 0.55
_RULES = {
    "population_size": integer(1),
    "n_generations": integer(0),
    "n_generations_no_change": integer(1),
    "crossover": FLAG,
    "mutation_rate": PROBABILITY | AUTO,
    "n_polish_sweeps": integer(0),
}


@dataclass(frozen=True, eq=False)
class EvolveResult:
    """What `evolve` found.

    Attributes
    ----------
    states : ndarray of shape (population_size, n), dtype int8
        The last population, best first.
    energies : ndarray of shape (population_size,)
        Their energies.
    best_energies : ndarray of shape (n_generations_run + 1,)
        The lowest energy at the start and after each generation.
    stop_reason : {"converged", "stagnated", "generation_limit"}
        All members are equally good, the best has stopped improving, or the limit was reached.
    """

    states: Array
    energies: Array
    best_energies: Array
    stop_reason: str


def evolve(
    energy: Energy,
    *,
    population_size: int = 128,
    n_generations: int = 200,
    n_generations_no_change: int = 30,
    crossover: bool = True,
    mutation_rate: float | str = "auto",
    n_polish_sweeps: int = 100,
    clamp: Any = None,
    initial_states: Any = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> EvolveResult:
    """Minimise an energy with a genetic algorithm.

    Each generation picks parents by tournaments of two, breeds as many children by uniform
    crossover and mutation, polishes them with a short cool anneal, and keeps the best distinct
    states among parents and children.

    Parameters
    ----------
    energy : Energy
        What to minimise.
    population_size : int, default=128
        States that survive each generation.
    n_generations : int, default=200
        The most generations to run.
    n_generations_no_change : int, default=30
        Stop when the best energy has not improved for so many.
    crossover : bool, default=True
        False breeds by mutation only.
    mutation_rate : float or "auto", default="auto"
        The chance that a child's unit flips. "auto" flips one unit on average.
    n_polish_sweeps : int, default=100
        Annealing sweeps for each child; 0 gives a plain genetic algorithm.
    clamp : dict of unit to {0, 1}, or array-like of shape (n,), default=None
        Units to hold fixed. In an array, NaN marks a free unit.
    initial_states : array-like of shape (n,) or (n_states, n), default=None
        Members of the first population; the rest are random.
    n_jobs : int, default=None
        Workers for polishing, as in `anneal`. Results do not depend on it.
    random_state : int, Generator or RandomState, default=None
        Seeds the search.

    Returns
    -------
    result : EvolveResult
        `states` and `energies`, best first, and the course of the search.
    """
    check_arguments(
        _RULES,
        population_size=population_size,
        n_generations=n_generations,
        n_generations_no_change=n_generations_no_change,
        crossover=crossover,
        mutation_rate=mutation_rate,
        n_polish_sweeps=n_polish_sweeps,
        n_jobs=n_jobs,
        random_state=random_state,
    )
    problem, rng = Problem(energy, clamp), stream(as_seed(random_state), Purpose.DRAW)
    energy = problem.energy
    annealer = Annealer(energy.weights, energy.biases, clusters=True)
    rate = 1 / max(energy.n_units, 2) if isinstance(mutation_rate, str) else mutation_rate
    # Without fields in spin form, a state and its mirror image are the same solution.
    is_mirrored = not annealer.moves.fields.any()
    ranges = [
        Range(max(_POLISH_HEAT * hot, cold), cold, weight)
        for hot, cold, weight in annealer.temperature_ranges()
    ]

    states = problem.random_states(population_size, rng)
    if initial_states is not None:
        states = np.vstack([problem.check_initial_states(initial_states), states])
        states = states[: max(population_size, len(states) - population_size)]
    states, energies = _survivors(states, energy(states), population_size, is_mirrored)
    best, stop_reason = [energies[0]], "generation_limit"
    with Team(n_jobs) as team:
        for generation in range(1, n_generations + 1):
            children = _breed(states, crossover, rate, is_mirrored, rng)
            # Heat for one scale erases what a child inherits at smaller ones, so they take turns.
            scales = ranges[(generation - 1) % len(ranges) :]
            polish = cooling_schedule("auto", scales, n_polish_sweeps, quench=True)
            annealer.run(children, polish, rng, team)
            pool = np.vstack([states, children]), np.r_[energies, energy(children)]
            states, energies = _survivors(*pool, population_size, is_mirrored)
            best.append(energies[0])
            tolerance = 1e-7 * ranges[-1].cold + 4 * np.spacing(abs(best[-1]))
            if population_size > 1 and np.ptp(energies) <= tolerance:
                stop_reason = "converged"
                break
            if (
                generation >= n_generations_no_change
                and best[-1 - n_generations_no_change] <= best[-1] + tolerance
            ):
                stop_reason = "stagnated"
                break
    return EvolveResult(*problem.ranked(states), np.array(best), stop_reason)


def _breed(
    ranked: Array, crossover: bool, rate: float, is_mirrored: bool, rng: np.random.Generator
) -> Array:
    """As many children as there are states, which come best first."""
    winners = rng.integers(len(ranked), size=(2, 2, len(ranked))).min(axis=0)
    children, mates = ranked[winners].astype(bool)
    if crossover:
        differences = children ^ mates
        if is_mirrored:
            differences ^= 2 * differences.sum(axis=1, keepdims=True) > ranked.shape[1]
        children ^= differences & rng.integers(2, size=children.shape, dtype=bool)
    return (children ^ (rng.random(children.shape, np.float32) < rate)).astype(np.float32)


def _survivors(states: Array, energies: Array, size: int, is_mirrored: bool) -> tuple[Array, Array]:
    """The best states, best first. Copies only survive if there are too few distinct ones."""
    genomes = np.packbits(states != states[:, :1] if is_mirrored else states > 0, axis=1)
    is_copy = np.ones(len(states), bool)
    is_copy[list(dict(zip(map(bytes, genomes), count())).values())] = False
    kept = np.lexsort((energies, is_copy))[:size]
    kept = kept[np.argsort(energies[kept], kind="stable")]
    return states[kept], energies[kept]
