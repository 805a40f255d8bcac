"""Fit an RBM to scikit-learn's bundled digits, score it, classify with it, and draw it."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline

from skboltz import BernoulliRBM2
from skboltz.plotting import plot_filters, plot_samples

# The pixels run from 0 to 16; the model finds that out by itself.
X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

rbm = BernoulliRBM2(100, random_state=0)
pipeline = Pipeline([("rbm", rbm), ("classifier", LogisticRegression(C=10, max_iter=1000))])
pipeline.fit(X_train, y_train)
print(f"Held-out log-likelihood: {rbm.score(X_test):.1f} nats per digit")
print(f"Held-out accuracy:       {pipeline.score(X_test, y_test):.1%}")

figure, (left, right) = plt.subplots(1, 2, figsize=(7, 3.7), layout="constrained")
plot_filters(rbm, n_filters=36, ax=left).axes.set_title("Filters")
plot_samples(rbm, 36, ax=right).axes.set_title("Samples")
figure.savefig("quickstart.png")
print("Filters and samples:     quickstart.png")
