"""The annealer as a dimod sampler. Needs the ``dimod`` extra."""

from typing import Any

import dimod
import numpy as np

from .annealing import anneal
from .energy import Energy


class AnnealingSampler(dimod.Sampler):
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
        """The keyword arguments of `sample`."""
        names = "num_reads num_sweeps beta_range beta_schedule_type beta_schedule initial_states"
        return {name: [] for name in [*names.split(), "seed", "n_jobs"]}

    @property
    def properties(self) -> dict[str, Any]:
        """The choices for `beta_schedule_type`."""
        return {"beta_schedule_options": ("auto", "geometric", "linear", "custom")}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        beta_range: tuple[float, float] | None = None,
        beta_schedule_type: str = "auto",
        beta_schedule: Any = None,
        initial_states: Any = None,
        seed: int | None = None,
        n_jobs: int | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Anneal a binary quadratic model.

        Parameters
        ----------
        bqm : dimod.BinaryQuadraticModel
            What to minimise.
        num_reads : int, default=None
            Independent runs. None is 1, or one per initial state.
        num_sweeps : int, default=None
            Sweeps in each run. None is 1,000, or the length of `beta_schedule`.
        beta_range : (float, float), default=None
            The first and last inverse temperature. None derives them from the model.
        beta_schedule_type : {"auto", "geometric", "linear", "custom"}, default="auto"
            As `schedule` in `anneal`; "linear" is linear in the temperature.
        beta_schedule : array-like, default=None
            Inverse temperatures, in place of a named schedule.
        initial_states : samples-like, default=None
            Where the reads start, in the model's vartype.
        seed : int, default=None
            Seeds the reads.
        n_jobs : int, default=None
            As in `anneal`.
        **unknown
            Ignored, with dimod's warning.

        Returns
        -------
        samples : dimod.SampleSet
            One per read. ``info["beta_range"]`` holds the range that was used.
        """
        self.remove_unknown_kwargs(**unknown)
        energy = Energy.from_bqm(bqm)
        if initial_states is None:
            num_reads = 1 if num_reads is None else num_reads
        else:
            values, labels = dimod.as_samples(initial_states)
            columns = {label: column for column, label in enumerate(labels)}
            if columns.keys() != set(energy.labels):
                raise ValueError("initial_states must have the same variables as bqm.")
            initial_states = values[:, [columns[label] for label in energy.labels]] > 0
        result = anneal(
            energy,
            n_reads=num_reads,
            n_sweeps=num_sweeps,
            schedule=beta_schedule_type if beta_schedule is None else _reciprocal(beta_schedule),
            temperature_range=None if beta_range is None else _reciprocal(beta_range),
            initial_states=initial_states,
            n_jobs=n_jobs,
            random_state=seed,
        )
        states = 2 * result.states - 1 if bqm.vartype is dimod.SPIN else result.states
        warm = result.temperatures[result.temperatures > 0]
        info = {"beta_range": _reciprocal(warm[[0, -1]]).tolist() if len(warm) else None}
        return dimod.SampleSet.from_samples_bqm((states, energy.labels), bqm, info=info)


def _reciprocal(values: Any) -> Any:
    values = np.asarray(values, float)
    return 1 / np.where(values == 0, 1e-30, values)
