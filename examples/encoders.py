"""The encoder problems of Ackley, Hinton and Sejnowski (1985).

Two groups of visible units, with one unit on in each, must agree through a narrow hidden layer.
"""

import numpy as np
from scipy.linalg import block_diag

from skboltz import BoltzmannMachine

EPOCHS_PER_ROUND = 600


def patterns(n):
    return np.hstack([np.eye(n), np.eye(n)])


def train_encoder(n, n_hidden, algorithm, seed, max_rounds=10):
    # Each group is connected within itself and to the hidden units, but not to the other group.
    connectivity = block_diag(np.ones((n, n)), np.ones((n, n)), np.zeros((n_hidden, n_hidden)))
    connectivity[2 * n :, : 2 * n] = connectivity[: 2 * n, 2 * n :] = 1
    machine = BoltzmannMachine(
        n_hidden, algorithm=algorithm, connectivity=connectivity, alpha=0, tol=0
    )
    machine.set_params(
        learning_rate=min(0.05 * n, 0.4),
        n_iter=EPOCHS_PER_ROUND,
        warm_start=True,
        random_state=seed,
    )

    # As in the paper, clamping is noisy (grey values are probabilities) to keep weights moderate.
    noisy = np.where(patterns(n), 0.85, min(0.05, 0.4 / n))
    machine.fit(noisy)
    for _ in range(max_rounds - 1):
        if completion_rate(machine) == 1:
            break
        # Two patterns share a code. Shrinking the weights heats the machine enough to part them.
        machine.weights_ *= 0.2
        machine.biases_ *= 0.2
        machine.fit(noisy)
    return machine


def completion_rate(machine):
    """How often clamping the first group brings up the same unit, alone, in the second."""
    n = machine.n_features_in_ // 2
    asked = np.hstack([np.eye(n), np.full((n, n), np.nan)])
    return (machine.complete(asked, method="mode") == patterns(n)).all(axis=1).mean()


if __name__ == "__main__":
    for n, n_hidden in [(4, 2), (8, 3)]:
        machine = train_encoder(n, n_hidden, "classic", seed=0)
        codes = machine.transform(patterns(n)).round().astype(int)
        print(f"{n}-{n_hidden}-{n}: {completion_rate(machine):.0%} after {machine.n_iter_} steps")
        print("  hidden codes:", *("".join(map(str, code)) for code in codes))
