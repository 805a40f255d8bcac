"""Filling in missing values inside a Pipeline."""

import math
from typing import ClassVar, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._estimator.base import Estimator, declare_matrix_input
from ._estimator.binary_model import COMPLETION_METHODS, BinaryModel
from ._input.validation import NONE, check_matrix, instance
from ._typing import Matrix, Seed
from .machine import BoltzmannMachine

_ROWS_TO_SEE, _MOST_EPOCHS = 200_000, 500


class BoltzmannImputer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Fills NaN cells from a Boltzmann machine that is fitted to the incomplete data.

    It suits binary columns and proportions. A continuous column is treated as a probability over
    its observed range, which captures only a little of its structure.

    Parameters
    ----------
    estimator : BoltzmannMachine, BernoulliRBM2 or DeepBoltzmannMachine, default=None
        The model to clone and fit; None is ``BoltzmannMachine()`` with enough
        epochs to see 200,000 rows: conditional probabilities need less training than a likelihood.
    method : {"mean", "mode", "sample"}, default="mean"
        How the model's `complete` fills the gaps.
    random_state : int, Generator or RandomState, default=None
        Seeds the model. None keeps the model's own.

    Attributes
    ----------
    estimator_ : object
        The fitted model.
    history_ : list of dict
        Its epochs.
    n_iter_ : int
        Their number.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names. The output keeps them.

    Examples
    --------
    >>> from numpy import nan
    >>> from skboltz import BoltzmannImputer
    >>> X = [[1, 1, 0], [0, 0, 1], [1, nan, 0], [nan, 0, 1]]
    >>> BoltzmannImputer(method="mode", random_state=0).fit_transform(X)[2:]
    array([[1., 1., 0.],
           [0., 0., 1.]])
    """

    _own_parameters: ClassVar = {
        "estimator": instance("one of skboltz's models of binary data", BinaryModel) | NONE,
        "method": COMPLETION_METHODS,
    }
    _default_parts: ClassVar = {"estimator": BoltzmannMachine}

    def __init__(
        self,
        estimator: BinaryModel | None = None,
        *,
        method: str = "mean",
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.random_state = random_state

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training data, with or without gaps.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted imputer.
        """
        draft = self._draft()
        model = draft._part("estimator")
        if self.random_state is not None:
            model.set_params(random_state=self.random_state)
        n_rows = check_matrix(draft, X, reset=True).shape[0]
        if self.estimator is None:
            model.set_params(n_iter=min(math.ceil(_ROWS_TO_SEE / n_rows), _MOST_EPOCHS))
        # The model gets X as it came, so that its warnings can name the columns.
        draft.estimator_ = model.fit(X)
        vars(model).pop("feature_names_in_", None)  # it is handed plain arrays from now on
        draft.history_, draft.n_iter_ = model.history_, model.n_iter_
        return self._adopt(draft)

    def transform(self, X: Matrix) -> Matrix:
        """A copy of X with its gaps filled.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows with gaps.

        Returns
        -------
        X_completed : {ndarray, sparse matrix} of shape (n_samples, n_features)
            Sparse if X is.
        """
        check_is_fitted(self)
        return self.estimator_.complete(check_matrix(self, X, reset=False), method=self.method)

    def __sklearn_tags__(self) -> Tags:
        return declare_matrix_input(super().__sklearn_tags__())
