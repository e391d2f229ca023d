"""Which forms the compiled solver takes, and by which route each is solved."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from wdro_fw.checks.first_use import admit_to_cvxpy
from wdro_fw.contracts.decision import keeping_values
from wdro_fw.contracts.divergences import compiled_ball
from wdro_fw.contracts.forms import (
    DecisionRisk,
    Form,
    PenalisedForm,
    ReweightedRisk,
)
from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.data.dataset import Dataset
from wdro_fw.exceptions import NotInMemory
from wdro_fw.reformulate.expressions.compilation import compiled, has_tree
from wdro_fw.solvers.linear.collinear import objective_floor, solve_with_care
from wdro_fw.solvers.linear.compiled import (
    OBJECTIVES,
    CompiledSolver,
    by_gap,
    factoring_of,
    retried,
    solve_compiled,
)
from wdro_fw.solvers.linear.conditioning import is_resolved, unpenalised
from wdro_fw.solvers.linear.constraints import LinearConstraints

# The solver writes out the Jacobian of some norms, with this many rows and columns at most.
MOST_DENSE_NORM_FEATURES = 6000


class NativeSolver(Solver):
    """The compiled methods, which certify their answers.

    Linear models get a semismooth Newton augmented Lagrangian method, and decisions an
    interior-point method.
    """

    priority = 100
    certifies = True

    def refusal(self, form: Form) -> str | None:
        if isinstance(form, DecisionRisk):
            if not has_tree(form.task):
                return f"it has no kernel for a {type(form.task.loss).__name__}"
            if form.norm and not form.norm.provides("dual_to_cvxpy"):
                return f"the norm {type(form.norm).__name__} has no dual_to_cvxpy method"
            return None
        if isinstance(form, ReweightedRisk):
            form = unpenalised(form)
        if type(form) not in OBJECTIVES:
            return f"it has no kernel for a {type(form).__name__}"
        assert isinstance(form, PenalisedForm)
        factoring = factoring_of(form)
        loss, norm, by_class = form.task.loss, factoring.base, form.task.target.scores_each_class
        if by_class and np.bincount(factoring.source).max(initial=0) > 1:
            return "with the multiclass loss, it takes no plugin norm that copies entries"
        if by_class and not loss.provides("kernel"):
            return "of the multiclass losses it takes only the built-in log-loss"
        if isinstance(loss, LinkedLoss) and not any(map(loss.provides, ("kernel", "derivative"))):
            return f"the loss {type(loss).__name__} has no derivative method"
        if not any(map(loss.provides, ("kernel", "derivative", "prox"))):
            return f"the loss {type(loss).__name__} has neither derivative nor prox"
        if not any(map(norm.provides, ("kernel", "project"))):
            return f"the norm {type(norm).__name__} has no project method"
        has_dense_jacobian = not (norm.provides("kernel") and norm.provides("project"))
        if has_dense_jacobian and form.penalty.size > MOST_DENSE_NORM_FEATURES:
            return (
                "a norm written in Python, or overlapping groups for several classes, may have at "
                f"most {MOST_DENSE_NORM_FEATURES} features"
            )
        return None

    def solve(self, form: Form, settings: Settings) -> Solution:
        return self.solve_path([form], settings)[0]

    def solve_path(self, forms: Sequence[Any], settings: Settings) -> list[Solution]:
        if isinstance(forms[0], DecisionRisk):
            admit_to_cvxpy(forms[0])
            return _solve_decisions(forms, settings)
        balls, plain = [*map(_ball_of, forms)], [*map(_without_ball, forms)]
        constraints = LinearConstraints.of(plain[0].task)
        # A stronger penalty only helps, so the test goes from the weakest until it passes.
        order, data = sorted(range(len(forms)), key=lambda k: plain[k].weight), plain[0].task.data
        solved: dict[int, Solution] = {}
        if data.n_features >= data.subsample.n_rows:
            # The test is costly here, and the likely exact fit needs no bound but the floor.
            solved = dict(enumerate(self._in_turn(plain, balls, constraints, settings)))
            order = [k for k in order if not _is_exact_fit(plain[k], solved[k], settings)]
        for k in takewhile(lambda k: not is_resolved(plain[k], constraints), order):
            careful = solve_with_care(forms[k], plain[k], balls[k], constraints, settings)
            earlier = [solved[k]] if k in solved else []
            attempts = retried(careful, "the columns are nearly collinear", *earlier)
            solved[k] = replace(careful, attempts=attempts)
        if rest := [k for k in range(len(forms)) if k not in solved]:
            found = self._in_turn(
                [plain[k] for k in rest], [balls[k] for k in rest], constraints, settings
            )
            solved.update(zip(rest, found, strict=True))
        # A warm start can stall just short of the tolerance. A cold one costs far less than cvxpy.
        for k in [k for k in rest if len(rest) > 1 and solved[k].status == "inaccurate"]:
            (cold,) = solve_compiled([plain[k]], [balls[k]], constraints, settings)
            attempts = retried(cold, "the warm start stalled", solved[k])
            solved[k] = replace(cold if cold.status == "optimal" else solved[k], attempts=attempts)
        return [
            _confirmed(form, ball, constraints, solved[k], settings)
            for k, (form, ball) in enumerate(zip(plain, balls, strict=True))
        ]

    def _in_turn(
        self,
        forms: Sequence[PenalisedForm],
        balls: Sequence[Any],
        constraints: LinearConstraints | None,
        settings: Settings,
    ) -> list[Solution]:
        return solve_compiled(forms, balls, constraints, settings)


class WarmSolver(NativeSolver):
    """For one task. It keeps the state of its last solve, from which the next trial starts."""

    def __init__(self) -> None:
        self.compiled: CompiledSolver | None = None

    def trials(self, forms: Sequence[Any], settings: Settings) -> list[Solution]:
        balls, plain = [*map(_ball_of, forms)], [*map(_without_ball, forms)]
        if self.compiled is None:
            constraints = LinearConstraints.of(plain[0].task)
            self.compiled = CompiledSolver(plain[0], any(balls), constraints, is_exact=False)
        return self.compiled.trials(plain, balls, settings)

    def _in_turn(
        self,
        forms: Sequence[PenalisedForm],
        balls: Sequence[Any],
        constraints: LinearConstraints | None,
        settings: Settings,
    ) -> list[Solution]:
        self.compiled = CompiledSolver(forms[0], any(balls), constraints)
        return self.compiled.solve_all(forms, balls, settings)


def _solve_decisions(forms: Sequence[DecisionRisk], settings: Settings) -> list[Solution]:
    from wdro_fw.solvers.backends.runners import NativeRunner, check_native
    from wdro_fw.solvers.decisions.route import solve_decisions

    task = forms[0].task
    solutions: list[Solution] = []
    with keeping_values(task.variables):
        check_native(compiled(task).certain.limits, task.samples.shape[1])
        for solution in solve_decisions(forms, NativeRunner(settings, task.n_threads)):
            if settings.report:
                settings.report(len(solutions), 0.0)
            solutions.append(solution)
    return solutions


def _ball_of(form: PenalisedForm | ReweightedRisk) -> Any:
    return compiled_ball(form.divergence, form.radius) if isinstance(form, ReweightedRisk) else None


def _without_ball(form: PenalisedForm | ReweightedRisk) -> PenalisedForm:
    return unpenalised(form) if isinstance(form, ReweightedRisk) else form


def _confirmed(
    form: PenalisedForm,
    ball: Any,
    constraints: LinearConstraints | None,
    solution: Solution,
    settings: Settings,
) -> Solution:
    """Asks again whether a minimiser exists, where the solve may have stopped short of it.

    Rows of tiny weight may be all that overlap, so it asks at equal weights. A bound may lie far
    off, so it asks about the directions that no constraint ever blocks.
    """
    if solution.status != "no_minimizer":
        return solution
    data, task, floor = form.task.data, form.task, objective_floor(form)
    if solution.objective - floor <= solution.close_fit:  # it falls all the way to the floor
        solution = replace(solution, lower_bound=floor)
    if (evened := _at_equal_weights(data)) is not None:
        task, ball = replace(task, data=evened), None
    elif constraints is None:
        return solution
    form, cone = replace(form, task=task), constraints and constraints.recession_cone()
    plain = Settings(deadline=settings.deadline)
    if is_resolved(form, cone):
        again = solve_compiled([form], [ball], cone, plain)[0]
    else:
        again = solve_with_care(form, form, ball, cone, plain)
    attempts = retried(again, "it checks that there is no minimiser", solution)
    solution = replace(solution, attempts=attempts)
    return solution if again.status == "no_minimizer" else by_gap(solution, settings)


def _at_equal_weights(data: Dataset) -> Dataset | None:
    """None if the weights are alike already, or not at hand."""
    with suppress(NotInMemory):
        if data.weight.max() > 100 * data.weight[data.weight > 0].min():
            return data.reweighted(1.0 * (data.weight > 0))
    return None


def _is_exact_fit(form: PenalisedForm, solution: Solution, settings: Settings) -> bool:
    return solution.objective - objective_floor(form) <= settings.tol * solution.close_fit
