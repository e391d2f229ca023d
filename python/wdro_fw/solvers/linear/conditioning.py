"""Whether the columns are far enough from collinear for the compiled certificate to hold.

That certificate takes an entry of the gradient for zero once it is within 1e-11 of its terms. The
bound is then off by 1e-11 times the distance to the optimal coefficients, which is harmless unless
they can be huge: where the penalty is weak, and some combination of those columns nearly vanishes
on most rows. docs/solver.md derives the test.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpstrf

from wdro_fw._native import core
from wdro_fw.contracts.forms import Form, PenalisedForm, RegularisedRisk, ShiftedRisk, pooled
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import spread_rows
from wdro_fw.data.matrix import as_dense, view_rows
from wdro_fw.norms.lp import Lp
from wdro_fw.solvers.linear.constraints import LinearConstraints

EPSILON = float(np.finfo(float).eps)
# A standardised combination of at least this size has coefficients of at most its inverse, so the
# leftover gradient costs on the order of 1e-7 of the objective.
RESOLUTION = 1e-4
# Likewise if a constraint's standardised entries differ by no more than this.
LEVERAGE = 1 / RESOLUTION
# A combination that is within this many roundings of its terms, on every row, is taken as zero.
ROUNDINGS = 8
# The test factorises a matrix of this order, as the solver's own Newton steps do.
MOST_TESTED_COLUMNS = 6000
# A row is far out from this many typical deviations on.
FAR = 10


def penalty_strength(form: PenalisedForm, spread: Array | None = None) -> Array:
    """What one deviation of each column's effect costs at least, relative to the loss's slope.

    It is infinite for a column that is constant or left out, since that has no effect. `spread`
    replaces the columns' deviations.
    """
    task, data, penalty = form.task, form.task.data, form.penalty
    factoring = penalty.norm.factoring(penalty.size)
    cost = np.zeros(factoring.source.size)
    if form.weight > 0 and factoring.penalised.size:
        prices = factoring.base.unit_costs(factoring.penalised.size)
        cost[factoring.penalised] = factoring.multiplier / prices
    least = np.full(penalty.size, np.inf)
    np.minimum.at(least, factoring.source, cost)

    is_per_slope = math.isfinite(task.loss.lipschitz) and not isinstance(form, ShiftedRisk)
    radius = form.weight / task.loss.lipschitz if is_per_slope else form.weight
    spread = data.spread(task.fit_intercept) if spread is None else spread
    least = least[: data.n_features]
    strength, has_effect = np.full(data.n_features, np.inf), (spread > 0) & np.isfinite(least)
    per_unit = radius * data.target_scale * penalty.scale[has_effect] * least[has_effect]
    strength[has_effect] = per_unit / spread[has_effect]
    return strength


def bulk_weights(task: Task, columns: IndexArray) -> Array:
    """The rows' weights, shrunk for rows that lie far out in these columns."""
    data = task.data
    chosen = np.flatnonzero(data.weight)
    chosen = chosen[spread_rows(0, chosen.size, min(2000, 2e6 / columns.size) / chosen.size)]
    center, factor = np.zeros((2, data.n_features))
    spread = data.spread(task.fit_intercept)
    for j, values in zip(columns, as_dense(data.X[chosen][:, columns]).T, strict=True):
        # Among distinct values, a code for "missing" counts once however many rows have it.
        distinct = np.unique(values)
        if task.fit_intercept and distinct.size > 1:
            closest = np.diff(distinct).argmin() if distinct.size < 5 else distinct.size // 2
            center[j] = distinct[closest]
        deviations = np.sort(np.abs(distinct - center[j])[distinct != center[j]])
        if (
            deviations.size
            and FAR * (typical := deviations[deviations.size // 4]) < spread[j] / FAR
        ):
            factor[j] = max(FAR * typical, 1e-50 * spread[j]) ** -2
    if not factor.any():
        return data.weight
    weight = data.weight / np.maximum(data.rows.multiply_squares(center, factor, data.n_threads), 1)
    return np.asarray(weight / weight.sum())


def felt_weights(task: Task, columns: IndexArray) -> Array:
    """The weights of the rows on which the columns must be distinct.

    A loss of labels is flat on one side. A far row there sets a column's deviation, yet has no say
    in the fit.
    """
    return bulk_weights(task, columns) if task.target.has_labels else task.data.weight


def unpenalised(form: Form) -> PenalisedForm:
    assert isinstance(form.task, Task)
    return RegularisedRisk(form.task, Penalty(Lp(2), np.ones(form.task.data.n_features)), 0.0)


def is_ill_conditioned(form: Form) -> bool:
    """The test for any form of a prediction. Only a plain penalty counts towards passing it."""
    form = pooled(form)
    return not is_resolved(form if isinstance(form, PenalisedForm) else unpenalised(form))


def _solver_spread(task: Task) -> Array:
    """The compiled solver lends a constant column the largest deviation."""
    spread = task.data.spread(task.fit_intercept)
    return np.where(spread > 0, spread, spread.max() or 1)


def _levers(task: Task, constraints: LinearConstraints | None) -> IndexArray:
    """The features in constraints by which a huge move of one can buy a modest move of another."""
    if constraints is None:
        return np.zeros(0, np.intp)
    rows, is_uneven = constraints.program.rows, constraints.spans(_solver_spread(task)) > LEVERAGE
    return np.unique(rows.cols[is_uneven[rows.rows]] % constraints.n_features)


def has_weak_levers(
    form: PenalisedForm, constraints: LinearConstraints | None, least_strength: float
) -> bool:
    """Whether such a move may cost nothing: on a constant column, or in all classes alike."""
    task = form.task
    if (levers := _levers(task, constraints)).size == 0:
        return False
    is_weak = penalty_strength(form, _solver_spread(task)) < least_strength
    is_constant = task.data.spread(task.fit_intercept) == 0
    return task.target.scores_each_class or bool((is_weak & is_constant)[levers].any())


def is_resolved(form: PenalisedForm, constraints: LinearConstraints | None = None) -> bool:
    """Whether each combination of weakly penalised columns is either sizeable or exactly zero.

    One that is zero changes no prediction, but it may work a constraint's lever.
    """
    if has_weak_levers(form, constraints, RESOLUTION):
        return False
    may_vanish = _levers(form.task, constraints).size == 0
    strength, data = penalty_strength(form), form.task.data.subsample
    if strength.min() >= RESOLUTION:
        return True
    columns = np.flatnonzero(strength < 100 * RESOLUTION)
    if may_vanish and columns.size > MOST_TESTED_COLUMNS and sparse.issparse(data.X):
        # Indicators are sums of whole numbers, which vanish exactly or not at all.
        X = sparse.csc_array(data.X)[:, columns]
        differs = X.data != np.repeat(X.max(axis=0).toarray().ravel(), np.diff(X.indptr))
        columns = columns[np.unique(X.tocoo().col[differs])]
    if not 0 < columns.size <= MOST_TESTED_COLUMNS:
        return columns.size == 0
    block = _Block.of(form.task.subsample, columns, strength[columns])
    # Fewer rows only make combinations smaller, so passing on some is passing on all.
    share = max(1000, 20 * columns.size) / data.n_rows
    some = [block.weight * spread_rows(0, data.n_rows, share)] if share < 0.5 else []
    return any(block.is_resolved_on(weight, may_vanish) for weight in [*some, block.weight])


@dataclass(frozen=True)
class _Block:
    """The columns under test, within a view `rows` that may have others. `scale` standardises."""

    rows: core.Rows
    columns: IndexArray
    center: Array
    scale: Array
    weight: Array
    strength: Array
    n_threads: int

    @classmethod
    def of(cls, task: Task, columns: IndexArray, strength: Array) -> "_Block":
        data, weight = task.data, felt_weights(task, columns)
        rows, center = data.rows, data.mean * task.fit_intercept
        scale = 1 / data.spread(task.fit_intercept)[columns]
        if data.n_features > max(2 * columns.size, 100):
            rows, center = view_rows(data.X[:, columns]), center[columns]
            columns = np.arange(columns.size)
        if weight is not data.weight and task.fit_intercept:
            center = rows.moments(weight, data.n_threads)[0]
        return cls(rows, columns, center, scale, weight, strength, data.n_threads)

    def is_resolved_on(self, weight: Array, may_vanish: bool) -> bool:
        scatter = self.rows.scatter_matrix(self.center, weight, self.n_threads)
        gram = scatter[np.ix_(self.columns, self.columns)] * np.outer(self.scale, self.scale)
        matrix = gram + np.diag(self.strength**2)
        if matrix.diagonal().max() <= RESOLUTION**2:
            return False
        # Pivoted Cholesky stops where every column that is left is nearly one of those before.
        factor, order, rank, _ = dpstrf(matrix, RESOLUTION**2, lower=True)
        if rank == len(matrix) or not may_vanish:
            return bool(rank == len(matrix))
        basis, rest = order[:rank] - 1, order[rank:] - 1
        basis_factor = factor[:rank, :rank], True

        # All of those vanish if a generic combination does. It is refined on the rows, because the
        # Gram matrix has only half their digits.
        combination = np.zeros(len(matrix))
        combination[rest] = np.random.default_rng(0).uniform(1, 2, rest.size)
        overlap, last = gram @ combination, 1e-3
        while True:
            combination[basis] -= cho_solve(basis_factor, overlap[basis])
            coef = np.zeros(self.center.size)
            coef[self.columns] = combination * self.scale
            values = self.rows.multiply(self.center, coef, self.n_threads)
            if self.center.any():  # the means have rounding errors, which the intercept absorbs
                values -= np.einsum("i,i", self.weight, values)
            sizes = np.abs(values) * (self.weight > 0)
            if self._is_rounding(sizes, coef):
                return True
            if not sizes.max() < last / 10:
                return False
            last = sizes.max()
            overlap = self.rows.multiply_transposed(self.center, weight * values, self.n_threads)
            overlap = overlap[self.columns] * self.scale

    def _is_rounding(self, sizes: Array, coef: Array) -> bool:
        """Whether each row's sum is within the rounding of its terms."""
        terms = np.abs(coef) @ np.abs(self.center)
        if sizes.max() <= ROUNDINGS * EPSILON * terms:
            return True
        own = np.sqrt(self.rows.multiply_squares(0 * coef, coef**2, self.n_threads))
        return bool(
            (
                sizes <= ROUNDINGS * EPSILON * (terms + own + np.einsum("i,i", self.weight, own))
            ).all()
        )
