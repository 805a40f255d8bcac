"""Minimising quadratic energies of binary variables: QUBO, Ising models and Max-Cut."""

from .annealing import AnnealResult, anneal
from .energy import Energy
from .evolution import EvolveResult, evolve

__all__ = ["AnnealResult", "Energy", "EvolveResult", "anneal", "evolve"]
