"""Balls of reweightings q of the rows: sum_i w_i phi(q_i / w_i) <= radius, for their weights w."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import kl_div

from wdro_fw._native import core
from wdro_fw.ambiguity.reweighting import CONFIDENCE, ReweightingBall
from wdro_fw.ambiguity.tabulation import Table, tabulate
from wdro_fw.checks.base import once
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.divergences import Compiled, Phi
from wdro_fw.contracts.forms import (
    DecisionRisk,
    Form,
    StagedProgram,
    Statement,
)
from wdro_fw.contracts.part import Builtin, optional
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.radius.noise import equivalent_rows


class Divergence(ReweightingBall):
    """A ball that reweights the rows, and leaves them where they are.

    It holds the weights q with `sum_i w_i phi(q_i / w_i) <= radius`, for the rows' own weights w.

    A subclass gives `phi` and `conjugate`. The native solver, the automatic radius, paths and worst
    cases follow. What goes through cvxpy also needs `worst_mean_to_cvxpy`: decisions, and nonlinear
    constraints.
    """

    #: The name of a kernel in the compiled core, which only built-in divergences have.
    compiled: ClassVar[Compiled | None] = None

    @abstractmethod
    def phi(self, s: Array) -> Array:
        """Evaluate the function that defines the divergence.

        It must be finite and strictly convex for s > 0, with phi(1) = 0.

        Parameters
        ----------
        s : ndarray
            Ratios of new weights to old ones.

        Returns
        -------
        ndarray
            The value at each entry.
        """

    @abstractmethod
    def conjugate(self, t: Array) -> Array:
        """Evaluate the convex conjugate of `phi`.

        Parameters
        ----------
        t : ndarray
            The slopes.

        Returns
        -------
        ndarray
            For each entry, the largest `s * t - phi(s)` over s >= 0. It may be infinite.
        """

    @optional
    def worst_mean_to_cvxpy(self, losses: Any, weight: Array, radius: float) -> Any:
        """State the largest mean loss over the ball in cvxpy.

        Parameters
        ----------
        losses : cvxpy expression of shape (n_rows,)
            The loss of each row, convex in the variables.
        weight : ndarray of shape (n_rows,)
            The weights at the centre of the ball, which sum to one.
        radius : float
            The size of the ball.

        Returns
        -------
        cvxpy expression
            The largest mean. It may hold further variables, to be minimised over.
        """
        raise NotImplementedError

    def _table(self) -> Table:
        def probe() -> object:
            return self.phi(np.array([0.3, 1.7, 20])), self.conjugate(np.array([-3, -0.01, 0.01]))

        return once(tabulate, self, probe)

    def ball(self, radius: float) -> core.Ball:
        """Make the form for the native solver, from a table that is checked and built once.

        Parameters
        ----------
        radius : float
            The size of the ball.

        Returns
        -------
        object
            The compiled ball.
        """
        table = self._table()
        return table.nodes.ball(radius / table.unit)

    @property
    def confidence_factor(self) -> float:
        """Half the curvature of `phi` at 1, which scales the automatic radius.

        For N rows, the worst mean is the 95% confidence bound at the radius `confidence_factor *
        3.84 / N`.
        """
        self._table()
        return float(self.phi(np.array([1 - 1e-3, 1 + 1e-3])).sum() / 2e-6)

    def _divergence(self, radius: float) -> Compiled | Phi:
        return self.compiled or self

    def decision_form(self, task: DecisionTask, radius: float) -> Form:
        if self.compiled or radius == 0:
            return DecisionRisk(task, radius, self.compiled or "total_variation")
        if not self.provides("worst_mean_to_cvxpy"):
            raise ValueError(f"For a decision, {type(self).__name__} needs worst_mean_to_cvxpy.")

        def state(_: Any, level: Any) -> Statement:
            losses = task.loss.to_cvxpy(task.samples)

            def value() -> float:
                if not np.isfinite(values := np.asarray(losses.value, float)).all():
                    return np.inf
                return float(self.worst_weights(values, task.weight, radius) @ values)

            return Statement(self.worst_mean_to_cvxpy(losses, task.weight, radius), [], value=value)

        # With a unit of its own, each radius is stated anew.
        return StagedProgram(task, 1.0, [state], radius)

    def auto_radius(self, task: Task) -> float:
        return min(self.confidence_factor * CONFIDENCE / equivalent_rows(task), 1)


@dataclass
class KL(Builtin, Divergence):
    """The Kullback-Leibler ball, "kl": `phi(s) = s log s - s + 1`."""

    compiled, confidence_factor = "kullback_leibler", 0.5

    def phi(self, s: Array) -> Array:
        return np.asarray(kl_div(s, 1))

    def conjugate(self, t: Array) -> Array:
        return np.expm1(t)


@dataclass
class ChiSquare(Builtin, Divergence):
    """The chi-square ball, "chi2": `phi(s) = (s - 1)^2`."""

    compiled, confidence_factor = "chi_square", 1.0

    def phi(self, s: Array) -> Array:
        return (s - 1) ** 2

    def conjugate(self, t: Array) -> Array:
        return np.maximum(1 + t / 2, 0) ** 2 - 1


@dataclass
class TotalVariation(Builtin, Divergence):
    """The total variation ball, "tv": `phi(s) = abs(s - 1) / 2`.

    The radius is the mass that may move.
    """

    # With no curvature to go by, it takes the automatic radius of KL.
    compiled, confidence_factor = "total_variation", 0.5

    def phi(self, s: Array) -> Array:
        return np.abs(s - 1) / 2

    def conjugate(self, t: Array) -> Array:
        return np.where(t <= 0.5, np.maximum(t, -0.5), np.inf)
