"""The format of saved models, and migrations from earlier ones."""

from typing import Any

import numpy as np

# Raise this, and add a migration, whenever stored attributes change their meaning.
PICKLE_FORMAT = 3


def migrate(state: dict[str, Any], saved_format: int) -> dict[str, Any]:
    """An estimator's attributes in the current format."""
    if saved_format < 2 and "moments" in state.get("_training", {}):
        state = {**state, "_training": _without_momentum(state)}
    if saved_format < 3 and np.ndim(state.get("_training", {}).get("chains")) == 3:
        # Each chain had its own ladder of hotter copies.
        training = {
            name: value for name, value in state["_training"].items() if name != "ladder_span"
        }
        state = {**state, "_training": {**training, "chains": training["chains"][:, 0].copy()}}
    return state


def _without_momentum(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stacked running means under the mean squares.

    For ratings, it also had them for each weight rather than each row, in blocks of rows, and it
    drew all weights towards zero.
    """
    training = dict(state["_training"])
    squares = training["moments"] = {name: pair[0] for name, pair in training["moments"].items()}
    starts = [name.removeprefix("weights") for name in squares]
    if starts := sorted(filter(str.isdigit, starts), key=int):
        each = np.concatenate([squares.pop(f"weights{start}") for start in starts])
        by_row = each.reshape(-1, state["components_"].shape[-1]).mean(axis=1, dtype=float)
        training["row_records"] = np.c_[by_row, np.full(len(by_row), training["n_steps"])]
    if "basis_" in state:
        training["usual_weights"] = np.zeros(state["basis_"].shape[1], np.float32)
    return training
