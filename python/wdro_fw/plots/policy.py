"""The plots of a policy's evaluation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.estimators.prescription.report import MOST_RARE_SHARE, PolicyEvaluation
from wdro_fw.estimators.prescription.summary import better, favouring
from wdro_fw.estimators.report import Estimate
from wdro_fw.plots.display import (
    ACCENT,
    MAIN,
    PLAIN_TEXT,
    QUIET,
    Display,
    add_legend,
    label_axes,
    pyplot,
)


@dataclass(eq=False)
class PolicyValueDisplay(Display):
    """Each rule's value, the policy's paired differences, and the gain against capacity.

    Parameters
    ----------
    evaluation : PolicyEvaluation
        What `evaluate_policy` returned. Call `plot` to draw it.
    action : label, optional
        The action whose gain curve is drawn. By default `PolicyEvaluation.gain_curve` picks it.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The first panel.
    axes_ : list of matplotlib.axes.Axes
        All panels.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    evaluation: PolicyEvaluation
    action: Any = None

    def plot(self, ax: Any = None) -> Self:
        """Draw the values, the differences and the gain curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            Three axes get all three panels, in that order, and fewer get only the first ones. By
            default a figure is made.

        Returns
        -------
        PolicyValueDisplay
            The display itself.
        """
        if ax is None:
            height = max(5.0, 0.5 * len(self.evaluation.actions) + 3)
            figure = pyplot().figure(figsize=(11, height), layout="constrained")
            ax = figure.subplot_mosaic("vc;dc")
            ax = [ax[panel] for panel in "vdc"]
        self.axes_ = list(np.ravel(ax))
        for own, draw in zip(self.axes_[1:], (self._differences, self._curve), strict=False):
            draw(own)
        return super().plot(self.axes_[0])

    def _draw(self, ax: Any) -> None:
        result = self.evaluation
        rows, n_actions = result.rows(), len(result.actions)
        _draw_intervals(ax, rows, [ACCENT] * (len(rows) - n_actions - 1) + [MAIN] * n_actions)
        if result.best_action is not None:
            ax.axvline(result.actions[result.best_action].value, color=MAIN, linestyle=":")
        label_axes(ax, self._quantity("Mean outcome", better), "")

    def _differences(self, ax: Any) -> None:
        rows = self.evaluation.differences()
        _draw_intervals(ax, rows, [MAIN] * (len(rows) - 1))
        ax.axvline(0, color="black", linewidth=0.8)
        label_axes(ax, self._quantity("Paired difference", favouring), "")

    def _curve(self, ax: Any) -> None:
        result = self.evaluation
        curve = result.gain_curve(self.action)
        values = [estimate.value for estimate in curve.targeted]
        low, high = np.transpose([estimate.interval for estimate in curve.targeted])
        ax.fill_between(curve.shares, low, high, color=ACCENT, alpha=0.15, linewidth=0)
        (targeted,) = ax.plot(curve.shares, values, color=ACCENT)
        (at_random,) = ax.plot(curve.shares, curve.at_random, color=QUIET, linestyle="--")
        ax.axhline(0, color="black", linewidth=0.8)
        ranked = f"ranked by the policy, {result.confidence:.0%} interval"
        add_legend(ax, [(targeted, ranked), (at_random, "picked at random")])
        gain = "Fall" if result.goal == "minimize" else "Rise"
        gain += " in the outcome" + " after costs" * any(result.costs.values())
        instead = "giving it to no one"
        if len(result.actions) > 2:
            instead = "the learnt choice among the others"
        label_axes(
            ax, f"Capacity: share given {curve.action}", f"{gain},\nper person over {instead}"
        )

    def _quantity(self, name: str, reading: Callable[[str], str]) -> str:
        result = self.evaluation
        name += " after costs" * any(result.costs.values()) + f", {result.confidence:.0%} interval"
        return f"{name}\n({reading(result.goal)})" if result.goal else name


def _draw_intervals(ax: Any, rows: list[tuple[str, Estimate]], colors: list[str]) -> None:
    """The last row is the observed practice."""
    names = []
    for k, (name, (value, _, (low, _), rare)) in enumerate(rows):
        ax.errorbar(value, k, xerr=value - low, fmt="o", color=[*colors, QUIET][k], capsize=3)
        names.append(name + " (poor overlap)" * (rare > MOST_RARE_SHARE))
    ax.set_yticks(range(len(rows)), names, **PLAIN_TEXT)
    ax.locator_params(axis="x", nbins=5)
    ax.set_ylim(len(rows) - 0.5, -0.5)
