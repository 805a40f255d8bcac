"""Pictures of models and searches. Needs the ``plot`` extra.

Each function draws on `ax`, or on a new figure, and returns what it drew. Feature names are drawn
as typed: a ``$`` does not start a formula.
"""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from ._estimator.binary_model import BinaryModel
from ._input.validation import NONE, check_arguments, instance, integer, sequence
from ._typing import Array, Matrix, Seed
from .machine import BoltzmannMachine
from .optimize import AnnealResult

__all__ = [
    "plot_annealing",
    "plot_completions",
    "plot_couplings",
    "plot_filters",
    "plot_history",
    "plot_samples",
]

_SIGNED, _GREY, _GAP = "RdBu_r", "gray_r", "#a8cfe8"
_MOST_LABELS = 60
_RULES = {
    "model": instance("one of skboltz's models of binary data", BinaryModel),
    "shape": sequence("(height, width)", lambda shape: len(shape) == 2) | NONE,
    "n_filters": integer(1),
}


def plot_filters(
    model: BinaryModel,
    *,
    shape: Sequence[int] | None = None,
    n_filters: int = 64,
    ax: Axes | None = None,
) -> AxesImage:
    """The hidden units' weights to the visible units, strongest first, each on its own scale.

    Parameters
    ----------
    model : BernoulliRBM2, DeepBoltzmannMachine or BoltzmannMachine
        A fitted model.
    shape : (height, width), default=None
        Of one image; None is a square.
    n_filters : int, default=64
        The most units to show.
    ax : Axes, default=None
        Where to draw.

    Returns
    -------
    image : AxesImage
        Red for positive weights and blue for negative ones.
    """
    check_arguments(_RULES, model=model, shape=shape, n_filters=n_filters)
    weights, n_visible = model.to_energy().weights, model.n_features_in_
    filters = sparse.csr_array(weights[n_visible:, :n_visible]).toarray()
    strengths = np.linalg.norm(filters, axis=1)
    if not strengths.any():
        raise ValueError("This model has no weights between hidden and visible units to draw.")
    filters = filters[np.argsort(-strengths)[: min(n_filters, np.count_nonzero(strengths))]]
    filters /= np.abs(filters).max(axis=1, keepdims=True)
    return _draw_grid(filters, shape, ax, cmap=_SIGNED, vmin=-1)


def plot_samples(
    model: BinaryModel,
    n_samples: int = 64,
    *,
    shape: Sequence[int] | None = None,
    random_state: Seed = None,
    ax: Axes | None = None,
) -> AxesImage:
    """Samples from a model.

    Parameters
    ----------
    model : BernoulliRBM2, DeepBoltzmannMachine or BoltzmannMachine
        A fitted model.
    n_samples : int, default=64
        How many.
    shape : (height, width), default=None
        Of one image; None is a square.
    random_state : int, Generator or RandomState, default=None
        As in the model's `sample`.
    ax : Axes, default=None
        Where to draw.

    Returns
    -------
    image : AxesImage
    """
    check_arguments(_RULES, model=model, shape=shape)
    return _draw_grid(_shades(model, model.sample(n_samples, random_state=random_state)), shape, ax)


