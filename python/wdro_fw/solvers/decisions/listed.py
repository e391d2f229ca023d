"""A decision whose only worst case is the objective, and whose pieces are listed.

The samples stay in a `Risk`, so the program does not grow with them, and they can be merged.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wdro_fw.cones.judge import Judge
from wdro_fw.cones.risk import Risk, piece_values
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.supports import Box, Region
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.divergences import reweighted
from wdro_fw.reformulate.expressions.model import Compiled
from wdro_fw.reformulate.expressions.pieces import Pieces
from wdro_fw.reformulate.wasserstein.ball import Ball, Shifts
from wdro_fw.reformulate.wasserstein.idle_support import blocked_shares
from wdro_fw.solvers.backends.runners import Runner

# A support counts as idle if it blocks at most this share of the adversary's moves.
NEGLIGIBLE_SHARE = 1e-6


@dataclass(frozen=True)
class ListedRoute:
    compiled: Compiled
    pieces: Pieces
    risk: Risk

    @classmethod
    def of(cls, compiled: Compiled, pieces: Pieces, task: DecisionTask) -> "ListedRoute":
        samples, weight = task.samples, task.weight
        if not weight.all():
            samples, weight = samples[weight > 0], weight[weight > 0]
        outputs = pieces.table.after(compiled.outputs).tidied()
        return cls(compiled, pieces, Risk(samples, weight, outputs, pieces.blocks))

    def _balls(self, form: DecisionRisk) -> list[Ball | None]:
        """To be tried in turn. None moves no sample. Unless one has a box, none has the support."""
        if form.radius == 0 or form.norm is None:
            return [None]
        free, support = Ball(form.norm, form.order, form.radius), form.support
        # With integers, each branch has an adversary of its own, and none can be checked.
        may_leave_out = support is None or not self.compiled.certain.limits.integers.size
        size = self.risk.samples.shape[1]
        if support is None or not Ball.takes_support(form.norm, form.order, support, size):
            return [free] * may_leave_out
        assert isinstance(support, Box)
        slopes_vary = self.risk.outputs.counts().reshape(self.risk.shape)[..., :-1].any()
        return [*[free] * bool(may_leave_out and slopes_vary), replace(free, box=support)]

    def solve(self, form: DecisionRisk, runner: Runner) -> tuple[Solution | None, bool]:
        """The last solution, and whether that is one of the true problem."""
        solution, risk = None, reweighted(self.risk, form.divergence, form.radius)
        base = replace(self.compiled.certain.limits, risk=risk)
        for ball in self._balls(form):
            program, shifts = ball.applied(base) if ball else (base, None)
            left_out = form.support if ball and not ball.box else None
            purpose = "the pieces are listed" + ", and the support may be idle" * bool(left_out)
            judge = runner.run(program, partial(self._evaluate, risk, ball), purpose)
            is_exact = not (left_out and shifts) or self._holds_in(
                left_out, form.order, shifts, judge
            )
            if not is_exact:
                judge.bound = -math.inf
                judge.retract("the adversary left the support")
            y = judge.multipliers.y if judge.multipliers else None
            solution = judge.solution(decisions=self.compiled.certain.decisions(judge.best.x, y))
            if is_exact or judge.settings.seconds_left() <= 0:
                return solution, True
        return solution, False

    def _evaluate(self, risk: Risk, ball: Ball | None, x: Array) -> tuple[float, float]:
        entries, violation = self.compiled.read(x)
        outputs = self.pieces.table(entries).reshape(risk.shape)
        if not np.isfinite(outputs).all():
            return math.inf, violation
        if ball:
            return ball.worst_mean(risk, outputs), violation
        losses = piece_values(risk.samples, outputs).max(axis=1).sum(axis=0)
        return risk.worst_mean(losses), violation

    def _holds_in(self, support: Region, order: float, shifts_of: Shifts, judge: Judge) -> bool:
        """Whether the bound holds with the support, after a charge for the moves that it blocks."""
        found = judge.multipliers
        if judge.bound == -math.inf or found is None or found.z is None:
            return False
        shifts, best = shifts_of(found.y), judge.best
        blocked = blocked_shares(self.risk, found.z, shifts, support, order)[..., None]
        slopes = self.risk.outputs(best.x).reshape(self.risk.shape)[..., :-1]
        charge = float((blocked * np.abs(shifts * slopes)).sum())
        allowed = 0.1 * judge.settings.tol * max(abs(best.objective), best.close_fit)
        judge.bound -= charge
        return (
            charge <= allowed
            and (blocked * np.abs(shifts)).sum() <= NEGLIGIBLE_SHARE * np.abs(shifts).sum()
        )
