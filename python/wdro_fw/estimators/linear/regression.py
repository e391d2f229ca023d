"""Distributionally robust linear regression."""

import math
from typing import Any

import numpy as np

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import Array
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
from wdro_fw.estimators.tabular import Features, TabularRegressor
from wdro_fw.modelling.cross_validation import Radius
from wdro_fw.modelling.problem import Problem
from wdro_fw.plugins.registry import registry


class _Regressor(TabularRegressor, LinearDRO):
    def _check_loss(self, loss: Loss) -> None:
        if target_of(loss).has_labels:
            raise ValueError(f"loss={self.loss!r} is for labels; use it with DROClassifier.")

    def _publish(self, problem: Problem) -> None:
        self.coef_, self.intercept_ = self.solution_.linear_model

    def predict(self, X: Any) -> Array:
        """X may also be one row, as a mapping from columns to cells."""
        loss = vars(self).get("loss_")
        return self._from_scores(X, loss.mean if isinstance(loss, LinkedLoss) else np.asarray)


class WithAmbiguity(_Regressor):
    ambiguity: Any

    def _ambiguity(self, features: Features, layout: Layout, sample_weight: Any) -> Any:
        return on_basis(in_column_order(self.ambiguity, features.names), layout)


class DRORegressor(WithAmbiguity):
    """Linear regression that minimises the worst expected loss over distributions near the data.

    Parameters
    ----------
    loss : "absolute", "pinball", "huber", "epsilon_insensitive", "squared"; with a log link
        "poisson", "gamma" or `Tweedie(power)`; a plugin's name; or a `Loss`.
    ambiguity : a name or an object, such as `Wasserstein(norm="linf", target_cost=2)`.
    radius : the distance from the data, "auto" for the level of sampling noise, or "cv" or a list
        to choose it on held-out rows.
    smooth : True lets every numeric column have a curve, and a list lets those columns. A curve is
        straight between its knots, and has only the knots that the data support.
    interactions : pairs of columns whose product is a term, such as [("age", "sex")].
    monotonic : a mapping from columns to 1 where predictions may only rise with the column, or -1
        where they may only fall. These three take an array's columns by position.
    categorical : the names of a table's columns that hold categories coded as numbers.
    cv : for radius="cv", a number of shuffled folds, a scikit-learn splitter or a list of splits.
    standardize : measure the radius in standard deviations of each column and of y, so that
        predictions do not depend on their units. Coefficients are always in the data's units.
    fit_intercept : whether to fit an intercept, which is never penalised.
    solver : "auto" takes the native solver where it fits, and otherwise cvxpy.
    tol : the relative duality gap to reach.
    max_iter : the limit on Newton steps.
    n_threads : by default the cores that the process may use, capped by OMP_NUM_THREADS.
    n_jobs : how many folds joblib runs at once.
    verbose : show a progress bar.

    Attributes
    ----------
    coef_, intercept_, radius_ : the model, and the radius as a number.
    n_rows_ : how many rows had any weight.
    coef_names_ : what each coefficient multiplies.
    radius_search_ : with radius="cv", the held-out losses as a `RadiusSearch`.
    solution_ : the objective, gap, status and solver, as a `Solution`.
    feature_scale_, target_scale_ : the units in which the radius is measured.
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


class GWGLRegressor(Grouped, _Regressor):
    """The groupwise Wasserstein grouped lasso, which keeps or drops whole groups of features.

    It minimises mean loss + radius * sum_g sqrt(size_g) * norm2(coef_g): the worst case when
    features move by the group norm and y stays fixed.

    Parameters
    ----------
    groups : as for `GroupNorm`, or "cluster" to group correlated columns. For a table, they may
        be given by name, as in {"size": ["height", "weight"]} or [["height", "weight"]]. Any other
        column, with its levels or its curve and its indicator of empty cells, is a group of its
        own, and so is each interaction.
    group_weights : as the weights of `GroupNorm`.
    n_groups : the number of clusters. By default the largest gap between eigenvalues sets it.
    The others are those of `DRORegressor`.

    Attributes
    ----------
    groups_ : the names of the coefficients in each group.
    groups_kept_ : the labels of the groups with a nonzero coefficient.
    """

    def __init__(
        self,
        groups: Groups = None,
        radius: Radius = "auto",
        *,
        loss: LossLike = "absolute",
        group_weights: Amounts | None = None,
        n_groups: int | None = None,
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
        return Wasserstein(self._group_norm(features, layout, sample_weight), target_cost=math.inf)


def without_link(loss: LossLike, owner: object) -> LossLike:
    """For an estimator that works with the residuals of a `DRORegressor` inside it."""
    if isinstance(registry().find(Loss, loss), LinkedLoss):
        raise ValueError(
            f"{type(owner).__name__} needs a loss of the residual, and loss={loss!r} has a link."
        )
    return loss
