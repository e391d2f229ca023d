"""Hands forms to the compiled solver."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wdro_fw._checks import Array, IndexArray
from wdro_fw._native import core
from wdro_fw.contracts.forms import (
    Form,
    LabelFlipRisk,
    PenalisedForm,
    RegularisedRisk,
    ReweightedRisk,
    RootRisk,
    ShiftedRisk,
)
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.norm import Factoring, Norm
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Penalty
from wdro_fw.norms.lp import Lp
from wdro_fw.partitioned.dataset import PartitionedDataset
from wdro_fw.solvers.callbacks import loss_kernel, norm_kernel
from wdro_fw.solvers.remote import ask_partitions

OBJECTIVES = {
    RegularisedRisk: "mean",
    RootRisk: "root_mean",
    LabelFlipRisk: "label_flip",
    ShiftedRisk: "worst_shift",
}

# The solver writes out a plugin norm's Jacobian, which has this many rows and columns at most.
MOST_PLUGIN_NORM_FEATURES = 6000


class NativeSolver(Solver):
    """A semismooth Newton augmented Lagrangian method in C++, which certifies its answer."""

    priority = 100
    certifies = True

    def refusal(self, form: Form) -> str | None:
        if isinstance(form, ReweightedRisk):
            if isinstance(form.task.data, PartitionedDataset):
                return "it takes no divergence ball on a Dask collection"
            if form.task.loss.kind == "multiclass":
                return "it takes no divergence ball with the multiclass loss"
            form = _unpenalised(form)
        if type(form) not in OBJECTIVES:
            return f"it has no kernel for a {type(form).__name__}"
        assert isinstance(form, PenalisedForm)
        factoring = form.penalty.norm.factoring(form.penalty.size)
        loss, norm = form.task.loss, factoring.base
        if form.task.constraints:
            return "it takes no constraints"
        if loss.kind == "multiclass" and factoring.source.size > form.penalty.size:
            # Each pair of classes may share out a column differently; the kernel shares it once.
            return "it takes no overlapping groups with the multiclass loss"
        methods = ["kernel"] if loss.kind == "multiclass" else ["kernel", "derivative", "prox"]
        if not any(map(loss.provides, methods)):
            return f"the loss {type(loss).__name__} has neither derivative nor prox"
        if not norm.provides("project"):
            return f"the norm {type(norm).__name__} has no project method"
        if not norm.provides("kernel") and form.penalty.size > MOST_PLUGIN_NORM_FEATURES:
            return f"a norm written in Python may have at most {MOST_PLUGIN_NORM_FEATURES} features"
        return None

    def solve(self, form: Form, settings: Settings) -> Solution:
        return self.solve_path([form], settings)[0]

    def solve_path(self, forms: Sequence[Any], settings: Settings) -> list[Solution]:
        balls = [form.ball if isinstance(form, ReweightedRisk) else None for form in forms]
        forms = [
            _unpenalised(form) if ball else form for form, ball in zip(forms, balls, strict=True)
        ]
        task, penalty = forms[0].task, forms[0].penalty
        data, factoring = task.data, penalty.norm.factoring(penalty.size)
        features = factoring.source[factoring.source < data.n_features]
        is_root, remote = isinstance(forms[0], RootRisk), None
        if is_root and isinstance(data, PartitionedDataset):
            data = data.with_the_same_squares()
        describe = partial(
            _compiled_data,
            task.loss.kind,
            mean=data.mean,
            variance=data.variance,
            features=features.tolist(),
            intercept=task.fit_intercept,
            target_scale=data.target_scale,
        )
        programs = [_program(*pair, factoring, features) for pair in zip(forms, balls, strict=True)]
        if isinstance(data, PartitionedDataset):
            remote = ask_partitions(data, describe, programs)
        results = core.solve(
            data=describe(data.rows, data.y, data.weight),
            programs=[make() for make in programs],
            remote=remote,
            check_minimiser=[_may_lack_minimiser(form, factoring) for form in forms],
            # Squaring the root doubles its relative gap.
            tolerance=settings.tol * (0.49 if is_root else 0.99),
            step_limit=settings.max_iter,
            threads=data.n_threads,
            report=settings.report,
        )
        pairs = zip(forms, results, strict=True)
        return [_solution(form, result, features, settings) for form, result in pairs]


def _unpenalised(form: ReweightedRisk) -> PenalisedForm:
    return RegularisedRisk(form.task, Penalty(Lp(2), np.ones(form.task.data.n_features)), 0.0)


def _compiled_data(kind: str, rows: Any, target: Array, weight: Array, **fields: Any) -> Any:
    return core.Data(rows, kind=getattr(core.Target, kind), target=target, weight=weight, **fields)


def _program(
    form: PenalisedForm, ball: Any, factoring: Factoring, features: IndexArray
) -> Callable[[], Any]:
    """What makes the compiled program. It holds no rows, so it can be sent to a worker."""
    task, loss = form.task, form.task.loss
    objective = "softmax" if loss.kind == "multiclass" else OBJECTIVES[type(form)]
    is_feature = (factoring.penalised < features.size) & (form.weight > 0)
    penalised = factoring.penalised[is_feature]
    scale = form.penalty.scale[features[penalised]] * task.data.target_scale
    return partial(
        _compiled_program,
        "reweighted" if ball else objective,
        loss,
        factoring.base if form.weight > 0 else Lp(2),
        lipschitz=loss.lipschitz,
        loss_floor=math.nan if loss.lower_bound is None else loss.lower_bound,
        penalised=penalised.tolist(),
        multiplier=factoring.multiplier[is_feature] * scale,
        fixed=form.penalty.fixed if form.weight > 0 else 0,
        weight=form.weight,
        flip_price=form.flip_price if isinstance(form, LabelFlipRisk) else 0,
        **({"ball": ball} if ball else {}),
    )


def _compiled_program(objective: str, loss: Loss, norm: Norm, **fields: Any) -> Any:
    kernel = None if objective == "root_mean" else loss_kernel(loss)
    return core.Program(
        getattr(core.Objective, objective), kernel, norm=norm_kernel(norm), **fields
    )


def _may_lack_minimiser(form: PenalisedForm, factoring: Factoring) -> bool:
    """Whether the loss falls for ever, and some coefficient may grow at no cost."""
    loss = form.task.loss
    if loss.kind == "residual" or isinstance(form, LabelFlipRisk):
        return False
    far: Array = np.array([40.0, 80.0])
    keeps_falling = loss.kind == "multiclass" or np.diff(loss.value(far))[0] < 0
    is_free = form.weight == 0 or factoring.penalised.size < factoring.source.size
    return bool(keeps_falling and (is_free or isinstance(form, ShiftedRisk)))


def _solution(
    form: PenalisedForm, result: Any, features: IndexArray, settings: Settings
) -> Solution:
    task = form.task
    coef: Array = np.array(
        [np.bincount(features, row, task.data.n_features) for row in result.coef]
    )
    power = 2 if isinstance(form, RootRisk) else 1
    is_multiclass = task.loss.kind == "multiclass"
    solution = Solution(
        coef if is_multiclass else coef[0],
        result.intercept if is_multiclass else float(result.intercept[0]),
        objective=task.loss_unit * result.objective**power,
        lower_bound=task.loss_unit * result.lower_bound**power,
        status="optimal",
        iterations=result.steps,
        close_fit=task.loss_unit * result.close_fit**power,
    )
    gap = solution.gap
    assert gap is not None
    if not result.has_minimiser:
        solution = replace(solution, status="no_minimizer")
    elif not gap <= settings.tol:
        is_spent = result.steps >= settings.max_iter
        solution = replace(solution, status="iteration_limit" if is_spent else "inaccurate")
    return replace(solution, lower_bound=None) if task.loss.lower_bound is None else solution
