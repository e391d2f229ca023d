"""A linear model as cvxpy expressions, in units that keep a conic solver accurate."""

from functools import singledispatch
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from wdro_fw._checks import Array
from wdro_fw.contracts.forms import (
    ConicProgram,
    Form,
    LabelFlipRisk,
    PenalisedForm,
    RegularisedRisk,
    RootRisk,
    ShiftedRisk,
)
from wdro_fw.contracts.task import Penalty
from wdro_fw.losses.piecewise import PiecewiseLoss


class LinearModel:
    """Residuals are measured in `unit`, and the objective in `objective_unit`."""

    def __init__(self, form: Form) -> None:
        self.task = task = form.task
        data, loss = task.data, task.loss
        is_sparse, is_regression = sparse.issparse(data.X), loss.kind == "residual"
        self.center = data.mean * (task.fit_intercept and not is_sparse)
        self.target_center = float(np.median(data.y)) if task.fit_intercept and is_regression else 0
        self.unit = self.objective_unit = 1.0
        if isinstance(loss, PiecewiseLoss) and is_regression:
            self.unit = data.mean_of(abs(data.y - self.target_center)) / data.target_scale or 1.0
            self.objective_unit = (
                float(loss.value(np.array([-1, 1]) * self.unit).max()) or self.unit
            )

        # A variable of size one moves neither the predictions nor the penalty by more than one.
        size = data.spread(task.fit_intercept and not is_sparse)
        if isinstance(form, PenalisedForm):
            size = np.maximum(size, form.weight * data.feature_scale)
        size[size == 0] = 1
        self.prediction_unit = self.unit * data.target_scale
        self.coef_unit = self.prediction_unit / size
        n_outputs = int(data.y.max()) + 1 if loss.kind == "multiclass" else 1
        self.variables = [cp.Variable(data.n_features) for _ in range(n_outputs)]
        self.offsets = (
            cp.Variable(n_outputs) if task.fit_intercept else cp.Constant(np.zeros(n_outputs))
        )
        self.coefs = [cp.multiply(self.coef_unit, variable) for variable in self.variables]

        Z = data.X @ sparse.diags_array(1 / size) if is_sparse else (data.X - self.center) / size
        scores = [Z @ variable + self.offsets[k] for k, variable in enumerate(self.variables)]
        if is_regression:
            self.argument = (data.y - self.target_center) / self.prediction_unit - scores[0]
        elif loss.kind == "margin":
            self.argument = cp.multiply(data.y, scores[0])
        else:
            own = sum(cp.multiply(data.y == k, score) for k, score in enumerate(scores))
            self.argument = cp.vstack([score - own for score in scores]).T

    def loss_of(self, argument: Any) -> Any:
        if isinstance(self.task.loss, PiecewiseLoss):
            return self.task.loss.scaled_cvxpy(argument, self.unit, self.objective_unit)
        return self.task.loss.to_cvxpy(argument)

    def losses(self) -> Any:
        return self.loss_of(self.argument)

    def penalty(self, penalty: Penalty, weight: float) -> Any:
        if weight == 0:
            return cp.Constant(0)
        factor, coefs = weight / self.objective_unit, self.coefs
        differences = [coefs[j] - coefs[k] for j in range(len(coefs)) for k in range(j)]
        vectors = [cp.multiply(-factor * penalty.scale, coef) for coef in differences or coefs]
        if penalty.fixed:
            vectors = [cp.hstack([vector, factor * penalty.fixed]) for vector in vectors]
        return cp.max(cp.hstack([penalty.norm.dual_to_cvxpy(vector) for vector in vectors]))

    def constraints(self) -> list[Any]:
        coef = cp.vstack(self.coefs) if len(self.coefs) > 1 else self.coefs[0]
        made = [make(coef) for make in self.task.constraints]
        flat = [c for item in made for c in (item if isinstance(item, list | tuple) else [item])]
        for constraint in flat:
            if not isinstance(constraint, cp.Constraint) or not constraint.is_dcp():
                raise ValueError(
                    "Each of constraints must return convex cvxpy constraints, by the DCP rules; "
                    f"got {constraint}."
                )
        return flat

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


@singledispatch
def program(form: Form, model: LinearModel) -> tuple[Any, list[Any]]:
    """The objective of a form, and the constraints that define it."""
    raise NotImplementedError


@program.register
def _(form: ConicProgram, model: LinearModel) -> tuple[Any, list[Any]]:
    return form.build(model), []


@program.register
def _(form: RegularisedRisk, model: LinearModel) -> tuple[Any, list[Any]]:
    return form.task.data.weight @ model.losses() + model.penalty(form.penalty, form.weight), []


@program.register
def _(form: RootRisk, model: LinearModel) -> tuple[Any, list[Any]]:
    size = cp.norm2(cp.multiply(np.sqrt(form.task.data.weight), model.argument))
    return size + model.penalty(form.penalty, form.weight * model.objective_unit / model.unit), []


@program.register
def _(form: ShiftedRisk, model: LinearModel) -> tuple[Any, list[Any]]:
    shift = cp.Variable()
    worse = cp.maximum(model.loss_of(model.argument - shift), model.loss_of(model.argument + shift))
    reach = model.penalty(form.penalty, form.weight * model.objective_unit / model.unit)
    return form.task.data.weight @ worse, [reach <= shift]


@program.register
def _(form: LabelFlipRisk, model: LinearModel) -> tuple[Any, list[Any]]:
    bound = cp.Variable()
    worse = cp.maximum(model.losses(), model.loss_of(-model.argument) - form.flip_price * bound)
    objective = form.weight * bound + form.task.data.weight @ worse
    return objective, [model.penalty(form.penalty, 1) <= bound]
