"""Balls that give the rows other weights, and leave them where they are."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.divergences import Compiled, Phi, compiled_ball
from wdro_fw.contracts.forms import DecisionRisk, Form, RegularisedRisk, ReweightedRisk
from wdro_fw.contracts.part import Builtin
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.supports import Region, slack_of
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.matrix import as_dense
from wdro_fw.norms.lp import Lp
from wdro_fw.radius.noise import equivalent_rows

# The 95% point of chi-square with one degree of freedom.
CONFIDENCE = 3.841458820694124


class ReweightingBall(AmbiguitySet):
    @abstractmethod
    def _divergence(self, radius: float) -> Compiled | Phi:
        """As a form holds it."""

    def form(self, task: Task, radius: float) -> Form:
        if radius == 0:
            return RegularisedRisk(task, Penalty(Lp(2), np.ones(task.data.n_features)), 0.0)
        return ReweightedRisk(task, self._divergence(radius), radius)

    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        return 1.0, 0.01 / equivalent_rows(task)

    def decision_path_ends(self, task: DecisionTask) -> tuple[float, float]:
        return 1.0, 0.01 / len(task.samples)

    def worst_weights(self, losses: Array, weight: Array, radius: float) -> Array:
        """Find the weights in the ball that give these losses the largest mean.

        Parameters
        ----------
        losses : ndarray of shape (n_rows,)
            The loss of each row.
        weight : ndarray of shape (n_rows,)
            The weights at the centre of the ball, which sum to one.
        radius : float
            The size of the ball.

        Returns
        -------
        ndarray of shape (n_rows,)
            The adversary's weights.
        """
        return compiled_ball(self._divergence(radius), radius).worst_weights(losses, weight)

    def _case(self, points: Array, weight: Array, losses: Array, radius: float) -> WorstCase:
        """It keeps every row, so that `weights` lines up with the data."""
        losses = np.where(weight > 0, losses, losses[weight.argmax()])  # one may be infinite
        worst = self.worst_weights(losses, weight, radius)
        return WorstCase(points, worst, np.arange(weight.size), float(worst @ losses), True)

    def worst_case(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> WorstCase:
        losses, data = task.loss_unit * task.losses(task.arguments(coef, intercept)), task.data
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
class CVaRBall(Builtin, ReweightingBall):
    """The CVaR ball, "cvar": no row's weight grows by more than the factor `1 / (1 - radius)`.

    The worst mean leaves out the share `radius` of the rows, those with the least losses. So at the
    radius 0.8 it is the mean of the worst 20%. The radius must be below 1.
    """

    largest_radius = 0.999

    def _divergence(self, radius: float) -> Compiled:
        if radius >= 1:
            raise ValueError(
                "The radius of a CVaR ball is the share of the rows that is left out, and must be "
                f"below 1; got {radius:g}. For the mean of the worst 20%, it is 0.8."
            )
        return "cvar"

    def decision_form(self, task: DecisionTask, radius: float) -> Form:
        return DecisionRisk(task, radius, self._divergence(radius))

    def auto_radius(self, task: Task) -> float:
        # To first order the mean rises by the radius times its distance from the least loss. That
        # is about one deviation, so this gives a 95% confidence bound.
        return min(float(np.sqrt(CONFIDENCE / equivalent_rows(task))), 0.5)

    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        return 0.95, 0.1 / np.sqrt(equivalent_rows(task))

    def decision_path_ends(self, task: DecisionTask) -> tuple[float, float]:
        return 0.95, 0.1 / np.sqrt(len(task.samples))
