"""Programs with integer variables: HiGHS's branch and bound, checked at each end.

Its integers are rounded and fixed, and the rest is solved again under the judge. HiGHS sees
only a relaxation whose numbers are in proportion. Where its answer breaches a true row, an integer
of that row is branched on here.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import highspy
import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.highs import run_highs
from wdro_fw.cones.judge import Backend, Evaluate, Judge, ask
from wdro_fw.cones.program import Builder, Cone, Program
from wdro_fw.cones.units import Units
from wdro_fw.contracts.solver import Settings
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.exceptions import InfeasibleError
from wdro_fw.reformulate.expansion import softened
from wdro_fw.solvers.backends.big_m import LARGEST_RATIO, tamed
from wdro_fw.solvers.backends.rays import INFEASIBLE

# HiGHS's tolerances are absolute, so real variables are stated in about the size of the integers,
# within these limits.
SMALLEST_SIZE, LARGEST_SIZE = 2.0**10, 2.0**23
MOST_NODES = 200
# HiGHS gives false bounds where one piece is a billion times as steep as another. So it first sees
# milder penalties, which are usually enough to keep the decision away from them.
STEEPEST_RATIOS = 1e3, 1e3, 1e4

# Solves a program with no integers under a judge, from these units if any, and returns its own.
SolveReal = Callable[[Judge, Units | None], Units]


def _within(program: Program, lower: Array, upper: Array) -> Program:
    """With these bounds on the integers. One that they fix leaves the other rows."""
    rows, fixed = program.rows, np.zeros(program.size)
    is_fixed = np.zeros(program.size, bool)
    is_fixed[program.integers], fixed[program.integers] = (
        lower == upper,
        np.where(lower == upper, lower, 0),
    )
    kept = ~is_fixed[rows.cols] | program.bounds.rows[rows.rows]
    gone = Affine(rows.rows[~kept], rows.cols[~kept], rows.values[~kept], rows.constant)
    # What is within rounding of zero is zero, lest 0.1 + 0.2 <= 0.3 fail.
    constant = np.where(np.abs(gone(fixed)) > 1e-14 * gone.terms(fixed), gone(fixed), 0)
    builder = Builder(
        replace(program, rows=Affine(rows.rows[kept], rows.cols[kept], rows.values[kept], constant))
    )
    for sign, limit in ((1.0, lower), (-1.0, upper)):
        is_finite = np.isfinite(limit)
        builder.require(
            Affine.of_variables(program.integers[is_finite], sign) + -sign * limit[is_finite]
        )
    return builder.program()


def _relaxed(program: Program, lower: Array, upper: Array) -> Program:
    return replace(_within(program, lower, upper), integers=program.integers[:0])


def _at_fault(program: Program, x: Array) -> IndexArray:
    """The entry of the largest integer coefficient in each row that x breaches, worst first."""
    rows, slack = program.rows, program.rows(x)
    breach = np.where(program.cones.row_kinds == Cone.ZERO, np.abs(slack), -slack)
    breach = (breach / np.maximum(rows.terms(x), 1e-300) * ~program.bounds.rows)[rows.rows]
    entries = np.flatnonzero(np.isin(rows.cols, program.integers) & (breach > 1e-9))
    entries = entries[np.lexsort([-np.abs(rows.values[entries]), -breach[entries]])]
    return entries[np.sort(np.unique(rows.rows[entries], return_index=True)[1])]


def _rounded_to_fit(program: Program, x: Array) -> Array:
    """The integers of x rounded, and then one step on where that alone mends a big-M row."""
    x, rows = x.copy(), program.rows
    x[program.integers] = x[program.integers].round()
    entries = _at_fault(program, x)
    entries = entries[np.abs(rows.values[entries]) > -LARGEST_RATIO * rows(x)[rows.rows[entries]]]
    x[rows.cols[entries]] += np.sign(rows.values[entries])
    return np.clip(x, *program.bounds[:2])[program.integers]


class BranchAndBound:
    def __init__(self, judge: Judge, solve_real: SolveReal, backend: Backend | None) -> None:
        """Another `backend` than HiGHS gives no bound, so only that of the relaxation is known."""
        self.judge, self.solve_real, self.backend = judge, solve_real, backend
        self.program, self.integers = judge.program, judge.program.integers
        self.completed: set[bytes] = set()

    def solve(self) -> None:
        program, judge = self.program, self.judge
        lower, upper = (limit[self.integers] for limit in program.bounds[:2])

        # Only its bound and its units are used, so its own violation does not matter.
        def as_linear(x: Array) -> tuple[float, float]:
            return program.offset + float(program.cost @ x), 1e-3 * judge.settings.tol

        relaxation = self._judge(
            lower, upper, as_linear, judge.settings, "the integers are relaxed"
        )
        self.units = relaxed_units = self.solve_real(relaxation, None)
        judge.add_bound(relaxation.bound)
        started = time.perf_counter()
        if relaxation.candidates:
            # Large whole numbers lose nothing by rounding. With big-M rows this gives a cutoff.
            x = relaxation.best.x
            whole = _rounded_to_fit(program, x)
            if (
                np.abs(whole).max() > 0.1 / judge.settings.tol
                or (whole != x[self.integers].round()).any()
            ):
                self._complete(whole)
        if self.backend and not judge.is_satisfied():
            answer = ask(self.backend, program, self._for_integers(), judge.settings)
            if answer.claim in ("solved", "unfinished"):
                self._complete(answer.x[self.integers])
        if (
            not (self.backend or judge.is_satisfied())
            and self.units.objective < 1e-3 * relaxed_units.objective
        ):
            # In the units of a decision that costs next to nothing, such as doing nothing, HiGHS
            # cannot see the large gains that the relaxation hints at. So it looks for those first.
            units, self.units = self.units, relaxed_units
            self._search(softened(program, relaxed_units, STEEPEST_RATIOS[0]), lower, upper)
            self.units = units if self.units is relaxed_units else self.units
        for ratio in () if self.backend else STEEPEST_RATIOS:
            if judge.is_satisfied() or judge.settings.seconds_left() <= 0:
                break
            before = self.units.objective
            bound = self._search(softened(program, self.units, ratio), lower, upper)
            if bound == math.inf:
                raise InfeasibleError(f"{INFEASIBLE} Without the integers they could be met.")
            # A bound counts only if it was found in units that suit the answer.
            if self.units.objective > 1e-3 * before:
                judge.add_bound(bound)
        if not judge.candidates and relaxation.candidates:
            x = relaxation.best.x.copy()
            x[self.integers] = x[self.integers].round()
            judge.consider(x, 0.0)
        judge.record("branch and bound", "there are integers", started)

    def _judge(
        self, lower: Array, upper: Array, evaluate: Evaluate, settings: Settings, purpose: str
    ) -> Judge:
        program = _relaxed(self.program, lower, upper)
        return Judge(program, evaluate, settings, 0.0, purpose, self.judge.attempts)

    def _for_integers(self) -> Units:
        """Units that leave the integers whole."""
        units = self.units
        size = float(np.clip(units.scale[self.integers].max(), SMALLEST_SIZE, LARGEST_SIZE))
        origin, scale = units.origin.copy(), units.scale / size
        origin[self.integers], scale[self.integers] = origin[self.integers].round(), 1
        return Units(origin, scale, units.objective / size, units.scale, size)

    def _cutoff(self, margin: float = 0.0) -> float:
        """The best objective so far, less a relative margin."""
        tol, candidates = self.judge.settings.tol, self.judge.candidates
        values = (
            c.objective - margin * max(abs(c.objective), c.close_fit)
            for c in candidates
            if c.violation <= tol
        )
        return min(values, default=math.inf)

    def _search(self, program: Program, lower: Array, upper: Array) -> float:
        """The least of the bounds of all branches."""
        settings, units = self.judge.settings, self._for_integers()
        real_units, nodes = self.units, [(-math.inf, lower, upper)]
        bounds: list[float] = []
        while nodes and len(bounds) < MOST_NODES and settings.seconds_left() > 0:
            bound, lower, upper = nodes.pop()
            if bound >= self._cutoff(settings.tol):
                bounds.append(bound)
                continue
            node = _within(program, lower, upper)
            restated, _ = units.restated(tamed(node, real_units, self._cutoff(), settings))
            highs = run_highs(
                restated,
                settings.seconds_left(),
                mip_rel_gap=settings.tol / 2,
                mip_abs_gap=0.0,
                mip_feasibility_tolerance=1e-8,
            )
            status, info, found = highs.getModelStatus(), highs.getInfo(), highs.getSolution()
            self.judge.steps += info.simplex_iteration_count
            if status == highspy.HighsModelStatus.kInfeasible:
                bound = math.inf
            elif status in (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kTimeLimit):
                bound = max(bound, info.mip_dual_bound * units.objective)
            # Decisions above the cutoff were left out.
            bounds.append(bound := min(bound, self._cutoff()))
            if not found.value_valid or bound >= self._cutoff(settings.tol):
                continue
            x = units.origin + units.scale * np.array(found.col_value)
            x[self.integers] = x[self.integers].round().clip(lower, upper)
            self._complete(x[self.integers])
            if bound < self._cutoff(settings.tol) and (entries := _at_fault(node, x)).size:
                self._complete(_rounded_to_fit(node, x))
                j = np.searchsorted(self.integers, node.rows.cols[entries[0]])
                bounds[-1], whole = math.inf, x[self.integers[j]]
                for low, high in ((whole, whole), (lower[j], whole - 1), (whole + 1, upper[j])):
                    if low <= high:
                        nodes.append((bound, lower.copy(), upper.copy()))
                        nodes[-1][1][j], nodes[-1][2][j] = low, high
        return min(bounds + [bound for bound, _, _ in nodes])

    def _complete(self, integers: Array) -> None:
        """The best decision with these integers, rounded."""
        judge, whole = self.judge, integers.round() + 0.0
        if (key := whole.tobytes()) in self.completed:
            return
        self.completed.add(key)
        # A decision in hand is worth a moment past the time limit.
        settings = replace(judge.settings, deadline=math.inf)
        fixed = self._judge(whole, whole, judge.evaluate, settings, "the integers are fixed")
        try:
            units = self.solve_real(fixed, self.units)
        except InfeasibleError:
            return
        if not fixed.candidates:
            return
        best = fixed.best
        if all(
            best.objective < c.objective or c.violation > settings.tol for c in judge.candidates
        ):
            self.units, judge.multipliers = units, fixed.multipliers
        judge.add_candidate(best)
