"""The call of the compiled solver: forms go in, and solutions come out."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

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
from wdro_fw.contracts.solver import Attempt, Settings, Solution
from wdro_fw.contracts.task import link_scales
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.squares import with_the_same_squares
from wdro_fw.norms.groups import without_copies
from wdro_fw.norms.lp import Lp
from wdro_fw.solvers.linear.callbacks import loss_kernel, norm_kernel
from wdro_fw.solvers.linear.constraints import LinearConstraints
from wdro_fw.solvers.linear.partition_passes import ask_partitions, rows_for_core

# A trial ends at this estimated gap, which leaves its loss on other rows right to about 0.05%. With
# fewer rows than these, that takes a smaller gap in proportion.
TRIAL_TOLERANCE, TRIAL_ROWS = 1e-4, 1000
MOST_TRIAL_STEPS = 100

OBJECTIVES = {
    RegularisedRisk: "mean",
    RootRisk: "root_mean",
    LabelFlipRisk: "label_flip",
    ShiftedRisk: "worst_shift",
}
# The name of each of the core's algorithms, and why it is tried.
ALGORITHMS = {
    "variation_screening": ("variation screening", "few of the many rows change their weight"),
    "interior_point": ("interior point", "the penalty selects among many sparse columns"),
    "working_sets": ("working sets", "the penalty selects among far more columns than rows"),
    "screening": ("screening", "few of the many rows are near a kink of the loss"),
    "rounds": ("augmented Lagrangian", "no shortcut settles it"),
}


class Reweighter(NamedTuple):
    """The risk is the worst over a ball of weights, over groups of rows, or over both."""

    ball: core.Ball | None
    groups: core.RowGroups | None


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


class CompiledSolver:
    """Solves forms like `first` on its rows, each from the solution before.

    Without `is_exact` it may only be asked for trials.
    """

    def __init__(
        self,
        first: PenalisedForm,
        is_reweighted: bool,
        constraints: LinearConstraints | None,
        is_exact: bool = True,
    ) -> None:
        task, data = first.task, first.task.data
        self.loss, self.constraints, self.factoring = task.loss, constraints, factoring_of(first)
        self.features = self.factoring.source[self.factoring.source < data.n_features]
        if isinstance(first, RootRisk) and not is_reweighted:
            data = with_the_same_squares(data, is_exact)
        self.linked, self.n_rows = link_scales(task), task.data.rows_used
        self.describe = partial(
            _compiled_data,
            task.target.kind,
            mean=data.mean,
            variance=data.variance,
            features=self.features.tolist(),
            intercept=task.fit_intercept,
            target_scale=data.target_scale,
            constant_score=self.linked.score,
            typical_change=self.linked.change,
        )
        self.rows, self.remote = rows_for_core(data, is_reweighted)
        self.core = core.Solver(
            self.describe(*self.rows),
            data.n_threads,
            (self.remote.whole.n_rows, self.remote.most_gathered) if self.remote else None,
            constraints.compiled(self.features) if constraints else None,
        )
        if constraints and not self.core.is_feasible:
            constraints.give_up(self.features)

    def solve_all(
        self,
        forms: Sequence[PenalisedForm],
        balls: Sequence[Any],
        settings: Settings,
        strict: bool = False,
    ) -> list[Solution]:
        with self._threads():
            return [
                self._in_full(form, ball, strict, position, settings)
                for position, (form, ball) in enumerate(zip(forms, balls, strict=True))
            ]

    def _in_full(
        self, form: PenalisedForm, ball: Any, strict: bool, position: int, settings: Settings
    ) -> Solution:
        result = self._result(
            form,
            ball,
            strict,
            # Squaring the root doubles its relative gap.
            tolerance=settings.tol * (0.49 if isinstance(form, RootRisk) else 0.99),
            step_limit=settings.max_iter,
            seconds=settings.seconds_left(),
            check_minimiser=_may_lack_minimiser(form, self.factoring),
            is_trial=False,
            report=settings.report and partial(settings.report, position),
        )
        solution = _solution(form, result, self.features, self.constraints)
        solution = _certified(form, result, solution, settings)
        return replace(solution, attempts=_attempts(result.tries, solution))

    def trials(
        self, forms: Sequence[PenalisedForm], balls: Sequence[Any], settings: Settings
    ) -> list[Solution]:
        """Rough models, which only have to show how their radii would do."""
        tolerance = TRIAL_TOLERANCE * min(self.n_rows / TRIAL_ROWS, 1)
        with self._threads():
            results = [
                self._result(
                    form,
                    ball,
                    strict=False,
                    tolerance=tolerance,
                    step_limit=MOST_TRIAL_STEPS,
                    seconds=settings.seconds_left(),
                    check_minimiser=False,
                    is_trial=True,
                    report=None,
                )
                for form, ball in zip(forms, balls, strict=True)
            ]
        pairs = zip(forms, results, strict=True)
        return [_solution(form, result, self.features, self.constraints) for form, result in pairs]

    @contextmanager
    def _threads(self) -> Iterator[None]:
        """None may outlive a call, so that forking is safe."""
        try:
            yield
        finally:
            self.core.dismiss_threads()

    def _result(self, form: PenalisedForm, ball: Any, strict: bool, **aims: Any) -> Any:
        program = partial(
            _program(form, ball, self.factoring, self.features, strict),
            typical_slope=self.linked.slope,
            has_new_loss=form.task.loss is not self.loss,
        )
        self.loss = form.task.loss
        ask = partial(ask_partitions, self.remote, self.describe, program) if self.remote else None
        return self.core.solve(program(), ask=ask, **aims)


def solve_compiled(
    forms: Sequence[PenalisedForm],
    balls: Sequence[Any],
    constraints: LinearConstraints | None,
    settings: Settings,
    strict: bool = False,
) -> list[Solution]:
    solver = CompiledSolver(forms[0], any(balls), constraints)
    return solver.solve_all(forms, balls, settings, strict)


def _compiled_data(kind: str, rows: Any, target: Array, weight: Array, **fields: Any) -> Any:
    return core.Data(rows, kind=getattr(core.Target, kind), target=target, weight=weight, **fields)


def _program(
    form: PenalisedForm, ball: Any, factoring: Factoring, features: IndexArray, strict: bool
) -> Callable[..., Any]:
    """What makes the compiled program. It holds no rows, so it can be sent to a worker."""
    task, loss = form.task, form.task.loss
    objective = "reweighted" if ball and ball.ball else OBJECTIVES[type(form)]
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
        **({name: part for name, part in ball._asdict().items() if part} if ball else {}),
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
    form: PenalisedForm, result: Any, features: IndexArray, constraints: LinearConstraints | None
) -> Solution:
    task = form.task

    def by_feature(latent: Array) -> Array:
        return np.array([np.bincount(features, row, task.data.n_features) for row in latent], float)

    coef = by_feature(result.coef)
    if constraints:
        coef = constraints.at_bounds(coef, by_feature(np.abs(result.coef)))
    is_multiclass = task.target.scores_each_class
    return Solution(
        coef if is_multiclass else coef[0],
        result.intercept if is_multiclass else float(result.intercept[0]),
        objective=_in_units(form, result.objective),
        lower_bound=None,
        status="uncertified",
        iterations=result.steps,
        close_fit=_in_units(form, result.close_fit),
        violation=constraints.violation(coef) if constraints else 0.0,
        mixture=np.array(result.mixture) if result.mixture.size else None,
    )


def _attempts(tries: list[Any], solution: Solution) -> tuple[Attempt, ...]:
    *short, last = (
        Attempt(
            *ALGORITHMS[t.algorithm.name], "inaccurate", t.gap if t.gap < 1 else None, t.seconds
        )
        for t in tries
    )
    return *short, last._replace(status=solution.status, gap=solution.gap)


def _in_units(form: PenalisedForm, value: float) -> float:
    return form.task.loss_unit * (value**2 if isinstance(form, RootRisk) else value)


def _certified(
    form: PenalisedForm, result: Any, solution: Solution, settings: Settings
) -> Solution:
    task, solution = form.task, replace(solution, lower_bound=_in_units(form, result.lower_bound))
    if task.loss.lower_bound is not None and not isinstance(form, RootRisk):
        highest = max(result.highest_bound, task.loss.lower_bound)
        blame_bound(form, task.loss_unit * highest, solution.objective, solution.close_fit)
    solution = by_gap(solution, settings)
    if not result.has_minimiser:
        solution = replace(solution, status="no_minimizer")
    return replace(solution, lower_bound=None) if task.loss.lower_bound is None else solution
