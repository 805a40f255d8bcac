"""Posteriors, samplers and partition functions of the binary models, against enumeration."""

import numpy as np
import pytest
from helpers import coin_flips, random_dbm, random_machine, random_rbm, with_gaps
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, all_states, assert_drawn_from
from scipy.special import logsumexp

from skboltz import BernoulliRBM2
from skboltz._inference import tempering
from skboltz._inference.mixture import Mixture
from skboltz._inference.posterior import variational_bound
from skboltz._inference.tempering import exchange
from skboltz._random import chain_keys
from skboltz.optimize import anneal, evolve

MODELS = {
    "rbm": lambda **options: random_rbm(5, 3, **options),
    "wide rbm": lambda **options: random_rbm(5, 7, **options),
    "dbm": lambda **options: random_dbm((5, 4, 3), **options),
    "deeper dbm": lambda **options: random_dbm((5, 3, 2, 2), **options),
    "machine": lambda **options: random_machine(5, 3, **options),
    "ising": lambda **options: random_machine(5, 0, **options),
    "uncoupled hidden": lambda **options: random_machine(5, 3, restricted=True, **options),
}
GAPPY_ROW = np.array([1, np.nan, 0, np.nan, np.nan])


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


@pytest.fixture
def rows():
    return np.vstack([with_gaps(all_states(5), 0.4), all_states(5), np.full(5, np.nan)])


@given(st.sampled_from(list(MODELS)), st.floats(0, 20), st.integers(0, 1000))
def test_exact_log_partition_and_likelihood(name, scale, seed):
    model = MODELS[name](scale=scale, seed=seed)
    oracle, X = Oracle.of(model), with_gaps(coin_flips(6, 5, seed=seed), seed=seed + 1)
    assert model.log_partition().method == "exact"
    assert model.log_partition().value == pytest.approx(oracle.log_z)
    assert_allclose(model.score_samples(X), oracle.log_likelihood(X), atol=1e-9)


def test_mean_and_mode_completion(model, rows):
    oracle = Oracle.of(model)
    assert_allclose(model.complete(rows), oracle.means(rows)[:, :5], atol=1e-12)
    assert_array_equal(model.complete(rows, method="mode"), oracle.mode(rows))


@pytest.mark.parametrize("path", ["exact", "approximate"])
def test_samples_follow_the_model_and_its_conditionals(model, path, request):
    if path == "approximate":
        request.getfixturevalue("approximate")
    oracle = Oracle.of(model)
    assert_drawn_from(model.sample(8000, n_steps=60, random_state=0), oracle.visible())
    completed = model.complete(np.tile(GAPPY_ROW, (4000, 1)), method="sample", random_state=0)
    assert_drawn_from(completed, oracle.visible(GAPPY_ROW))


@pytest.mark.usefixtures("approximate")
def test_approximate_answers_are_bounds_and_close(model, rows):
    oracle = Oracle.of(model)
    shortfall = oracle.log_likelihood(rows) - model.score_samples(rows)
    assert shortfall.min() > -1e-9
    assert 1e-6 < shortfall.mean() < 0.5
    assert np.abs(model.complete(rows) - oracle.means(rows)[:, :5]).mean() < 0.02
    modes = model.complete(rows, method="mode")
    assert (modes == oracle.mode(rows)).all(axis=1).mean() > 0.9
    assert_array_equal(model.complete(rows[::-1], method="mode")[::-1], modes)


def test_gibbs_sweeps_keep_the_joint_distribution(model, rng):
    network = model._network(np.float32)
    states = np.zeros((20_000, network.n_units), np.float32)
    network.sweep(states, chain_keys(rng, len(states)), 40)
    order = np.r_[tuple(getattr(network, "layers", [slice(network.n_units)]))]
    assert_drawn_from(states[:, order], Oracle.of(model).joint())


def test_mean_field_never_lowers_the_bound(model, rows):
    network, bounds = model._network(float), []
    for n_sweeps in range(1, 8):
        states, free = network.start(rows)
        network.mean_field(states, free, n_sweeps, 0.0)
        bounds.append(variational_bound(network, states, free))
    assert np.diff(bounds, axis=0).min() > -1e-12
    assert (bounds[-1] > bounds[0] + 1e-4).any()


def test_to_energy_and_its_minimisers(model):
    oracle = Oracle.of(model)
    assert_allclose(model.to_energy()(oracle.states), -oracle.log_weights, atol=1e-12)
    lowest = oracle.states[oracle.joint(GAPPY_ROW).argmax(), :5]
    for minimizer in (anneal, evolve):
        assert_array_equal(
            model.complete([GAPPY_ROW], method="mode", minimizer=minimizer)[0], lowest
        )


