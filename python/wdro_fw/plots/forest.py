"""The forest plot of a linear model's intervals."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.estimators.linear.inference.result import NO_EVENTS, REFERENCE, Coefficient, Inference
from wdro_fw.plots.display import MAIN, PLAIN_TEXT, QUIET, Display, label_axes, pyplot

MOST_LINES, LINE_INCHES = 60, 0.26
# Beyond this logarithm of a ratio, the axis shows the logarithms themselves.
LARGEST_LOG = 30


@dataclass(eq=False)
class ForestDisplay(Display):
    """Each coefficient's interval, or that of its odds ratio.

    A number's effect is shown for a round step near its standard deviation, so that columns in
    different units share an axis. Of over 60 coefficients, those of least p-value are shown.

    Parameters
    ----------
    result : Inference
        What an estimator's `inference` returned. Call `plot` to draw it.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes of the plot.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    result: Inference

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, ax: Any = None, **options: Any
    ) -> Self:
        """Find the intervals of a linear estimator and draw them.

        Parameters
        ----------
        estimator : estimator
            A fitted linear estimator of this package.
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses or labels.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.
        **options : dict
            Passed to the estimator's `inference`, such as `groups` and `confidence`.

        Returns
        -------
        ForestDisplay
            The display, already drawn.
        """
        return cls(estimator.inference(X, y, **options)).plot(ax)

    def _shown(self) -> list[Coefficient]:
        result = self.result
        rows = [row for row in result.coefficients if row.step]
        rows = [row for row in rows if row.note == NO_EVENTS or not np.isnan(row.estimate)]
        if result.classes and result.is_multiclass:
            rows = [row for row in rows if row.label != result.classes[0]]
        return [rows[k] for k in np.sort(np.argsort([row.p_value for row in rows])[:MOST_LINES])]

    def plot(self, ax: Any = None) -> Self:
        """Draw the intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made, tall enough for all lines.

        Returns
        -------
        ForestDisplay
            The display itself.
        """
        if ax is None:
            height = 1.2 + LINE_INCHES * len(self._shown())
            ax = pyplot().subplots(figsize=(7, height), layout="constrained")[1]
        return super().plot(ax)

    def _draw(self, ax: Any) -> None:
        rows, ratio = self._shown(), self.result.ratio
        values = np.array(
            [row.step * np.array([row.estimate, row.lower, row.upper]) for row in rows]
        )
        quantity = ratio or "effect"
        if ratio and (np.abs(values) > LARGEST_LOG).any():
            ratio, quantity = None, f"log {ratio}"
        estimate, low, high = (np.exp(values) if ratio else values).T
        places, is_reference = np.arange(len(rows)), np.array([r.note == REFERENCE for r in rows])
        if ratio:
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
        ax.axvline(1 if ratio else 0, color=QUIET, linewidth=0.8)
        ax.hlines(places, low, high, color=MAIN)
        ax.plot(estimate[~is_reference], places[~is_reference], "s", color=MAIN, markersize=4)
        ax.plot(estimate[is_reference], places[is_reference], "o", color=QUIET, markersize=4)
        ax.set_yticks(places, [self._name(row) for row in rows], **PLAIN_TEXT)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        share = f"{100 * self.result.confidence:g}%"
        label_axes(ax, f"{quantity.capitalize()}, with its {share} interval", "")

    def _name(self, row: Coefficient) -> str:
        name = f"{row.label}: {row.name}" if self.result.is_multiclass else row.name
        if row.note == REFERENCE:
            return f"{name} (reference)"
        if row.note == NO_EVENTS:
            return f"{name} (no estimate)"
        return name if row.step == 1 else f"{name} (per {row.step:g})"
