"""Where the samples can go within a Wasserstein ball, in lengths near one."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Region, check_inside, faces_and_slack
from wdro_fw.data.arrays import Array
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted

# The variables for the moves of single samples within a support.
MOST_MOVES = 3_000_000
# The slack of a face that a sample does not have.
NO_FACE = 1e100


@dataclass(frozen=True)
class Space:
    """A move v costs norm(v), and changes a point by stretch * v.

    The support allows the moves with faces @ v <= slack[i]. One is a typical length, `unit` is that
    length in the user's units, and `radius` is in such lengths.
    """

    points: Array
    weight: Array
    norm: Norm
    order: float
    radius: float
    stretch: Array
    unit: float
    faces: Array
    slack: Array

    @classmethod
    def of(
        cls,
        points: Array,
        weight: Array,
        norm: Norm,
        order: float,
        support: Region | None,
        radius: float,
        scale: Any = 1.0,
    ) -> "Space":
        """The cost of a move is norm(move / scale). Coordinates past those of `scale` stay put."""
        check_inside(support, points)
        C, slack = faces_and_slack(support, points)
        scale = np.broadcast_to(scale, np.shape(scale) or points.shape[1])
        norm.check_has_no_free_move(scale.size)
        if isinstance(norm, Weighted):
            moves = np.isfinite(prices := np.asarray(norm.weights, float))
            scale = scale / np.where(moves, prices, 1)
            norm = norm.norm if moves.all() else Weighted(np.where(moves, 1, np.inf), norm.norm)
        unit = _typical_length(points[:, : scale.size] / scale, radius)
        faces = C[:, : scale.size] * scale * unit
        lengths = np.linalg.norm(faces, axis=1)
        kept = lengths > 0
        faces, slack = faces[kept] / lengths[kept, None], slack[:, kept] / lengths[kept]
        return cls(points, weight, norm, order, radius / unit, scale * unit, unit, faces, slack)

    @classmethod
    def of_form(cls, form: DecisionRisk) -> "Space":
        assert form.norm is not None
        task = form.task
        return cls.of(task.samples, task.weight, form.norm, form.order, form.support, form.radius)

    @property
    def size(self) -> int:
        """Of a move."""
        return int(self.faces.shape[1])

    def moves(self, n_rows: int) -> int:
        return n_rows * (self.size + len(self.faces))

    def on_a_line(self) -> "Space":
        """Each entry of each sample as a sample of its own, row after row. They share the budget.

        The cost must split by coordinate, and any support must be a box.
        """
        slack = np.full((*self.points.shape, 2), NO_FACE)
        face, column = np.nonzero(self.faces)
        slack[:, column, (self.faces[face, column] > 0).astype(int)] = self.slack[:, face]
        slack[:, self.norm.immovable(self.size)] = 0
        has_side = (slack < NO_FACE).any(axis=(0, 1))
        return replace(
            self,
            points=self.points.reshape(-1, 1),
            weight=self.weight.repeat(self.size),
            norm=Lp(1),
            stretch=self.stretch[:1],
            faces=np.array([[-1.0], [1.0]])[has_side],
            slack=slack.reshape(-1, 2)[:, has_side],
        )


def check_moves(count: int) -> None:
    if count > MOST_MOVES:
        raise ValueError(
            f"This needs a program with {count:,} variables for the moves of single samples, and "
            f"the limit is {MOST_MOVES:,}. Use fewer samples, or no support."
        )


def _typical_length(points: Array, radius: float) -> float:
    """The largest spread of a column; or, if others are far smaller, a length near the radius."""
    spreads = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 0)
    if not spreads.any():
        return float(np.abs(points).max() or radius or 1)
    ratio = spreads.max() / np.clip(radius, spreads[spreads > 0].min(), spreads.max())
    return float(spreads.max() / 1000 ** round(math.log(ratio, 1000)))
