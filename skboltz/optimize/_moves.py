"""The flips that an annealer offers: of single spins, and of strongly coupled clusters.

Spins that are tied by a coupling far above the temperature cannot flip one at a time, so they would
keep whichever orientation they froze in. Flipping them together costs only their weak couplings.
"""

from math import frexp
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._typing import Array

# A coupling is strong from these multiples of the median and of the first decile. For Gaussian
# couplings, which single flips anneal well, that is 5.4 and 8 standard deviations.
_OVER_MEDIAN, _OVER_DECILE = 8, 64
# A gap of this factor between the sizes of coefficients parts two scales, however few lie below it.
_GAP = 64


class Moves(NamedTuple):
    """Sets of spins z = 2s - 1, and what flipping one adds to the energy.

    That is `fields * z` summed over its members, and `couplings * z[inner] * z[outer]` over its
    terms, which are the couplings that leave the set.
    """

    fields: Array
    member_starts: Array
    members: Array
    term_starts: Array
    inner: Array
    outer: Array
    couplings: Array

    def term_sizes(self) -> tuple[Array, Array, Array]:
        """Of what is summed for each move: the largest size, their total, and its rounding."""
        n_moves = len(self.term_starts) - 1
        largest, total = np.zeros(n_moves), np.zeros(n_moves)
        for starts, values in [
            (self.member_starts, self.fields[self.members]),
            (self.term_starts, self.couplings),
        ]:
            used, sizes = starts[:-1] < starts[1:], np.abs(values)
            largest[used] = np.fmax(largest[used], np.maximum.reduceat(sizes, starts[:-1][used]))
            total[used] += np.add.reduceat(sizes, starts[:-1][used])
        return largest, total, total * np.finfo(float).eps * (np.diff(self.term_starts) + 2)

    def extended(self, groups: Array, singles: Self) -> "Moves":
        """With a move for each number in `groups`, which has one per spin, or -1 for none."""
        inside = groups[singles.inner]
        members, member_ends = _by_group(groups)
        leaving = np.where(inside != groups[singles.outer], inside, -1)
        terms, term_ends = _by_group(leaving, len(member_ends))
        return Moves(
            self.fields,
            np.r_[self.member_starts, len(self.members) + member_ends],
            np.r_[self.members, members.astype(np.uint32)],
            np.r_[self.term_starts, len(self.couplings) + term_ends],
            np.r_[self.inner, singles.inner[terms]],
            np.r_[self.outer, singles.outer[terms]],
            np.r_[self.couplings, singles.couplings[terms]],
        )


def single_flips(
    indptr: Array, indices: Array, values: Array, biases: Array, scale: float
) -> Moves:
    """A move for each unit of the energy with these CSR weights, divided by `scale`."""
    n_units, (mantissa, exponent) = len(biases), frexp(scale)
    units = np.arange(n_units, dtype=np.uint32)
    inner = units.repeat(np.diff(indptr))
    # A field may be the small difference of huge terms, so only exact scaling comes before the sum.
    couplings = np.ldexp(values, -exponent - 1)
    fields = np.ldexp(biases, -exponent) + np.bincount(inner, couplings, n_units)
    moves = Moves(
        fields / mantissa,
        np.arange(n_units + 1),
        units,
        indptr.astype(np.int64),
        inner,
        indices.astype(np.uint32),
        couplings / mantissa,
    )
    moves.fields[np.abs(moves.fields) <= moves.term_sizes()[2]] = 0
    return moves


def with_cluster_flips(singles: Moves) -> Moves:
    """Add the components of the couplings above each of several thresholds, if there are any."""
    moves, n_units = singles, len(singles.fields)
    sizes, fields = np.abs(singles.couplings), np.abs(singles.fields)
    last_size = np.ones(n_units)  # of the last cluster that each spin was in
    for threshold in _thresholds(sizes[singles.inner < singles.outer], fields):
        is_strong = sizes >= threshold
        bonds = sizes[is_strong], (singles.inner[is_strong], singles.outer[is_strong])
        graph = sparse.csr_matrix(bonds, (n_units, n_units))
        n_clusters, labels = connected_components(graph, directed=False)
        leaves = labels[singles.inner] != labels[singles.outer]
        largest = np.zeros(n_clusters)
        np.maximum.at(largest, labels, fields)
        np.maximum.at(largest, labels[singles.inner[leaves]], sizes[leaves])
        # Nothing is gained by flipping a cluster that feels no force, or that a field holds.
        size = np.bincount(labels)[labels]
        is_new = (size > last_size) & ((largest > 0) & (largest < threshold))[labels]
        if is_new.any():
            groups, last_size[is_new] = np.full(n_units, -1), size[is_new]
            groups[is_new] = np.unique(labels[is_new], return_inverse=True)[1]
            moves = moves.extended(groups, singles)
    return moves


def _thresholds(couplings: Array, fields: Array) -> Array:
    """Falling: one for each factor of 4 if any coupling is strong, else one for each gap."""
    couplings = np.sort(couplings[couplings > 0])
    if not (n := len(couplings)):
        return couplings
    if couplings[-1] >= min(_OVER_MEDIAN * couplings[n // 2], _OVER_DECILE * couplings[n // 10]):
        return couplings[np.unique(np.log2(couplings) // 2, return_index=True)[1]][::-1]
    sizes = np.sort(np.r_[couplings, fields[fields > 0]])
    return sizes[1:][sizes[1:] >= _GAP * sizes[:-1]][::-1]


def _by_group(groups: Array, n_groups: int = 0) -> tuple[Array, Array]:
    """The positions that are in a group, ordered by group, and where each group ends."""
    positions = np.flatnonzero(groups >= 0)
    ends = np.bincount(groups[positions], minlength=n_groups).cumsum()
    return positions[np.argsort(groups[positions], kind="stable")], ends
