"""A linear model as cvxpy expressions, in units that keep a conic solver accurate."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import singledispatch
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from wdro_fw.contracts.forms import (
    ConicProgram,
    Form,
    LabelFlipRisk,
    PenalisedForm,
    RegularisedRisk,
    ReweightedRisk,
    RootRisk,
    ShiftedRisk,
    StagedProgram,
    Statement,
    WorstGroupRisk,
)
from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.contracts.task import Penalty, Task, link_scales
from wdro_fw.data.arrays import Array
from wdro_fw.losses.piecewise import PiecewiseLoss
from wdro_fw.reformulate.expressions.admission import check_constraints


class LinearModel:
    """Residuals are measured in `unit`, and the objective in `objective_unit`."""

    def __init__(self, form: Form) -> None:
        assert isinstance(form.task, Task)
        self.task = task = form.task
        data, loss = task.data, task.loss
        is_sparse, is_regression = sparse.issparse(data.X), task.target.has_residuals
        self.center = data.mean * (task.fit_intercept and not is_sparse)
        self.target_center = float(np.median(data.y)) if task.fit_intercept and is_regression else 0
        self.unit = self.objective_unit = 1.0
        if isinstance(loss, LinkedLoss):
            score, self.unit, slope = link_scales(task)
            self.target_center, self.objective_unit = score * task.fit_intercept, self.unit * slope
        if isinstance(loss, PiecewiseLoss) and is_regression:
            self.unit = data.mean_of(abs(data.y - self.target_center)) / data.target_scale or 1.0
            self.objective_unit = (
                float(loss.value(np.array([-1, 1]) * self.unit).max()) or self.unit
            )

        # A variable of size one moves neither the predictions nor the penalty by more than one.
        size = data.spread(task.fit_intercept and not is_sparse)
        if isinstance(form, PenalisedForm):
            size = np.maximum(size, form.weight * data.feature_scale)
            size[form.penalty.norm.left_out(form.penalty.size)[: size.size]] = np.inf
        size[size == 0] = 1
        self.prediction_unit = self.unit * data.target_scale
        self.coef_unit = self.prediction_unit / size
        n_outputs = int(data.y.max()) + 1 if task.target.scores_each_class else 1
        self.variables = [cp.Variable(data.n_features) for _ in range(n_outputs)]
        self.offsets = (
            cp.Variable(n_outputs) if task.fit_intercept else cp.Constant(np.zeros(n_outputs))
        )
        self.coefs = [cp.multiply(self.coef_unit, variable) for variable in self.variables]

        # A constant column holds at most rounding errors. The intercept makes up for its mean.
        is_constant = data.spread(task.fit_intercept) == 0
        self.center[is_constant] = data.mean[is_constant]
        factor = np.where(is_constant, 0, 1 / size)
        Z = data.X @ sparse.diags_array(factor) if is_sparse else (data.X - self.center) * factor
        scores = [Z @ variable + self.offsets[k] for k, variable in enumerate(self.variables)]
        if is_regression:
            self.argument = (data.y - self.target_center) / self.prediction_unit - scores[0]
        elif isinstance(loss, LinkedLoss):
            self.argument = self.target_center / self.unit + scores[0]
        elif task.target.is_signed:
            self.argument = cp.multiply(data.y, scores[0])
        else:
            own = sum(cp.multiply(data.y == k, score) for k, score in enumerate(scores))
            self.argument = cp.vstack([score - own for score in scores]).T

    def loss_of(self, argument: Any) -> Any:
        if isinstance(self.task.loss, PiecewiseLoss):
            return self.task.loss.scaled_cvxpy(argument, self.unit, self.objective_unit)
        if isinstance(self.task.loss, LinkedLoss):
            losses = self.task.loss.to_cvxpy(self.task.data.y, self.unit * argument)
            return losses / self.objective_unit
        return self.task.loss.to_cvxpy(argument)

    def losses(self) -> Any:
        return self.loss_of(self.argument)

    def penalised_vectors(self, penalty: Penalty, factor: float) -> list[Any]:
        """`penalty.vector` times `factor`, for the coefficients or for each pair of classes."""
        differences = [one - other for one, other in combinations(self.coefs, 2)]
        vectors = [cp.multiply(-factor * penalty.scale, coef) for coef in differences or self.coefs]
        if penalty.fixed:
            vectors = [cp.hstack([vector, factor * penalty.fixed]) for vector in vectors]
        return vectors

    def penalty(self, penalty: Penalty, weight: float) -> Any:
        if weight == 0:
            return cp.Constant(0)
        vectors = self.penalised_vectors(penalty, weight / self.objective_unit)
        return cp.max(cp.hstack([penalty.norm.dual_to_cvxpy(vector) for vector in vectors]))

    def constraints(self) -> list[Any]:
        coef = cp.vstack(self.coefs) if len(self.coefs) > 1 else self.coefs[0]
        made = [make(coef) for make in self.task.constraints]
        flat = [c for item in made for c in (item if isinstance(item, list | tuple) else [item])]
        return check_constraints(flat)

    def fitted(self) -> tuple[Array, Array | float]:
        coef = np.array([self.coef_unit * variable.value for variable in self.variables])
        intercept = (
            self.target_center + self.prediction_unit * self.offsets.value - coef @ self.center
        )
        if len(coef) == 1:
            return coef[0], float(intercept[0])
        if not self.task.constraints:
            coef -= coef.mean(axis=0)
        return coef, intercept - intercept.mean()


@dataclass(frozen=True)
class _InUserUnits:
    model: LinearModel
    unit: float

    def losses(self) -> Any:
        return self.unit * self.model.losses()

    def penalty(self, penalty: Penalty, weight: float) -> Any:
        return self.unit * self.model.penalty(penalty, weight)


def stages_of(form: Form) -> Sequence[Callable[[Any, Any], Statement]]:
    if isinstance(form, StagedProgram):
        return form.stages

    def state(model: LinearModel, level: Any) -> Statement:
        return Statement(*program(form, model, level), model.objective_unit * model.task.loss_unit)

    return [state]


Program = tuple[Any, list[Any]]


@singledispatch
def program(form: Form, model: LinearModel, level: Any) -> Program:
    """A form's objective, with `level` in place of its own, and the constraints that define it."""
    raise NotImplementedError


