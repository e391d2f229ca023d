"""The route through cvxpy, for whatever has no native kernel."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from scipy import sparse

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import (
    ConicProgram,
    Form,
    PenalisedForm,
    ReweightedRisk,
    StagedProgram,
    SupportedRisk,
)
from wdro_fw.contracts.solver import Settings, Solution, Solver

# cvxpy takes about 500 bytes for each entry of X.
MOST_ENTRIES = 20_000_000
FORMS = PenalisedForm, ReweightedRisk, SupportedRisk, StagedProgram, ConicProgram


class CvxpySolver(Solver):
    """Clarabel, then HiGHS for a linear program, then SCS."""

    def refusal(self, form: Form) -> str | None:
        if not isinstance(form, FORMS):
            return f"it has no program for a {type(form).__name__}"
        loss = form.task.loss
        if not loss.provides("to_cvxpy"):
            return f"the loss {type(loss).__name__} has no to_cvxpy method"
        if isinstance(form, PenalisedForm) and not form.penalty.norm.provides("dual_to_cvxpy"):
            return f"the norm {type(form.penalty.norm).__name__} has no dual_to_cvxpy method"
        if isinstance(form.task, DecisionTask):
            entries = form.task.samples.size * len(getattr(loss, "slopes", [None]))
        else:
            X = form.task.data.X
            entries = X.nnz if sparse.issparse(X) else X.size
        if entries > MOST_ENTRIES:
            return (
                f"it has {entries:,} entries, and the limit for a conic program is {MOST_ENTRIES:,}"
            )
        return None

    def solve(self, form: Form, settings: Settings) -> Solution:
        return self.solve_path([form], settings)[0]

    def solve_path(self, forms: Sequence[Form], settings: Settings) -> list[Solution]:
        from wdro_fw.solvers.conic.supported import staged
        from wdro_fw.solvers.conic.sweep import Sweep

        forms = [staged(form) if isinstance(form, SupportedRisk) else form for form in forms]
        solutions: list[Solution] = []
        for _, family in groupby(forms, _family):
            alike = list(family)
            sweep = Sweep(alike)
            for form in alike:
                solution = sweep.solve(form, settings)
                if solution.status != "optimal" and len(alike) > 1:
                    solution = Sweep([form]).solve(form, settings)  # scaled for this radius
                solutions.append(solution)
                if settings.report:
                    settings.report(len(solutions) - 1, 0.0)
        return solutions


def _family(form: Any) -> Any:
    """Forms of one family share a program, in which the level is a parameter."""
    if isinstance(form, ConicProgram):
        return id(form)
    return type(form), form.level > 0, getattr(form, "unit", None)
