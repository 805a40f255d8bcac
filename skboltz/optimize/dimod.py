"""The annealer as a dimod sampler. Needs the ``dimod`` extra."""

from collections.abc import Callable
from inspect import signature
from numbers import Integral
from time import perf_counter_ns
from typing import Any

import dimod
import numpy as np

from .._input.validation import check_arguments, integer, one_of
from .._parallel.shards import Team
from .._random import Purpose, as_seed, stream
from .._typing import Array
from ._annealer import Annealer
from ._schedule import cooling_schedule, interpolate
from .energy import Energy

_SCHEDULE_TYPES = ("auto", "geometric", "linear", "custom")
_RULES = {
    "beta_schedule_type": one_of(*_SCHEDULE_TYPES),
    "proposal_acceptance_criteria": one_of("metropolis", "gibbs"),
}


class AnnealingSampler(dimod.Sampler, dimod.Initialized):
    """`anneal` behind dimod's interface, with the arguments of D-Wave's simulated annealer.

    Examples
    --------
    >>> from skboltz.optimize.dimod import AnnealingSampler
    >>> best = AnnealingSampler().sample_ising({"a": 1}, {("a", "b"): 1}, num_reads=8).first
    >>> int(best.sample["a"]), int(best.sample["b"])
    (-1, 1)
    """

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The keyword arguments of `sample`, and the properties that bear on each."""
        names = list(signature(AnnealingSampler.sample).parameters)[2:-1]
        return {name: [] for name in names} | {"beta_schedule_type": ["beta_schedule_options"]}

    @property
    def properties(self) -> dict[str, Any]:
        """The choices for `beta_schedule_type`."""
        return {"beta_schedule_options": _SCHEDULE_TYPES}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        beta_range: Any = None,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_schedule_type: str = "auto",
        seed: int | None = None,
        interrupt_function: Callable[[], Any] | None = None,
        beta_schedule: Any = None,
        initial_states: Any = None,
        initial_states_generator: Any = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        *,
        n_jobs: int | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Anneal a binary quadratic model.

        Parameters
        ----------
        bqm : dimod.BinaryQuadraticModel
            What to minimise.
        beta_range : (float, float), default=None
            The first and last inverse temperature. None derives them from the model, and also
            offers strongly coupled variables a flip together.
        num_reads : int, default=None
            Independent runs. None is 1, or one per initial state.
        num_sweeps : int, default=None
            Sweeps in each run, a multiple of `num_sweeps_per_beta`. None is 1,000, or as many as
            `beta_schedule` takes.
        num_sweeps_per_beta : int, default=1
            Sweeps at each inverse temperature.
        beta_schedule_type : {"auto", "geometric", "linear", "custom"}, default="auto"
            How beta moves through its range. "auto" is "custom" if `beta_schedule` is given,
            "geometric" if `beta_range` is, and otherwise the default schedule of `anneal`.
        seed : int, default=None
            Seeds the reads.
        interrupt_function : callable, default=None
            Called without arguments after each read. If it returns True or raises an exception,
            the reads so far are returned. Reads then run on one thread, up to 64 at a time.
        beta_schedule : array-like, default=None
            The inverse temperatures of a "custom" schedule.
        initial_states : samples-like, default=None
            Where the reads start.
        initial_states_generator : {"random", "tile", "none"}, default="random"
            If there are too few initial states: add random ones, repeat them, or raise an error.
        randomize_order : bool, default=False
            Draw the variable of each update at random, instead of taking them in turn.
        proposal_acceptance_criteria : {"Metropolis", "Gibbs"}, default="Metropolis"
            The rule by which a flip is accepted.
        n_jobs : int, default=None
            As in `anneal`.
        **unknown
            Ignored, with dimod's warning.

        Returns
        -------
        samples : dimod.SampleSet
            One per read, in the order of the initial states. Its `info` holds "beta_range",
            "beta_schedule_type" and "timing".
        """
        started = perf_counter_ns()
        self.remove_unknown_kwargs(**unknown)
        acceptance, kind = proposal_acceptance_criteria.lower(), beta_schedule_type
        check_arguments(
            _RULES, beta_schedule_type=kind, proposal_acceptance_criteria=acceptance, n_jobs=n_jobs
        )
        if interrupt_function and not callable(interrupt_function):
            raise TypeError("interrupt_function must be callable.")
        seed = None if seed is None else _count("seed", seed, 0)
        repeats = _count("num_sweeps_per_beta", num_sweeps_per_beta, 1)
        if kind == "auto" and (beta_schedule is not None or beta_range is not None):
            kind = "geometric" if beta_schedule is None else "custom"
        if (kind == "custom") != (beta_schedule is not None):
            raise ValueError('beta_schedule and beta_schedule_type="custom" need each other.')

        betas = None
        if kind == "custom":
            betas = _custom_betas(beta_schedule, beta_range, num_sweeps, repeats)
        else:
            num_sweeps = 1000 if num_sweeps is None else _count("num_sweeps", num_sweeps, 0)
            n_betas, remainder = divmod(num_sweeps, repeats)
            if remainder:
                raise ValueError("num_sweeps must be a multiple of num_sweeps_per_beta.")
            if beta_range is not None:
                betas = _spaced_betas(kind, beta_range, n_betas)

        starts = self.parse_initial_states(
            bqm, initial_states, initial_states_generator, num_reads, seed
        ).initial_states
        states = (starts.record.sample > 0).astype(np.float32, order="C")
        # Sweeps take the variables in the order of the sample set.
        energy = Energy.from_bqm(bqm)
        order = np.argsort([starts.variables.index(label) for label in energy.labels])
        annealer = Annealer(
            energy.weights[order][:, order],
            energy.biases[order],
            clusters=betas is None,
            metropolis=acceptance == "metropolis",
            random_order=bool(randomize_order),
            keep_ties=betas is not None and bool(np.isinf(betas).any()),
        )
        if betas is None:
            ranges = annealer.temperature_ranges()
            beta_range = [1 / ranges[0].hot, 1 / ranges[-1].cold]
            if kind == "auto":
                betas = _reciprocal(cooling_schedule(kind, ranges, n_betas, quench=True))
            else:
                betas = _spaced_betas(kind, beta_range, n_betas)
        temperatures, rng = _reciprocal(betas).repeat(repeats), stream(as_seed(seed), Purpose.DRAW)

        prepared = perf_counter_ns()
        with Team(n_jobs) as team:
            if interrupt_function is None or not len(order):
                annealer.run(states, temperatures, rng, team)
            else:
                for read in annealer.run_in_order(states, temperatures, rng, team):
                    if _says_stop(interrupt_function):
                        states = states[: read + 1]
                        break
        sampled = perf_counter_ns()

        values = (2 * states - 1 if bqm.vartype is dimod.SPIN else states).astype(np.int8)
        info = {"beta_range": beta_range, "beta_schedule_type": kind}
        samples = dimod.SampleSet.from_samples_bqm((values, starts.variables), bqm, info=info)
        samples.info["timing"] = {
            "preprocessing_ns": prepared - started,
            "sampling_ns": sampled - prepared,
            "postprocessing_ns": perf_counter_ns() - sampled,
        }
        return samples


