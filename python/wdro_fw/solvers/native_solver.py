"""Which forms the compiled solver takes, and to which method it hands each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wdro_fw.checks.first_use import admit_to_cvxpy
from wdro_fw.contracts.decision import keeping_values
from wdro_fw.contracts.forms import (
    DecisionRisk,
    Form,
    LabelFlipRisk,
    PenalisedForm,
    ReweightedRisk,
    WorstGroupRisk,
)
from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.reformulate.expressions.compilation import compiled, has_tree
from wdro_fw.solvers.linear.compiled import OBJECTIVES, CompiledSolver, factoring_of, solve_compiled
from wdro_fw.solvers.linear.conditioning import unpenalised
from wdro_fw.solvers.linear.constraints import LinearConstraints
from wdro_fw.solvers.linear.retries import solve_linear, split_off_balls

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
        if isinstance(form, WorstGroupRisk) and isinstance(form := form.pooled, LabelFlipRisk):
            return "it has no kernel for label flips within each group"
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
        return solve_linear(forms, settings, self._in_turn)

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
        plain, balls = split_off_balls(forms)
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
