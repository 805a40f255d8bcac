"""Boltzmann machines as scikit-learn estimators."""

from . import optimize
from ._inference.partition import LogPartition
from .dbm import DeepBoltzmannMachine
from .imputer import BoltzmannImputer
from .machine import BoltzmannMachine
from .ratings import RatingsRBM
from .rbm import BernoulliRBM2
from .recommender import RBMRecommender

__version__ = "0.3.0"

__all__ = [
    "BernoulliRBM2",
    "BoltzmannImputer",
    "BoltzmannMachine",
    "DeepBoltzmannMachine",
    "LogPartition",
    "RBMRecommender",
    "RatingsRBM",
    "optimize",
]
