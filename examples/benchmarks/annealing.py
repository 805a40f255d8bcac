"""anneal and evolve beside dwave-samplers."""

import time
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
from common import race, report, timed
from scipy import sparse

from skboltz.optimize import Energy, anneal, evolve


def load(data, name):
    """An energy and its best known value."""
    folder = data / ("gset" if name.startswith("G") else "qubo")
    known = pd.read_csv(folder / "best_known.csv", index_col=0).loc[name]
    rows, columns, values = np.loadtxt(folder / f"{name}.txt", skiprows=1, dtype=int).T
    triangle = sparse.coo_array((values, (rows - 1, columns - 1)), (known.n, known.n))
    if name.startswith("G"):
        return Energy.from_max_cut(triangle), -known.best_known
    return Energy.from_qubo(
        2 * triangle - triangle.multiply(sparse.eye_array(known.n))
    ), known.best_known


def against_dwave(label, energy, n_reads):
    from dwave.samplers import SimulatedAnnealingSampler

    ours = partial(anneal, energy, n_reads=n_reads, n_sweeps=1000, n_jobs=1, random_state=0)
    sampler, found = SimulatedAnnealingSampler(), []
    theirs = partial(sampler.sample, energy.to_bqm(), num_reads=n_reads, num_sweeps=1000, seed=0)
    mean = ours().energies.mean()
    mine, peer = race(ours, lambda: found.append(theirs()), rounds=3 if n_reads == 1 else 1)
    nanoseconds = mine * 1e6 / (n_reads * energy.n_units)
    report(
        label,
        f"{nanoseconds:5.2f} ns an update, {peer / mine:5.1f}x; "
        f"mean energy {mean:.1f} against {found[0].record.energy.mean():.1f}",
    )
    return peer / mine


def speed(data):
    """1,000 sweeps on one thread."""
    graphs = {
        name: load(data, name)[0] for name in ("G1", "G11", "G14", "G22", "G43", "G55", "G81")
    }
    ratios = [against_dwave(f"{name}, 64 reads", energy, 64) for name, energy in graphs.items()]
    report("geometric mean", f"{geometric_mean(ratios):.1f}x")
    for name in ("G1", "G11", "G22"):
        against_dwave(f"{name}, one read", graphs[name], 1)
    dense = Energy.from_ising(
        np.zeros(500), np.triu(np.random.default_rng(0).normal(size=(500, 500)), 1)
    )
    against_dwave("dense, 500 units, 64 reads", dense, 64)


def records(data):
    """Time to the best known value, doubling the sweeps of 128 reads from 100."""
    for name in ("G1", "G11", "G22", "G43", "bqp250-1", "bqp250-2", "bqp500-1", "bqp500-2"):
        (energy, best), start = load(data, name), time.perf_counter()
        for attempt in range(12):
            found = anneal(
                energy, n_reads=128, n_sweeps=100 * 2**attempt, random_state=attempt
            ).energies[0]
            if found <= best or time.perf_counter() - start > 10:
                break
        report(name, f"{found:.0f} of {best} after {time.perf_counter() - start:.2f} s")


def hard(data):
    """One long run of 128 reads. The torus G81 gets a cooler start than the default."""
    for name, options in (
        ("G14", {"n_sweeps": 100_000}),
        ("G55", {"n_sweeps": 100_000}),
        ("G81", {"n_sweeps": 125_000, "temperature_range": (0.45, 0.17)}),
    ):
        energy, best = load(data, name)
        result, seconds = timed(anneal, energy, n_reads=128, random_state=0, **options)
        report(
            name, f"{result.energies[0]:.0f}, {result.energies[0] / best:.2%}, in {seconds:.0f} s"
        )


def evolution(data):
    """The best energy of evolve's defaults, and of anneal in as much time; means of 3 seeds."""
    for name in ("G1", "G11", "G14", "G22", "G55", "bqp500-1"):
        (energy, best), rows = load(data, name), []
        for seed in range(3):
            evolved, seconds = timed(evolve, energy, random_state=seed)
            pace = timed(anneal, energy, n_reads=128, n_sweeps=1000)[1] / 1000
            annealed = anneal(energy, n_reads=128, n_sweeps=int(seconds / pace), random_state=seed)
            rows.append((evolved.energies[0], annealed.energies[0], seconds))
        report(
            name,
            "evolve {:.1f}, anneal {:.1f}, in {:.1f} s".format(*np.mean(rows, axis=0))
            + f"; best {best}",
        )


PARTS = [speed, records, evolution]
LONG_PARTS = [hard]
