"""What every estimator promises to scikit-learn."""

import numpy as np
import pytest
from helpers import coin_flips
from sklearn.base import clone
from sklearn.utils import estimator_checks

from skboltz import (
    BernoulliRBM2,
    BoltzmannImputer,
    BoltzmannMachine,
    DeepBoltzmannMachine,
    RatingsRBM,
    RBMRecommender,
)

MODELS = [BernoulliRBM2(), BoltzmannMachine(), DeepBoltzmannMachine(), RatingsRBM()]
TRANSFORMERS = [*MODELS, BoltzmannImputer()]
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
    prefix = "estimator__" if isinstance(estimator, BoltzmannImputer) else ""
    return clone(estimator).set_params(random_state=0, **{f"{prefix}n_iter": 2})


@pytest.mark.filterwarnings("ignore:.*ids were not seen in fit")  # true of random numbers
@pytest.mark.parametrize(
    ("estimator", "check"),
    [pair for model in ESTIMATORS for pair in estimator_checks.estimator_checks_generator(model)],
    ids=lambda value: getattr(value, "func", type(value)).__name__,
)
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
