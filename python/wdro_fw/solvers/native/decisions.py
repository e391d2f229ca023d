"""Decisions on the compiled interior-point method."""

from collections.abc import Sequence
from dataclasses import replace

from wdro_fw.contracts.decision import keeping_values
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import Refusal
from wdro_fw.solvers.native.interior import InteriorPoints
from wdro_fw.solvers.programs.judge import Evaluate, Judge, refine
from wdro_fw.solvers.programs.pieces import PieceSolver
from wdro_fw.solvers.programs.program import Cone, Program
from wdro_fw.solvers.programs.units import Units

# The Newton matrix is dense. Past these sizes a sparse solver is faster, unless the samples are
# what fills it.
MOST_VARIABLES, MOST_VARIABLES_PER_COLUMN, MOST_EQUATIONS = 1200, 4, 100
MOST_ROUNDS = 3


def solve_decisions(forms: Sequence[DecisionRisk], settings: Settings) -> list[Solution]:
    """Each radius starts from the units and the merged samples of the one before."""
    last: dict[int, tuple[Array, Units]] = {}

    def run(program: Program, evaluate: Evaluate) -> Judge:
        _check(program, pieces.risk.width)
        judge = Judge(program, evaluate, settings)
        x, units = last.get(program.size, (None, None))
        start = None if x is None or units is None else (x - units.origin) / units.scale
        attempts = [InteriorPoints(forms[0].task.n_threads)] * MOST_ROUNDS
        units = refine(judge, [replace(attempts[0], start=start), *attempts[1:]], units)
        judge.require_answer()
        if judge.is_satisfied():
            last[program.size] = judge.best.x, units
        return judge

    solutions = []
    with keeping_values(forms[0].task.variables):
        pieces = PieceSolver.of(forms[0])
        _check(pieces.stated.limits, pieces.risk.width)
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
