"""What training needs to resume, besides the weights.

Field names are part of the saved format: renaming one takes a migration.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from .._typing import Array


def _empty() -> Array:
    return np.empty(0)


@dataclass
class TrainingState:
    """The part that all models share."""

    seed: int = 0
    structure: dict[str, Any] = field(default_factory=dict)  # the parameters that shape the weights
    # The optimiser's steps over all calls, and its running mean squares by parameter.
    n_steps: int = 0
    moments: dict[str, Array] = field(default_factory=dict)
    row_records: Array = field(
        default_factory=_empty
    )  # (n_rows, 2), for a parameter that is stepped row by row

    def to_plain(self) -> dict[str, Any]:
        """The fields as arrays and built-in values, which is what a saved model holds."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @classmethod
    def from_plain(cls, saved: dict[str, Any]) -> Self:
        """The reverse. Fields that an earlier format lacks take their defaults."""
        return cls(**saved)


@dataclass
class BinaryState(TrainingState):
    """The state of a model of binary data."""

    dtype: str = "float64"  # of the fitted attributes
    n_rows: int = 0  # in the last fit, and in the stream since
    means: Array = field(default_factory=_empty)  # (n_units,)
    value_counts: Array | None = None  # (2, n_visible): zeros and ones, while a stream is young
    gradient_size: float | None = None  # the usual one under multi-prediction

    # What the input has shown: each column's extremes, and its histogram as sorted bin centres.
    extremes: Array | None = None
    column_values: Array | None = None
    n_surveyed: int | None = None

    # Model samples near the training rows, from which the modes are searched for.
    anchors: Array = field(default_factory=_empty)
    anchored_at: int = 0

    chains: Array = field(default_factory=_empty)  # (n_chains, n_units)
    snapshot: Array = field(default_factory=_empty)  # their visible units at the last review
    review_at: int | None = None  # the step of the next review

    # Under tempering: the fields of `Modes`, and two kinds of ladders with their temperatures.
    modes: tuple[Array, Array, Array, int] | None = None
    ladders: Array = field(default_factory=_empty)  # (2, n_ladders, n_rungs, n_units)
    betas: Array = field(default_factory=_empty)  # (2, n_rungs)
    recent: Array = field(default_factory=_empty)  # model samples near a stream's last rows
    n_imprecise_weighings: int = 0  # in a row


@dataclass
class RatingsState(TrainingState):
    """The state of a model of ratings."""

    n_ratings: int = 0  # in the last fit, and in the stream since
    level_counts: Array | int = 1  # with one of each as a prior
    binned: bool = False
    zero_is_rating: bool | None = None  # None if the levels tell
    damping: float = 0.0
    usual_weights: Array = field(
        default_factory=_empty
    )  # the prior's mean for each of an item's vectors
