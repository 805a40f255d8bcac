"""Store patterns, damage them, and recall them, with and without hidden units."""

import numpy as np

from skboltz import BoltzmannMachine

rng = np.random.default_rng(0)
patterns = rng.integers(2, size=(16, 64))
originals = np.tile(patterns, (20, 1))
flipped = originals ^ (rng.random(originals.shape) < 0.1)
erased = np.where(rng.random(originals.shape) < 0.6, np.nan, originals)

for n_hidden in (0, 32):
    machine = BoltzmannMachine(n_hidden, random_state=0).fit(patterns)
    corrected = (machine.recall(flipped) == originals).all(axis=1).mean()
    completed = (machine.complete(erased, method="mode") == originals).all(axis=1).mean()
    print(
        f"{n_hidden:2} hidden units: {corrected:.0%} recalled exactly with a tenth of the bits "
        f"flipped, {completed:.0%} with 60% erased"
    )
