"""Balls of reweightings q of the rows: sum_i w_i phi(q_i / w_i) <= radius, for their weights w."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.ambiguity.slope_noise import equivalent_rows
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import Form, RegularisedRisk, ReweightedRisk, StagedProgram, Statement
from wdro_fw.contracts.part import Builtin
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.supports import Region, slack_of
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.checks import Array
from wdro_fw.data.dataset import as_dense
from wdro_fw.norms.lp import Lp

# The 95% point of chi-square with one degree of freedom.
CONFIDENCE = 3.841458820694124


class DivergenceBall(AmbiguitySet):
    #: The radius at which the worst mean is the 95% confidence bound, times N / CONFIDENCE.
    confidence_factor = 0.5

    @abstractmethod
    def kernel(self, radius: float) -> Any: ...

    @abstractmethod
    def worst_mean(self, losses: Any, weight: Array, level: Any) -> tuple[Any, list[Any]]:
        """The dual of the worst mean in cvxpy: an objective and its constraints."""

    def level(self, radius: float) -> float:
        """The function of the radius in which that objective is affine."""
        return radius

    def form(self, task: Task, radius: float) -> Form:
        if radius == 0:
            return RegularisedRisk(task, Penalty(Lp(2), np.ones(task.data.n_features)), 0.0)
        return ReweightedRisk(task, self.level(radius), self.kernel(radius), self.worst_mean)

    def decision_form(self, task: DecisionTask, radius: float) -> Form:
        def state(_: Any, level: Any) -> Statement:
            unit = task.loss_size()
            losses = task.loss.to_cvxpy(task.samples) / unit
            if radius == 0:
                return Statement(task.weight @ losses, [], unit)
            return Statement(*self.worst_mean(losses, task.weight, level), unit)

        return StagedProgram(task, self.level(radius) if radius else 0, [state])

    def auto_radius(self, task: Task) -> float:
        return min(self.confidence_factor * CONFIDENCE / equivalent_rows(task), 1)

    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        return 1.0, 0.01 / equivalent_rows(task)

    def decision_path_ends(self, task: DecisionTask) -> tuple[float, float]:
        return 1.0, 0.01 / len(task.samples)

    def _case(self, points: Array, weight: Array, losses: Array, radius: float) -> WorstCase:
        """It keeps every row, so that `weights` lines up with the data."""
        worst = self.kernel(radius).worst_weights(losses, weight)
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

    def kernel(self, radius: float) -> Any:
        return core.Ball(core.Divergence.kullback_leibler, radius)

    def worst_mean(self, losses: Any, weight: Array, level: Any) -> tuple[Any, list[Any]]:
        import cvxpy as cp

        rows = np.flatnonzero(weight)
        shift, price = cp.Variable(), cp.Variable(nonneg=True)
        excess, density = cp.Variable(rows.size), cp.Variable(rows.size)
        return shift + level * price, [
            losses[rows] - shift <= excess,
            cp.ExpCone(excess, price * np.ones(rows.size), density),
            weight[rows] @ density <= price,
        ]


@dataclass
class ChiSquare(Builtin, DivergenceBall):
    """The chi-square ball: phi(s) = (s - 1)^2."""

    confidence_factor = 1.0

    def kernel(self, radius: float) -> Any:
        return core.Ball(core.Divergence.chi_square, radius)

    def level(self, radius: float) -> float:
        return math.sqrt(radius)

    def worst_mean(self, losses: Any, weight: Array, level: Any) -> tuple[Any, list[Any]]:
        import cvxpy as cp

        # The mean plus sqrt(radius) deviations, of losses that may first be raised.
        raised, center = cp.Variable(weight.size), cp.Variable()
        spread = cp.norm2(cp.multiply(np.sqrt(weight), raised - center))
        return weight @ raised + level * spread, [losses <= raised]


@dataclass
class TotalVariation(Builtin, DivergenceBall):
    """The total variation ball: phi(s) = abs(s - 1) / 2. The radius is the mass that may move."""

    def kernel(self, radius: float) -> Any:
        return core.Ball(core.Divergence.total_variation, radius)

    def level(self, radius: float) -> float:
        return min(radius, 1)

    def worst_mean(self, losses: Any, weight: Array, level: Any) -> tuple[Any, list[Any]]:
        import cvxpy as cp

        rows = np.flatnonzero(weight)
        raised = cp.Variable(rows.size)
        spread = cp.max(raised) - cp.min(raised)
        return weight[rows] @ raised + level * spread, [losses[rows] <= raised]