def _count(name: str, value: Any, minimum: int) -> int:
    """As in D-Wave's sampler, and unlike elsewhere, the wrong type is a TypeError."""
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    integer(minimum).check(name, int(value))
    return int(value)


def _custom_betas(schedule: Any, beta_range: Any, n_sweeps: int | None, repeats: int) -> Array:
    try:
        betas = np.array(schedule, float)
    except TypeError as error:
        raise ValueError("beta_schedule must be a sequence of numbers.") from error
    if not len(betas) or betas.ndim != 1 or not (betas >= 0).all():
        raise ValueError("beta_schedule must be a sequence of one or more numbers >= 0.")
    if n_sweeps not in (None, len(betas) * repeats):
        raise ValueError("num_sweeps must be None or len(beta_schedule) * num_sweeps_per_beta.")
    if beta_range is not None and (beta_range[0], beta_range[-1]) != (betas[0], betas[-1]):
        raise ValueError("beta_range must be None or the two ends of beta_schedule.")
    return betas


def _spaced_betas(kind: str, beta_range: Any, n_betas: int) -> Array:
    if len(beta_range) != 2 or not all(beta >= 0 for beta in beta_range):
        raise ValueError(f"beta_range must be two numbers >= 0; got {beta_range!r}.")
    first, last = beta_range
    if n_betas == 1:
        return np.array([last], float)
    if kind == "geometric" and not (first and last):
        raise ValueError('A beta_range with 0 in it needs beta_schedule_type="linear".')
    if np.isinf([first, last]).any():
        raise ValueError("beta_range must be finite; a beta_schedule may hold infinity.")
    return interpolate(kind, first, last, n_betas)


def _reciprocal(values: Array) -> Array:
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / np.abs(values)


def _says_stop(interrupt_function: Callable[[], Any]) -> bool:
    try:
        return bool(interrupt_function())
    except Exception:
        return True