def plot_completions(
    model: BinaryModel,
    X: Matrix,
    *,
    method: str = "mean",
    shape: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> AxesImage:
    """Rows with their gaps in blue, above the model's completions.

    Parameters
    ----------
    model : BernoulliRBM2, DeepBoltzmannMachine or BoltzmannMachine
        A fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        A few rows with NaN gaps.
    method : {"mean", "sample", "mode"}, default="mean"
        As in the model's `complete`.
    shape : (height, width), default=None
        Of one image; None is a square.
    ax : Axes, default=None
        Where to draw.

    Returns
    -------
    image : AxesImage
    """
    check_arguments(_RULES, model=model, shape=shape)
    parts = [
        check_array(part, accept_sparse=True, dtype=float, ensure_all_finite=False)
        for part in (X, model.complete(X, method=method))
    ]
    images = np.vstack([sparse.csr_array(part).toarray() for part in parts])
    return _draw_grid(_shades(model, images), shape, ax, n_columns=len(images) // 2)


def plot_history(
    model: Any, keys: Sequence[str] | None = None, *, ax: Axes | None = None
) -> list[Line2D]:
    """Learning curves from `history_`.

    Parameters
    ----------
    model : estimator
        Any fitted skboltz estimator.
    keys : sequence of str, default=None
        The entries of `history_` to draw; None is the losses.
    ax : Axes, default=None
        Where to draw.

    Returns
    -------
    lines : list of Line2D
        One for each key, and for each orientation of a recommender.
    """
    check_is_fitted(model, "history_")
    available = list(dict.fromkeys(key for entry in model.history_ for key in entry))
    keys = (
        [key for key in available if key.endswith("loss")]
        if keys is None
        else np.ravel(keys).tolist()
    )
    if not keys or not set(keys) <= set(available):
        raise ValueError(f"keys must be among those of history_, {available}; got {keys}.")
    curves: dict[str, list[tuple[int, float]]] = {}
    for entry in model.history_:
        for key in entry.keys() & keys:
            label = f"{key} ({entry['orientation']})" if "orientation" in entry else key
            curves.setdefault(label, []).append((entry["epoch"], entry[key]))

    ax = _axes(ax)
    lines = [
        ax.plot(*np.transpose(curves[label]), marker="." * (len(curves[label]) < 20), label=label)[
            0
        ]
        for label in sorted(curves)
    ]
    ax.set_xlabel("epoch")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return lines


def plot_couplings(machine: BoltzmannMachine, *, ax: Axes | None = None) -> AxesImage:
    """A machine's weights as a heat map, labelled with feature names for up to 60 units.

    Parameters
    ----------
    machine : BoltzmannMachine
        A fitted machine.
    ax : Axes, default=None
        Where to draw.

    Returns
    -------
    image : AxesImage
        With a colour bar. Lines set the hidden units apart.
    """
    instance("a BoltzmannMachine", BoltzmannMachine).check("machine", machine)
    check_is_fitted(machine)
    ax, weights, n_visible = _axes(ax), machine.weights_, machine.n_features_in_
    limit = np.abs(weights).max() or 1
    image = ax.imshow(weights, cmap=_SIGNED, vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="weight")
    if len(weights) <= _MOST_LABELS:
        names = list(getattr(machine, "feature_names_in_", [f"x{k}" for k in range(n_visible)]))
        names += [f"hidden {k}" for k in range(len(weights) - n_visible)]
        size = min(10, 240 / len(names))
        ax.set_xticks(range(len(names)), names, fontsize=size, parse_math=False, rotation=90)
        ax.set_yticks(range(len(names)), names, fontsize=size, parse_math=False)
    if len(weights) > n_visible:
        ax.axhline(n_visible - 0.5, color="black", linewidth=0.8)
        ax.axvline(n_visible - 0.5, color="black", linewidth=0.8)
    return image


def plot_annealing(result: AnnealResult, *, ax: Axes | None = None) -> tuple[Line2D, Line2D]:
    """The mean energy and the temperature, sweep by sweep.

    Parameters
    ----------
    result : AnnealResult
        From `skboltz.optimize.anneal`.
    ax : Axes, default=None
        Where to draw the energy; the temperature gets a twin axis.

    Returns
    -------
    energy, temperature : Line2D
    """
    instance("the result of anneal", AnnealResult).check("result", result)
    ax, sweeps = _axes(ax), np.arange(1, len(result.temperatures) + 1)
    twin = ax.twinx()
    (energy,) = ax.plot(sweeps, result.mean_energies, color="C0")
    (temperature,) = twin.plot(sweeps, result.temperatures, color="C3", linestyle="--")
    ax.set_xlabel("sweep")
    ax.set_ylabel("mean energy", color="C0")
    twin.set_ylabel("temperature", color="C3")
    return energy, temperature


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _shades(model: BinaryModel, rows: Array) -> Array:
    low, high = model.input_range_.min(), model.input_range_.max()
    return (rows - low) / (high - low)


def _draw_grid(
    images: Array,
    shape: Sequence[int] | None,
    ax: Axes | None,
    n_columns: int = 0,
    cmap: str = _GREY,
    vmin: float = 0,
) -> AxesImage:
    """Rows as tiles of one image, with values up to 1. Gaps are blue and borders grey."""
    n_images, n_pixels = images.shape
    height, width = (math.isqrt(n_pixels),) * 2 if shape is None else shape
    if height * width != n_pixels:
        raise ValueError(
            f"shape must be a (height, width) whose product is the {n_pixels} features."
        )
    n_columns = n_columns or math.ceil(math.sqrt(n_images))
    n_rows = math.ceil(n_images / n_columns)
    # Borders lie below the colour scale, so that they get a colour of their own.
    tiles = np.full((n_rows * n_columns, height + 1, width + 1), vmin - 1.0)
    tiles[:n_images, 1:, 1:] = images.clip(vmin, 1).reshape(-1, height, width)
    grid = np.hstack(
        list(np.concatenate(list(tiles.reshape(n_rows, n_columns, height + 1, -1)), axis=1))
    )
    grid = np.pad(grid, (0, 1), constant_values=vmin - 1)
    colours = plt.get_cmap(cmap).with_extremes(bad=_GAP, under="0.85")
    ax = _axes(ax)
    ax.set_axis_off()
    return ax.imshow(grid, cmap=colours, vmin=vmin, vmax=1, interpolation="nearest")
