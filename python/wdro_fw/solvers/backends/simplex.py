"""A small linear decision at many radii, by the compiled simplex method.

At order 1 the radius is only a cost, so each radius starts at the last one's vertex and needs few
pivots. The method checks its own optimality, but no judge does: it serves cross-validation.
"""

from dataclasses import dataclass, replace

import numpy as np

from wdro_fw._native import core
from wdro_fw.cones.program import Cone, Program
from wdro_fw.cones.risk import Risk
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.matrices import MatrixPieces
from wdro_fw.reformulate.wasserstein.ball import Ball
from wdro_fw.reformulate.wasserstein.pricing import lp_prices

# Every pivot reads a dense matrix of samples by variables. Past these sizes interior points win.
MOST_VARIABLES, MOST_ENTRIES = 250, 1_000_000


@dataclass(frozen=True)
class VertexPath:
    """Each map is a dense matrix whose last column is the constant.

    The constraints are `limits` <= 0. The larger of two pieces is `first` + max(`excess`, 0).
    """

    limits: Array
    first: Array
    excess: Array
    cost_per_radius: Array
    largest_radius: float

    @classmethod
    def of(cls, loss: MatrixPieces, form: DecisionRisk, least_mass: float) -> "VertexPath | None":
        """For radii up to the form's, and any of its rows. None unless the method applies.

        At the optimum, the steepest piece must hold at least `least_mass` of the samples.
        """
        task, support = form.task, form.support
        if form.norm is None or form.order != 1 or loss.shape[:2] != (1, 2):
            return None
        ball, idle = Ball(form.norm, 1, 1.0), np.inf
        if support is not None:
            prices = lp_prices(form.norm, 1, task.samples.shape[1])
            if prices is None or not isinstance(support, Box):
                return None
            # A box is idle if that mass can take the whole budget along any one coordinate.
            lower, upper = support.bounds(prices.size)
            room = np.minimum(task.samples.min(axis=0) - lower, upper - task.samples.max(axis=0))
            with np.errstate(invalid="ignore"):
                idle = least_mass * float(np.nan_to_num(room * prices).min())
        program = replace(loss.limits, risk=Risk(task.samples, task.weight, loss.outputs))
        # A box takes variables of its own. If those are too many, the smaller radii need none.
        if form.radius > idle and isinstance(support, Box):
            return cls._of(replace(ball, box=support), program) or cls._of(ball, program, idle)
        return cls._of(ball, program, idle)

    @classmethod
    def _of(cls, ball: Ball, base: Program, largest_radius: float = np.inf) -> "VertexPath | None":
        program, _ = ball.applied(base)
        assert program.risk is not None
        size, rows = program.size, len(program.risk.samples) + len(program.rows)
        is_small = size <= MOST_VARIABLES and rows * size <= MOST_ENTRIES
        if not is_small or program.integers.size or not program.cones.are_linear:
            return None
        slack = program.rows.dense(size)
        first, second = program.risk.outputs.dense(size).reshape(2, -1, size + 1)
        limits = np.vstack([-slack, slack[program.cones.row_kinds == Cone.ZERO]])
        return cls(limits, first, second - first, program.cost, largest_radius)

    def solve(self, samples: Array, weight: Array, radii: Array) -> tuple[Array, Array]:
        """For each radius, the variables and the objective. NaN where another method is needed."""
        shares = weight / weight.sum()
        rows = np.vstack([samples @ self.excess[:-1] + self.excess[-1], self.limits])
        sizes = np.abs(rows[:, :-1]).max(axis=1)
        rows /= np.where(sizes > 0, sizes, 1)[:, None]
        weights = np.append(shares * sizes[: shares.size], np.full(len(self.limits), np.inf))
        mean = np.append(shares @ samples, 1) @ self.first[:, :-1]
        found, is_taken = np.full((radii.size, mean.size), np.nan), radii <= self.largest_radius
        costs = mean[:, None] + np.outer(self.cost_per_radius, radii[is_taken])
        found[is_taken] = core.walk_vertices(rows[:, :-1], rows[:, -1], weights, costs).T
        points = np.column_stack([found, np.ones(radii.size)])
        excess = (points @ rows[: shares.size].T).clip(0) @ weights[: shares.size]
        return found, points @ (np.append(shares @ samples, 1) @ self.first) + radii * (
            found @ self.cost_per_radius
        ) + excess
