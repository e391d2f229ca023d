"""The mean-CVaR portfolio."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_number
from wdro_fw.estimators.decisions.base import GRID_SIZE, DecisionEstimator, vector_of
from wdro_fw.estimators.decisions.constraints import check_functions, constraints_on, with_rows_of
from wdro_fw.estimators.decisions.groups import GroupLimits
from wdro_fw.estimators.decisions.items import Items
from wdro_fw.estimators.decisions.mean_cvar import MeanCVaR
from wdro_fw.estimators.decisions.prices import check_returns
from wdro_fw.estimators.decisions.trading import Trading
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.parameters import (
    AmbiguityLike,
    Amounts,
    Folds,
    SolverLike,
)
from wdro_fw.exceptions import InfeasibleError
from wdro_fw.modelling.confidence import Claims, ConfidenceSearch, Trial
from wdro_fw.modelling.cross_validation import cross_validate
from wdro_fw.modelling.decision import bounded_solutions
from wdro_fw.modelling.problem import Problem
from wdro_fw.norms.lp import Lp
from wdro_fw.radius.parameter import SearchedRadius, listed_radii
from wdro_fw.radius.search import Evaluation, Fold, RadiusSearch, with_a_fair_promise
from wdro_fw.radius.splits import Split, held_out_rows, splits_with_weight
from wdro_fw.reformulate.expressions.matrices import MatrixPieces
from wdro_fw.solvers.backends.simplex import VertexPath

CRASH_SHARE = 1e-4
# The ends of the grid, over the radius that gives equal weights. There, others tie with them.
GRID_ENDS = 1.1, 0.003
LIMITS = ("min_group_weight", "max_group_weight", "max_turnover", "constraints")
# From some radii and the training rows.
FoldWeights = Callable[[Array, IndexArray], tuple[Array, Array]]


@with_shared_text
class Portfolio(DecisionEstimator):
    """Weights that sum to one and minimise the worst mean loss + risk_aversion * CVaR.

    X has one column of returns per asset, as fractions: 0.01 is one percent. Prices are refused.

    Parameters
    ----------
    radius : float, "cv" or list of float, default="cv"
        The size of the ball, in the units of the returns. "cv" or a list chooses it on held-out
        rows. The folds leave out `previous_weights`, and with them the cost and the limit of
        trading.
    tail : float, default=0.2
        The share of worst outcomes whose mean loss is the CVaR.
    risk_aversion : float, default=10.0
        The weight of the CVaR beside the mean loss.
    min_weight : float, array-like, mapping or None, default=0.0
        The lower limit for all assets, or for each by position or name. Negative weights are short
        sales, and None is no limit.
    max_weight : float, array-like, mapping or None, default=1.0
        The upper limit, in the same forms.
    asset_groups : array-like or mapping, optional
        Each asset's group, such as its sector, or a list of its groups. By position or name.
    min_group_weight, max_group_weight : float or mapping, optional
        Limits on the total weight of every group, or a mapping from some of the groups to theirs.
    constraints : callable or list of them, optional
        Functions from the cvxpy vector of weights to constraints, such as `lambda w: w[0] >= w[1]`.
    previous_weights : float, array-like or mapping, optional
        What is held now, by position or name; 0 is all cash. By name, an asset that is left out is
        not held, and one that X lacks is sold.
    transaction_cost : float, array-like or mapping, default=0.0
        The fraction of each purchase or sale that is lost, for all assets or for each.
    max_turnover : float, optional
        A limit on the sum of all purchases and sales. Replacing everything takes 2.
    holding_period : float, default=1
        The number of rows for which the weights will be held, over which the cost is spread: about
        21 for daily returns and monthly trades.
    ambiguity : str or AmbiguitySet, optional
        By default the l1 Wasserstein ball, with no return below -1. If at most one return in 10,000
        is below that, as log returns can be, the lowest is the limit.
    $cv
    $confidence
    $decision_solver
    $n_threads
    $n_jobs

    Attributes
    ----------
    weights_ : ndarray of shape (n_assets,)
        The weights, in the order of the columns.
    weights_by_name_ : dict
        The weight of each column, after a fit on a table.
    turnover_ : float or None
        The sum of the trades, as a fraction of the wealth. None with no `previous_weights`.
    cost_ : float
        The cost of the trades, as a fraction of the wealth. 0 with no `previous_weights`.
    $fitted_radius
    solution_ : Solution
        The worst-case objective and its certificate.
    n_features_in_ : int
        The number of assets.

    Examples
    --------
    A larger radius spreads the wealth more evenly.

    >>> import numpy as np
    >>> from wdro_fw import Portfolio
    >>> returns = np.random.default_rng(0).normal(0.001, [0.01, 0.03], (250, 2))
    >>> Portfolio(radius=0).fit(returns).weights_.round(1)
    array([0.9, 0.1])
    >>> Portfolio(radius=0.05).fit(returns).weights_.round(1)
    array([0.5, 0.5])
    """

    def __init__(
        self,
        radius: SearchedRadius = "cv",
        *,
        tail: float = 0.2,
        risk_aversion: float = 10.0,
        min_weight: Amounts | None = 0.0,
        max_weight: Amounts | None = 1.0,
        asset_groups: Any = None,
        min_group_weight: Amounts | None = None,
        max_group_weight: Amounts | None = None,
        constraints: Any = None,
        previous_weights: Amounts | None = None,
        transaction_cost: Amounts = 0.0,
        max_turnover: float | None = None,
        holding_period: float = 1,
        ambiguity: AmbiguityLike | None = None,
        cv: Folds = 5,
        confidence: float | None = None,
        solver: SolverLike = "auto",
        tol: float = 1e-6,
        n_threads: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.tail = tail
        self.risk_aversion = risk_aversion
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.asset_groups = asset_groups
        self.min_group_weight = min_group_weight
        self.max_group_weight = max_group_weight
        self.constraints = constraints
        self.previous_weights = previous_weights
        self.transaction_cost = transaction_cost
        self.max_turnover = max_turnover
        self.holding_period = holding_period
        self.ambiguity = ambiguity
        self.cv = cv
        self.confidence = confidence
        self.solver = solver
        self.tol = tol
        self.n_threads = n_threads
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: None = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Find the weights.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_assets)
            The returns as fractions, with one row per observation.
        y : None
            A vector, such as a benchmark, is ignored. Several columns are refused.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        groups : array-like of shape (n_rows,), optional
            Each row's label, such as its site, for the splitter of `radius="cv"`.

        Returns
        -------
        self
            The fitted estimator.
        """
        try:
            return super().fit(X, y, sample_weight, groups=groups)
        except InfeasibleError as error:
            given = ", ".join(name for name in LIMITS if getattr(self, name) is not None)
            # The checks before the solve name their own cause.
            if not given or not str(error).startswith("The constraints"):
                raise
            raise InfeasibleError(
                f"No weights that sum to one meet all of min_weight, max_weight, {given}."
            ) from error

    def _check_no_target(self, y: Any) -> None:
        if np.shape(y)[1:] not in [(), (1,)]:
            raise ValueError(
                "Portfolio takes no y and uses no features: pass the returns of the assets as X."
            )

    def _check_amounts(self, samples: Array, names: list[Any] | None) -> None:
        check_returns(samples, names)

    def _default_ambiguity(self, samples: Array) -> Any:
        # Many returns below -1 are percentages, which the support then refuses.
        lowest = float(samples.min())
        is_crash = lowest < -1 and np.count_nonzero(samples < -1) <= CRASH_SHARE * samples.size
        return Wasserstein("l1", support=Box(lower=lowest if is_crash else -1))

    def _criterion(self) -> MeanCVaR:
        tail = check_number("tail", self.tail, 0, 1, "(]")
        return MeanCVaR(tail, check_number("risk_aversion", self.risk_aversion))

    def _share_per_row(self) -> float:
        return 1 / check_number("holding_period", self.holding_period, closed="()")

    def _limits(self, items: Items) -> list[Array]:
        low, high = _or_else(self.min_weight, -np.inf), _or_else(self.max_weight, np.inf)
        return [items.each("min_weight", low, True), items.each("max_weight", high, True)]

    def _trading(self, items: Items) -> Trading | None:
        return Trading.of(items, self.previous_weights, self.transaction_cost, self.max_turnover)

    def _model(self, items: Items, trades: bool = True) -> MatrixPieces:
        """The variables are the weights, the CVaR's threshold, and any purchases."""
        criterion, (low, high) = self._criterion(), self._limits(items)
        if (low > high).any() or low.sum() > 1 + 1e-12 or high.sum() < 1 - 1e-12:
            raise InfeasibleError("No weights between min_weight and max_weight sum to one.")
        builder, cost = Builder(), Affine.of_numbers(0)
        weights, threshold = builder.variables(low.size), builder.variables(1) * items.sizes.mean()
        builder.require(weights.total() + -1.0, Cone.ZERO)
        builder.require((weights + -low)[np.flatnonzero(low > -np.inf)])
        builder.require((weights * -1.0 + high)[np.flatnonzero(high < np.inf)])
        by_group = self.asset_groups, self.min_group_weight, self.max_group_weight
        GroupLimits.of(items, *by_group).add_to(builder, weights, low, high)
        if trades and (trading := self._trading(items)):
            trading.check_reach(low, high)
            cost = trading.add_to(builder, weights)
        return criterion.pieces(weights, threshold, cost * self._share_per_row(), builder.program())

    def _fitted_model(self) -> MatrixPieces:
        builder, sizes = Builder(), self.items_.sizes
        weights, threshold = builder.variables(sizes.size), builder.variables(1) * sizes.mean()
        cost = Affine.of_numbers(self.cost_ * self._share_per_row())
        return self._criterion().pieces(weights, threshold, cost, builder.program())

    def _constrained(self, task: DecisionTask) -> DecisionTask:
        """Stated in cvxpy, so that the judge checks them as the user wrote them."""
        if not (functions := check_functions(self.constraints)):
            return task
        assert isinstance(task.loss, MatrixPieces)
        task = task.loss.in_cvxpy(task)
        own = constraints_on(task.variables[0][: task.samples.shape[1]], functions)
        return replace(task, constraints=(*task.constraints, *own))

    def _search(self, samples: Array, weight: Array, items: Items, groups: Any) -> RadiusSearch:
        """The previous weights have seen the held-out rows, so the folds know nothing of them."""
        loss = self._model(items, trades=False)
        problem, path = self._problem(DecisionTask(loss, samples, weight), items), None
        listed = listed_radii(self.radius)
        radii = self._radii(problem, samples, weight) if listed is None else listed
        if type(problem.ambiguity) is Wasserstein and self.solver in ("auto", "native"):
            assert isinstance(problem.task, DecisionTask)
            form = problem.ambiguity.decision_form(problem.task, radii[0])
            assert isinstance(form, DecisionRisk)
            if functions := check_functions(self.constraints):
                loss = with_rows_of(functions, loss, samples.shape[1])
            path = VertexPath.of(loss, form, self._criterion().tail)
        solve = partial(self._fold_weights, path, samples, weight, items)
        splits, criterion = splits_with_weight(self.cv, weight, groups), self._criterion()
        if self.confidence is None:
            fold_of = partial(_fold, solve, criterion, samples, weight)
            return with_a_fair_promise(cross_validate(fold_of, radii, splits, self.n_jobs)[0])
        trial_of = partial(_trial, solve, criterion, samples, weight)
        claims = Claims(tails=[criterion.tail] if criterion.aversion else [])
        rows = held_out_rows(weight, splits, self.cv, groups)
        search = ConfidenceSearch(
            trial_of, claims, self.confidence, weight, splits, rows, self.n_jobs
        )
        return search.run(radii, listed is None, problem.ambiguity.largest_radius)

    def _radii(self, problem: Problem, samples: Array, weight: Array) -> Array:
        ball = problem.ambiguity
        if isinstance(ball, Wasserstein) and ball.norm == Lp(1):
            order = 1 if ball.order == "auto" else float(ball.order)
            top = self._criterion().equalising_radius(samples, weight, order)
            # It is rounding if the assets are all alike.
            if top > 1e-9 * max(samples.max(), -samples.min()):
                return np.append(top * np.geomspace(*GRID_ENDS, GRID_SIZE - 1), 0)
        return problem.radii(GRID_SIZE)

    def _fold_weights(
        self,
        path: VertexPath | None,
        samples: Array,
        weight: Array,
        items: Items,
        radii: Array,
        train: IndexArray,
    ) -> tuple[Array, Array]:
        """The weights at each radius, and their objectives, or NaN if there is no optimum."""
        rows, shares, count = samples[train], weight[train] / weight[train].sum(), samples.shape[1]
        found, objectives = np.zeros((radii.size, count)), np.full(radii.size, np.nan)
        if path:
            found, objectives = path.solve(rows, shares, radii)
        if (is_left := np.isnan(objectives)).any():
            task = DecisionTask(self._model(items, trades=False), rows, shares)
            problem = self._problem(self._constrained(task), items)
            path_of = partial(problem.path, solver=self.solver, tol=self.tol)
            solutions = bounded_solutions(lambda some: path_of(some).solutions, radii[is_left])
            for k, solution in zip(np.flatnonzero(is_left), solutions, strict=True):
                if solution:
                    found[k, :count], objectives[k] = (
                        vector_of(problem, solution)[:count],
                        solution.objective,
                    )
        return np.nan_to_num(found[:, :count]), objectives

    def _publish(self, decision: Array) -> Array:
        count, trading = self.items_.sizes.size, self._trading(self.items_)
        weights = trading.without_dust(decision[:count]) if trading else decision[:count]
        self.weights_ = np.clip(weights, *self._limits(self.items_))
        self.turnover_ = trading.turnover(self.weights_) if trading else None
        self.cost_ = trading.cost(self.weights_) if trading else 0.0
        return decision[: count + 1]

    @property
    def weights_by_name_(self) -> dict[Any, float]:
        """The weight of each column, after a fit on a table."""
        check_is_fitted(self)
        if self.items_.names is None:
            raise AttributeError("weights_by_name_ needs a fit on a table. Use weights_.")
        return dict(zip(self.items_.names, self.weights_.tolist(), strict=True))

    def predict(self, X: Any) -> Array:
        """Compute the portfolio's return in each row.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_assets)
            The returns of the assets. A table's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            The return, less `cost_ / holding_period`.
        """
        return self._samples(X) @ self.weights_ - self.cost_ * self._share_per_row()

    def score(self, X: Any, y: None = None) -> float:
        """Rate the portfolio on these returns. Higher is better.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_assets)
            The returns of the assets.
        y : None
            A vector, such as a benchmark, is ignored. Several columns are refused.

        Returns
        -------
        float
            Minus `(mean loss + risk_aversion * CVaR)`, where the loss is minus `predict`.
        """
        self._check_no_target(y)
        losses = -self.predict(X)
        return -float(
            self._criterion().value(losses[None], np.full(losses.size, 1 / losses.size))[0]
        )


