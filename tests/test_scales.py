"""The minimisers on energies that mix scales."""

from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import all_states
from scipy import sparse

from skboltz.optimize import Energy, anneal, evolve
from skboltz.optimize._annealer import Annealer
from skboltz.optimize._kernels import move_costs

GRID = np.arange(6**3).reshape(6, 6, 6)
ENDS = np.tile(GRID.ravel(), 3), np.concatenate([np.roll(GRID, 1, k).ravel() for k in range(3)])
GLASS = np.random.default_rng(0).normal(size=3 * GRID.size)
minimisers = pytest.mark.parametrize(
    "minimise",
    [
        partial(anneal, random_state=0),
        partial(evolve, population_size=32, n_generations=15, random_state=0),
    ],
    ids=["anneal", "evolve"],
)


def lattice(couplings, fields=0):
    matrix = sparse.coo_array((couplings, ENDS), (GRID.size,) * 2)
    return Energy.from_ising(np.zeros(GRID.size) + fields, matrix)


@cache
def best_of_the_glass():
    result = anneal(lattice(GLASS), n_sweeps=5000, random_state=0)
    return 2.0 * result.states[0] - 1, result.energies[0]


@minimisers
@pytest.mark.parametrize(
    ("n_couplings", "n_fields", "decades"),
    [
        (1, 0, (7, 7)),
        (20, 0, (1.5, 1.5)),
        (20, 0, (12, 12)),
        (130, 0, (7, 7)),
        (0, 10, (3, 3)),
        (0, 10, (10, 10)),
        (30, 5, (0, 10)),
    ],
)
def test_huge_terms_that_the_optimum_satisfies_do_not_hide_it(
    minimise, n_couplings, n_fields, decades, rng
):
    spins, lowest = best_of_the_glass()
    bonds, units = rng.permutation(len(GLASS))[:n_couplings], rng.permutation(GRID.size)[:n_fields]
    couplings, fields = GLASS.copy(), np.zeros(GRID.size)
    agreement = (spins[ENDS[0]] * spins[ENDS[1]])[bonds]
    couplings[bonds] -= agreement * 10 ** rng.uniform(*decades, n_couplings)
    fields[units] = -spins[units] * 10 ** rng.uniform(*decades, n_fields)
    energy = lattice(couplings, fields)
    assert minimise(energy).energies[0] - energy(spins > 0) < 0.005 * abs(lowest)


@minimisers
def test_every_bond_of_a_ring_is_satisfied_over_twelve_decades(minimise, rng):
    units, sizes = np.arange(200), 10 ** rng.uniform(0, 12, 200)
    energy = Energy.from_ising(0 * units, sparse.coo_array((-sizes, (units, np.roll(units, 1)))))
    assert np.ptp(minimise(energy).states[0]) == 0


@minimisers
@pytest.mark.parametrize("ratio", [1e3, 1e9])
def test_two_frustrated_problems_of_different_scales_are_both_solved(minimise, ratio):
    glass, lowest = lattice(GLASS), best_of_the_glass()[1]
    weights = sparse.block_diag([glass.weights, ratio * glass.weights])
    best = minimise(Energy(weights, np.r_[glass.biases, ratio * glass.biases])).states[0]
    assert (glass(best.reshape(2, -1)) < 0.97 * lowest).all()


@minimisers
def test_small_rewards_count_beside_huge_penalties(minimise, rng):
    clashes, states = np.triu(rng.random((16, 16)) < 0.2, 1), all_states(16)
    energy = Energy.from_qubo(1e10 * clashes - np.diag(rng.random(16)))
    assert minimise(energy).energies[0] == pytest.approx(energy(states).min())


def test_a_move_costs_what_it_adds_to_the_energy(rng):
    energy = lattice(GLASS * 10 ** rng.uniform(0, 5, len(GLASS)), rng.normal(size=GRID.size))
    annealer, state = Annealer(energy.weights, energy.biases, clusters=True), GRID.ravel() % 2
    moves = annealer.moves
    sets = np.split(moves.members, moves.member_starts[1:-1])
    assert len(sets) > GRID.size
    flipped = [state ^ np.isin(GRID.ravel(), members) for members in sets]
    costs = annealer._scale * move_costs(np.float32(2 * state - 1)[:, None], moves)[:, 0]
    assert_allclose(costs, energy(np.array(flipped)) - energy(state), atol=1e-6)


def test_threads_change_nothing_on_clusters(monkeypatch, rng):
    monkeypatch.setattr("skboltz._parallel.shards._HELPER_DELAY", -1)
    energy = lattice(GLASS * 10 ** rng.uniform(0, 5, len(GLASS)))
    assert_array_equal(
        *(anneal(energy, n_sweeps=9, n_jobs=n, random_state=0).states for n in (1, 3))
    )


def test_energies_of_one_scale_keep_the_fast_loops(rng):
    for energy in [
        lattice(GLASS),
        lattice(0.1 * np.sign(GLASS)),
        Energy.from_max_cut(sparse.csr_array(np.triu(np.full((400, 400), 0.1), 1))),
        Energy.from_qubo(rng.normal(size=(100, 100))),
    ]:
        annealer = Annealer(energy.weights, energy.biases, clusters=True)
        assert not annealer._is_general
