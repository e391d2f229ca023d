"""Distributionally robust linear classification."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.contracts.loss import Loss, target_of
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.alignment import keyed
from wdro_fw.data.arrays import Array, LabelArray
from wdro_fw.data.cases import weigh_classes
from wdro_fw.data.checks import check_floats, literal, some_of
from wdro_fw.data.features import Features
from wdro_fw.data.labels import check_labels, listed, respelt
from wdro_fw.data.rows import require_in_memory
from wdro_fw.data.weights import ClassSizes, check_sample_weight
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.linear.additive.ball import on_basis
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.base import LinearDRO
from wdro_fw.estimators.linear.grouped import Grouped
from wdro_fw.estimators.parameters import (
    AmbiguityLike,
    Amounts,
    ClassWeight,
    Columns,
    Folds,
    Groups,
    Interactions,
    LossLike,
    Signs,
    SolverLike,
)
from wdro_fw.modelling.problem import Problem
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.parameter import Radius, check_radius


class ErrorBounds(NamedTuple):
    best: float
    worst: float


def _decisions(scores: Array) -> Array:
    if scores.shape[1] == 2:
        return scores[:, 1] - scores[:, 0]
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _labels(classes: Any, scores: Array) -> Any:
    scores = _decisions(scores)
    return classes[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]


def _probabilities(loss: Any, scores: Array) -> Array:
    return np.asarray(loss.probability(scores[:, 0] if scores.shape[1] == 1 else scores))


class _Classifier(ClassifierMixin, LinearDRO):
    class_weight: Any

    def _check_loss(self, loss: Loss) -> None:
        if not target_of(loss).has_labels:
            raise ValueError(f"loss={self.loss!r} is for responses; use it with DRORegressor.")

    def _loss_provides(self, method: str) -> bool:
        """An invalid loss provides everything here, so that `fit` is what reports it."""
        try:
            return bool(registry().find(Loss, self.loss).provides(method))
        except ValueError:
            return True

    def _row_weights(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Any, ClassSizes | None]:
        if self.class_weight is None:
            return sample_weight, None
        is_fit = classes is None
        factors = partial(self._class_weights, is_fit=is_fit)
        return weigh_classes((X, y, sample_weight), factors, is_fit)

    def _class_weights(self, labels: list[Any], totals: Array, is_fit: bool) -> Array:
        # Not compute_class_weight, which takes the label "1" for the number 1.
        known = labels if is_fit else list(dict.fromkeys([*listed(self.classes_), *labels]))
        given = keyed(self.class_weight, known)
        if isinstance(given, Mapping):
            given = {respelt(label, labels): value for label, value in given.items()}
        if isinstance(given, str) and given == "balanced":
            return np.asarray(totals.mean() / np.where(totals > 0, totals, np.inf))
        if not isinstance(given, Mapping) or (
            is_fit and set(given) - set(labels) and set(labels) - set(given)
        ):
            raise ValueError(
                f'class_weight must be "balanced" or a mapping from the labels {some_of(labels)}; '
                f"got {literal(given)}."
            )
        by_class = check_floats("class_weight", [given.get(label, 1) for label in labels])
        if (by_class < 0).any():
            raise ValueError("class_weight must not be negative.")
        if not by_class[totals > 0].any():
            raise ValueError("class_weight is zero for every class.")
        return by_class

    def _publish(self, problem: Problem) -> None:
        self.classes_: Any = problem.classes
        coef, intercept = self.solution_.linear_model
        self.coef_, self.intercept_ = np.atleast_2d(coef), np.atleast_1d(intercept)

    def decision_function(self, X: Any) -> Array:
        """Compute the linear score of each row.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. A Dask collection gives a
            lazy result.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            The score of the second class, or with more than two classes, one column each.
        """
        return self._from_scores(X, _decisions)

    def predict(self, X: Any) -> LabelArray:
        """Predict the label of each row.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. A Dask collection gives a
            lazy result.

        Returns
        -------
        ndarray of shape (n_rows,)
            The class with the highest score.
        """
        return self._from_scores(X, partial(_labels, vars(self).get("classes_")))

    @available_if(lambda self: self._loss_provides("probability"))
    def predict_proba(self, X: Any) -> Array:
        """Predict the probability of each class.

        Only a loss that gives probabilities, such as "logistic", has this method.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. A Dask collection gives a
            lazy result.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._from_scores(X, partial(_probabilities, vars(self).get("loss_")))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy of the predictions.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The true labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        float
            The share of rows whose label is predicted.
        """
        predicted, y, weight = self._for_scoring(X, y, sample_weight)
        y = check_labels(y, len(predicted), self.classes_)
        if isinstance(y[0], str) != isinstance(self.classes_[0], str):
            raise ValueError(
                f"y has labels such as {literal(listed(y[:1])[0])}, but the classes are "
                f"{some_of(listed(self.classes_))}."
            )
        return float(np.average(y == predicted, weights=check_sample_weight(weight, len(y))))

    def error_bounds(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        radius: float | None = None,
        groups: Any = None,
    ) -> ErrorBounds:
        """Bound the error rate over the ball around these rows.

        The rates count rows, and ignore `class_weight`.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The true labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        radius : float, optional
            The size of the ball. By default it is `radius_`.
        groups : array-like of shape (n_rows,), optional
            Each row's group, for a `WorstGroup`.

        Returns
        -------
        best : float
            The lowest error rate of any distribution in the ball.
        worst : float
            The highest. The pair is a named tuple.
        """
        require_in_memory(X)
        task, solution = self._task(X, y, sample_weight, False, groups), self.solution_
        radius = self.radius_ if radius is None else check_radius(radius)
        return ErrorBounds(*self.ambiguity_.error_bounds(task, radius, *solution.linear_model))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._loss_provides("multiclass") or self._loss_provides(
            "probability"
        )
        return tags


@with_shared_text
class DROClassifier(_Classifier):
    """A linear classifier that minimises the worst expected loss over distributions near the data.

    With two classes, `ambiguity=Wasserstein(target_cost=k)` also lets labels flip, at the cost k.

    Parameters
    ----------
    $classification_loss
    $ambiguity
    $radius
    $class_weight
    $terms
    $categorical
    $cv
    $solving
    $n_threads
    $n_jobs
    $verbose

    Attributes
    ----------
    $classification_model
    $fitted_radius
    $linear_fit
    $columns_seen

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from wdro_fw import DROClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DROClassifier(radius=0.01).fit(X, y)
    >>> model.predict(X[[0, 60, 120]]).tolist()
    [0, 1, 2]
    >>> model.predict_proba(X).shape
    (150, 3)
    """

    def __init__(
        self,
        loss: LossLike = "logistic",
        ambiguity: AmbiguityLike = "wasserstein",
        radius: Radius = "auto",
        *,
        class_weight: ClassWeight = None,
        smooth: bool | Columns = False,
        interactions: Interactions = None,
        monotonic: Signs = None,
        categorical: Columns = None,
        cv: Folds = 5,
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: SolverLike = "auto",
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        n_threads: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.ambiguity = ambiguity
        self.radius = radius
        self.class_weight = class_weight
        self.smooth = smooth
        self.interactions = interactions
        self.monotonic = monotonic
        self.categorical = categorical
        self.cv = cv
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.n_threads = n_threads
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _ambiguity(self, features: Features, layout: Layout, sample_weight: Any) -> Any:
        return on_basis(in_column_order(self.ambiguity, features.names), layout)


@with_shared_text
class GWGLClassifier(Grouped, _Classifier):
    """The groupwise Wasserstein grouped lasso for labels, which keeps or drops whole groups.

    Parameters
    ----------
    $groups
    $radius
    $classification_loss
    $group_options
    target_cost : float, optional
        The cost of flipping a label, with two classes. By default labels stay fixed.
    $class_weight
    $terms
    $categorical
    $cv
    $solving
    $n_threads
    $n_jobs
    $verbose

    Attributes
    ----------
    $classification_model
    $fitted_groups
    $fitted_radius
    $linear_fit
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import GWGLClassifier
    >>> X = np.random.default_rng(0).normal(size=(300, 4))
    >>> y = X[:, 0] + X[:, 1] > 0
    >>> model = GWGLClassifier(["size", "size", "noise", "noise"], radius=0.05).fit(X, y)
    >>> model.groups_kept_
    ['size']
    """

    def __init__(
        self,
        groups: Groups = None,
        radius: Radius = "auto",
        *,
        loss: LossLike = "logistic",
        group_weights: Amounts | None = None,
        n_groups: int | None = None,
        ambiguity: AmbiguityLike = "wasserstein",
        target_cost: float | None = None,
        class_weight: ClassWeight = None,
        smooth: bool | Columns = False,
        interactions: Interactions = None,
        monotonic: Signs = None,
        categorical: Columns = None,
        cv: Folds = 5,
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: SolverLike = "auto",
        tol: float = 1e-6,
        max_iter: int = Settings.max_iter,
        n_threads: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.groups = groups
        self.radius = radius
        self.loss = loss
        self.group_weights = group_weights
        self.n_groups = n_groups
        self.ambiguity = ambiguity
        self.target_cost = target_cost
        self.class_weight = class_weight
        self.smooth = smooth
        self.interactions = interactions
        self.monotonic = monotonic
        self.categorical = categorical
        self.cv = cv
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.n_threads = n_threads
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _ambiguity(self, features: Features, layout: Layout, sample_weight: Any) -> Any:
        return self._with_group_norm(features, layout, sample_weight, self.target_cost)
