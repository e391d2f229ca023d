"""Distributionally robust linear regression."""

import math
from typing import Any

import numpy as np

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import Array
from wdro_fw.data.features import Features
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.linear.additive.ball import on_basis
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.base import LinearDRO
from wdro_fw.estimators.linear.grouped import Grouped
from wdro_fw.estimators.parameters import (
    AmbiguityLike,
    Amounts,
    Columns,
    Folds,
    Groups,
    Interactions,
    LossLike,
    Signs,
    SolverLike,
)
from wdro_fw.estimators.tabular import TabularRegressor
from wdro_fw.modelling.problem import Problem
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.parameter import Radius


class _Regressor(TabularRegressor, LinearDRO):
    def _check_loss(self, loss: Loss) -> None:
        if target_of(loss).has_labels:
            raise ValueError(f"loss={self.loss!r} is for labels; use it with DROClassifier.")

    def _publish(self, problem: Problem) -> None:
        self.coef_, self.intercept_ = self.solution_.linear_model

    def predict(self, X: Any) -> Array:
        """Predict the response of each row.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. A Dask collection gives a
            lazy result.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions, in the units of y.
        """
        loss = vars(self).get("loss_")
        return self._from_scores(X, loss.mean if isinstance(loss, LinkedLoss) else np.asarray)


class WithAmbiguity(_Regressor):
    ambiguity: Any

    def _ambiguity(self, features: Features, layout: Layout, sample_weight: Any) -> Any:
        return on_basis(in_column_order(self.ambiguity, features.names), layout)


@with_shared_text
class DRORegressor(WithAmbiguity):
    """Linear regression that minimises the worst expected loss over distributions near the data.

    Parameters
    ----------
    $regression_loss
    $ambiguity
    $radius
    $terms
    $categorical
    $cv
    $solving
    $n_threads
    $n_jobs
    $verbose

    Attributes
    ----------
    $regression_model
    $fitted_radius
    $linear_fit
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import DRORegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 2))
    >>> y = 2 * X[:, 0] - X[:, 1] + rng.normal(0, 0.1, 500)
    >>> y[:10] += 50  # a few gross errors
    >>> model = DRORegressor().fit(X, y)
    >>> model.coef_.round(1)
    array([ 2., -1.])
    >>> model.solution_.status
    'optimal'
    """

    def __init__(
        self,
        loss: LossLike = "absolute",
        ambiguity: AmbiguityLike = "wasserstein",
        radius: Radius = "auto",
        *,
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


@with_shared_text
class GWGLRegressor(Grouped, _Regressor):
    """The groupwise Wasserstein grouped lasso, which keeps or drops whole groups of features.

    It minimises `mean loss + radius * sum_g sqrt(size_g) * norm2(coef_g)`: the worst case when
    features move by the group norm and y stays fixed.

    Parameters
    ----------
    $groups
    $radius
    $regression_loss
    $group_options
    $terms
    $categorical
    $cv
    $solving
    $n_threads
    $n_jobs
    $verbose

    Attributes
    ----------
    $regression_model
    $fitted_groups
    $fitted_radius
    $linear_fit
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import GWGLRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 4))
    >>> y = X[:, 0] + 2 * X[:, 1] + rng.normal(0, 0.1, 300)
    >>> model = GWGLRegressor(["size", "size", "noise", "noise"], radius=0.1).fit(X, y)
    >>> model.groups_kept_
    ['size']
    """

    def __init__(
        self,
        groups: Groups = None,
        radius: Radius = "auto",
        *,
        loss: LossLike = "absolute",
        group_weights: Amounts | None = None,
        n_groups: int | None = None,
        ambiguity: AmbiguityLike = "wasserstein",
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
        return self._with_group_norm(features, layout, sample_weight, math.inf)


def without_link(loss: LossLike, owner: object) -> LossLike:
    """For an estimator that works with the residuals of a `DRORegressor` inside it."""
    if isinstance(registry().find(Loss, loss), LinkedLoss):
        raise ValueError(
            f"{type(owner).__name__} needs a loss of the residual, and loss={loss!r} has a link."
        )
    return loss
