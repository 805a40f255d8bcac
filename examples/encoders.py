"""The encoder problems of Ackley, Hinton and Sejnowski (1985).

Two groups of visible units, with one unit on in each, must agree through a narrow hidden layer.
"""

import numpy as np
from scipy.linalg import block_diag

from skboltz import BoltzmannMachine


def train_encoder(n, n_hidden, algorithm, seed, max_rounds=10):
    # Each group is connected within itself and to the hidden units, but not to the other group.
    connectivity = block_diag(np.ones((n, n)), np.ones((n, n)), np.zeros((n_hidden, n_hidden)))
    connectivity[2 * n :, : 2 * n] = connectivity[: 2 * n, 2 * n :] = 1
    machine = BoltzmannMachine(
        n_hidden, algorithm=algorithm, connectivity=connectivity, random_state=seed
    )
    machine.set_params(learning_rate=0.4, n_iter=1000, warm_start=True)
    # As in the paper, clamping is noisy (grey values are probabilities) to keep weights moderate.
    patterns = np.where(np.hstack([np.eye(n), np.eye(n)]), 0.9, 0.2 / n)
    # Two patterns often share a code. Each round raises the step size again, to shake them apart.
    for _ in range(max_rounds):
        if completion_rate(machine.fit(patterns)) == 1:
            break
    return machine


def completion_rate(machine):
    """How often clamping the first group brings up the same unit, alone, in the second."""
    n = machine.n_features_in_ // 2
    inputs = np.eye(n)
    completed = machine.complete(np.hstack([inputs, np.nan * inputs]), method="mode")
    return (completed[:, n:] == inputs).all(axis=1).mean()


if __name__ == "__main__":
    for n, n_hidden in [(4, 2), (8, 3)]:
        machine, patterns = (
            train_encoder(n, n_hidden, "classic", 0),
            np.hstack([np.eye(n), np.eye(n)]),
        )
        codes = [
            "".join(map(str, code)) for code in machine.transform(patterns).round().astype(int)
        ]
        print(
            f"{n}-{n_hidden}-{n}: {completion_rate(machine):.0%} completed, "
            f"G = {machine.divergence(patterns):.2f}"
        )
        print("  hidden codes:", *codes)
