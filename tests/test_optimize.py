import dimod
import numpy as np
import pytest
from helpers import random_machine
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, all_states, assert_drawn_from
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from skboltz.optimize import Energy, anneal, evolve

STATES = all_states(4)
minimisers = pytest.mark.parametrize("minimise", [anneal, evolve])


def random_qubo(n_units, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_units, n_units)) * (rng.random((n_units, n_units)) < density)


@given(
    arrays(float, (5, 4), elements=st.integers(-9, 9)),
    st.sampled_from([np.array, sparse.coo_matrix]),
)
def test_conversions_keep_every_energy(numbers, container):
    matrix, vector, spins = numbers[:4], numbers[4], 2 * STATES - 1
    upper = np.triu(matrix, 1)
    cuts = (upper * (STATES[:, :, None] != STATES[:, None])).sum(axis=(1, 2))
    form = np.vecdot(STATES @ matrix, STATES)
    for energy, expected in [
        (Energy(container(matrix + matrix.T), vector, 2), 2 - form - STATES @ vector),
        (Energy.from_qubo(container(matrix)), form),
        (Energy.from_qubo(dict(np.ndenumerate(matrix))), form),
        (Energy.from_ising(vector, container(matrix)), np.vecdot(spins @ matrix + vector, spins)),
        (
            Energy.from_ising(vector, dict(np.ndenumerate(upper))),
            np.vecdot(spins @ upper + vector, spins),
        ),
        (Energy.from_max_cut(container(upper)), -cuts),
        (Energy.from_max_cut(container(upper + upper.T)), -cuts),
    ]:
        assert_allclose(energy(STATES), expected)
        assert energy(STATES[5]) == expected[5]
        bqm = energy.to_bqm()
        assert_allclose(bqm.energies((STATES, range(4))), expected)
        assert_allclose(
            Energy.from_bqm(bqm.change_vartype("SPIN", inplace=False))(STATES), expected
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Energy([[0, 1], [0, 0]]), "weights must be symmetric"),
        (lambda: Energy(np.ones((2, 3))), "square"),
        (lambda: Energy(np.eye(2), [1, np.inf]), "biases must be finite"),
        (lambda: Energy(np.eye(2))([-1, 1]), "For spins"),
        (lambda: Energy.from_max_cut([[0, 1], [2, 0]]), "adjacency must be symmetric"),
        (lambda: anneal(np.eye(2)), "energy must be an Energy"),
        (lambda: anneal(Energy(np.eye(2)), clamp={2: 1}), "clamp names 2"),
        (lambda: evolve(Energy(np.eye(2)), clamp=[0.5, 1]), "clamp must"),
        (lambda: anneal(Energy(np.eye(2)), initial_states=[1, 0, 1]), "initial_states"),
        (lambda: anneal(Energy(np.eye(2)), schedule=[1, -1]), "schedule must"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("lanes", [True, False])
@pytest.mark.parametrize("density", [1, 0])
def test_both_sweeps_sample_the_boltzmann_distribution(monkeypatch, lanes, density):
    monkeypatch.setattr("skboltz.optimize._annealer.Annealer._prefers_lanes", lambda *_: lanes)
    model = random_machine(6, 0)
    # Idle units make the weights sparse.
    energy = Energy(
        *(2 * np.pad(a, (0, 0 if density else 30)) for a in (model.weights_, model.biases_))
    )
    result = anneal(energy, n_reads=10_000, schedule=[2.0] * 50, random_state=0)
    assert_drawn_from(result.states[:, :6], Oracle.of(model).visible())


@minimisers
@pytest.mark.parametrize("density", [1.0, 0.1])
def test_the_optimum_is_found_with_and_without_clamps(minimise, density):
    energy, states = Energy.from_qubo(random_qubo(14, density)), all_states(14)
    result = minimise(energy, random_state=0)
    assert result.energies[0] == pytest.approx(energy(states).min())
    assert_allclose(result.energies, np.sort(energy(result.states)))

    held = 1 - result.states[0, :3]
    for clamp in (dict(enumerate(held)), np.r_[held, np.full(11, np.nan)]):
        result = minimise(energy, clamp=clamp, random_state=0)
        assert (result.states[:, :3] == held).all()
        assert result.energies[0] == pytest.approx(
            energy(states[(states[:, :3] == held).all(1)]).min()
        )


@minimisers
def test_scale_and_threads_change_nothing(minimise, monkeypatch):
    monkeypatch.setattr("skboltz._parallel.shards._HELPER_DELAY", -1)
    Q = random_qubo(150, 0.03)
    options = {"n_reads": 150, "n_sweeps": 20} if minimise is anneal else {"n_generations": 2}
    first, *others = (
        minimise(Energy.from_qubo(scale * Q), n_jobs=n_jobs, random_state=0, **options).states
        for scale, n_jobs in [(1, 1), (1e-3, 2), (1e3, 3)]
    )
    for states in others:
        assert_array_equal(states, first)


@minimisers
@pytest.mark.parametrize(
    ("energy", "clamp", "lowest"),
    [
        (Energy(np.zeros((3, 3))), None, 0),
        (Energy(np.zeros((3, 3)), [1, -1, 2]), None, -3),
        (Energy.from_max_cut(np.ones((4, 4))), None, -4),
        (Energy([[0]], [2]), None, -2),
        (Energy([[0]], [2]), {0: 0}, 0),
        (Energy(np.zeros((0, 0)), offset=3), None, 3),
    ],
)
def test_degenerate_energies(minimise, energy, clamp, lowest):
    assert minimise(energy, clamp=clamp, random_state=0).energies[0] == lowest


def test_schedules_and_diagnostics(rng):
    energy, start = Energy.from_qubo(random_qubo(30)), rng.integers(2, size=(5, 30))
    for schedule, expected in [
        ("geometric", [4, 2, 1]),
        ("linear", [4, 2.5, 1]),
        ([3, 1], [3, 3, 1]),
    ]:
        result = anneal(energy, n_sweeps=3, schedule=schedule, temperature_range=(4, 1))
        assert_allclose(result.temperatures, expected)
    unmoved = anneal(energy, n_sweeps=0, initial_states=start)
    assert_array_equal(unmoved.states, start[np.argsort(energy(start))])
    assert anneal(energy, n_sweeps=1, initial_states=start).energies.mean() < energy(start).mean()
    for n_reads in (2, 64):
        short, long = (
            anneal(energy, n_reads=n_reads, schedule=[3, 2, 1][:n], random_state=0) for n in (1, 3)
        )
        assert long.mean_energies[0] == pytest.approx(short.energies.mean(), abs=1e-3)
    assert (np.diff(anneal(energy).temperatures) <= 0).all()


def test_a_given_range_is_not_followed_by_a_quench():
    result = anneal(Energy.from_qubo(random_qubo(5)), n_sweeps=20, temperature_range=(3, 3))
    assert_allclose(result.temperatures, 3)


def test_penalty_constraints_are_met():
    # Assign 8 tasks to 8 workers, one each.
    costs, others = np.random.default_rng(0).random(64), 1 - np.eye(8)
    clashes = np.kron(np.eye(8), others) + np.kron(others, np.eye(8))
    best = (
        anneal(Energy.from_qubo(clashes + np.diag(costs - 2)), n_reads=2000, random_state=0)
        .states[0]
        .reshape(8, 8)
    )
    assert_array_equal([best.sum(axis=0), best.sum(axis=1)], 1)
    assert costs @ best.ravel() == pytest.approx(
        costs.reshape(8, 8)[linear_sum_assignment(costs.reshape(8, 8))].sum()
    )


def test_evolution_stops_for_each_reason_and_never_loses_its_best():
    energy = Energy.from_qubo(random_qubo(40))
    plain = {"n_polish_sweeps": 0, "random_state": 0}
    assert evolve(Energy(np.zeros((9, 9)))).stop_reason == "converged"
    assert evolve(energy, n_generations_no_change=2, **plain).stop_reason == "stagnated"
    best = anneal(energy, random_state=0)
    seeded = evolve(energy, n_generations=3, initial_states=best.states[0], **plain)
    assert (seeded.stop_reason, len(seeded.best_energies)) == ("generation_limit", 4)
    assert seeded.energies[0] == pytest.approx(best.energies[0])
    for options in ({"crossover": False}, {"mutation_rate": 0}):
        result = evolve(energy, population_size=50, **options, **plain)
        assert (np.diff(result.best_energies) <= 0).all()
        assert result.energies[0] < 0.8 * best.energies[0]
        assert len(result.states) == 50
    barren = evolve(energy, crossover=False, mutation_rate=0, **plain)
    assert np.ptp(barren.best_energies) == pytest.approx(0, abs=1e-9)


def test_a_trained_machine_goes_to_any_sampler():
    model = random_machine()
    best = dimod.ExactSolver().sample(model.to_energy().to_bqm()).first
    assert best.energy == pytest.approx(-Oracle.of(model).log_weights.max())
