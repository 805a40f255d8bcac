"""The three ways to train a deep Boltzmann machine, and how each fills in half a digit."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skboltz import DeepBoltzmannMachine
from skboltz.plotting import plot_completions

ROUTES = {
    "pretrained": {"pretrain": True, "centering": False},
    "centred": {},
    "multi-prediction": {"algorithm": "multi_prediction"},
}

X, y = load_digits(return_X_y=True)
# With the label as two more lines of pixels, completing an image also classifies it.
train, test = train_test_split(np.hstack([X > 7, np.eye(16)[y]]), random_state=0)
pixels, labels = test[:, :64], test[:, 64:].argmax(axis=1)
asked = np.where(np.random.default_rng(0).random(test.shape) < 0.5, np.nan, test)
asked[:, 64:] = np.nan

figure, axes = plt.subplots(len(ROUTES), figsize=(8, 5.5), layout="constrained")
for ax, (name, options) in zip(axes, ROUTES.items(), strict=True):
    model = DeepBoltzmannMachine((100, 30), n_iter=200, random_state=0, **options).fit(train)
    filled, guesses = np.split(model.complete(asked), [64], axis=1)
    print(
        f"{name:<17} pixel error {np.mean((filled - pixels) ** 2):.4f}, "
        f"label error {np.mean(guesses.argmax(axis=1) != labels):.1%}"
    )
    plot_completions(model, asked[:14], shape=(10, 8), ax=ax)
    ax.set_title(name)
figure.savefig("inpainting.png")
