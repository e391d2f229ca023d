"""The transport dual where all samples of a `Risk` move by one rule, and its exact worst case.

With no support, the adversary gains on piece k in proportion to its steepness, the dual norm of its
slope. In a box with the l1 norm at order 1, each coordinate stays put or goes to a face, by a rule
that is the same for all samples. So both only change the slopes and intercepts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Program
from wdro_fw.cones.risk import Risk, piece_values
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Box, Region
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.norms.lp import Lp
from wdro_fw.reformulate.wasserstein.pricing import gains_at, least_over_prices, lp_prices, priced

# Given a program's multipliers, each piece's mass times its move, by block, piece and column.
Shifts = Callable[[Array], Array]


@dataclass(frozen=True)
class Ball:
    """With `box`, moves stay inside it. With several blocks, the norm must split as `lp_prices`."""

    norm: Norm
    order: float
    radius: float
    box: Box | None = None

    @staticmethod
    def takes_support(norm: Norm, order: float, support: Region, size: int) -> bool:
        return order == 1 and isinstance(support, Box) and lp_prices(norm, 1, size) is not None

    def _prices(self, risk: Risk) -> Array:
        prices = lp_prices(self.norm, self.order, risk.samples.shape[1])
        assert prices is not None
        return prices.reshape(risk.blocks, 1, risk.width)

    def _faces(self, risk: Risk) -> Array:
        assert self.box is not None
        return np.reshape(self.box.bounds(risk.samples.shape[1]), (2, risk.blocks, 1, risk.width))

    def applied(self, program: Program) -> tuple[Program, Shifts]:
        """The program whose objective is the worst case of the given one's."""
        assert program.risk is not None
        risk, builder = program.risk, Builder(program)
        places = np.arange(len(risk.outputs)).reshape(risk.shape)
        outputs = self._with_faces(risk, places, builder) if self.box else risk.outputs
        norm, scale = self.norm, np.ones(places[..., :-1].shape)
        if risk.blocks > 1 or self.box:
            norm, scale = Lp(1), scale / self._prices(risk)
        slopes, intercepts = outputs[places[..., :-1]] * scale.ravel(), places[..., -1].ravel()
        gains, price, shifts = priced(
            builder, norm, self.order, self.radius, slopes, np.ones(intercepts.size, bool)
        )
        builder.pay(price * self.radius)
        worst = replace(risk, outputs=outputs + gains.summed(intercepts, len(outputs)))
        return builder.program(worst), lambda y: shifts(y).reshape(scale.shape) * scale

    def _with_faces(self, risk: Risk, places: IndexArray, builder: Builder) -> Affine:
        """Each piece gains push * (distance to a face), for pushes >= 0 that flatten its slope."""
        outputs, slope_places = risk.outputs, places[..., :-1]
        varies, constant = outputs.counts()[slope_places] > 0, outputs.constant[slope_places]
        intercepts = np.broadcast_to(places[..., -1:], slope_places.shape)
        for sign, face in zip((-1.0, 1.0), self._faces(risk), strict=True):
            is_pushed = np.isfinite(face) & (varies | (sign * constant > 0))
            push = builder.variables(int(is_pushed.sum()))
            builder.require(push)
            levels = np.broadcast_to(sign * face, is_pushed.shape)[is_pushed]
            outputs += (push * -sign).summed(slope_places[is_pushed], len(outputs))
            outputs += (push * levels).summed(intercepts[is_pushed], len(outputs))
        return outputs

    def worst_mean(self, risk: Risk, outputs: Array) -> float:
        """For slopes and intercepts in the shape of `risk.shape`."""
        values, slopes = piece_values(risk.samples, outputs), outputs[..., :-1]
        if risk.blocks > 1 or self.box:
            steepness = (np.abs(slopes) / self._prices(risk)).max(axis=2)
        else:
            steepness = np.array([[self.norm.dual(slope) for slope in slopes[0]]])
        steepest, radius = float(steepness.max()), self.radius

        def mean_and_slope(price: float, raised: Array, rates: Array) -> tuple[float, float]:
            top = raised.argmax(axis=1)[:, None]
            mean, rate = (
                risk.worst_mean(
                    np.take_along_axis(np.broadcast_to(part, raised.shape), top, 1).sum(axis=(0, 1))
                )
                for part in (raised, rates)
            )
            return mean + radius * price, rate + radius

        def at_order_two(price: float) -> tuple[float, float]:
            gain = gains_at(price, 2, radius, steepness[..., None])
            return mean_and_slope(price, values + gain, -gain / price)

        def in_box(price: float) -> tuple[float, float]:
            # Per unit of distance to the face that a slope points at.
            excess = np.maximum(np.abs(slopes) - price * costs, 0) * is_walled
            raised, rates = (
                piece_values(
                    risk.samples,
                    np.concatenate([-part, (part * face).sum(axis=2, keepdims=True)], axis=2),
                )
                for part in (
                    np.sign(slopes) * excess,
                    np.sign(slopes) * np.where(excess > 0, -costs, 0),
                )
            )
            return mean_and_slope(price, values + raised, rates)

        if self.box and steepest > 0:
            (lower, upper), costs = self._faces(risk), self._prices(risk)
            face = np.where(slopes > 0, upper, lower)
            is_walled = np.isfinite(face) & np.isfinite(costs)
            least = float(np.where(is_walled, 0, np.abs(slopes) / costs).max())
            face, costs = np.where(is_walled, face, 0), np.where(np.isfinite(costs), costs, 0)
            return least_over_prices(in_box, least, steepest)[0]
        if self.order == 2 and steepest > 0:
            return least_over_prices(
                at_order_two, 1e-20 * steepest, steepest * math.sqrt(risk.blocks) / 2
            )[0]
        if self.order == math.inf:
            return risk.worst_mean((values + radius * steepness[..., None]).max(axis=1).sum(axis=0))
        return risk.worst_mean(values.max(axis=1).sum(axis=0)) + radius * steepest
