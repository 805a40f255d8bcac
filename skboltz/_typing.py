"""Names for the types that the whole package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A dense array, a SciPy sparse matrix, a data frame or nested lists.
Matrix: TypeAlias = Any
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
