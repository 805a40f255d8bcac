"""The sparse matrix of ratings that all other parts read."""

from typing import NamedTuple

import numpy as np

from .._typing import Array
from .kernels import counting_sort, split_ratings


class Ratings(NamedTuple):
    """Rows of ratings in CSR form. A level equal to the number of levels is a withheld rating."""

    indptr: Array  # int64
    items: Array  # uint32
    levels: Array  # uint8 positions on the scale; the raw values while input is being read

    @staticmethod
    def from_triples(rows: Array, items: Array, levels: Array, shape: tuple[int, int]) -> "Ratings":
        """Ratings sorted by row and item, where of a repeated pair the last counts."""
        rows, items = rows.astype(np.uint32, copy=False), items.astype(np.uint32, copy=False)
        ratings = Ratings(*counting_sort(items, shape[1], rows, levels)).transpose(shape[0])
        is_last = np.ones(len(items), bool)
        is_last[:-1] = ratings.items[:-1] != ratings.items[1:]
        is_last[ratings.indptr[ratings.indptr > 0] - 1] = True
        return ratings.select(is_last)

    @property
    def n_rows(self) -> int:
        """Users, or items if the matrix was transposed."""
        return len(self.indptr) - 1

    @property
    def counts(self) -> Array:
        """The number of ratings in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    def rows(self) -> Array:
        """The row of each rating."""
        return np.repeat(np.arange(self.n_rows, dtype=np.uint32), self.counts)

    def cell(self, position: int) -> tuple[int, int]:
        """The row and column of one stored rating."""
        return int(np.searchsorted(self.indptr, position, "right")) - 1, int(self.items[position])

    def transpose(self, n_items: int) -> "Ratings":
        """The same ratings with a row per item."""
        return Ratings(*counting_sort(self.items, n_items, self.rows(), self.levels))

    def updated(self, newer: "Ratings", n_items: int) -> "Ratings":
        """The ratings of both matrices; `newer` wins where both rate an item."""
        parts = ((part.rows(), part.items, part.levels) for part in (self, newer))
        rows, items, levels = map(np.concatenate, zip(*parts, strict=True))
        return self.from_triples(rows, items, levels, (self.n_rows, n_items))

    def random_split(self, rows: Array, share: float, keys: Array) -> list["Ratings"]:
        """The ratings of `rows` in two matrices: about `share` of them, and the rest."""
        parts = zip(*split_ratings(*self, rows, share, keys), strict=True)
        return [Ratings(ptr, items[: ptr[-1]], levels[: ptr[-1]]) for ptr, items, levels in parts]

    def take(self, rows: Array) -> "Ratings":
        """These rows."""
        return self.random_split(rows, 1.0, np.zeros(len(rows), np.uint64))[0]

    def span(self, rows: slice) -> "Ratings":
        """Consecutive rows, without a copy."""
        bounds = self.indptr[rows.start : rows.stop + 1]
        entries = slice(bounds[0], bounds[-1])
        return Ratings(bounds - bounds[0], self.items[entries], self.levels[entries])

    def select(self, chosen: Array) -> "Ratings":
        """The same rows with only the ratings where `chosen` is true."""
        if chosen.all():
            return self
        indptr = self.indptr - np.searchsorted(np.flatnonzero(~chosen), self.indptr)
        return Ratings(indptr, self.items[chosen], self.levels[chosen])

    def known(self, n_levels: int) -> "Ratings":
        """The same rows without their withheld ratings."""
        return self.select(self.levels < n_levels)

    def hold_out(self, share: float, n_levels: int, rng: np.random.Generator) -> list["Ratings"]:
        """The ratings to train on, and a random `share` of the known ones to validate on."""
        known = self.levels < n_levels
        if (n_known := np.count_nonzero(known)) < 2:
            raise ValueError("Holding ratings out needs at least 2 of them.")
        n_held = np.clip(round(share * n_known), 1, n_known - 1)
        chosen, is_held = np.zeros(n_known, bool), np.zeros(len(known), bool)
        chosen[rng.choice(n_known, n_held, replace=False)] = True
        is_held[known] = chosen
        return [self.select(~is_held), self.select(is_held)]
