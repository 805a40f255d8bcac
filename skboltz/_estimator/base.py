"""The life cycle that all trained estimators share: fit, resume, and save."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._input.validation import Allowed, check_arguments
from .._parallel.shards import Team
from .._random import as_seed
from .._training.loop import Learner, Plan, train
from .._training.state import TrainingState
from .._typing import Array, Matrix, Seed
from .defaults import count_patience
from .formats import PICKLE_FORMAT, migrate

Value = TypeVar("Value")
State = TypeVar("State", bound=TrainingState)


def resolve(setting: Any, automatic: Value) -> Value:
    """`setting`, or `automatic` if it is "auto"."""
    # NumPy's integers would overflow in counts of work.
    return automatic if isinstance(setting, str) else np.asarray(setting).item()


class Estimator(BaseEstimator):
    """Checked parameters, all-or-nothing fitting, and a versioned pickle of plain data."""

    _own_parameters: ClassVar[Mapping[str, Allowed]] = {}
    # For parameters that hold an estimator: what makes the one that None stands for.
    _default_parts: ClassVar[Mapping[str, Callable[[], Any]]] = {}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those of an inner estimator can be set while it is still None.

        Parameters
        ----------
        **params : dict
            Estimator parameters.

        Returns
        -------
        self : object
            This estimator.
        """
        for name, default in self._default_parts.items():
            is_addressed = any(key.startswith(f"{name}__") for key in params)
            if is_addressed and params.get(name, getattr(self, name)) is None:
                params[name] = default()
        return super().set_params(**params)

    def _part(self, name: str) -> Any:
        """An unfitted copy of an inner estimator, with checked parameters."""
        part = getattr(self, name)
        return (self._default_parts[name]() if part is None else clone(part))._draft()

    def _check_fitted(self) -> None:
        # scikit-learn's check takes as long as transforming a row, so it only words the error.
        if not hasattr(self, "n_iter_"):
            check_is_fitted(self)

    def _draft(self) -> Self:
        """A stand-in to fit, so that an error leaves this estimator as it was."""
        parameters = self.get_params(deep=False)
        check_arguments(self._own_parameters, **parameters)
        return copy(self)

    def _adopt(self, draft: Self) -> Self:
        self.__dict__ = draft.__dict__
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_skboltz_format": PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (found := state.pop("_skboltz_format")) > PICKLE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {found}, but this skboltz reads "
                f"formats up to {PICKLE_FORMAT}. Upgrade skboltz to open it."
            )
        super().__setstate__(migrate(state, found))


class TrainedModel(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC, Generic[State]
):
    """A model that the epoch loop trains. Subclasses set up a learner and read its result."""

    batch_size: int | str
    early_stopping: bool
    learning_rate: float | str
    n_iter: int | str
    n_iter_no_change: int | str
    n_jobs: int | None
    random_state: Seed
    shuffle: bool
    verbose: int
    warm_start: bool

    # The parameters that shape the weights, and so cannot change when training resumes.
    _structure: ClassVar[tuple[str, ...]]

    history_: list[dict[str, Any]]
    _state_type: type[State]
    _training: State

    @abstractmethod
    def _prepare(
        self, X: Matrix, team: Team, *, resume: bool, streaming: bool, **extra: Any
    ) -> tuple[Any, Array, Plan]:
        """Check X, and return a learner, the rows to train on, and a plan."""

    @abstractmethod
    def _conclude(self, learner: Any) -> None:
        """Set the fitted attributes from the learner."""

    def _fit(self, X: Matrix, *, streaming: bool, **extra: Any) -> Self:
        draft = self._draft()
        resume = (streaming or self.warm_start) and hasattr(self, "history_")
        draft._training = self._resumed_training_state() if resume else self._new_training_state()
        draft.history_ = list(self.history_) if resume else []
        label = type(self).__name__ if self.verbose else None

        learner = None
        try:
            with Team(self.n_jobs) as team:
                learner, rows, plan = draft._prepare(
                    X, team, resume=resume, streaming=streaming, **extra
                )
                train(learner, rows, plan, draft.history_, draft._training.seed, label)
                return self._keep(draft, learner)
        except KeyboardInterrupt:
            if learner is not None:
                with team:
                    self._keep(draft, learner)
            raise

    def _keep(self, draft: Self, learner: Learner) -> Self:
        draft.n_iter_ = len(draft.history_)
        draft._conclude(learner)
        return self._adopt(draft)

    def _new_training_state(self) -> State:
        structure = {name: deepcopy(getattr(self, name)) for name in self._structure}
        return self._state_type(as_seed(self.random_state), structure)

    def _resumed_training_state(self) -> State:
        for name, fitted in self._training.structure.items():
            if np.asarray(fitted).tolist() != np.asarray(getattr(self, name)).tolist():
                raise ValueError(
                    f"{name} was {fitted!r} when training began, so training cannot go on with "
                    f"{getattr(self, name)!r}. Call fit with warm_start=False to start again."
                )
        return deepcopy(self._training)

    def _plan(self, n_batches: int, n_epochs: int, step_size: float, streaming: bool) -> Plan:
        if streaming:
            return Plan(1, n_batches, step_size, self.shuffle, streaming=True)
        patience = resolve(self.n_iter_no_change, count_patience(n_epochs))
        patience = patience if self.early_stopping else 0
        return Plan(n_epochs, n_batches, step_size, self.shuffle, patience=patience)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_training": self._training.to_plain()} if "_training" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_training" in state:
            self._training = self._state_type.from_plain(vars(self)["_training"])

    def __sklearn_tags__(self) -> Tags:
        return declare_matrix_input(super().__sklearn_tags__())


def declare_matrix_input(tags: Tags) -> Tags:
    """Tag a transformer as taking sparse input and NaN, and as keeping float32."""
    tags.input_tags.sparse = tags.input_tags.allow_nan = True
    tags.transformer_tags.preserves_dtype = ["float64", "float32"]
    return tags
