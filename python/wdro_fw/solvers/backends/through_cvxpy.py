"""Runs any of cvxpy's backends on a program in plain numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from wdro_fw.cones.bound import Multipliers
from wdro_fw.cones.canonical import canon_backend
from wdro_fw.cones.judge import Answer, Backend
from wdro_fw.cones.program import Cone, Program
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.solvers.backends.conic import accuracy, failed
from wdro_fw.threads import on_own_thread

SCS_INTERRUPTED, SCS_STEPS_PER_STEP = -5, 10
# What a last resort may cost, in reads of a nonzero: about ten seconds.
LAST_RESORT_WORK, WORK_PER_ROW = 2e9, 100

# A constraint, and what copies its multipliers into y.
Stated = tuple[cp.Constraint, Callable[[Array, list[Array]], None]]


def _options(name: str, settings: Settings) -> dict[str, object]:
    """Each backend has its own names for the limits. One that is not listed gets none."""
    seconds = settings.seconds_left()
    options: dict[str, object] = {}
    if name == cp.SCS:
        options = {"eps_abs": accuracy(settings), "eps_rel": accuracy(settings)}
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


def through_cvxpy(name: str) -> Backend:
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
            data, chain, inverse = problem.get_problem_data(
                name, solver_opts=options, canon_backend=canon_backend(problem)
            )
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
            return failed(program, name)
        if found.status not in cp.settings.SOLUTION_PRESENT or found.primal_vars.get(x.id) is None:
            return failed(program, name)
        problem.unpack(found)
        y = np.zeros(len(program.rows))
        for constraint, read in stated:
            if all(dual.value is not None for dual in constraint.dual_variables):
                read(y, [dual.value for dual in constraint.dual_variables])
        claim: Any = "solved" if found.status == cp.OPTIMAL else "unfinished"
        return Answer(
            claim, np.array(x.value), Multipliers(y), found.attr.get("num_iters") or 0, name
        )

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
