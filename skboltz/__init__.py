"""Boltzmann machines as scikit-learn estimators."""

from ._inference.partition import LogPartition
from .rbm import BernoulliRBM2

__version__ = "0.1.0"

__all__ = ["BernoulliRBM2", "LogPartition"]
