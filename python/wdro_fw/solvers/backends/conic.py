"""Runs Clarabel or HiGHS on a program in plain numbers."""

import threading
from itertools import groupby
from typing import Any

import clarabel
import highspy
import numpy as np
from scipy import sparse

from wdro_fw.cones.bound import Multipliers
from wdro_fw.cones.highs import run_highs
from wdro_fw.cones.judge import Answer
from wdro_fw.cones.program import Cone, Program
from wdro_fw.contracts.solver import Settings
from wdro_fw.threads import on_own_thread

ROUGH = 1e-5


def accuracy(settings: Settings) -> float:
    return min(1e-4 * settings.tol, 1e-10)


def failed(program: Program, algorithm: str) -> Answer:
    return Answer(
        "failed", np.zeros(program.size), Multipliers(np.zeros(len(program.rows))), 0, algorithm
    )


def by_clarabel(
    program: Program, settings: Settings, step_share: float = 0.99, is_rough: bool = False
) -> Answer:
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
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = (
        ROUGH if is_rough else accuracy(settings)
    )
    options.iterative_refinement_enable = not is_rough
    # On top of our units, its own scaling makes exponential cones stall more often.
    options.equilibrate_enable = step_share < 0.99 or not (cones.kinds == Cone.EXPONENTIAL).any()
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
    return Answer(
        claim, np.array(found.x), Multipliers(np.array(found.z)), found.iterations, "Clarabel"
    )


def by_highs(program: Program, settings: Settings) -> Answer:
    """The simplex method, for a linear program."""
    tight = dict.fromkeys(["primal_feasibility_tolerance", "dual_feasibility_tolerance"], 1e-10)
    steps = min(100 * settings.max_iter, 2**31 - 1)
    highs = run_highs(
        program,
        settings.seconds_left(),
        simplex_iteration_limit=steps,
        small_matrix_value=1e-12,
        **tight,
    )
    found, status, rows = highs.getSolution(), highs.getModelStatus(), program.rows
    if status == highspy.HighsModelStatus.kInfeasible or not found.value_valid:
        return failed(program, "HiGHS")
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
        return Answer("unbounded", np.array(highs.getPrimalRay()[2]), Multipliers(y), 0, "HiGHS")
    claim: Any = "solved" if status == highspy.HighsModelStatus.kOptimal else "unfinished"
    return Answer(claim, x, Multipliers(y), highs.getInfo().simplex_iteration_count, "HiGHS")
