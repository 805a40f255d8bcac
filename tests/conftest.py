import numpy as np
import pytest
from hypothesis import settings
from joblib import parallel_config
from sklearn.datasets import load_digits

pytest.register_assert_rewrite("helpers")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    """Shuffled 0-16 pixels and their labels."""
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], y[order]


@pytest.fixture(scope="session")
def binary_digits(digits):
    """Training and test rows."""
    X = (digits[0] > 7).astype(float)
    return X[:1400], X[1400:]


@pytest.fixture
def approximate(monkeypatch):
    """Make tiny models take the paths of large ones, where the oracle can check them."""
    monkeypatch.setattr("skboltz._inference.posterior._MAX_TERMS_PER_ROW", 1)
    monkeypatch.setattr("skboltz._inference.sampling._MAX_EXACT_TERMS", 0)


@pytest.fixture
def one_thread():
    """For long fits, whose threads would compete with the other test process. Results are equal."""
    with parallel_config(n_jobs=1):
        yield
