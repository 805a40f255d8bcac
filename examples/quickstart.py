"""Fit an RBM to scikit-learn's bundled digits, score it, classify with it, and draw it."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline

from skboltz import BernoulliRBM2

# The pixels run from 0 to 16; the model finds that out by itself.
X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

rbm = BernoulliRBM2(100, random_state=0)
pipeline = Pipeline([("rbm", rbm), ("classifier", LogisticRegression(C=10, max_iter=1000))])
pipeline.fit(X_train, y_train)
print(f"Held-out log-likelihood: {rbm.score(X_test):.1f} nats per digit")
print(f"Held-out accuracy:       {pipeline.score(X_test, y_test):.1%}")

strongest = np.argsort(-np.linalg.norm(rbm.components_, axis=1))[:32]
panels = {
    "Filters": rbm.components_[strongest],
    "Samples": rbm.inverse_transform(rbm.transform(rbm.sample(32))),
}
figure = plt.figure(figsize=(9, 2.6), layout="constrained")
for panel, (title, images) in zip(
    figure.subfigures(1, 2, wspace=0.06), panels.items(), strict=True
):
    panel.suptitle(title)
    for ax, image in zip(panel.subplots(4, 8).flat, images, strict=True):
        ax.imshow(image.reshape(8, 8), cmap="gray_r")
        ax.set_axis_off()
figure.savefig("quickstart.png")
print("Filters and samples:     quickstart.png")
