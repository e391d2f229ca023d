"""Runs a cvxpy problem on open solvers, one after another until one succeeds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cvxpy as cp
from cvxpy.problems.problem import SolverStats

from wdro_fw.contracts.solver import Settings, Status
from wdro_fw.exceptions import InfeasibleError, SolverError, UnboundedError

STATUSES: dict[str, Status] = {
    cp.OPTIMAL: "optimal",
    cp.OPTIMAL_INACCURATE: "inaccurate",
    cp.USER_LIMIT: "iteration_limit",
}
INFEASIBLE = (cp.INFEASIBLE, cp.settings.INFEASIBLE_OR_UNBOUNDED)
UNBOUNDED = (cp.UNBOUNDED, cp.settings.INFEASIBLE_OR_UNBOUNDED)


def check_constraints(constraints: Sequence[Any]) -> list[Any]:
    for constraint in constraints:
        if not isinstance(constraint, cp.Constraint) or not constraint.is_dcp():
            raise ValueError(
                f"constraints must be convex cvxpy constraints, by the DCP rules; got {constraint}."
            )
    return list(constraints)


def run(problem: Any, settings: Settings, given: Sequence[Any] | None = None) -> Status:
    """Leave the best answer in the problem's variables.

    `given` are lists that each state the user's constraints. Without them the problem is known to
    have an optimum, so any other verdict is numerical trouble.
    """
    verdicts, fallbacks = [], []
    for backend, options in _backends(problem, settings):
        status = _attempt(problem, backend, options)
        if status == cp.OPTIMAL:
            return "optimal"
        if status in STATUSES:
            fallbacks.append((status != cp.OPTIMAL_INACCURATE, problem.solution))
        verdicts.append((backend, status))
        if given is not None and status in INFEASIBLE + UNBOUNDED:
            if all(_is_infeasible(constraints, settings) for constraints in given):
                raise InfeasibleError("The constraints are infeasible: no values meet them all.")
            # One huge bound is enough to mislead a single solver.
            agreeing = {name for name, verdict in verdicts if verdict in UNBOUNDED}
            if len(agreeing) > (0 if problem.is_mixed_integer() else 1):
                raise UnboundedError(
                    "The problem is unbounded: some decisions make the worst expected loss as low "
                    "as you like. Add constraints on the variables."
                )
    if not fallbacks:
        report = "; ".join(f"{backend}: {status}" for backend, status in verdicts)
        raise SolverError(f"cvxpy met numerical trouble ({report}). Try rescaling the data.")
    problem.unpack(min(fallbacks, key=lambda pair: pair[0])[1])
    return STATUSES[problem.status]


def _attempt(problem: Any, backend: str, options: dict[str, Any]) -> str:
    for variable in problem.variables():
        variable.value = None  # cvxpy would check an earlier attempt's values against its bounds
    problem.unpack_results = partial(_unpack_quietly, problem)
    try:
        problem.solve(backend, warm_start=False, **options)
    except cp.SolverError:
        return "failed"
    except ValueError as error:  # what cvxpy raises for a status that it does not know
        return f"failed, {error}"
    finally:
        del problem.unpack_results
    return str(problem.status)


def _unpack_quietly(problem: Any, answer: Any, chain: Any, inverse_data: Any) -> None:
    """cvxpy's last step, without its warnings about statuses, which the caller reports."""
    solution = chain.invert(answer, inverse_data)
    if solution.status in cp.settings.ERROR:
        raise cp.SolverError(solution.status)
    problem._solver_stats = SolverStats.from_dict(solution.attr, chain.solver.name())
    problem.unpack(solution)


def _is_infeasible(constraints: Sequence[Any], settings: Settings) -> bool:
    """The constraints alone are a far simpler problem, so this verdict can be trusted."""
    alone = cp.Problem(cp.Minimize(0), list(constraints))
    return bool(constraints) and _attempt(alone, *_backends(alone, settings)[0]) in INFEASIBLE


def _backends(problem: Any, settings: Settings) -> list[tuple[str, dict[str, Any]]]:
    if problem.is_mixed_integer():
        if not problem.is_lp():
            raise ValueError(
                "Integer variables need a linear program: use the l1 or linf norm at order 1 or "
                "inf, or total variation."
            )
        gaps = {"mip_rel_gap": settings.tol, "mip_abs_gap": 0.0, "small_matrix_value": 1e-12}
        return [(cp.HIGHS, gaps)]
    accuracy = min(settings.tol / 100, 1e-9)
    tight = {"tol_gap_abs": accuracy, "tol_gap_rel": accuracy, "tol_feas": accuracy}
    steps = {"max_iter": min(settings.max_iter, 200)}
    first_order = {"eps": 10 * accuracy, "max_iters": min(10 * settings.max_iter, 10**5)}
    return [
        (cp.CLARABEL, tight | steps),
        # Shorter steps get exponential cones past most stalls.
        (cp.CLARABEL, {"max_step_fraction": 0.8} | steps),
        *([(cp.HIGHS, {"simplex_iteration_limit": 100 * settings.max_iter})] * problem.is_lp()),
        (cp.SCS, first_order),
    ]