def _penalty(form: PenalisedForm, model: LinearModel, level: Any, in_residuals: bool) -> Any:
    # The form's own weight goes inside the norm, which keeps that cone's entries near one.
    factor = model.objective_unit / model.unit if in_residuals else 1
    return level / (form.weight or 1) * model.penalty(form.penalty, form.weight * factor)


@program.register
def _(form: ConicProgram, model: LinearModel, level: Any) -> Program:
    # The objective may be any convex function, so `build` must see the true sizes.
    in_user_units = _InUserUnits(model, model.objective_unit * model.task.loss_unit)
    return form.build(in_user_units) / in_user_units.unit, []


@program.register
def _(form: ReweightedRisk, model: LinearModel, level: Any) -> Program:
    losses, weight = model.losses(), form.task.data.weight
    assert not isinstance(form.divergence, str)  # those have a dual in numbers
    return form.divergence.worst_mean_to_cvxpy(losses, weight, form.radius), []


@program.register
def _(form: RegularisedRisk, model: LinearModel, level: Any) -> Program:
    return form.task.data.weight @ model.losses() + _penalty(form, model, level, False), []


@program.register
def _(form: RootRisk, model: LinearModel, level: Any) -> Program:
    size = cp.norm2(cp.multiply(np.sqrt(form.task.data.weight), model.argument))
    return size + _penalty(form, model, level, True), []


@program.register
def _(form: ShiftedRisk, model: LinearModel, level: Any) -> Program:
    shift = cp.Variable()
    worse = cp.maximum(model.loss_of(model.argument - shift), model.loss_of(model.argument + shift))
    return form.task.data.weight @ worse, [_penalty(form, model, level, True) <= shift]


@program.register
def _(form: LabelFlipRisk, model: LinearModel, level: Any) -> Program:
    bound = cp.Variable()
    worse = cp.maximum(model.losses(), model.loss_of(-model.argument) - form.flip_price * bound)
    return level * bound + form.task.data.weight @ worse, [model.penalty(form.penalty, 1) <= bound]


@program.register
def _(form: WorstGroupRisk, model: LinearModel, level: Any) -> Program:
    """The multipliers of the first constraint are the worst mixture."""
    top, values, limits = cp.Variable(), [], []
    for rows, part in form.parts():
        own = copy(model)
        own.task, own.argument = part.task, model.argument[rows]
        value, constraints = program(part, own, getattr(part, "level", 0))
        values.append(value)
        limits += constraints
    return top, [cp.hstack(values) <= top, *limits]
