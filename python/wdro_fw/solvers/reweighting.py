"""Solves the worst mean of any convex losses over a divergence ball, or their plain mean."""

import numpy as np

from wdro_fw.cones.judge import Judge
from wdro_fw.cones.program import Builder
from wdro_fw.contracts.divergences import Compiled
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.divergences import Reweighting, worst_mean
from wdro_fw.reformulate.expressions.model import Certain
from wdro_fw.solvers.backends.runners import Runner


def solve_reweighting(
    certain: Certain,
    weight: Array,
    divergence: Compiled | None,
    radius: float,
    runner: Runner,
    least_terms: float = 0,
) -> Judge:
    """`certain` starts with the rows' losses. Any other function is added, times the radius."""
    rows, others = np.flatnonzero(weight), np.arange(weight.size, len(certain.outputs))
    ball, builder = Reweighting.of(weight[rows], divergence, radius), Builder(certain.limits)
    losses = certain.outputs[rows]
    if ball.divergence:
        raised = builder.variables(rows.size)
        builder.require(raised - losses)
        losses = raised
    builder.pay(worst_mean(builder, ball, losses))
    builder.pay(certain.outputs[others] * radius)

    def evaluate(x: Array) -> tuple[float, float]:
        values, violation = certain.read(x)
        return ball.worst_mean(values[rows]) + radius * values[others].sum(), violation

    return runner.run(
        builder.program(), evaluate, "each row's loss is stated in cvxpy", least_terms
    )
