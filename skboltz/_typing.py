"""Names for the types that the whole package passes around."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A dense array, a SciPy sparse matrix, a data frame or nested lists.
Matrix: TypeAlias = Any
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None


class RowSource(Protocol):
    """Training data."""

    def take(self, rows: Array) -> Array:
        """These rows as dense float32 values in [0, 1], with NaN gaps."""
