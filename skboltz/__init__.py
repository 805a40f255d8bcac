"""Boltzmann machines as scikit-learn estimators."""

from ._inference.partition import LogPartition
from .ratings import RatingsRBM
from .rbm import BernoulliRBM2
from .recommender import RBMRecommender

__version__ = "0.1.0"

__all__ = ["BernoulliRBM2", "LogPartition", "RBMRecommender", "RatingsRBM"]
