"""The call of the compiled solver: forms go in, and solutions come out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.checks.first_use import blame_bound
from wdro_fw.contracts.forms import (
    LabelFlipRisk,
    PenalisedForm,
    RegularisedRisk,
    RootRisk,
    ShiftedRisk,
)
from wdro_fw.contracts.loss import LinkedLoss, Loss
from wdro_fw.contracts.norm import Factoring, Norm
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.contracts.task import link_scales
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.norms.groups import without_copies
from wdro_fw.norms.lp import Lp
from wdro_fw.solvers.constraints import LinearConstraints
from wdro_fw.solvers.native.callbacks import loss_kernel, norm_kernel
from wdro_fw.solvers.native.distant import distant_rows
from wdro_fw.solvers.native.remote import ask_partitions

OBJECTIVES = {
    RegularisedRisk: "mean",
    RootRisk: "root_mean",
    LabelFlipRisk: "label_flip",
    ShiftedRisk: "worst_shift",
}


def by_gap(solution: Solution, settings: Settings) -> Solution:
    if solution.gap is not None and max(solution.gap, solution.violation) <= settings.tol:
        return replace(solution, status="optimal")
    if settings.seconds_left() <= 0:
        return replace(solution, status="time_limit")
    is_spent = solution.iterations >= settings.max_iter
    return replace(solution, status="iteration_limit" if is_spent else "inaccurate")


def factoring_of(form: PenalisedForm) -> Factoring:
    factoring = form.penalty.norm.factoring(form.penalty.size)
    return without_copies(factoring) if form.task.target.scores_each_class else factoring


def solve_compiled(
    forms: Sequence[PenalisedForm],
    balls: Sequence[Any],
    constraints: LinearConstraints | None,
    settings: Settings,
    strict: bool = False,
) -> list[Solution]:
    task = forms[0].task
    data, factoring = task.data, factoring_of(forms[0])
    features = factoring.source[factoring.source < data.n_features]
    is_root, remote = isinstance(forms[0], RootRisk), None
    if is_root and isinstance(data, PartitionedDataset):
        data = data.with_the_same_squares()
    linked = link_scales(task)
    describe = partial(
        _compiled_data,
        task.target.kind,
        mean=data.mean,
        variance=data.variance,
        features=features.tolist(),
        intercept=task.fit_intercept,
        target_scale=data.target_scale,
        constant_score=linked.score,
        typical_change=linked.change,
    )
    programs = [
        partial(
            _program(form, ball, factoring, features, strict),
            typical_slope=linked.slope,
            has_new_loss=form.task.loss is not before.task.loss,
        )
        for form, before, ball in zip(forms, [forms[0], *forms], balls, strict=False)
    ]
    some = data.subsample  # the start, if the other rows are remote
    rows = some.rows, some.y, some.weight
    if isinstance(data, PartitionedDataset) and any(balls):
        rows = distant_rows(data)
    elif isinstance(data, PartitionedDataset):
        remote = ask_partitions(data, describe, programs)
    results = core.solve(
        data=describe(*rows),
        programs=[make() for make in programs],
        remote=remote,
        check_minimiser=[_may_lack_minimiser(form, factoring) for form in forms],
        # Squaring the root doubles its relative gap.
        tolerance=settings.tol * (0.49 if is_root else 0.99),
        step_limit=settings.max_iter,
        threads=data.n_threads,
        report=settings.report,
        constraints=constraints.compiled(features) if constraints else None,
        seconds=settings.seconds_left(),
    )
    if constraints and not results:
        constraints.give_up(features)
    pairs = zip(forms, results, strict=True)
    return [_solution(form, result, features, constraints, settings) for form, result in pairs]


def _compiled_data(kind: str, rows: Any, target: Array, weight: Array, **fields: Any) -> Any:
    return core.Data(rows, kind=getattr(core.Target, kind), target=target, weight=weight, **fields)


def _program(
    form: PenalisedForm, ball: Any, factoring: Factoring, features: IndexArray, strict: bool
) -> Callable[..., Any]:
    """What makes the compiled program. It holds no rows, so it can be sent to a worker."""
    task, loss = form.task, form.task.loss
    objective = "reweighted" if ball else OBJECTIVES[type(form)]
    is_feature = (factoring.penalised < features.size) & (form.weight > 0)
    penalised = factoring.penalised[is_feature]
    scale = form.penalty.scale[features[penalised]] * task.data.target_scale
    return partial(
        _compiled_program,
        "softmax" if task.target.scores_each_class else objective,
        loss,
        factoring.base if form.weight > 0 else Lp(2),
        lipschitz=loss.lipschitz,
        loss_floor=math.nan if loss.lower_bound is None else loss.lower_bound,
        penalised=penalised.tolist(),
        multiplier=factoring.multiplier[is_feature] * scale,
        fixed=form.penalty.fixed if form.weight > 0 else 0,
        weight=form.weight,
        flip_price=form.flip_price if isinstance(form, LabelFlipRisk) else 0,
        strict=strict,
        **({"ball": ball} if ball else {}),
    )


def _compiled_program(objective: str, loss: Loss, norm: Norm, **fields: Any) -> Any:
    kernel = None if objective == "root_mean" else loss_kernel(loss)
    return core.Program(
        getattr(core.Objective, objective), kernel, norm=norm_kernel(norm), **fields
    )


def _may_lack_minimiser(form: PenalisedForm, factoring: Factoring) -> bool:
    """Whether the loss falls for ever, and some coefficient may grow at no cost."""
    loss, target = form.task.loss, form.task.target
    is_free = form.weight == 0 or factoring.penalised.size < factoring.source.size
    if isinstance(loss, LinkedLoss):  # as for a count of zero
        with np.errstate(all="ignore"):
            return is_free and bool(np.isinf(loss.link(form.task.data.subsample.y)).any())
    if not target.has_labels or isinstance(form, LabelFlipRisk):
        return False
    far: Array = np.array([40.0, 80.0])
    keeps_falling = target.scores_each_class or np.diff(loss.value(far))[0] < 0
    return bool(keeps_falling and (is_free or isinstance(form, ShiftedRisk)))


def _solution(
    form: PenalisedForm,
    result: Any,
    features: IndexArray,
    constraints: LinearConstraints | None,
    settings: Settings,
) -> Solution:
    task = form.task

    def by_feature(latent: Array) -> Array:
        return np.array([np.bincount(features, row, task.data.n_features) for row in latent], float)

    coef = by_feature(result.coef)
    if constraints:
        coef = constraints.at_bounds(coef, by_feature(np.abs(result.coef)))
    power = 2 if isinstance(form, RootRisk) else 1
    is_multiclass = task.target.scores_each_class
    solution = Solution(
        coef if is_multiclass else coef[0],
        result.intercept if is_multiclass else float(result.intercept[0]),
        objective=task.loss_unit * result.objective**power,
        lower_bound=task.loss_unit * result.lower_bound**power,
        status="optimal",
        iterations=result.steps,
        close_fit=task.loss_unit * result.close_fit**power,
        violation=constraints.violation(coef) if constraints else 0.0,
    )
    if task.loss.lower_bound is not None and not isinstance(form, RootRisk):
        highest = max(result.highest_bound, task.loss.lower_bound)
        blame_bound(form, task.loss_unit * highest, solution.objective, solution.close_fit)
    solution = by_gap(solution, settings)
    if not result.has_minimiser:
        solution = replace(solution, status="no_minimizer")
    return replace(solution, lower_bound=None) if task.loss.lower_bound is None else solution
