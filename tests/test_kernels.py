import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import expit

from skboltz._kernels.layout import padded_copy, transpose
from skboltz._kernels.noise import uniforms
from skboltz._kernels.products import affine
from skboltz._kernels.units import activate, softplus_sum
from skboltz._training.optimizer import Optimizer
from skboltz._training.state import TrainingState

DTYPES = st.sampled_from([np.float32, np.float64])


@given(
    st.integers(1, 20),
    st.integers(1, 300),
    st.integers(1, 200),
    st.floats(0, 1),
    DTYPES,
    st.booleans(),
)
def test_affine_is_a_matrix_product(n_rows, n_inputs, n_outputs, density, dtype, bias_per_row):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(n_rows, n_inputs)) * (rng.random((n_rows, n_inputs)) < density**3)
    weights = rng.normal(size=(n_inputs, n_outputs)).astype(dtype)
    bias = rng.normal(size=(n_rows, n_outputs) if bias_per_row else n_outputs).astype(dtype)
    for container in (np.array, np.asfortranarray, sparse.csr_array):
        for layout in (weights, padded_copy(weights)):
            result = affine(container(states.astype(dtype)), layout, bias)
            assert result.dtype == dtype
            assert_allclose(result, states @ weights + bias, atol=2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sigmoid_and_softplus_are_accurate_over_the_whole_line(dtype):
    field = np.r_[np.linspace(-35, 35, 2996), -1e30, -1e3, 1e3, 1e30].astype(dtype).reshape(2, -1)
    exact, precision = field.astype(float), 30 * np.finfo(dtype).eps
    assert_allclose(softplus_sum(field), np.logaddexp(0, exact).sum(axis=1), rtol=precision)
    activate(field)
    assert_allclose(field, expit(exact), rtol=precision, atol=1e-17)


@given(st.integers(1, 50), st.integers(1, 50))
def test_transposing_some_columns(n_rows, n_columns):
    matrix = np.random.default_rng(0).random((n_rows, n_columns + 5), np.float32)
    out = np.zeros((n_columns, n_rows + 4), np.float32)
    transpose(matrix, 2, n_columns, out, 1)
    assert_array_equal(out, np.pad(matrix[:, 2:-3].T, [(0, 0), (1, 3)]))


def test_noise_is_uniform_and_independent_across_positions_steps_and_streams():
    keys = np.arange(1000, dtype=np.uint64)  # the most alike that keys can be
    first, second = uniforms(keys, 1000), uniforms(keys, 1000)
    assert 0 < first.min() < first.max() < 1
    assert stats.kstest(first.ravel(), "uniform").pvalue > 1e-3
    neighbours = [(first, second), (first[:-1], first[1:])]
    neighbours += [(first[:, :-lag], first[:, lag:]) for lag in (1, 2, 16, 256)]
    for a, b in neighbours:
        counts = np.histogram2d(a.ravel(), b.ravel(), 32, [[0, 1], [0, 1]])[0]
        assert stats.chisquare(counts.ravel()).pvalue > 1e-3


def test_optimizer_is_adam_without_momentum(rng):
    optimizer = Optimizer(TrainingState(), memory=0.99)
    values = rng.normal(size=50).astype(np.float32)
    expected, square = values.astype(float), 0
    for step in range(1, 6):
        gradient = rng.normal(size=50)
        optimizer.begin_steps(optimizer.schedule([0.1]))
        optimizer.ascend("values", values, gradient.astype(np.float32), l2=0.3)
        slope = gradient - 0.3 * expected
        square = 0.99 * square + 0.01 * slope**2
        expected += 0.1 * slope / np.sqrt(square / (1 - 0.99**step))
    assert_allclose(values, expected, atol=1e-4)


def test_rows_that_are_seldom_stepped_find_the_same_penalised_optimum(rng):
    """Row k is pulled to its target every k + 1 steps, and decays in all of them."""
    optimizer, periods = Optimizer(TrainingState(), memory=0.99), np.arange(1, 9)
    values, targets = np.zeros((8, 37), np.float32), rng.normal(size=(8, 37)).astype(np.float32)
    usual = np.float32([0, 0.7])
    for step, rate in enumerate(np.linspace(0.03, 0, 2000), 1):
        optimizer.begin_steps(optimizer.schedule([rate]))
        rows, before = np.flatnonzero(step % periods == 0), values.copy()
        optimizer.ascend_rows(values, rows, (targets - values)[rows], 0.5, usual)
        assert_array_equal(np.delete(values, rows, axis=0), np.delete(before, rows, axis=0))
    decay = 0.5 * periods[:, None]
    optimum = (targets + decay * np.tile(usual, 4)[:, None]) / (1 + decay)
    assert_allclose(values, optimum, atol=2e-3)


def test_a_long_wait_does_not_decay_a_row_past_zero():
    optimizer, values = Optimizer(TrainingState(n_steps=10**6)), np.full((1, 4), 1e-3, np.float32)
    optimizer.begin_steps(optimizer.schedule([0.1]))
    optimizer.ascend_rows(values, np.array([0]), np.zeros_like(values), 1.0, np.float32([0]))
    assert 0 <= values.min() <= values.max() < 1e-5
