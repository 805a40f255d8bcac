import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import coin_flips, random_dbm, random_machine, random_rbm, tastes, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

from skboltz import BernoulliRBM2, BoltzmannMachine, RatingsRBM, RBMRecommender, plotting
from skboltz.optimize import anneal


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def tile(image, row, column):
    return image.get_array().filled(np.nan)[1 + 3 * row :, 1 + 4 * column :][:2, :3].ravel()


@pytest.mark.parametrize("model", [random_rbm(6), random_dbm((6, 3, 2)), random_machine(6)])
def test_image_grids(model):
    ax = plt.subplots()[1]
    weights = (np.eye(model.to_energy().n_units) @ model.to_energy().weights)[6:, :6]
    second = weights[np.argsort(-np.linalg.norm(weights, axis=1))[1]]
    image = plotting.plot_filters(model, shape=(2, 3), ax=ax)
    assert image.axes is ax
    assert_allclose(tile(image, 0, 1), second / np.abs(second).max())

    image = plotting.plot_samples(model, 5, shape=(2, 3), random_state=0)
    assert_array_equal(tile(image, 1, 1), model.sample(5, random_state=0)[4])

    X = with_gaps(coin_flips(3, 6), 0.5)
    image = plotting.plot_completions(model, X, shape=(2, 3))
    assert_allclose([tile(image, 0, 2), tile(image, 1, 2)], [X[2], model.complete(X)[2]])
    with pytest.raises(ValueError, match="shape must be"):
        plotting.plot_filters(model)


def test_history():
    model = BernoulliRBM2(3, n_iter=4, early_stopping=True).fit(coin_flips(40, 5))
    train, validation = plotting.plot_history(model)
    assert_array_equal(
        validation.get_ydata(), [entry["validation_loss"] for entry in model.history_]
    )
    assert train.get_label() == "train_loss"
    with pytest.raises(ValueError, match="hidden_activity"):
        plotting.plot_history(model, ["nonsense"])
    X = tastes()
    recommender = RBMRecommender(RatingsRBM(4, n_iter=2), ranking=False).fit(
        np.argwhere(X), X[X > 0]
    )
    labels = [line.get_label() for line in plotting.plot_history(recommender)]
    assert labels == ["train_loss (item)", "train_loss (user)"]


def test_names_are_drawn_as_typed():
    names = ["$5 to $10", r"$\nonsense{$", "a_b"]
    machine = BoltzmannMachine(1, n_iter=2).fit(pd.DataFrame(coin_flips(20, 3), columns=names))
    image = plotting.plot_couplings(machine)
    image.figure.canvas.draw()  # fails if the names are read as formulas
    assert [label.get_text() for label in image.axes.get_yticklabels()] == [*names, "hidden 0"]
    assert_array_equal(image.get_array(), machine.weights_)


def test_annealing():
    result = anneal(random_machine().to_energy(), n_sweeps=30)
    energy, temperature = plotting.plot_annealing(result)
    assert_array_equal(energy.get_ydata(), result.mean_energies)
    assert_array_equal(temperature.get_ydata(), result.temperatures)
