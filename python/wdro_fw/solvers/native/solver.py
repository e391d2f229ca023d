"""Hands forms to the compiled solver."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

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
from wdro_fw.data.checks import Array, IndexArray
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.norms.lp import Lp
from wdro_fw.solvers.native.callbacks import loss_kernel, norm_kernel
from wdro_fw.solvers.native.conditioning import is_resolved, penalty_strength
from wdro_fw.solvers.native.orthogonal import Basis
from wdro_fw.solvers.native.remote import ask_partitions

OBJECTIVES = {
    RegularisedRisk: "mean",
    RootRisk: "root_mean",
    LabelFlipRisk: "label_flip",
    ShiftedRisk: "worst_shift",
}

# The solver writes out a plugin norm's Jacobian, which has this many rows and columns at most.
MOST_PLUGIN_NORM_FEATURES = 6000
# A penalty that is weaker than this cannot take up the gradient's rounding error, 1e-16, within the
# tolerance.
NEGLIGIBLE_PENALTY = 1e-9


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
        if loss.kind == "multiclass" and np.bincount(factoring.source).max(initial=0) > 1:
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
        plain = [_unpenalised(f) if ball else f for f, ball in zip(forms, balls, strict=True)]
        # A stronger penalty only helps, so the test goes from the weakest until it passes.
        order, data = sorted(range(len(forms)), key=lambda k: plain[k].weight), plain[0].task.data
        solved: dict[int, Solution] = {}
        if data.n_features >= data.n_rows:
            # The test is costly here, and the likely exact fit needs no bound but the floor.
            solved = dict(enumerate(_solve(plain, balls, settings)))
            order = [k for k in order if not _is_exact_fit(plain[k], solved[k], settings)]
        for k in takewhile(lambda k: not is_resolved(plain[k]), order):
            solved[k] = _solve_with_care(forms[k], plain[k], balls[k], settings)
        if rest := [k for k in range(len(forms)) if k not in solved]:
            found = _solve([plain[k] for k in rest], [balls[k] for k in rest], settings)
            solved.update(zip(rest, found, strict=True))
        return [self._confirmed(form, solved[k], settings) for k, form in enumerate(plain)]

    def _confirmed(self, form: PenalisedForm, solution: Solution, settings: Settings) -> Solution:
        """Rows of tiny weight may be all that overlap. Whether any do is asked at equal weights."""
        data = form.task.data
        if solution.status != "no_minimizer" or isinstance(data, PartitionedDataset):
            return solution
        if data.weight.max() <= 100 * data.weight[data.weight > 0].min():
            return solution
        even = replace(form.task, data=data.reweighted(1.0 * (data.weight > 0)))
        if self.solve(replace(form, task=even), Settings()).status == "no_minimizer":
            return solution
        return _by_gap(solution, settings)


def is_ill_conditioned(form: Form) -> bool:
    """Whether a solver that gives no bound is likely to stop far from the optimum, unawares."""
    form = _unpenalised(form) if isinstance(form, ReweightedRisk) else form
    return isinstance(form, PenalisedForm) and not form.task.constraints and not is_resolved(form)


def _is_exact_fit(form: PenalisedForm, solution: Solution, settings: Settings) -> bool:
    return solution.objective - _floor(form) <= settings.tol * solution.close_fit


def _floor(form: PenalisedForm) -> float:
    floor = form.task.loss.lower_bound
    return -math.inf if floor is None else floor * form.task.loss_unit


def _solve_with_care(
    given: PenalisedForm | ReweightedRisk, form: PenalisedForm, ball: Any, settings: Settings
) -> Solution:
    """For nearly collinear columns, on which the bound of an ordinary solve does not count.

    A penalty that is above rounding takes up its columns' whole gradient. The other columns are
    replaced by an orthonormal basis, whose model is then evaluated on X itself.
    """
    data, strength = form.task.data, penalty_strength(form)
    free, settings = np.flatnonzero(strength < NEGLIGIBLE_PENALTY), replace(settings, report=None)
    if free.size == 0:
        return _solve([form], [ball], settings, strict=True)[0]

    candidates, bound = [], _floor(form)
    if not isinstance(data, PartitionedDataset) and Basis.is_affordable(data, free.size):
        basis = Basis.of(form.task, free)
        relaxed = _solve([basis.relaxed(form)], [ball], settings, strict=True)[0]
        coef, intercept = basis.model(relaxed.coef, relaxed.intercept)
        objective = given.objective(coef, intercept)
        if basis.is_complete and relaxed.lower_bound is not None:
            # Predictions in floating point may come out lucky.
            proved = relaxed.lower_bound - form.task.rounding_error(coef, intercept)
            bound = (
                max(bound, min(proved, objective)) if proved <= objective * (1 + 1e-9) else bound
            )
        found = replace(relaxed, coef=coef, intercept=intercept, objective=objective)
        found = replace(found, lower_bound=bound if bound > -math.inf else None)
        if found.status == "no_minimizer" and strength[free].min() == 0:
            return found
        if (found := _by_gap(found, settings)).status == "optimal":
            return found
        candidates.append(found)
    # Modest coefficients may still do better, if the penalty or the rounding of huge ones tells.
    brief = replace(settings, max_iter=min(settings.max_iter, 300))
    best = min([*candidates, *_solve([form], [ball], brief)], key=lambda s: s.objective)
    return _by_gap(replace(best, lower_bound=bound if bound > -math.inf else None), settings)


def _by_gap(solution: Solution, settings: Settings) -> Solution:
    if solution.gap is not None and solution.gap <= settings.tol:
        return replace(solution, status="optimal")
    is_spent = solution.iterations >= settings.max_iter
    return replace(solution, status="iteration_limit" if is_spent else "inaccurate")


def _solve(
    forms: Sequence[PenalisedForm], balls: Sequence[Any], settings: Settings, strict: bool = False
) -> list[Solution]:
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
    programs = [
        _program(*pair, factoring, features, strict) for pair in zip(forms, balls, strict=True)
    ]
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
    form: PenalisedForm, ball: Any, factoring: Factoring, features: IndexArray, strict: bool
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
    solution = _by_gap(solution, settings)
    if not result.has_minimiser:
        solution = replace(solution, status="no_minimizer")
    return replace(solution, lower_bound=None) if task.loss.lower_bound is None else solution
