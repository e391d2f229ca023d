"""A stress test: the worst loss against the radius, and the rows that cause it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.estimators.stress.curve import StressTest, stress_test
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

MOST_COLUMNS = 8


@dataclass(eq=False)
class StressDisplay(Display):
    """The worst loss against the radius, and how the columns and y shift.

    Parameters
    ----------
    result : StressTest
        What `stress_test` returned. Call `plot` to draw it.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The first panel.
    axes_ : list of matplotlib.axes.Axes
        All panels.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    result: StressTest

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, ax: Any = None, **options: Any
    ) -> Self:
        """Run a stress test and draw it.

        Parameters
        ----------
        estimator : estimator
            Any fitted scikit-learn model.
        X : array-like or table of shape (n_rows, n_columns)
            The features of rows that the fit did not see.
        y : array-like of shape (n_rows,)
            The responses or labels.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, as in `plot`.
        **options : dict
            Passed to `stress_test`, such as `ambiguity` and `radius`.

        Returns
        -------
        StressDisplay
            The display, already drawn.
        """
        return cls(stress_test(estimator, X, y, **options)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curve and the columns.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            Two axes get both panels, and one gets only the curve. By default a figure is made.

        Returns
        -------
        StressDisplay
            The display itself.
        """
        if ax is None:
            panels = 1 + bool(self.result.columns or self.result.y_shifts)
            ax = pyplot().subplots(1, panels, figsize=(5.5 * panels, 4), layout="constrained")[1]
        self.axes_ = list(np.ravel(ax))
        if len(self.axes_) > 1:
            self._columns(self.axes_[1])
        return super().plot(self.axes_[0])

    def _draw(self, ax: Any) -> None:
        result, order = self.result, np.argsort(self.result.radii)
        curve = ax.plot(result.radii[order], result.losses[order], "o-", color=MAIN, markersize=3)
        described = ax.plot(result.radius, result.worst_loss, "o", color=ACCENT)
        entries = [
            (curve[0], "at worst"),
            (described[0], f"radius {result.radius:g}"),
            (ax.axhline(result.mean_loss, color=QUIET, linestyle=":"), "on these rows"),
        ]
        if result.case_mix_losses is not None:
            by_mix = ax.plot(result.radii[order], result.case_mix_losses[order], "--", color=MAIN)
            entries.insert(1, (by_mix[0], "if only the features' mix changes"))
        label_axes(ax, f"Radius of the {result.ball_name} ball", f"Mean {result.loss_name}")
        add_legend(ax, entries)

    def _columns(self, ax: Any) -> None:
        shifts = [*self.result.columns[:MOST_COLUMNS], *self.result.y_shifts]
        places = np.arange(len(shifts))
        if self.result.weights is None:
            ax.barh(places, [shift.size for shift in shifts], color=ACCENT)
            names, quantity = [str(s.column) for s in shifts], "Mean move, in standard deviations"
        else:
            before = ax.barh(places - 0.2, [100 * s.share for s in shifts], 0.4, color=QUIET)
            after = ax.barh(places + 0.2, [100 * s.worst_share for s in shifts], 0.4, color=ACCENT)
            ax.set_ylim(-0.6, 1.2 * len(shifts))  # leaves the legend room under the bars
            add_legend(ax, [(before, "in the data"), (after, f"at radius {self.result.radius:g}")])
            names, quantity = [f"{s.column}: {s.rows}" for s in shifts], "Share of the rows (%)"
        ax.set_yticks(places, names, **PLAIN_TEXT)
        ax.invert_yaxis()
        label_axes(ax, quantity, "")