def _fold(
    solve: FoldWeights,
    criterion: MeanCVaR,
    samples: Array,
    weight: Array,
    radii: Array,
    split: Split,
) -> Fold:
    (train, test), (found, objectives) = split, solve(radii, split[0])
    losses, shares = -found @ samples.T, [weight[rows] / weight[rows].sum() for rows in split]
    values = criterion.held_out(losses[:, test], shares[1], losses[:, train], shares[0])
    pairs = zip(objectives.tolist(), values.tolist(), strict=True)
    return [
        None if np.isnan(own) else (_promising(own), Evaluation(loss, [], []))
        for own, loss in pairs
    ]


def _trial(
    solve: FoldWeights,
    criterion: MeanCVaR,
    samples: Array,
    weight: Array,
    radius: float,
    split: Split,
) -> Trial | None:
    found, (objective,) = solve(np.array([radius]), split[0])
    by_row = criterion.by_row((losses := -found @ samples.T)[:, split[1]], losses, weight)
    return None if np.isnan(objective) else Trial(_promising(float(objective)), by_row)


def _promising(objective: float) -> Solution:
    return Solution(None, None, objective, None, "uncertified", 0)


def _or_else(limits: Any, default: float) -> Any:
    """None is no limit, also for one asset."""
    if isinstance(limits, dict):
        return {name: _or_else(limit, default) for name, limit in limits.items()}
    if isinstance(limits, list | tuple):
        return [_or_else(limit, default) for limit in limits]
    return default if limits is None else limits
