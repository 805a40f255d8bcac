import numpy as np
import pandas as pd
import pytest
from helpers import coin_flips, random_machine, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, all_states
from scipy import sparse
from sklearn.impute import SimpleImputer

from skboltz import BernoulliRBM2, BoltzmannImputer, BoltzmannMachine, DeepBoltzmannMachine

pytestmark = pytest.mark.usefixtures("one_thread")


def parity(n_inputs):
    inputs = all_states(n_inputs)
    return np.c_[inputs, inputs.sum(axis=1) % 2]


def test_transform_and_its_inverse():
    model, X = random_machine(), with_gaps(all_states(5))
    oracle = Oracle.of(model)
    assert_allclose(model.transform(X), oracle.means(X)[:, 5:])
    given_hidden = np.c_[np.full((8, 5), np.nan), all_states(3)]
    assert_allclose(model.inverse_transform(all_states(3)), oracle.means(given_hidden)[:, :5])


def test_an_ising_model_transforms_to_conditional_means():
    model, X = random_machine(5, 0), all_states(5)
    oracle = Oracle.of(model)
    expected = [oracle.means(np.where(np.arange(5) == i, np.nan, X))[:, i] for i in range(5)]
    assert_allclose(model.transform(X), np.transpose(expected))
    assert len(model.get_feature_names_out()) == 5


def test_divergence():
    model, X = random_machine(), all_states(5)[[1, 1, 1, 7]]
    shares, modelled = np.array([0.75, 0.25]), Oracle.of(model).visible()[[1, 7]]
    assert model.divergence(X) == pytest.approx(shares @ np.log(shares / modelled))
    with pytest.raises(ValueError, match="binary rows"):
        model.divergence(X / 2)


@pytest.mark.parametrize("algorithm", ["pcd", "classic"])
@pytest.mark.parametrize("n_inputs", [2, 3])
def test_parity_needs_hidden_units(algorithm, n_inputs):
    X = parity(n_inputs)
    with_hidden, without = (
        BoltzmannMachine(n, algorithm=algorithm, random_state=0).fit(X) for n in (8, 0)
    )
    asked = np.c_[X[:, :-1], np.full(len(X), np.nan)]
    assert_array_equal(with_hidden.complete(asked, method="mode"), X)
    assert with_hidden.divergence(X) < 0.3
    assert without.divergence(X) == pytest.approx(np.log(2), abs=0.02)


def test_known_couplings_are_recovered():
    truth = random_machine(8, 0, scale=0.7)
    model = BoltzmannMachine(0, random_state=0).fit(truth.sample(20_000))
    assert np.abs(model.weights_ - truth.weights_).mean() < 0.06
    assert_array_equal(model.weights_, model.weights_.T)


@pytest.mark.parametrize("algorithm", ["pcd", "classic", "mean_field"])
def test_every_algorithm_completes_digits(binary_digits, algorithm):
    train, test = binary_digits
    gappy = with_gaps(test)
    model = BoltzmannMachine(algorithm=algorithm, n_iter=20, random_state=0).fit(train)
    baseline = SimpleImputer().fit(train).transform(gappy)
    assert np.mean((model.complete(gappy) - test) ** 2) < 0.7 * np.mean((baseline - test) ** 2)


def test_the_classic_rule_stops_when_the_difference_is_small():
    model = BoltzmannMachine(0, algorithm="classic", tol=0.02, n_iter=900, random_state=0)
    differences = [entry["max_difference"] for entry in model.fit(coin_flips(200, 4)).history_]
    assert model.n_iter_ < 900
    assert differences[-1] < 0.02 <= min(differences[:-1])


def test_the_l1_prior_clears_weights_that_l2_only_shrinks():
    X = coin_flips(300, 10)
    X[:, 0] = X[:, 1]
    l1, l2 = (
        BoltzmannMachine(0, alpha=10, l1_ratio=r, random_state=0).fit(X).weights_ for r in (1, 0)
    )
    assert min(l1[0, 1], l2[0, 1]) > 1
    assert np.abs(l1[2:]).mean() < 0.2 * np.abs(l2[2:]).mean()


@pytest.mark.parametrize("algorithm", ["pcd", "classic", "mean_field"])
def test_connectivity(algorithm):
    is_hidden = np.arange(7) >= 4
    across, within = is_hidden != is_hidden[:, None], ~np.eye(7, dtype=bool)
    ring = np.roll(np.eye(7), 1, axis=0)
    for connectivity, expected in [
        ("full", within),
        ("restricted", across),
        ("visible_lateral", within & (across | ~is_hidden)),
        ("hidden_lateral", within & (across | is_hidden)),
        (sparse.csr_array(ring + ring.T), ring + ring.T > 0),
    ]:
        model = BoltzmannMachine(3, algorithm=algorithm, connectivity=connectivity, n_iter=9)
        assert_array_equal(
            model.set_params(random_state=0).fit(coin_flips(50, 4)).weights_ != 0, expected
        )
    for wrong, message in [(ring, "symmetric"), (np.ones((4, 4)), r"shape \(7, 7\)")]:
        with pytest.raises(ValueError, match=f"connectivity must.*{message}"):
            model.set_params(connectivity=wrong).fit(coin_flips(50, 4))


@pytest.mark.parametrize(("n_hidden", "temperature"), [(0, 0.0), (10, 0.0), (0, 0.5)])
def test_damaged_patterns_are_recalled(n_hidden, temperature):
    patterns = 2 * coin_flips(6, 60) - 1
    damaged = np.tile(patterns, (10, 1)) * np.where(coin_flips(60, 60, 0.15, seed=1), -1, 1)
    model = BoltzmannMachine(n_hidden, random_state=0).fit(patterns)
    recalled = model.recall(damaged, temperature=temperature)
    assert (recalled == np.tile(patterns, (10, 1))).all(axis=1).mean() > 0.9


def test_bad_weights_are_refused():
    with pytest.raises(ValueError, match="symmetric"):
        BoltzmannMachine.from_weights([[0, 1], [0, 0]], [0, 0])
    with pytest.raises(ValueError, match="zero diagonal"):
        BoltzmannMachine.from_weights(np.ones((2, 2)), [0, 0])


def test_a_network_too_large_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"100,010 units would need 240\.0 GB"):
        BoltzmannMachine().fit(sparse.csr_array((5, 100_000)))


@pytest.mark.parametrize(
    "model", [BoltzmannMachine(), BernoulliRBM2(20), DeepBoltzmannMachine((20, 5))]
)
def test_the_imputer_completes_and_keeps_names(binary_digits, model):
    names = [f"pixel ${k}" for k in range(64)]
    truth = binary_digits[0]
    gappy = pd.DataFrame(with_gaps(truth), columns=names)
    imputer = BoltzmannImputer(model, random_state=0).set_params(estimator__n_iter=40)
    filled = imputer.set_output(transform="pandas").fit_transform(gappy)
    assert filled.columns.tolist() == names
    assert_array_equal(filled, imputer.estimator_.complete(gappy.to_numpy()))
    baseline = SimpleImputer().fit_transform(gappy)
    assert np.mean((filled.to_numpy() - truth) ** 2) < 0.75 * np.mean((baseline - truth) ** 2)
