"""Finding a model's separate modes, and weighing them against each other."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from .._networks.base import Network
from .._parallel.shards import map_rows
from .._random import chain_keys
from .._typing import Array
from .enumeration import log_sum_exp
from .mixture import Mixture, cluster
from .tempering import anneal, annealing_path, traverse_many

_SETTLING_SWEEPS, _AVERAGED_SWEEPS = 6, 8
_N_SEARCHING_CHAINS, _SEARCH_STEPS, _N_FINDS = 256, 32, 32
# Components lie in one mode if this share of the smaller one's chains moves between them. Chosen
# on silhouettes, whose classes a lower share joins, and a census table, which a higher one splits.
_LINKING_SHARE = 0.05
# So do those that differ in fewer cells, as the values of a few one-hot blocks do. Tempering alone
# moves between them.
_LEAST_DISTANCE = 7
_N_WEIGHING_CHAINS, FEWEST_STEPS = 512, 16
# Weighing ends once a typical mode's log mass is known to within so many nats.
_TOLERANCE = 0.2
# Steps times weights for weighing the modes of a fitted model: a few seconds' work.
_SURVEY_WORK = 3e8


@dataclass
class Modes:
    """A mixture that fits a model, with its components grouped into modes.

    Gibbs chains move between the components of one mode, and hardly ever between modes.
    """

    counts: Array  # the data rows in each component; 0 where only the model has mass
    biases: Array  # (n_components, n_units)
    groups: Array  # the mode of each component
    n_visible: int

    def __len__(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def mixture(self) -> Mixture:
        """The components in the data's shares; one without data gets a small share too."""
        return Mixture(
            np.where(self.counts > 0, self.counts, 2e-4 * self.counts.sum()), self.biases
        )

    @property
    def shares(self) -> Array:
        """Each mode's share of `mixture`."""
        return np.bincount(self.groups, self.mixture.shares)

    def to_plain(self) -> tuple[Array, Array, Array, int]:
        """The fields, as a saved model holds them."""
        return self.counts, self.biases, self.groups, self.n_visible

    def means(self) -> Array:
        """Each mode's mean state."""
        members = (np.arange(len(self))[:, None] == self.groups) * self.mixture.shares
        return members @ self.mixture.means / self.shares[:, None]

    def components(self, states: Array, *, with_data: bool = False) -> Array:
        """The component nearest to each state's visible units, among all or those `with_data`."""
        scores = self._visible.log_densities(states[:, : self.n_visible]) + self._visible.log_shares
        if with_data:
            scores[:, self.counts == 0] = -np.inf
        return scores.argmax(axis=1)

    @cached_property
    def _visible(self) -> Mixture:
        return Mixture(self.mixture.shares, self.biases[:, : self.n_visible])


class Masses(NamedTuple):
    """For each mode, the log of the model's mass over its share, plus a constant."""

    log_ratios: Array
    errors: Array
    n_steps: int  # of the annealing that measured them

    def beyond_doubt(self, n_errors: float) -> Array:
        """The log ratios, drawn towards 0 unless they clearly exceed so many errors."""
        doubts = (n_errors * self.errors) ** 2 / np.maximum(self.log_ratios**2, 1e-9)
        return self.log_ratios * np.exp(-doubts)


def search(network: Network, known: Mixture | None, rng: np.random.Generator) -> Array:
    """The ends of annealed chains that the model favours most beyond what `known` expects."""
    independent = Mixture.independent(network.base_biases())
    states, _ = anneal(network, independent, _N_SEARCHING_CHAINS, _SEARCH_STEPS, rng)
    known = known or independent
    expected = log_sum_exp(known.log_densities(states) + known.log_shares)
    return states[np.argsort(expected - network.negative_energy(states))[:_N_FINDS]]


