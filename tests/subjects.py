"""Every estimator in a small form, with data and its public calls, for the contract tests.

Run as a script, it writes the saved models of the current format into `pickles/`.
"""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from helpers import coin_flips, tastes, with_gaps
from sklearn.base import BaseEstimator, clone

import skboltz
from skboltz._estimator.formats import PICKLE_FORMAT

BINARY, RATINGS = with_gaps(coin_flips(40, 6), 0.1), tastes(30, 8, 0.6)
TABLE = np.array([[f"user {user}", f"${item}"] for user, item in np.argwhere(RATINGS)], object)


class Subject(NamedTuple):
    estimator: BaseEstimator
    X: np.ndarray
    y: np.ndarray | None
    calls: list[Callable]

    @property
    def name(self):
        return type(self.estimator).__name__

    def fit(self, **params):
        return clone(self.estimator).set_params(random_state=0, **params).fit(self.X, self.y)

    def answers(self, model, X=None):
        results = [call(model, self.X if X is None else X) for call in self.calls]
        return np.concatenate([np.ravel(result) for result in results])


def methods(*names):
    return [lambda model, X, name=name: getattr(model, name)(X) for name in names]


BINARY_CALLS = [
    *methods("transform", "score_samples", "score", "complete"),
    lambda model, X: model.inverse_transform(model.transform(X)),
    lambda model, X: model.complete(X, method="mode"),
    lambda model, X: model.complete(X, method="sample", random_state=0),
    lambda model, X: model.sample(3, n_steps=5, random_state=0),
    lambda model, X: model.log_partition(method="ais", n_steps=5, n_chains=4).value,
]
RBM_CALLS = [
    *methods("free_energy", "pseudo_log_likelihood"),
    lambda model, X: model.gibbs(X, random_state=0),
]
RECOMMENDER_CALLS = [
    *methods("predict"),
    lambda model, X: model.predict(X, history=(X, np.arange(len(X)) % 5 + 1)),
    lambda model, X: model.recommend(X.ravel()[::2], 3)[1],
]
SUBJECTS = [
    Subject(skboltz.BernoulliRBM2(4, n_iter=3), BINARY, None, BINARY_CALLS + RBM_CALLS),
    Subject(skboltz.BoltzmannMachine(2, n_iter=3), BINARY, None, BINARY_CALLS + methods("recall")),
    Subject(
        skboltz.DeepBoltzmannMachine((4, 2), n_iter=3),
        BINARY,
        None,
        [*BINARY_CALLS, lambda model, X: model.score_samples(X, n_importance_samples=3)],
    ),
    Subject(
        skboltz.BoltzmannImputer(skboltz.BoltzmannMachine(2, n_iter=3)),
        BINARY,
        None,
        methods("transform"),
    ),
    Subject(
        skboltz.RatingsRBM(4, n_iter=3),
        RATINGS,
        None,
        methods("transform", "score_samples", "predict_ratings"),
    ),
    Subject(
        skboltz.RBMRecommender(skboltz.RatingsRBM(4, n_iter=3)),
        TABLE,
        RATINGS[RATINGS > 0],
        RECOMMENDER_CALLS,
    ),
]

if __name__ == "__main__":
    folder = Path(__file__).parent / "pickles" / f"format{PICKLE_FORMAT}"
    folder.mkdir(parents=True)
    for subject in SUBJECTS:
        model = subject.fit()
        answers = [call(model, subject.X) for call in subject.calls[:3]]
        (folder / f"{subject.name}.pkl").write_bytes(pickle.dumps((model, subject.X, answers), 5))
