"""The Wasserstein ball, and the exact form that it gives each loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from wdro_fw.ambiguity import adversary
from wdro_fw.checks.first_use import admit_norm
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import (
    DecisionRisk,
    Form,
    LabelFlipRisk,
    PenalisedForm,
    RegularisedRisk,
    RootRisk,
    ShiftedRisk,
    SupportedRisk,
)
from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.part import Builtin, Finder
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.supports import Region, check_inside
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number
from wdro_fw.losses.piecewise import is_piecewise_linear
from wdro_fw.radius import grid
from wdro_fw.radius.noise import noise_radius
from wdro_fw.reformulate.wasserstein.predictions import space_of
from wdro_fw.reformulate.wasserstein.space import Space


@dataclass
class Wasserstein(Builtin, AmbiguitySet):
    """The distributions within a Wasserstein distance of the data.

    Parameters
    ----------
    norm : str or Norm, default="l2"
        The transport norm, which measures a move: "l1", "l2", "linf", a plugin's name, or an
        object. The penalty on the coefficients is its dual.
    order : {1, 2, inf, "auto"}, default="auto"
        The radius bounds the mean length of the moves at 1, their root mean square at 2, and the
        longest at inf. "auto" is 1 for a Lipschitz loss, 2 for the squared loss, and otherwise inf.
    target_cost : float, optional
        The price of moving y. For regression the cost of a move is `norm((dx, target_cost * dy))`.
        For labels it is `norm(dx)`, plus `target_cost` for a flip. By default it is 1 for
        regression, and inf, which keeps y fixed, for labels and for a loss with a link.
    support : Box or Polyhedron, optional
        A region that the points cannot leave, in the data's units. For a prediction it bounds the
        features, and also the response if it has one more coordinate.
    """

    norm: Any = "l2"
    order: float | Literal["auto"] = "auto"
    target_cost: float | None = None
    support: Region | None = None

    def __post_init__(self) -> None:
        if self.order != "auto":
            check_number('order, unless "auto",', self.order, 1, math.inf, "[]")
        if self.target_cost is not None:
            check_number("target_cost", self.target_cost, 0, math.inf, "(]")
        if not isinstance(self.support, Region | None):
            raise ValueError(f"support must be a Box, a Polyhedron or None; got {self.support!r}.")

    def resolved(self, find: Finder) -> Self:
        return replace(self, norm=find(Norm, self.norm))

    def _order(self, loss: Loss) -> float:
        if self.order != "auto":
            return float(self.order)
        if isinstance(loss, LinkedLoss):
            return math.inf
        return float(loss.power or (1 if math.isfinite(loss.lipschitz) else math.inf))

    def _flip_cost(self, loss: Loss) -> float:
        return (self.target_cost or math.inf) if target_of(loss).has_labels else math.inf

    def _penalty(self, task: Task) -> Penalty:
        data = task.data
        fixed = 1 / float(self.target_cost or 1) if task.target.has_residuals else 0
        norm = self.norm.sized(data.n_features, fixed != 0)
        admit_norm(norm, data.n_features + (fixed != 0))
        return Penalty(norm, data.feature_scale / data.target_scale, fixed)

    def _needs_dual(self, loss: Loss) -> bool:
        """At order 2 each linear piece gains by its own slope, so no one penalty serves all."""
        is_priced = self._order(loss) == 2 and loss.power != 1 and self._flip_cost(loss) == math.inf
        return self.support is not None or (is_priced and is_piecewise_linear(loss))

    def _supported(self, task: Task, radius: float) -> SupportedRisk:
        order, flip_cost = self._order(task.loss), self._flip_cost(task.loss)
        return SupportedRisk(task, self._penalty(task), radius, order, flip_cost, self.support)

    def form(self, task: Task, radius: float) -> Form:
        if not self._needs_dual(task.loss):
            return self._unbounded_form(task, radius)
        form = self._supported(task, radius)
        space_of(replace(form, task=task.subsample))  # so that a mismatch is reported now
        return form if radius > 0 else RegularisedRisk(task, form.penalty, 0.0)

    def _unbounded_form(self, task: Task, radius: float) -> PenalisedForm:
        loss, penalty = task.loss, self._penalty(task)
        order, flip_cost = self._order(loss), self._flip_cost(loss)
        if isinstance(loss, LinkedLoss):
            if order < math.inf or (self.target_cost or math.inf) < math.inf:
                raise ValueError(
                    f"With a link, the {type(loss).__name__} loss has an exact and finite worst "
                    "case only at order=inf with y fixed. Leave order and target_cost at their "
                    "defaults, or use a divergence ball."
                )
            return (ShiftedRisk if radius > 0 else RegularisedRisk)(task, penalty, radius)
        if (problem := _why_inexact(loss, order, flip_cost)) is not None:
            raise ValueError(problem)
        if loss.power == 2 and order == 2:
            return RootRisk(task, penalty, radius)
        if radius == 0:
            return RegularisedRisk(task, penalty, 0.0)
        if flip_cost < math.inf:
            return LabelFlipRisk(task, penalty, radius * loss.lipschitz, flip_cost * loss.lipschitz)
        if order == 1 or loss.power == 1:
            return RegularisedRisk(task, penalty, radius * loss.lipschitz)
        return ShiftedRisk(task, penalty, radius)

    def auto_radius(self, task: Task) -> float:
        self.form(task, 1.0)
        order, flip_cost = self._order(task.loss), self._flip_cost(task.loss)
        return noise_radius(task, self._penalty(task), order, flip_cost)

    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        loss, some = task.loss, task.data.subsample
        penalty, order = self._penalty(task), self._order(loss)
        self.form(task, 1.0)
        if penalty.fixed > 1 or (penalty.fixed and loss.power not in (1, order)):
            return grid.searched_ends(task, penalty, order, solve)
        constant = solve(grid.huge_radius(task, penalty))
        top, critical = grid.vanishing_radius(task, penalty, order, constant)
        if (flip_cost := self._flip_cost(loss)) < math.inf:
            # Balancing the classes takes part of the budget, and at most doubles the gradient.
            imbalance = abs(some.mean_of(some.y)) / 2
            top = critical = min(flip_cost / 2, flip_cost * imbalance + 2 * top)
        return top, critical / 1000

    def worst_case(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> WorstCase:
        if self._needs_dual(task.loss):
            from wdro_fw.ambiguity.worst_cases.supported import worst_case

            return worst_case(self._supported(task, radius), coef, intercept)
        return adversary.worst_case(self._unbounded_form(task, radius), radius, coef, intercept)

    def error_bounds(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> tuple[float, float]:
        if not task.target.is_signed or self.support is not None:
            raise ValueError("The error rate can be bounded only for two classes, with no support.")
        margins = task.arguments(coef, intercept)
        reach = self._penalty(task)(coef)
        with np.errstate(divide="ignore", invalid="ignore"):
            to_boundary = np.abs(margins) / reach if reach > 0 else np.full(margins.size, np.inf)
        cost = np.minimum(to_boundary, self._flip_cost(task.loss))
        # A score of exactly zero predicts the first class.
        is_wrong = (margins * task.data.y > 0) != (task.data.y > 0)
        order, weight = self._order(task.loss), task.data.weight
        error = float(weight @ is_wrong)
        return (
            max(error - adversary.affordable_mass(cost, weight * is_wrong, radius, order), 0.0),
            min(error + adversary.affordable_mass(cost, weight * ~is_wrong, radius, order), 1.0),
        )

    def _for_samples(self, samples: Array) -> tuple[Norm, float]:
        """The norm and the order, where there is no target."""
        if self.target_cost is not None:
            raise ValueError("target_cost applies only to a prediction; use a Weighted norm here.")
        admit_norm(norm := self.norm.sized(samples.shape[1], False), samples.shape[1])
        return norm, 1.0 if self.order == "auto" else float(self.order)

    def decision_form(self, task: DecisionTask, radius: float) -> Form:
        if self.order not in ("auto", 1, 2, math.inf):
            raise ValueError(f"For a decision, order must be 1, 2 or inf; got {self.order}.")
        norm, order = self._for_samples(task.samples)
        norm.check_has_no_free_move(task.samples.shape[1])
        check_inside(self.support, task.samples)
        return DecisionRisk(task, radius, None, norm, order, self.support)

    def decision_path_ends(self, task: DecisionTask) -> tuple[float, float]:
        """Give the ends of a decision's default grid of radii.

        Parameters
        ----------
        task : DecisionTask
            The loss, the samples and the constraints.

        Returns
        -------
        top : float
            The mean distance of the samples to their centre.
        bottom : float
            A thousandth of that.
        """
        norm = self.norm.sized(task.samples.shape[1], False)
        spread = float(task.weight @ norm.row_values(task.samples - task.weight @ task.samples))
        return spread or 1.0, (spread or 1.0) / 1000

    def decision_worst_case(self, task: DecisionTask, radius: float) -> WorstCase:
        from wdro_fw.ambiguity.worst_cases.decisions import worst_case

        return worst_case(
            DecisionRisk(task, radius, None, *self._for_samples(task.samples), self.support)
        )

    def event_cases(
        self, samples: Array, weight: Array, event: Region, radius: float
    ) -> tuple[WorstCase, WorstCase]:
        from wdro_fw.ambiguity.worst_cases.events import extreme_case

        space = Space.of(samples, weight, *self._for_samples(samples), self.support, radius)
        return extreme_case(space, event, False), extreme_case(space, event, True)


def _why_inexact(loss: Loss, order: float, flip_cost: float) -> str | None:
    """Why there is no exact finite form, and what to use instead."""
    name, is_lipschitz = type(loss).__name__, math.isfinite(loss.lipschitz)
    if target_of(loss).scores_each_class and (order != 1 or flip_cost < math.inf):
        return (
            "With more than two classes the worst case is known exactly only at order=1 with fixed "
            "labels (target_cost=None). Use those, or sklearn.multiclass.OneVsRestClassifier."
        )
    if flip_cost < math.inf and (order != 1 or not is_lipschitz):
        return (
            "Label flips have an exact form only at order=1 with a Lipschitz loss. Use that, or "
            "keep the labels fixed with target_cost=None."
        )
    if order in (math.inf, loss.power) or loss.power == 1 or (order == 1 and is_lipschitz):
        return None
    if target_of(loss).scores_each_class:
        return f"The {name} loss has no finite lipschitz, so use a divergence ball."
    choices = "order=inf"
    if is_piecewise_linear(loss):
        choices = f"order=1, order=2 or {choices}"
    elif is_lipschitz or loss.power:
        choices = f"order={loss.power or 1} or {choices}"
    if order == 1:
        return (
            f"The {name} loss is not Lipschitz, so its worst case at order=1 is "
            f"infinite. Use {choices}."
        )
    return f"The {name} loss has no exact form at order={order:g}. Use {choices}."
