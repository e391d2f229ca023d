"""Each group's loss and weight in a fit to the worst group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw.contracts.solver import GroupReport
from wdro_fw.plots.display import ACCENT, PLAIN_TEXT, QUIET, Display, label_axes

MOST_BARS = 25
# A smaller weight would be printed as 0%.
LEAST_WEIGHT = 0.005


@dataclass(eq=False)
class WorstGroupDisplay(Display):
    """A bar for each group's mean loss, with the weight of those that decide the fit.

    Of over 25 groups, the first are shown: those with the most weight, and then the largest losses.

    Parameters
    ----------
    groups : sequence of GroupReport
        The `groups` of a `Solution`. Call `plot` to draw them.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes of the plot.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    groups: Sequence[GroupReport]

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the groups of a linear estimator's fit.

        Parameters
        ----------
        estimator : estimator
            A linear estimator of this package, fitted with a `WorstGroup`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.

        Returns
        -------
        WorstGroupDisplay
            The display, already drawn.
        """
        check_is_fitted(estimator)
        if not (groups := getattr(getattr(estimator, "solution_", None), "groups", ())):
            raise ValueError('The model has no groups. Fit it with ambiguity="worst_group".')
        return cls(groups).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = sorted(self.groups[:MOST_BARS], key=lambda own: -own.loss)
        places, counts = np.arange(len(shown)), [own.weight >= LEAST_WEIGHT for own in shown]
        colors = [ACCENT if does else QUIET for does in counts]
        bars = ax.barh(places, [own.loss for own in shown], color=colors)
        weights = [f"{own.weight:.0%}" * does for own, does in zip(shown, counts, strict=True)]
        ax.bar_label(bars, weights, padding=3)
        ax.set_yticks(places, [own.name for own in shown], **PLAIN_TEXT)
        ax.set_ylim(len(shown) - 0.5, -0.5)
        ax.margins(x=0.1)
        label_axes(ax, "Mean loss, with the group's weight in the fit", "")
