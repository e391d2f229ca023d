"""Runs a model whose terms leave out rows, until an answer needs no more. Only that is judged."""

from dataclasses import replace
from functools import partial

import numpy as np

from wdro_fw.cones.judge import Answer, Judge, Superseded
from wdro_fw.cones.program import Program
from wdro_fw.exceptions import SolverError
from wdro_fw.reformulate.assembly import Assembly
from wdro_fw.solvers.backends.runners import Runner

ROUGH_TOL, MOST_ROUGH_ROUNDS = 1e-2, 10
FEWEST_SAMPLES = 20
# How far along a ray the rows are sought that would cut it off.
FAR = 1e6


def start(model: Assembly, runner: Runner) -> None:
    """States the rows that matter near a first guess: from a subsample, from radius 0, or zero."""
    if not any(term.is_partial for term in model.terms):
        return
    setting, compiled = model.setting, model.compiled
    entries, size = np.eye(1, len(compiled.outputs))[0], len(setting.weight)
    count, form = max(round(size ** (2 / 3)), FEWEST_SAMPLES), setting.form
    if 3 * count <= size:
        rows = np.searchsorted(setting.weight.cumsum(), (np.arange(count) + 0.5) / count)
        weight = np.full(count, 1 / count)
        form = replace(form, task=replace(form.task, samples=setting.samples[rows], weight=weight))
    elif setting.norm and (form.support or form.order > 1):
        form = replace(form, radius=0.0)
    if form is not setting.form and not setting.has_integers:
        answer = _rough_answer(
            Assembly(compiled, form, setting.deadline, not runner.is_sparse), runner
        )
        if answer.claim == "solved" and np.isfinite(found := compiled.read(answer.x)[0]).all():
            entries, model.passed = found, [answer.x]
    model.start(entries)


def _rough_answer(model: Assembly, runner: Runner) -> Answer:
    start(model, runner)
    for _ in range(MOST_ROUGH_ROUNDS):
        program = model.program(False)
        answer = runner.roughly(program, "a smaller problem shows which rows matter")
        if not _lacks_rows(model, program, ROUGH_TOL, answer):
            break
    return answer


def _lacks_rows(model: Assembly, program: Program, tol: float, answer: Answer) -> bool:
    if model.setting.seconds_left() <= 0 or answer.claim in ("infeasible", "failed"):
        return False
    if answer.claim == "unbounded":
        return model.completes(FAR * answer.x[: program.size], tol) | model.widen()
    return model.completes(np.clip(answer.x[: program.size], *program.bounds[:2]), tol)


def judged(model: Assembly, runner: Runner, is_safe: bool, purpose: str) -> Judge:
    while True:
        program, is_partial = model.program(is_safe), any(term.is_partial for term in model.terms)
        check = partial(_lacks_rows, model, program, runner.settings.tol) if is_partial else None
        try:
            return replace(runner, is_superseded=check).run(
                program,
                partial(model.evaluate, is_safe),
                purpose + ", with the rows that seem to matter" * is_partial,
            )
        except Superseded as stop:
            if stop.answer.claim == "solved":
                model.passed[1:] = [stop.answer.x]
        except SolverError:
            if runner.settings.seconds_left() <= 0 or not model.widen():
                raise
