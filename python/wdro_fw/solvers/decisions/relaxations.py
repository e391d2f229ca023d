"""Solves a model by relaxations that are tightened in turn, each under the judge.

A relaxation's bound holds for the model. Its decision is then judged by the true worst cases.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wdro_fw.cones.judge import Judge
from wdro_fw.contracts.solver import Solution
from wdro_fw.exceptions import InfeasibleError, SolverError, UnboundedError
from wdro_fw.reformulate.assembly import Assembly, Verdict
from wdro_fw.reformulate.terms.base import GRACE
from wdro_fw.solvers.backends.runners import Runner
from wdro_fw.solvers.decisions import generation

MOST_ROUNDS = 100


class NoSafeDecision(SolverError):
    """No decision met the upper bounds on the worst cases. `bound` is the lower one."""

    def __init__(self, bound: float | None = None) -> None:
        super().__init__(
            "No decision was found that surely meets the constraints throughout the ball, where "
            "this worst case has no exact form. Give a second stage a slack at a price, such as "
            "unmet demand, loosen the constraints, or take a ball that is exact."
        )
        self.bound = bound


def by_relaxations(model: Assembly, runner: Runner) -> Solution:
    generation.start(model, runner)
    judge, verdicts = _relaxation(model, runner, "it is the first relaxation"), []
    final = replace(judge, candidates=[], bound=-math.inf, steps=0)
    settings = final.settings

    def hear(judge: Judge, is_safe: bool) -> Verdict:
        verdicts.append(verdict := model.verdict(judge.best, is_safe, settings.tol))
        final.steps, final.claims = final.steps + judge.steps, judge.claims
        if max(verdict.candidate.objective, verdict.candidate.violation) < math.inf:
            final.add_candidate(verdict.candidate)
        return verdict

    with suppress(SolverError):
        for _ in range(MOST_ROUNDS):
            final.add_bound(judge.bound)
            y, rows = judge.multipliers.y if judge.multipliers else None, model.price_rows
            has_tightened = hear(judge, False).has_tightened
            if not has_tightened or final.is_satisfied(0.2) or settings.seconds_left() <= 0:
                break
            judge.retract("the adversary found worse points")
            judge = _relaxation(model, runner, "it is the next relaxation")
    if not final.is_satisfied() and settings.seconds_left() <= 0:
        lower, upper, _ = model.compiled.certain.limits.bounds
        for x in [*model.passed[::-1], *(verdict.candidate.x for verdict in verdicts[-1:])]:
            if verdict := model.late_verdict(np.clip(x[: lower.size], lower, upper)):
                verdicts.append(verdict)
                final.add_candidate(verdict.candidate)
                if not model.setting.seconds_left(GRACE):
                    break
    is_approximate = not final.is_satisfied() and any(term.is_approximate for term in model.terms)
    if is_approximate and settings.seconds_left() > 0:
        with suppress(InfeasibleError, SolverError):  # a safe form may ask for more than the model
            purpose = "the worst case has no exact form, and this bounds it from above"
            hear(generation.judged(model, runner, True, purpose), True)
            if model.learn_from(verdicts[-1].candidate.x):
                purpose = "the worst case of that decision bounds the optimum from below"
                final.add_bound(_relaxation(model, runner, purpose).bound)
    if is_unmet := all(candidate.violation > settings.tol for candidate in final.candidates):
        _check_feasible(model, runner)

    if (
        verdicts
        and is_unmet
        and (is_approximate or not final.candidates)
        and settings.seconds_left() > 0
    ):
        raise NoSafeDecision(final.bound if final.bound > -math.inf else None)
    final.require_answer()
    solution = final.solution(decisions=model.compiled.certain.decisions(final.best.x, y))
    if is_approximate and solution.status == "inaccurate" and solution.violation <= settings.tol:
        solution = replace(solution, status="approximate")
    prices = (
        np.full(len(model.requirements), np.nan)
        if y is None or final.program.integers.size
        else y[rows]
    )
    best = next(verdict for verdict in verdicts if verdict.candidate is final.best)
    return replace(solution, constraints=model.reports(best, prices, settings.tol))


def _relaxation(model: Assembly, runner: Runner, purpose: str) -> Judge:
    try:
        return generation.judged(model, runner, False, purpose)
    except UnboundedError as error:
        if all(term.has_true_rays for term in model.terms):
            raise
        raise SolverError("The loss is unbounded at the samples: bound the variables.") from error
    except SolverError:
        _check_feasible(model, runner)
        raise


def _check_feasible(model: Assembly, runner: Runner) -> None:
    """A solver's ray may be too rough to prove infeasibility, unlike a bound on the excess."""
    if not model.constraints or runner.settings.seconds_left() <= 0:
        return
    program, purpose = model.elastic_program(), "it seeks the least excess of the constraints"
    with suppress(SolverError):
        excess = runner.run(program, lambda x: (float(program.cost @ x), 0.0), purpose)
        if excess.bound > max(excess.best.close_fit, excess.best.objective / 2):
            raise InfeasibleError("The uncertain constraints are infeasible.") from None