def find_modes(network: Network, typical: Array, rare: Array, rng: np.random.Generator) -> Modes:
    """The model's modes near the given states. The `typical` ones stand for the data."""
    typical = typical.astype(np.float32)
    # It takes several states to make a cluster.
    states = np.vstack([typical, rare.repeat(3, axis=0)], dtype=np.float32)
    keys, totals, earlier = chain_keys(rng, len(states)), np.zeros_like(states), states.copy()

    def explore(states: Array, keys: Array, earlier: Array, totals: Array) -> None:
        network.sweep(states, keys, _SETTLING_SWEEPS)
        earlier[:], statistics = states, np.empty_like(totals)
        for _ in range(_AVERAGED_SWEEPS):
            network.sweep(states, keys, statistics=statistics)
            totals += statistics

    work = _AVERAGED_SWEEPS * network.weights.size
    map_rows(explore, states, keys, earlier, totals, work=work, most_rows=128)
    members = cluster(states, rng)
    biases = Mixture.from_counts(members @ totals, _AVERAGED_SWEEPS * members.sum(axis=1)).biases
    modes = Modes(members.sum(axis=1), biases, np.arange(len(biases)), network.n_visible)
    counts = np.bincount(modes.components(typical), minlength=len(biases)).astype(float)

    moves = np.zeros((len(counts), len(counts)))
    np.add.at(moves, (modes.components(earlier), modes.components(states)), 1)
    sizes, moves = moves.sum(axis=0) + moves.sum(axis=1), moves + moves.T
    links = moves > np.maximum(_LINKING_SHARE * np.minimum(sizes, sizes[:, None]), 1)
    visible = modes.mixture.means[:, : network.n_visible]
    links |= cdist(visible, visible, "cityblock") < _LEAST_DISTANCE
    return replace(modes, counts=counts, groups=connected_components(links)[1])


def weigh_modes(
    network: Network, modes: Modes, most_steps: int, rng: np.random.Generator
) -> Masses:
    """Anneal into all modes, for longer until the result is precise or has `most_steps`."""
    base, n_steps = modes.mixture.evened(0.5), FEWEST_STEPS
    while True:
        states = base.draw(_N_WEIGHING_CHAINS, rng)
        origins, keys = base.label(states), chain_keys(rng, len(states))
        log_weights = traverse_many(network, base, states, keys, annealing_path(n_steps))
        labels = modes.groups[modes.components(states)]
        reached, counts = np.unique(labels, return_counts=True)
        # The spread among chains of one origin, in the components that hold most of the data.
        sizes = np.maximum(np.bincount(origins), 1)
        residuals = log_weights - (np.bincount(origins, log_weights) / sizes)[origins]
        relevance = modes.mixture.shares[origins] / sizes[origins]
        variance = _median(residuals**2, relevance) / 0.455  # that of a squared standard normal
        # The log of a sum of uneven weights has about this variance, and half of it as a bias.
        noise = np.logaddexp(variance - np.log(counts), np.log1p(-0.999 / counts))
        if n_steps >= most_steps or np.median(noise.repeat(counts)) < _TOLERANCE**2:
            break
        n_steps = most_steps if 8 * n_steps > most_steps else 4 * n_steps

    within = np.where(reached[:, None] == labels, log_weights, -np.inf)
    found = log_sum_exp(within) - np.log(modes.shares[reached])
    found -= _median(found, modes.shares[reached])
    log_ratios, errors = np.full(len(modes), found.min() - 1), np.full(len(modes), np.inf)
    log_ratios[reached], errors[reached] = found, np.sqrt(noise + noise**2 / 4)
    return Masses(log_ratios, np.minimum(errors, errors[reached].max()), n_steps)


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def survey_modes(network: Network, typical: Array, rare: Array, rng: np.random.Generator) -> Modes:
    """A fitted model's modes, with their masses as counts; arguments as in `find_modes`."""
    rare = np.vstack([rare, search(network, None, rng)])
    first = find_modes(network, typical, rare, rng).mixture
    # A second round gives each mode enough states for a close fit.
    modes = find_modes(network, first.evened(0.5).draw(1000, rng), search(network, first, rng), rng)
    counts = np.bincount(modes.components(typical), minlength=len(modes.counts))
    modes = replace(modes, counts=counts + 4 * modes.mixture.shares)
    if len(modes) == 1:
        return modes
    most_steps = int(np.clip(_SURVEY_WORK / network.weights.size, 64, 2048))
    # Training aims at the data's shares, so only a clear result overrules them.
    excess = weigh_modes(network, modes, most_steps, rng).beyond_doubt(2.5)
    masses = modes.mixture.shares * np.exp(np.maximum(excess - excess.max(), -60))[modes.groups]
    return replace(modes, counts=masses)
