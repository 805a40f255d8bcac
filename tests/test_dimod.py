"""The dimod sampler beside the D-Wave sampler that it replaces."""

import unittest
from inspect import signature
from itertools import count

import dimod
import dimod.testing
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from numpy.testing import assert_array_equal
from scipy.stats import chi2_contingency

from skboltz.optimize.dimod import AnnealingSampler

OURS, THEIRS = AnnealingSampler(), SimulatedAnnealingSampler()
BQM = dimod.BQM(
    {"c": 0.3, "a": -0.5, "b": 0.1, "d": 0},
    {"ab": 1, "bc": -0.7, "ca": 0.4, "cd": 0.5, "db": 0.5},
    2,
    "SPIN",
)
STARTS = np.array([[1, 1, -1, 1], [-1, 1, 1, 1], [1, -1, -1, -1]], np.int8), list("cabd")
LINEAR, CUSTOM = {"beta_schedule_type": "linear"}, {"beta_schedule_type": "custom"}


@dimod.testing.load_sampler_bqm_tests(AnnealingSampler)
class TestDimodChecks(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(OURS)


def test_the_arguments_are_the_same_and_in_the_same_order():
    ours, theirs = (list(signature(sampler.sample).parameters) for sampler in (OURS, THEIRS))
    assert ours[:-2] == theirs[:-1]
    assert OURS.parameters == THEIRS.parameters | {"n_jobs": []}


def test_labels_of_any_kind():
    bqm = dimod.BQM({"b": 1, ("a", 1): -1}, {("b", ("a", 1)): 0.5}, 2, "SPIN")
    samples = OURS.sample(bqm, num_reads=5, beta_range=(0.1, 50), seed=0)
    assert (len(samples), samples.first.energy) == (5, dimod.ExactSolver().sample(bqm).first.energy)
    assert samples.info["beta_range"] == pytest.approx([0.1, 50])
    start = {("a", 1): -1, "b": 1}
    assert OURS.sample(bqm, num_sweeps=0, initial_states=start).first.sample == start


@pytest.mark.parametrize(
    "options",
    [
        {"beta_range": (0.3, 0.3), "num_sweeps": 20},
        {"beta_range": (0.01, 1), "num_sweeps": 3},
        {"beta_range": (2, 0.2), "num_sweeps": 3},
        {"beta_range": (0, 0.5), "num_sweeps": 1},
        {"beta_range": (0, 1), "num_sweeps": 3, **LINEAR},
        {"beta_range": (0, 0.4), "num_sweeps": 4, "num_sweeps_per_beta": 2, **LINEAR},
        {"beta_schedule": [1, 0.1], "num_sweeps_per_beta": 2, **CUSTOM},
        {"beta_schedule": [0.2, 0], **CUSTOM},
        {"beta_schedule": [0.2, np.inf], **CUSTOM},
    ],
    ids=str,
)
@pytest.mark.parametrize("acceptance", ["Metropolis", "gibbs"])
@pytest.mark.parametrize("randomize_order", [False, True])
def test_short_runs_end_in_the_same_distribution(options, acceptance, randomize_order):
    options = options | {
        "proposal_acceptance_criteria": acceptance,
        "randomize_order": randomize_order,
        "initial_states": (STARTS[0][:1], STARTS[1]),
        "initial_states_generator": "tile",
    }
    ours, theirs = (s.sample(BQM, num_reads=2000, seed=1, **options) for s in (OURS, THEIRS))
    assert ours.info.keys() == theirs.info.keys()
    for name in ("beta_range", "beta_schedule_type"):
        assert ours.info[name] == theirs.info[name]
    codes = [(samples.record.sample > 0) @ [1, 2, 4, 8] for samples in (ours, theirs)]
    counts = np.array([np.bincount(code, minlength=16) for code in codes])
    assert chi2_contingency(counts[:, counts.any(axis=0)]).pvalue > 1e-4


@pytest.mark.parametrize("num_reads", [1, 64])
@pytest.mark.parametrize("acceptance", ["Metropolis", "Gibbs"])
def test_a_ferromagnet_at_a_fixed_beta_has_its_thermal_energy(num_reads, acceptance):
    grid = np.arange(256).reshape(16, 16)
    J = {pair: -1 for k in (0, 1) for pair in zip(grid.flat, np.roll(grid, 1, k).flat, strict=True)}
    bqm = dimod.BQM.from_ising({}, J)
    options = {"num_sweeps": 100, "proposal_acceptance_criteria": acceptance}
    energies = [
        OURS.sample(bqm, (1 / 3, 1 / 3), num_reads, seed=seed, **options).record.energy
        for seed in range(64 // num_reads)
    ]
    assert np.mean(energies) / 256 == pytest.approx(-0.817, abs=0.05)  # Onsager's solution


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_reads": 2},
        {"num_reads": 8},
        {"num_reads": 8, "initial_states_generator": "tile"},
        {"num_reads": 3, "initial_states_generator": "none"},
    ],
    ids=str,
)
def test_reads_start_from_the_same_states_and_keep_their_order(vartype, options):
    bqm = BQM.change_vartype(vartype, inplace=False)
    ours, theirs = (
        sampler.sample(bqm, num_sweeps=0, initial_states=STARTS, seed=3, **options)
        for sampler in (OURS, THEIRS)
    )
    assert ours.variables == theirs.variables
    assert_array_equal(ours.record.sample, theirs.record.sample)
    assert ours.record.energy == pytest.approx(theirs.record.energy)


