"""Balls of reweightings q of the rows: sum_i w_i phi(q_i / w_i) <= radius, for their weights w."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wdro_fw.ambiguity.slope_noise import equivalent_rows
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.divergences import Divergence, compiled_ball, level_of
from wdro_fw.contracts.forms import DecisionRisk, Form, RegularisedRisk, ReweightedRisk
from wdro_fw.contracts.part import Builtin
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.supports import Region, slack_of
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.matrix import as_dense
from wdro_fw.norms.lp import Lp

# The 95% point of chi-square with one degree of freedom.
CONFIDENCE = 3.841458820694124


class DivergenceBall(AmbiguitySet):
    divergence: ClassVar[Divergence]
    #: The radius at which the worst mean is the 95% confidence bound, times N / CONFIDENCE.
    confidence_factor = 0.5

    def level(self, radius: float) -> float:
        """The function of the radius in which the dual of the worst mean is affine."""
        return level_of(self.divergence, radius)

    def form(self, task: Task, radius: float) -> Form:
        if radius == 0:
            return RegularisedRisk(task, Penalty(Lp(2), np.ones(task.data.n_features)), 0.0)
        return ReweightedRisk(task, self.divergence, radius)

    def decision_form(self, task: DecisionTask, radius: float) -> Form:
        return DecisionRisk(task, radius, self.divergence)

    def auto_radius(self, task: Task) -> float:
        return min(self.confidence_factor * CONFIDENCE / equivalent_rows(task), 1)

    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        return 1.0, 0.01 / equivalent_rows(task)

    def decision_path_ends(self, task: DecisionTask) -> tuple[float, float]:
        return 1.0, 0.01 / len(task.samples)

    def worst_weights(self, losses: Array, weight: Array, radius: float) -> Array:
        """The weights in the ball around `weight` that give these losses the largest mean."""
        return compiled_ball(self.divergence, radius).worst_weights(losses, weight)

    def _case(self, points: Array, weight: Array, losses: Array, radius: float) -> WorstCase:
        """It keeps every row, so that `weights` lines up with the data."""
        worst = self.worst_weights(losses, weight, radius)
        return WorstCase(points, worst, np.arange(weight.size), float(worst @ losses), True)

    def worst_case(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> WorstCase:
        losses, data = task.loss_unit * task.loss.value(task.arguments(coef, intercept)), task.data
        return self._case(np.column_stack([as_dense(data.X), data.y]), data.weight, losses, radius)

    def decision_worst_case(self, task: DecisionTask, radius: float) -> WorstCase:
        return self._case(task.samples.copy(), task.weight, task.loss.value(task.samples), radius)

    def _extremes(self, points: Array, weight: Array, is_hit: Any, radius: float) -> Any:
        least = self._case(points, weight, 1.0 - is_hit, radius)
        least = WorstCase(points, least.weights, least.origin, float(least.weights @ is_hit), True)
        return least, self._case(points, weight, 1.0 * is_hit, radius)

    def event_cases(
        self, samples: Array, weight: Array, event: Region, radius: float
    ) -> tuple[WorstCase, WorstCase]:
        is_inside = np.all(slack_of(*event.faces(samples.shape[1]), samples) >= 0, axis=1)
        least, most = self._extremes(samples.copy(), weight, is_inside, radius)
        return least, most

    def error_bounds(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> tuple[float, float]:
        a, y = task.arguments(coef, intercept), task.data.y
        is_wrong = (a * y > 0) != (y > 0) if a.ndim == 1 else a.argmax(axis=1) != y
        least, most = self._extremes(a, task.data.weight, is_wrong, radius)
        return least.expected_loss, most.expected_loss


@dataclass
class KL(Builtin, DivergenceBall):
    """The Kullback-Leibler ball: phi(s) = s log s - s + 1."""

    divergence = "kullback_leibler"


@dataclass
class ChiSquare(Builtin, DivergenceBall):
    """The chi-square ball: phi(s) = (s - 1)^2."""

    confidence_factor = 1.0
    divergence = "chi_square"


@dataclass
class TotalVariation(Builtin, DivergenceBall):
    """The total variation ball: phi(s) = abs(s - 1) / 2. The radius is the mass that may move."""

    divergence = "total_variation"
