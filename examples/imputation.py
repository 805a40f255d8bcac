"""Classify binary digits of which 40% of the pixels are missing."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skboltz import BoltzmannImputer

X, y = load_digits(return_X_y=True)
X = np.where(np.random.default_rng(0).random(X.shape) < 0.4, np.nan, X > 7)

for imputer in (SimpleImputer(), BoltzmannImputer(random_state=0)):
    pipeline = make_pipeline(imputer, LogisticRegression(max_iter=1000))
    print(f"{type(imputer).__name__:<17} {cross_val_score(pipeline, X, y, cv=3).mean():.1%}")