@pytest.mark.parametrize("sampler", [OURS, THEIRS])
def test_an_interrupt_returns_the_reads_so_far(sampler):
    options, calls = {"beta_range": (0.1, 0.2), "num_reads": 200, "seed": 0}, count(1)
    whole = sampler.sample(BQM, **options).record.sample
    part = sampler.sample(BQM, interrupt_function=lambda: next(calls) == 70, **options)
    assert_array_equal(part.record.sample, whole[:70])
    assert len(sampler.sample(BQM, interrupt_function=lambda: 1 / 0, **options)) == 1
    assert len(sampler.sample(BQM, interrupt_function=lambda: False, **options)) == 200


@pytest.mark.parametrize(
    "options",
    [
        {"beta_range": (0, 1)},
        {"beta_range": (-1, 1), **LINEAR},
        {"beta_range": (1, 2, 3)},
        {"beta_range": 1},
        {"num_reads": 0},
        {"num_reads": 1.5},
        {"num_sweeps": -1},
        {"num_sweeps": 10.0},
        {"num_sweeps": 10, "num_sweeps_per_beta": 3},
        {"num_sweeps_per_beta": 0},
        {"num_sweeps_per_beta": 2.0},
        {"beta_schedule_type": "cubic"},
        CUSTOM,
        {"beta_schedule": [1, 2], **LINEAR},
        {"beta_schedule": [], **CUSTOM},
        {"beta_schedule": [1, -1], **CUSTOM},
        {"beta_schedule": ["hot"], **CUSTOM},
        {"beta_schedule": [{}], **CUSTOM},
        {"beta_schedule": [1, 2], "num_sweeps": 4, **CUSTOM},
        {"beta_schedule": [1, 2], "beta_range": (1, 3), **CUSTOM},
        {"seed": -1},
        {"seed": 2**32},
        {"seed": 1.0},
        {"interrupt_function": 1},
        {"initial_states": {"a": 1}},
        {"initial_states": STARTS, "num_reads": 4, "initial_states_generator": "none"},
        {"initial_states_generator": "tile"},
        {"initial_states_generator": "zeros"},
        {"proposal_acceptance_criteria": "Barker"},
    ],
    ids=str,
)
def test_the_same_arguments_raise_the_same_errors(options):
    with pytest.raises((TypeError, ValueError)) as expected:
        THEIRS.sample(BQM, **options)
    with pytest.raises(expected.type):
        OURS.sample(BQM, **options)


def test_a_schedule_alone_is_a_custom_one():
    first, second = (
        OURS.sample(BQM, beta_schedule=[0.1, 0.2], num_reads=20, seed=0, **options).record.sample
        for options in ({}, CUSTOM)
    )
    assert_array_equal(first, second)


def test_a_float32_model_keeps_its_small_fields():
    bqm = dimod.Float32BQM({0: 1, 1: -0.5}, {(0, 1): -1e9}, 0, "SPIN")
    assert_array_equal(OURS.sample(bqm, num_reads=20, seed=0).record.sample, -1)
