"""The route through cvxpy, for whatever has no native kernel."""

import warnings
from typing import Any

from scipy import sparse

from wdro_fw.contracts.forms import ConicProgram, Form, PenalisedForm
from wdro_fw.contracts.solver import Settings, Solution, Solver, Status
from wdro_fw.exceptions import InfeasibleError, SolverError

# cvxpy takes about 500 bytes for each entry of X.
MOST_ENTRIES = 20_000_000

STATUSES: dict[str, Status] = {
    "optimal": "optimal",
    "optimal_inaccurate": "inaccurate",
    "user_limit": "iteration_limit",
}


class CvxpySolver(Solver):
    """Clarabel, and SCS if that fails."""

    def refusal(self, form: Form) -> str | None:
        loss, X = form.task.loss, form.task.data.X
        if not isinstance(form, PenalisedForm | ConicProgram):
            return f"it has no program for a {type(form).__name__}"
        if not loss.provides("to_cvxpy"):
            return f"the loss {type(loss).__name__} has no to_cvxpy method"
        if isinstance(form, PenalisedForm) and not form.penalty.norm.provides("dual_to_cvxpy"):
            return f"the norm {type(form.penalty.norm).__name__} has no dual_to_cvxpy method"
        if (entries := X.nnz if sparse.issparse(X) else X.size) > MOST_ENTRIES:
            return (
                f"X has {entries:,} entries, and the limit for a conic program is {MOST_ENTRIES:,}"
            )
        return None

    def solve(self, form: Form, settings: Settings) -> Solution:
        import cvxpy as cp

        from wdro_fw.solvers.conic_model import LinearModel, program

        model = LinearModel(form)
        objective, constraints = program(form, model)
        problem = cp.Problem(cp.Minimize(objective), constraints + model.constraints())
        solutions, failures = [], []
        for backend, options in _backends(settings):
            try:
                with warnings.catch_warnings():
                    # Its warnings are about statuses, which are reported in the solution.
                    warnings.filterwarnings("ignore", category=UserWarning)
                    problem.solve(backend, warm_start=False, **options)
            except cp.SolverError:
                failures.append(f"{backend} failed")
                continue
            if problem.status == cp.INFEASIBLE and form.task.constraints:
                raise InfeasibleError(
                    "The constraints are infeasible: no coefficients meet them all."
                )
            if problem.status not in STATUSES:
                failures.append(f"{backend} ended with the status {problem.status}")
                continue
            coef, intercept = model.fitted()
            if isinstance(form, PenalisedForm):
                value = form.objective(coef, intercept)
            else:
                value = float(objective.value) * model.objective_unit * form.task.loss_unit
            steps = problem.solver_stats.num_iters or 0
            solutions.append(
                Solution(coef, intercept, value, None, STATUSES[problem.status], steps)
            )
            if problem.status == cp.OPTIMAL:
                break
        if not solutions:
            raise SolverError(f"cvxpy met numerical trouble: {', and '.join(failures)}.")
        if form.task.constraints:
            # Objectives say nothing of feasibility, so they cannot rank these.
            return min(solutions, key=lambda solution: solution.status != "optimal")
        return min(solutions, key=lambda solution: solution.objective)


def _backends(settings: Settings) -> list[tuple[str, dict[str, Any]]]:
    accuracy = min(settings.tol / 100, 1e-9)
    clarabel = {"tol_gap_abs": accuracy, "tol_gap_rel": accuracy, "tol_feas": accuracy}
    steps = min(settings.max_iter, 200)
    return [
        ("CLARABEL", {**clarabel, "max_iter": steps}),
        # Shorter steps get exponential cones past most stalls.
        ("CLARABEL", {"max_step_fraction": 0.8, "max_iter": steps}),
        (
            "SCS",
            {"eps": min(settings.tol / 100, 1e-8), "max_iters": min(10 * settings.max_iter, 10**5)},
        ),
    ]
