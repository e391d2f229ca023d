"""Solves the transport dual without the support, which is far smaller, and if need be with it."""

from functools import partial

from wdro_fw.cones.judge import Judge
from wdro_fw.cones.program import Builder
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import SolverError
from wdro_fw.reformulate.expressions.model import Certain
from wdro_fw.reformulate.wasserstein.dual import TransportDual
from wdro_fw.reformulate.wasserstein.rows import MakeRows
from wdro_fw.reformulate.wasserstein.space import Space
from wdro_fw.solvers.backends.runners import Runner


def solve_transport(
    certain: Certain, space: Space, make_rows: MakeRows, runner: Runner, least_terms: float = 0
) -> Judge:
    """The rows know the functions of `certain` as their entries."""

    def run(is_bounded: bool, purpose: str) -> tuple[Judge, TransportDual]:
        builder = Builder(certain.limits)
        dual = TransportDual(builder, certain.outputs, space, make_rows(builder), is_bounded)
        builder.pay(dual.cost)
        evaluate = partial(_evaluate, certain, dual)
        return runner.run(builder.program(), evaluate, purpose, least_terms), dual

    if len(space.faces) == 0:
        return run(False, "there is no support")[0]
    # With integers, the multipliers are those of one branch, and say nothing of the others.
    if not certain.limits.integers.size:
        try:
            judge, dual = run(False, "the support may be idle")
        except SolverError:
            pass
        else:
            found = judge.multipliers
            if judge.is_satisfied() and found and dual.respects_support(found.y):
                return judge
            judge.retract("the adversary left the support")
    return run(True, "the support may bind")[0]


def _evaluate(certain: Certain, dual: TransportDual, x: Array) -> tuple[float, float]:
    entries, violation = certain.read(x)
    return dual.value(x, entries), violation
