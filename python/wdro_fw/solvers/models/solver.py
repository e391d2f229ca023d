"""Solves a model by relaxations that are tightened in turn, each under the judge.

A relaxation's bound holds for the model. Its decision is then judged by the true worst cases.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import InfeasibleError, SolverError, UnboundedError
from wdro_fw.solvers.models.assembly import Assembly, Verdict
from wdro_fw.solvers.models.flat import Pieces, pieces_of
from wdro_fw.solvers.models.model import Compiled
from wdro_fw.solvers.programs.judge import Judge
from wdro_fw.solvers.programs.pieces import PieceSolver, Run

MOST_ROUNDS = 100


class _StatedPieces:
    def __init__(self, compiled: Compiled, pieces: Pieces, size: int) -> None:
        self.compiled, self.table, width = compiled, pieces.table, size // pieces.blocks + 1
        self.outputs, self.limits = (
            self.table.after(compiled.outputs).tidied(),
            compiled.formulas.limits,
        )
        self.shape = pieces.blocks, len(self.table) // (pieces.blocks * width), width
        self.decisions = compiled.formulas.decisions

    def read(self, x: Array) -> tuple[Array, float]:
        entries, violation = self.compiled.read(x)
        return self.table(entries).reshape(self.shape), violation


class ModelSolver:
    """Solves the forms of one task. A plain loss of few pieces takes the route of a `MaxAffine`."""

    def __init__(self, form: DecisionRisk, deadline: float) -> None:
        self.deadline = deadline
        self.compiled = compiled = Compiled.of(form.task)
        reading, self.limits = compiled.reading, compiled.formulas.limits
        self.pieces = None
        if not reading.requirements and (
            found := pieces_of(reading.algebra, reading.objective, form, is_first=True)
        ):
            self.pieces = PieceSolver.of(
                form, _StatedPieces(compiled, found, form.task.samples.shape[1])
            )

    def solve(self, form: DecisionRisk, run: Run) -> tuple[Solution, bool]:
        if self.pieces:
            solution, is_exact = self.pieces.solve(form, run)
            if solution and is_exact:
                return solution, True
        return _solve(Assembly(self.compiled, form, self.deadline), run), True


def _solve(model: Assembly, run: Run) -> Solution:
    judge, verdicts = _relaxation(model, run), []
    final = replace(judge, candidates=[], bound=-math.inf, steps=0)
    settings = final.settings

    def hear(judge: Judge, is_safe: bool) -> Verdict:
        verdicts.append(verdict := model.verdict(judge.best, is_safe, settings.tol))
        final.steps, final.claims = final.steps + judge.steps, judge.claims
        if verdict.candidate.objective < math.inf:
            final.add_candidate(verdict.candidate)
        return verdict

    for _ in range(MOST_ROUNDS):
        final.add_bound(judge.bound)
        has_tightened = hear(judge, False).has_tightened
        y, rows = judge.multipliers.y if judge.multipliers else None, model.price_rows
        if not has_tightened or final.is_satisfied(0.2) or settings.seconds_left() <= 0:
            break
        try:
            judge = _relaxation(model, run)
        except SolverError:
            break
    is_approximate = not final.is_satisfied() and any(term.is_approximate for term in model.terms)
    if is_approximate and settings.seconds_left() > 0:
        with suppress(InfeasibleError, SolverError):  # a safe form may ask for more than the model
            hear(run(model.program(True), partial(model.evaluate, True)), True)

    final.require_answer()
    solution = final.solution(decisions=model.compiled.formulas.decisions(final.best.x, y))
    if is_approximate and solution.status == "inaccurate" and solution.violation <= settings.tol:
        solution = replace(solution, status="approximate")
    prices = np.full(len(rows), np.nan) if y is None or final.program.integers.size else y[rows]
    best = next(verdict for verdict in verdicts if verdict.candidate is final.best)
    return replace(solution, constraints=model.reports(best, prices))


def _relaxation(model: Assembly, run: Run) -> Judge:
    try:
        return run(model.program(False), partial(model.evaluate, False))
    except UnboundedError as error:
        if all(term.has_true_rays for term in model.terms):
            raise
        raise SolverError("The loss is unbounded at the samples: bound the variables.") from error
    except SolverError:
        # A solver's ray may be too rough to prove infeasibility, unlike a bound on the excess.
        if model.constraints:
            program = model.elastic_program()
            excess = run(program, lambda x: (float(program.cost @ x), 0.0))
            if excess.is_satisfied() and excess.bound > excess.best.close_fit:
                raise InfeasibleError("The uncertain constraints are infeasible.") from None
        raise
