"""BoltzmannMachine and BoltzmannImputer."""

import sys
from pathlib import Path

import numpy as np
from common import binary_set, report, timed
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from skboltz import BoltzmannImputer, BoltzmannMachine

sys.path.append(str(Path(__file__).parents[1]))
from encoders import EPOCHS_PER_ROUND, completion_rate, train_encoder


def density(data):
    """Test log-likelihood of the defaults."""
    for name in ("nltcs", "plants", "baudio", "dna", "mushrooms"):
        X, test = binary_set(data, name)
        model, seconds = timed(BoltzmannMachine(random_state=0).fit, X)
        report(name, f"{model.score(test):.2f} in {seconds:.1f} s")


def imputation(data):
    """Brier score of fit_transform on the training rows, with 30% of the cells missing."""
    for name in ("plants", "dna"):
        truth = binary_set(data, name)[0]
        gaps = np.random.default_rng(0).random(truth.shape) < 0.3
        for imputer in (
            BoltzmannImputer(random_state=0),
            KNNImputer(n_neighbors=20),
            IterativeImputer(min_value=0, max_value=1, random_state=0),
        ):
            filled, seconds = timed(imputer.fit_transform, np.where(gaps, np.nan, truth))
            brier = np.mean((filled - truth)[gaps] ** 2)
            report(f"{name}, {type(imputer).__name__}", f"{brier:.4f} in {seconds:.1f} s")


def encoders(data):
    """Runs in which each input's most probable output is the right one."""
    for n, n_hidden, algorithm, n_runs in [
        (4, 2, "classic", 250),
        (8, 3, "classic", 20),
        (8, 3, "pcd", 20),
    ]:
        machines = [train_encoder(n, n_hidden, algorithm, seed) for seed in range(n_runs)]
        solved = [machine.n_iter_ for machine in machines if completion_rate(machine) == 1]
        at_once = solved.count(EPOCHS_PER_ROUND)
        report(
            f"{n}-{n_hidden}-{n}, {algorithm}",
            f"{len(solved)} of {n_runs}, {at_once} in the first round",
        )
    rate = np.mean([completion_rate(train_encoder(40, 10, "classic", seed)) for seed in range(5)])
    report("40-10-40, classic", f"{rate:.1%} of the completions in 5 runs")


PARTS = [density, imputation, encoders]
LONG_PARTS = []
