"""The route through cvxpy, for whatever has no native kernel."""

from collections.abc import Sequence

from scipy import sparse

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import (
    ConicProgram,
    DecisionRisk,
    Form,
    PenalisedForm,
    ReweightedRisk,
    StagedProgram,
    SupportedRisk,
    WorstGroupRisk,
    pooled,
)
from wdro_fw.contracts.solver import Settings, Solution, Solver

# cvxpy takes about 500 bytes for each entry of X.
MOST_ENTRIES = 20_000_000
FORMS = PenalisedForm, ReweightedRisk, SupportedRisk, DecisionRisk, StagedProgram, ConicProgram


class CvxpySolver(Solver):
    """General conic solvers, whose answers are checked and certified here.

    Parameters
    ----------
    backend : str, optional
        The name of any installed backend of cvxpy. By default Clarabel goes first, then HiGHS for a
        linear program or SCS for any other. HiGHS takes the integers.
    """

    def __init__(self, backend: str | None = None) -> None:
        self.backend = backend

    def refusal(self, form: Form) -> str | None:
        is_grouped, form = isinstance(form, WorstGroupRisk), pooled(form)
        if not isinstance(form, FORMS):
            return f"it has no program for a {type(form).__name__}"
        loss = form.task.loss
        if not loss.provides("to_cvxpy"):
            return f"the loss {type(loss).__name__} has no to_cvxpy method"
        norm = form.penalty.norm if isinstance(form, PenalisedForm) else getattr(form, "norm", None)
        if norm and not norm.provides("dual_to_cvxpy"):
            return f"the norm {type(norm).__name__} has no dual_to_cvxpy method"
        ball = form.divergence if isinstance(form, ReweightedRisk) else ""
        if not (isinstance(ball, str) or ball.provides("worst_mean_to_cvxpy")):
            return f"the divergence {type(ball).__name__} has no worst_mean_to_cvxpy method"
        if is_grouped and ball and isinstance(ball, str):
            return "it has no program for this ball within each group"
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
        from wdro_fw.solvers.conic_routes import solve_forms

        return solve_forms(forms, settings, self.backend)
