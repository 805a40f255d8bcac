"""The comparison of Salakhutdinov, Mnih and Hinton (2007): three RBMs, an SVD, and their blend.

The SVD is Surprise's: pip install scikit-surprise.
"""

import pandas as pd
import surprise
from movies import load_from_command_line
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

from skboltz import RatingsRBM, RBMRecommender

IDS = ["user", "title"]
train, rest = train_test_split(load_from_command_line(__doc__), test_size=0.2, random_state=0)
predictions = pd.DataFrame(index=rest.index)

for name, options in {
    "RBM": {"conditional": False},
    "conditional RBM": {},
    "conditional factored RBM": {"rank": 30},
}.items():
    rbm = RatingsRBM(100, algorithm="cd", visible="softmax", **options)
    model = RBMRecommender(rbm, orientation="user", ranking=False, random_state=0)
    # As in the Netflix Prize, it is known which pairs will be asked about.
    model.fit(train[IDS], train["rating"], withheld=rest[IDS])
    predictions[name] = model.predict(rest[IDS])

reader = surprise.Reader(rating_scale=(train["rating"].min(), train["rating"].max()))
svd = surprise.SVD(n_epochs=40, lr_all=0.01, reg_all=0.1, random_state=0)
svd.fit(surprise.Dataset.load_from_df(train, reader).build_full_trainset())
predictions["SVD"] = [svd.predict(*pair).est for pair in rest[IDS].to_numpy()]

# The blend is learned on one half of the held-out ratings, and all are tested on the other.
probe, test, probe_ratings, ratings = train_test_split(
    predictions, rest["rating"], test_size=0.5, random_state=0
)
test = test.assign(blend=LinearRegression().fit(probe, probe_ratings).predict(test))
for name, column in test.items():
    print(f"{name:<26} RMSE {root_mean_squared_error(ratings, column):.3f}")
