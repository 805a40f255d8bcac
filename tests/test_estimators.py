"""What every estimator promises: scikit-learn's conventions, parameters and pickles."""

import pickle
import pickletools

import numpy as np
import pytest
from helpers import coin_flips, tastes
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.utils import estimator_checks

from skboltz import BernoulliRBM2, RatingsRBM, RBMRecommender

TRANSFORMERS = [BernoulliRBM2(), RatingsRBM()]
ESTIMATORS = [*TRANSFORMERS, RBMRecommender()]
FRAME_CHECKS = [
    "check_dataframe_column_names_consistency",
    "check_get_feature_names_out_error",
    "check_transformer_get_feature_names_out",
    "check_transformer_get_feature_names_out_pandas",
    "check_set_output_transform",
    "check_set_output_transform_pandas",
    "check_global_output_transform_pandas",
    "check_set_output_transform_polars",
    "check_global_set_output_transform_polars",
]


def name_of(estimator):
    return type(estimator).__name__


def quick(estimator):
    return clone(estimator).set_params(n_iter=2, random_state=0)


@pytest.mark.filterwarnings("ignore:.*ids were not seen in fit")  # true of random numbers
@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("check", FRAME_CHECKS)
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=name_of)
def test_feature_names_and_set_output(estimator, check):
    getattr(estimator_checks, check)(name_of(estimator), quick(estimator))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_each_invalid_parameter_is_named(estimator):
    for name in estimator.get_params(deep=False):
        for value in ("nonsense", -1.5, np.nan):
            with pytest.raises(ValueError, match=f"^{name} must be"):
                clone(estimator).set_params(**{name: value}).fit(coin_flips(9, 4), np.arange(9))


@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=name_of)
def test_a_pickle_names_nothing_private_and_resumes_exactly(estimator):
    X = tastes(30, 6)
    model = quick(estimator).fit(X)
    model.score(X)
    saved = pickle.dumps(model)
    words = [word for _, word, _ in pickletools.genops(saved) if isinstance(word, str)]
    assert [word for word in words if word.startswith("skboltz") and "._" in word] == []
    assert_array_equal(
        pickle.loads(saved).partial_fit(X).transform(X), model.partial_fit(X).transform(X)
    )


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("skboltz._base.PICKLE_FORMAT", 2)
        saved = pickle.dumps(BernoulliRBM2())
    with pytest.raises(ValueError, match=r"format 2.*Upgrade skboltz"):
        pickle.loads(saved)
