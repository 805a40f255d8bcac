"""What "auto" means for the models of binary data. The values were chosen on validation rows."""

import math

import numpy as np

from .._typing import Array

BATCH_SIZE = 100
# Gibbs sweeps per step: of layered chains, of contrastive divergence, and of the two older rules.
LAYERED_SWEEPS, CONTRASTIVE_SWEEPS, CLASSIC_SWEEPS = 5, 1, 2

# Sparse hidden units give better features and likelihoods than half-active ones, and run faster.
HIDDEN_ACTIVITY = 0.1
# Mean field ignores how hidden layers covary, which acts as a strong decay on the upper weights
# and lets a few upper units crowd out the rest. Half-active upper units that learn slowly all last.
UPPER_ACTIVITY, UPPER_RATE = 0.5, 0.15
# A machine's hidden units need a strong random start to outgrow the prior, and to find parity.
MACHINE_INITIAL_FIELD = 3.5

# At the usual rate, even clipped gradients through mean field can saturate a wide top layer.
MULTI_PREDICTION_RATE = 0.6
# On wide data, single sweeps need a long calm ending to find and remove spurious modes. The rate
# then starts higher, and falls with this power of the time left.
WIDE_DATA, SINGLE_SWEEP_RATE, SINGLE_SWEEP_DECAY = 150, 1.5, 3

_RATE, _MOST_EPOCHS = 0.01, 1000
# A handful of rows is a list of patterns to store, not a sample to generalise from.
_FEWEST_ROWS_FOR_PRIOR = 200


def count_epochs(n_rows: int, n_visible: int, n_units: int) -> int:
    """What a model needs is a number of rows seen, however few distinct ones there are."""
    n_seen = BATCH_SIZE * max(5000, 80 * math.sqrt(n_rows))
    # Many hidden units soon learn all there is to a few columns.
    most_epochs = min(_MOST_EPOCHS, 80 * n_visible) if n_units > 100 else _MOST_EPOCHS
    return min(math.ceil(n_seen / n_rows), most_epochs)


def count_chains(batch_size: int) -> int:
    """As many as a minibatch has rows, so that neither average is much the noisier."""
    return min(max(batch_size, 10), BATCH_SIZE)


def count_machine_sweeps(n_units: int) -> int:
    """A small machine's sweeps cost next to nothing, and with few its one-hot shares are noisy."""
    return min(max(300 // n_units, 2), 12)


def count_patience(n_epochs: int) -> int:
    """Epochs without progress before stopping. Noise alone stalls a long fit for longer."""
    return max(5, n_epochs // 5)


def learning_rate(n_steps: int, n_units: int) -> float:
    """Long fits can afford shorter steps; small networks need larger weights and steps."""
    smallness = min(max(math.sqrt(250 / n_units), 1), 6)
    return _RATE * smallness / max(n_steps / 5000, 1) ** 0.3


def batch_factor(batch_size: float) -> float:
    """Small batches give noisier steps and more of them, so the same rate takes shorter ones."""
    return math.sqrt(min(batch_size / BATCH_SIZE, 1))


def weight_decay(visible_means: Array, n_rows: int) -> float:
    """The Gaussian prior's pull on the mean gradient."""
    # Noise gives the data's covariance eigenvalues up to variance * spread**2 (Marchenko and
    # Pastur). Decay above about a tenth of that would erase real structure as well.
    variance = float(np.mean(visible_means * (1 - visible_means)))
    spread = 1 + math.sqrt(len(visible_means) / n_rows)
    # A unit with more inputs needs smaller weights on each.
    alpha = min(len(visible_means) / 25, 12)
    return min(alpha / max(n_rows, _FEWEST_ROWS_FOR_PRIOR), 0.03 * variance * spread**2)
