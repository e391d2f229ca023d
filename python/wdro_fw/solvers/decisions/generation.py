"""Runs a model whose terms leave out rows, until an answer needs no more. Only that is judged."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from wdro_fw.cones.judge import Answer, Judge, Superseded
from wdro_fw.cones.program import Program
from wdro_fw.exceptions import InfeasibleError, SolverError
from wdro_fw.reformulate.assembly import Assembly
from wdro_fw.solvers.backends.runners import Runner

ROUGH_TOL, MOST_ROUGH_ROUNDS = 1e-2, 10
FEWEST_SAMPLES = 20


def start(model: Assembly, runner: Runner) -> None:
    """The first rows are those that matter near the decision for a subsample or at radius 0, or else near 0."""
    if not any(term.is_partial for term in model.terms):
        return
    setting, compiled = model.setting, model.compiled
    entries, size = np.eye(1, len(compiled.outputs))[0], len(setting.weight)
    count, form = max(round(size ** (2 / 3)), FEWEST_SAMPLES), setting.form
    if 3 * count <= size:
        rows = np.searchsorted(setting.weight.cumsum(), (np.arange(count) + 0.5) / count)
        weight = np.full(count, 1 / count)
        form = replace(form, task=replace(form.task, samples=setting.samples[rows], weight=weight))
    elif setting.norm and form.support:
        form = replace(form, radius=0.0)
    if form is not setting.form and not setting.has_integers:
        with suppress(InfeasibleError):
            answer = _rough_answer(Assembly(compiled, form, setting.deadline), runner)
            if answer.claim == "solved" and np.isfinite(found := compiled.read(answer.x)[0]).all():
                entries = found
    model.start(entries)


def _rough_answer(model: Assembly, runner: Runner) -> Answer:
    start(model, runner)
    hasty = replace(runner, is_superseded=lambda _: True, settings=replace(runner.settings, tol=ROUGH_TOL))
    for _ in range(MOST_ROUGH_ROUNDS):
        try:
            hasty.run(program := model.program(False), partial(model.evaluate, False), "a smaller problem shows which rows matter")
        except Superseded as stop:
            if not _lacks_rows(model, program, hasty, answer := stop.answer):
                break
    return answer


def _lacks_rows(model: Assembly, program: Program, runner: Runner, answer: Answer) -> bool:
    if runner.settings.seconds_left() <= 0 or answer.claim in ("infeasible", "failed"):
        return False
    if answer.claim == "unbounded":
        return model.widen()
    return model.completes(np.clip(answer.x[: program.size], *program.bounds[:2]), runner.settings.tol)


def judged(model: Assembly, runner: Runner, is_safe: bool, purpose: str) -> Judge:
    while True:
        program, is_partial = model.program(is_safe), any(term.is_partial for term in model.terms)
        check = partial(_lacks_rows, model, program, runner) if is_partial else None
        try:
            return replace(runner, is_superseded=check).run(program, partial(model.evaluate, is_safe), purpose + ", with the rows that seem to matter" * is_partial)
        except Superseded:
            continue
        except SolverError:
            if runner.settings.seconds_left() <= 0 or not model.widen():
                raise