def random_mixture(n_components, n_units, rng):
    return Mixture(rng.uniform(0.2, 1, n_components), rng.normal(0, 1.5, (n_components, n_units)))


@pytest.mark.parametrize("n_components", [1, 3])
def test_parallel_tempering_keeps_the_model_distribution(model, rng, n_components):
    network = model._network(np.float32)
    base = random_mixture(n_components, network.n_units, rng)
    ladders, keys = np.zeros((8000, 4, network.n_units), np.float32), chain_keys(rng, 32000)
    for _ in range(30):
        rates = exchange(network, base, ladders, keys, np.linspace(1, 0, 4, dtype=np.float32))
    assert 0.2 < rates.mean() < 1
    assert_drawn_from(ladders[:, 0, :5], Oracle.of(model).visible())
    first_means = base.means[:, None, :5]
    chances = np.where(all_states(5), first_means, 1 - first_means).prod(axis=2)
    assert_drawn_from(ladders[:, -1, :5], base.shares @ chances)


@pytest.mark.parametrize("n_steps", [3, 300])
def test_annealing_from_any_mixture_is_unbiased(model, rng, n_steps):
    network = model._network(np.float32)
    base, n_chains = random_mixture(3, network.n_units, rng), 150_000 // n_steps
    _, log_weights = tempering.anneal(network, base, n_chains, n_steps, rng)
    ratios = np.exp(log_weights - Oracle.of(model).log_z)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(n_chains) < 0.25


def test_ais_on_tiny_models(model):
    estimate = model.log_partition(method="ais")
    assert estimate.method == "ais"
    assert 0 < estimate.stderr <= 0.05
    assert abs(estimate.value - Oracle.of(model).log_z) < 4 * estimate.stderr


@pytest.mark.parametrize("algorithm", ["pcd", "cd", "pt"])
def test_ais_brackets_the_exact_value_of_a_trained_model(binary_digits, algorithm):
    model = BernoulliRBM2(16, algorithm=algorithm, n_iter=60, random_state=0).fit(binary_digits[0])
    exact, estimate = model.log_partition(), model.log_partition(method="ais")
    assert (exact.method, exact.stderr) == ("exact", 0)
    assert estimate.forward == pytest.approx(exact.value, abs=0.15)
    assert estimate.reverse == pytest.approx(exact.value, abs=0.3)
    assert 10 < estimate.effective_sample_size <= 128


def two_wells(n_visible, depth, tilt):
    """One hidden unit that makes all visible units agree; all-on is e^tilt times as probable."""
    hidden_bias = tilt - n_visible * depth
    return np.full((1, n_visible), 2.0 * depth), np.full(n_visible, -depth), [hidden_bias]


def test_a_mode_that_plain_annealing_misses_is_counted():
    X = np.repeat([[0.0] * 60, [1.0] * 60], [97, 3], axis=0)
    model = BernoulliRBM2(1, n_iter=0, random_state=0).fit(np.repeat(X, 20, axis=0))
    model.components_, model.intercept_visible_, model.intercept_hidden_ = two_wells(60, 4, 20)
    model.set_params(warm_start=True).fit(np.repeat(X[[0, -1]], 500, axis=0))
    exact, estimate = model.log_partition().value, model.log_partition(method="ais", n_steps=500)
    assert estimate.value == pytest.approx(exact, abs=0.1)
    assert estimate.reverse == pytest.approx(exact, abs=0.1)
    assert estimate.stderr < 0.1


@pytest.mark.usefixtures("approximate")
def test_samples_give_separate_modes_their_shares():
    model = BernoulliRBM2.from_weights(*two_wells(30, 4, np.log(4)))
    assert model.sample(2000, random_state=0).mean() == pytest.approx(0.79, abs=0.05)


def test_log_partition_is_kept_until_the_weights_change(monkeypatch):
    model = random_rbm()
    first = model.log_partition()
    with monkeypatch.context() as patch:
        patch.delattr("skboltz._inference.partition.exact_log_partition")
        assert model.log_partition() == first
    model.components_[0, 0] += 1
    assert model.log_partition().value == pytest.approx(Oracle.of(model).log_z)
    model.partial_fit(coin_flips(50, 5))
    assert logsumexp(model.score_samples(all_states(5))) == pytest.approx(0, abs=1e-9)


def test_an_exact_sum_that_is_too_long_is_refused():
    with pytest.raises(ValueError, match="method='ais'"):
        random_rbm(40, 40).log_partition(method="exact")
