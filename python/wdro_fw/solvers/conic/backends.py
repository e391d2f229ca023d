"""Runs Clarabel, HiGHS or any other of cvxpy's backends on a program in plain numbers."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import clarabel
import cvxpy as cp
import highspy
import numpy as np
from scipy import sparse

from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.solvers.programs.bound import Multipliers
from wdro_fw.solvers.programs.judge import Answer, Attempt
from wdro_fw.solvers.programs.program import Cone, Program
from wdro_fw.solvers.threads import on_own_thread

SCS_INTERRUPTED, SCS_STEPS_PER_STEP = -5, 10
# What a last resort may cost, in reads of a nonzero: about ten seconds.
LAST_RESORT_WORK, WORK_PER_ROW = 2e9, 100

# A constraint, and what copies its multipliers into y.
Stated = tuple[cp.Constraint, Callable[[Array, list[Array]], None]]


def _accuracy(settings: Settings) -> float:
    return min(1e-4 * settings.tol, 1e-10)


def _failed(program: Program) -> Answer:
    return Answer("failed", np.zeros(program.size), Multipliers(np.zeros(len(program.rows))))


def by_clarabel(program: Program, settings: Settings, step_share: float = 0.99) -> Answer:
    cones, made = program.cones, []
    for (kind, size, power), alike in groupby(
        zip(cones.kinds.tolist(), cones.sizes.tolist(), cones.powers.tolist(), strict=True)
    ):
        count = len(list(alike))
        match kind:
            case Cone.ZERO:
                made.append(clarabel.ZeroConeT(count))
            case Cone.NONNEGATIVE:
                made.append(clarabel.NonnegativeConeT(count))
            case Cone.SECOND_ORDER:
                made += [clarabel.SecondOrderConeT(size)] * count
            case Cone.POWER:
                made += [clarabel.PowerConeT(power)] * count
            case Cone.EXPONENTIAL:
                made += [clarabel.ExponentialConeT()] * count
            case _:
                made += [clarabel.PSDTriangleConeT(int(np.sqrt(2 * size)))] * count
    options = clarabel.DefaultSettings()
    options.verbose, options.max_iter = False, min(settings.max_iter, 200)
    options.time_limit, options.max_step_fraction = max(settings.seconds_left(), 0), step_share
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = _accuracy(settings)
    options.max_threads = 1  # more would start a pool that never ends, and hangs a forked child
    stop, n = threading.Event(), program.size

    def run() -> Any:
        solver = clarabel.DefaultSolver(
            sparse.csc_array((n, n)),
            program.cost,
            -program.rows.matrix(n),
            program.rows.constant,
            made,
            options,
        )
        solver.set_termination_callback(lambda _: stop.is_set())
        return solver.solve()

    found = on_own_thread(run, stop)
    claims = {"Solved": "solved", "PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}
    claim: Any = claims.get(str(found.status).removeprefix("Almost"), "unfinished")
    return Answer(claim, np.array(found.x), Multipliers(np.array(found.z)), found.iterations)


def run_highs(program: Program, settings: Settings, **options: object) -> highspy.Highs:
    """The rows with one entry become bounds on the variables."""
    lower, upper, is_bound = program.bounds
    rows, is_equation = program.rows, program.cones.row_kinds == Cone.ZERO
    matrix, model = rows[np.flatnonzero(~is_bound)].matrix(program.size), highspy.HighsLp()
    model.num_row_, model.num_col_ = matrix.shape
    model.col_cost_, model.offset_ = program.cost, program.offset
    model.col_lower_, model.col_upper_ = lower, upper
    model.row_lower_ = -rows.constant[~is_bound]
    model.row_upper_ = np.where(is_equation, -rows.constant, np.inf)[~is_bound]
    model.a_matrix_.start_, model.a_matrix_.index_ = matrix.indptr, matrix.indices
    model.a_matrix_.value_ = matrix.data
    if program.integers.size:
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        model.integrality_ = [
            kinds[k] for k in np.bincount(program.integers, minlength=program.size)
        ]

    highs, stop = highspy.Highs(), threading.Event()
    seconds = max(settings.seconds_left(), 0.0)
    options = {"output_flag": False, "large_matrix_value": 1e30, "time_limit": seconds} | options
    for name, value in options.items():
        highs.setOptionValue(name, value)
    highs.passModel(model)
    for poll in (highs.cbSimplexInterrupt, highs.cbIpmInterrupt, highs.cbMipInterrupt):
        poll.subscribe(lambda event: event.interrupt(stop.is_set()))
    on_own_thread(highs.run, stop)
    return highs


def by_highs(program: Program, settings: Settings) -> Answer:
    """The simplex method, for a linear program."""
    tight = dict.fromkeys(["primal_feasibility_tolerance", "dual_feasibility_tolerance"], 1e-10)
    steps = min(100 * settings.max_iter, 2**31 - 1)
    highs = run_highs(
        program, settings, simplex_iteration_limit=steps, small_matrix_value=1e-12, **tight
    )
    found, status, rows = highs.getSolution(), highs.getModelStatus(), program.rows
    if status == highspy.HighsModelStatus.kInfeasible or not found.value_valid:
        return _failed(program)
    y, x, is_bound = np.zeros(len(rows)), np.array(found.col_value), program.bounds.rows
    y[~is_bound] = found.row_dual
    # A variable's reduced cost goes to the first of its bounds that binds on that side.
    prices = np.array(found.col_dual)[rows.cols] / rows.values
    binds = (np.abs(rows(x)) <= 1e-9 * rows.terms(x)) & is_bound
    takes = np.flatnonzero(
        binds[rows.rows] & ((prices > 0) | (program.cones.row_kinds[rows.rows] == Cone.ZERO))
    )
    takes = takes[np.unique(rows.cols[takes], return_index=True)[1]]
    y[rows.rows[takes]] = prices[takes]
    if status == highspy.HighsModelStatus.kUnbounded:
        return Answer("unbounded", np.array(highs.getPrimalRay()[2]), Multipliers(y))
    claim: Any = "solved" if status == highspy.HighsModelStatus.kOptimal else "unfinished"
    return Answer(claim, x, Multipliers(y), highs.getInfo().simplex_iteration_count)


def _options(name: str, settings: Settings) -> dict[str, object]:
    """Each backend has its own names for the limits. One that is not listed gets none."""
    seconds = settings.seconds_left()
    options: dict[str, object] = {}
    if name == cp.SCS:
        options = {"eps_abs": _accuracy(settings), "eps_rel": _accuracy(settings)}
        options["max_iters"] = min(SCS_STEPS_PER_STEP * settings.max_iter, 10**5)
    names = {
        "SCS": "time_limit_secs",
        "OSQP": "time_limit",
        "GUROBI": "TimeLimit",
        "COPT": "TimeLimit",
    }
    if seconds < np.inf and name in names:
        options[names[name]] = max(seconds, 1e-3)
    if seconds < np.inf and name == cp.SCIPY:
        options["scipy_options"] = {"time_limit": max(seconds, 1e-3)}
    return options


def through_cvxpy(name: str) -> Attempt:
    def attempt(program: Program, settings: Settings) -> Answer:
        x = cp.Variable(
            program.size, integer=(program.integers,) if program.integers.size else False
        )
        stated = _constraints(program, x)
        limits = [constraint for constraint, _ in stated]
        # CVXOPT takes no variable that stands nowhere.
        if (idle := np.setdiff1d(np.flatnonzero(program.cost == 0), program.rows.cols)).size:
            limits.append(x[idle] == 0)
        problem = cp.Problem(cp.Minimize(program.cost @ x), limits)
        options = _options(name, settings)
        try:
            data, chain, inverse = problem.get_problem_data(name, solver_opts=options)
        except cp.SolverError as error:
            raise ValueError(f"The backend {name} cannot take this program. {error}") from error
        try:
            # The steps of `solve`, without its warnings about statuses, which the judge reports.
            solve = partial(chain.solve_via_data, problem, data, solver_opts=options)
            raw = on_own_thread(solve) if name == cp.SCIPY else solve()
            if name == cp.SCS and raw["info"]["status_val"] == SCS_INTERRUPTED:
                raise KeyboardInterrupt
            found = chain.invert(raw, inverse)
        except (cp.SolverError, ValueError):
            return _failed(program)
        if found.status not in cp.settings.SOLUTION_PRESENT or found.primal_vars.get(x.id) is None:
            return _failed(program)
        problem.unpack(found)
        y = np.zeros(len(program.rows))
        for constraint, read in stated:
            if all(dual.value is not None for dual in constraint.dual_variables):
                read(y, [dual.value for dual in constraint.dual_variables])
        claim: Any = "solved" if found.status == cp.OPTIMAL else "unfinished"
        return Answer(claim, np.array(x.value), Multipliers(y), found.attr.get("num_iters") or 0)

    return attempt


def briefly_by_scs(program: Program, settings: Settings) -> Answer:
    """On a large program, its usual limit would take an hour and seldom gain a digit."""
    work = program.rows.values.size + WORK_PER_ROW * len(program.rows)
    most = min(settings.max_iter, int(LAST_RESORT_WORK / max(work, 1) / SCS_STEPS_PER_STEP) + 1)
    return through_cvxpy(cp.SCS)(program, replace(settings, max_iter=most))


def _constraints(program: Program, x: cp.Variable) -> list[Stated]:
    """One constraint for all cones of a kind and size."""
    cones, matrix = program.cones, sparse.csr_array(program.rows.matrix(program.size))
    stated: list[Stated] = []

    def rows(places: IndexArray) -> cp.Expression:
        flat = places.ravel()
        return cp.reshape(matrix[flat] @ x + program.rows.constant[flat], places.shape, order="C")

    def add(constraint: cp.Constraint, *places: IndexArray, factor: Any = 1.0) -> None:
        def read(y: Array, duals: list[Array]) -> None:
            for own, dual in zip(places, duals, strict=True):
                y[own] = factor * np.reshape(dual, own.shape)

        stated.append((constraint, read))

    for kind, size in sorted(set(zip(cones.kinds.tolist(), cones.sizes.tolist(), strict=True))):
        chosen = (cones.kinds == kind) & (cones.sizes == size)
        at = cones.starts[chosen] + np.arange(size)[:, None]
        if kind == Cone.ZERO:
            add(rows(at[0]) == 0, at[0], factor=-1.0)
        elif kind == Cone.NONNEGATIVE:
            add(rows(at[0]) >= 0, at[0])
        elif kind == Cone.SECOND_ORDER:
            add(cp.SOC(rows(at[0]), rows(at[1:])), at[0], at[1:])
        elif kind == Cone.POWER:
            add(cp.PowCone3D(*map(rows, at), cones.powers[chosen]), *at)
        elif kind == Cone.EXPONENTIAL:
            add(cp.ExpCone(*map(rows, at)), *at)
        else:
            i, j = np.sort(np.indices([int(np.sqrt(2 * size))] * 2), axis=0)
            factor = np.where(i == j, 1, 2**0.5)
            for start in at[0]:
                places = start + j * (j + 1) // 2 + i
                add(cp.multiply(rows(places), 1 / factor) >> 0, places, factor=factor)
    return stated
