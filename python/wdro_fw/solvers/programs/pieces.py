"""A decision whose loss has affine pieces, from its form to its solution, for either solver."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array
from wdro_fw.losses.of_samples import SumOfMaxAffine
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.ball import Ball, Shifts, lp_prices
from wdro_fw.solvers.programs.judge import Evaluate, Judge
from wdro_fw.solvers.programs.matrix_pieces import VECTOR, MatrixPieces
from wdro_fw.solvers.programs.plan import blocked_shares
from wdro_fw.solvers.programs.program import Program
from wdro_fw.solvers.programs.risk import Risk, piece_values

# A support counts as idle if it blocks at most this share of the adversary's moves.
NEGLIGIBLE_SHARE = 1e-6

# Solves a program with a risk. The judge that it returns has the multipliers of that program.
Run = Callable[[Program, Evaluate], Judge]


class StatedPieces(Protocol):
    """Slopes and intercepts as in `Risk`, and the constraints."""

    outputs: Affine
    shape: tuple[int, int, int]
    limits: Program

    def read(self, x: Array) -> tuple[Array, float]:
        """The true slopes and intercepts of the decision in x, and its violation."""

    def decisions(self, x: Array, y: Array | None) -> dict[int, Array]:
        """The values of the variables by id. The user's constraints get the multipliers y."""


class _Matrices:
    def __init__(self, loss: MatrixPieces) -> None:
        self.outputs, self.shape, self.limits = loss.outputs, loss.shape, loss.limits

    def read(self, x: Array) -> tuple[Array, float]:
        return self.outputs(x).reshape(self.shape), self.limits.linear_violation(x)

    def decisions(self, x: Array, y: Array | None) -> dict[int, Array]:
        return {VECTOR: x[: self.limits.size].copy()}


def state_pieces(form: DecisionRisk) -> StatedPieces:
    """The same for every radius."""
    if not isinstance(loss := form.task.loss, MatrixPieces):
        from wdro_fw.solvers.programs.cvxpy_pieces import CvxpyPieces, compiled_once

        return compiled_once(form.task, lambda: CvxpyPieces(form.task))
    blocks, pieces, _ = loss.shape
    if blocks == 1 or form.norm is None:
        return _Matrices(loss)
    if lp_prices(form.norm, form.order, blocks) is not None and isinstance(
        form.support, Box | None
    ):
        return _Matrices(loss)
    # Each way to pick one piece per block is a piece of its own.
    choices = np.array(SumOfMaxAffine.choices(pieces, blocks))
    places = np.arange(len(loss.outputs)).reshape(loss.shape)[np.arange(blocks), choices]
    into = np.arange(len(choices))[:, None, None] * (blocks + 1) + np.column_stack(
        [np.arange(blocks), np.full(blocks, blocks)]
    )
    outputs = loss.outputs[places].summed(into.ravel(), len(choices) * (blocks + 1)).tidied()
    return _Matrices(MatrixPieces(outputs, (1, len(choices), blocks + 1), loss.limits))


def reweighted(risk: Risk, form: DecisionRisk) -> Risk:
    """Over the form's divergence ball, if it has one."""
    divergence, radius = form.divergence if form.radius else None, form.radius
    if divergence == "kullback_leibler" and radius >= -math.log(risk.weight.min()):
        divergence, radius = "total_variation", 1.0  # both hold every reweighting
    return replace(risk, divergence=divergence, radius=radius)


@dataclass
class Stage:
    """`ball` is None where no sample moves. If `shifts` is set, the support was left out."""

    program: Program
    ball: Ball | None
    shifts: Shifts | None = field(default=None)


@dataclass
class PieceSolver:
    """Solves the forms of one task. It is given the first, and states the pieces once."""

    stated: StatedPieces
    risk: Risk

    @classmethod
    def of(cls, form: DecisionRisk, stated: StatedPieces | None = None) -> "PieceSolver":
        stated, samples, weight = stated or state_pieces(form), form.task.samples, form.task.weight
        if not weight.all():
            samples, weight = samples[weight > 0], weight[weight > 0]
        return cls(stated, Risk(samples, weight, stated.outputs, stated.shape[0]))

    @property
    def limits(self) -> Program:
        return self.stated.limits

    def stages(self, form: DecisionRisk) -> list[Callable[[], Stage]]:
        """The programs to try in turn. There may be none that is exact."""
        base = replace(self.stated.limits, risk=self.risk)
        if form.radius == 0 or form.norm is None:
            return [lambda: Stage(replace(base, risk=reweighted(self.risk, form)), None)]
        free, support = Ball(form.norm, form.order, form.radius), form.support
        if support is None:
            return [lambda: Stage(free.applied(base)[0], free)]

        def without_support() -> Stage:
            program, shifts = free.applied(base)
            return Stage(program, free, shifts)

        # With integers, each branch has an adversary of its own, and none can be checked.
        first = [] if base.integers.size else [without_support]
        if not Ball.takes_support(form.norm, form.order, support, self.risk.samples.shape[1]):
            return first
        assert isinstance(support, Box)
        boxed = replace(free, box=support)
        slopes_vary = self.risk.outputs.counts().reshape(self.risk.shape)[..., :-1].any()
        return [*first * bool(slopes_vary), lambda: Stage(boxed.applied(base)[0], boxed)]

    def solve(self, form: DecisionRisk, run: Run) -> tuple[Solution | None, bool]:
        """The last stage's solution, and whether that stage was the true problem."""
        solution = None
        for make in self.stages(form):
            stage = make()
            judge = run(stage.program, lambda x, stage=stage: self._evaluate(stage, x))  # type: ignore[misc]
            is_exact = stage.shifts is None or self._holds_in_support(form, stage, judge)
            if not is_exact:
                judge.bound = -math.inf
            y = judge.multipliers.y if judge.multipliers else None
            solution = judge.solution(decisions=self.stated.decisions(judge.best.x, y))
            if is_exact or judge.settings.seconds_left() <= 0:
                return solution, True
        return solution, False

    def _evaluate(self, stage: Stage, x: Array) -> tuple[float, float]:
        (outputs, violation), risk = self.stated.read(x), stage.program.risk
        assert risk is not None
        if not np.isfinite(outputs).all():
            return math.inf, violation
        if stage.ball:
            return stage.ball.worst_mean(risk, outputs), violation
        return risk.worst_mean(
            piece_values(risk.samples, outputs).max(axis=1).sum(axis=0)
        ), violation

    def _holds_in_support(self, form: DecisionRisk, stage: Stage, judge: Judge) -> bool:
        """Whether the bound holds with the support, after a charge for the moves that it blocks."""
        found = judge.multipliers
        if judge.bound == -math.inf or found is None or found.z is None:
            return False
        assert stage.shifts and form.support
        shifts, best = stage.shifts(found.y), judge.best
        blocked = blocked_shares(self.risk, found.z, shifts, form.support, form.order)[..., None]
        slopes = self.risk.outputs(best.x).reshape(self.risk.shape)[..., :-1]
        charge = float((blocked * np.abs(shifts * slopes)).sum())
        allowed = 0.1 * judge.settings.tol * max(abs(best.objective), best.close_fit)
        judge.bound -= charge
        return (
            charge <= allowed
            and (blocked * np.abs(shifts)).sum() <= NEGLIGIBLE_SHARE * np.abs(shifts).sum()
        )
