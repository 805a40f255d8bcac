"""Tune a recommender, serve a new user, and see what the hidden units respond to."""

import numpy as np
import pandas as pd
from movies import load_from_command_line
from sklearn.model_selection import GridSearchCV, KFold

from skboltz import RatingsRBM, RBMRecommender

table = load_from_command_line(__doc__)
X, y = table[["user", "title"]], table["rating"]

search = GridSearchCV(
    RBMRecommender(RatingsRBM(64), ranking=False, random_state=0),
    {"rbm__alpha": [10, 30]},
    scoring="neg_root_mean_squared_error",
    cv=KFold(3, shuffle=True, random_state=0),  # ratings tables are usually sorted by user
    refit=False,
).fit(X, y)
print(f"Best {search.best_params_}: RMSE {-search.best_score_:.3f}")
model = search.estimator.set_params(ranking=True, **search.best_params_).fit(X, y)

favourites = table.loc[y == y.max(), "title"].value_counts().index[:3]
history = pd.DataFrame({"user": "newcomer", "title": favourites}), [y.max()] * 3
titles, chances = model.recommend(["newcomer"], 5, history=history)
stars = model.predict(pd.DataFrame({"user": "newcomer", "title": titles[0]}), history=history)
print(f"\nFor a newcomer who loves {'; '.join(favourites)}:")
for title, chance, rating in zip(titles[0], chances[0], stars, strict=True):
    print(f"  {chance:5.1%}  {rating:.1f} stars  {title}")

# An item's first vector says how a high rating of it drives each hidden unit.
weights = model.user_rbm_.components_[:, 0]
for unit in np.argsort(-weights.std(axis=0))[:3]:
    ranked = model.items_[np.argsort(-weights[:, unit])]
    print(f"\nHidden unit {unit}\n  on:  {'; '.join(ranked[:4])}\n  off: {'; '.join(ranked[-4:])}")
