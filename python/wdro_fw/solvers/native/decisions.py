"""Decisions on the compiled interior-point method."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wdro_fw.contracts.decision import keeping_values
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import Refusal
from wdro_fw.solvers.models.routing import route_of
from wdro_fw.solvers.native.interior import InteriorPoints
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.judge import Evaluate, Judge, refine
from wdro_fw.solvers.programs.program import Cone, Program
from wdro_fw.solvers.programs.risk import Risk
from wdro_fw.solvers.programs.units import Units

# The Newton matrix is dense. Past these sizes a sparse solver is faster, unless the samples are
# what fills it.
MOST_VARIABLES, MOST_VARIABLES_PER_COLUMN, MOST_EQUATIONS = 1200, 4, 100
MOST_WITHOUT_SAMPLES = 300
MOST_ROUNDS = 3


def solve_decisions(forms: Sequence[DecisionRisk], settings: Settings) -> list[Solution]:
    """Each radius starts from the units and the merged samples of the one before."""
    last: dict[int, tuple[Array, Units]] = {}

    def run(program: Program, evaluate: Evaluate) -> Judge:
        _check(program, program.risk.width if program.risk else 0)
        program = program if program.risk else _with_cost_as_risk(program)
        is_single = program.risk is not None and program.risk.shape[1] == 1
        judge = Judge(_with_two_pieces(program) if is_single else program, evaluate, settings)
        x, units = last.get(program.size, (None, None))
        start = None if x is None or units is None else (x - units.origin) / units.scale
        attempts = [InteriorPoints(forms[0].task.n_threads)] * MOST_ROUNDS
        units = refine(judge, [replace(attempts[0], start=start), *attempts[1:]], units)
        judge.require_answer()
        if judge.is_satisfied():
            last[program.size] = judge.best.x, units
        if is_single and (found := judge.multipliers) and found.z is not None:
            judge.multipliers = replace(found, z=found.z.sum(axis=1, keepdims=True))
        return judge

    solutions = []
    with keeping_values(forms[0].task.variables):
        pieces = route_of(forms[0], settings.deadline)
        _check(pieces.limits, forms[0].task.samples.shape[1])
        for position, form in enumerate(forms):
            solution, is_exact = pieces.solve(form, run)
            assert solution is not None
            reason = (
                "" if is_exact else "the support binds, and is no box with the l1 norm at order 1"
            )
            solutions.append(replace(solution, reason=reason))
            if settings.report:
                settings.report(position, 0.0)
    return solutions


def _with_cost_as_risk(program: Program) -> Program:
    """The method needs a risk, so the cost becomes the one piece of a single sample."""
    if program.size > MOST_WITHOUT_SAMPLES or not (used := np.flatnonzero(program.cost)).size:
        raise Refusal("the samples are in its rows, and a sparse solver is faster")
    cost = Affine.of_variables(used, program.cost[used]).total() + program.offset
    risk = Risk(np.zeros((1, 1)), np.ones(1), Affine.stacked([Affine.of_numbers([0]), cost]))
    return replace(program, cost=np.zeros(program.size), offset=0.0, risk=risk)


def _with_two_pieces(program: Program) -> Program:
    """A lone piece would leave its multiplier no interior, so it is stated twice."""
    assert program.risk is not None
    places = np.arange(len(program.risk.outputs)).reshape(program.risk.shape)
    return replace(
        program, risk=replace(program.risk, outputs=program.risk.outputs[places[:, [0, 0]]])
    )


def _check(program: Program, width: int) -> None:
    if program.integers.size:
        raise Refusal("it takes no integer variables")
    if (program.cones.kinds > Cone.POWER).any() or (program.cones.powers != 0.5).any():
        raise Refusal("it takes only linear, quadratic and second-order-cone expressions")
    for count, name, most in [
        (program.size, "variables", max(MOST_VARIABLES, MOST_VARIABLES_PER_COLUMN * width)),
        ((program.cones.kinds == Cone.ZERO).sum(), "equations", max(MOST_EQUATIONS, width)),
    ]:
        if count > most:
            raise Refusal(f"it has more than {most:,} {name}, and a sparse solver is faster")
