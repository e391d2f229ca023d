"""An outlier detector's scores, with a point for each case."""

from dataclasses import dataclass
from typing import Any, Self

from wdro_fw.data.arrays import Array
from wdro_fw.data.rows import require_in_memory
from wdro_fw.plots.display import ABOVE, ACCENT, MOST_POINTS, QUIET, Display, add_legend, label_axes


@dataclass(eq=False)
class ResidualDisplay(Display):
    """An outlier detector's scores against the expected response.

    Parameters
    ----------
    expected : ndarray of shape (n_rows,)
        The detector's prediction for each row.
    scores : ndarray of shape (n_rows,)
        Each row's score, in robust standard deviations.
    flagged : ndarray of shape (n_rows,)
        Whether each row is flagged.
    limits : list of float
        The scores at which a threshold is drawn.
    target_name : str, default="response"
        The name of y, for the label of the axis.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes of the plot.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    expected: Array
    scores: Array
    flagged: Any
    limits: list[float]
    target_name: Any = "response"

    @classmethod
    def from_estimator(cls, detector: Any, X: Any, y: Any, *, ax: Any = None) -> Self:
        """Score some rows and draw them.

        Parameters
        ----------
        detector : OutlierDetector
            A fitted detector.
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.

        Returns
        -------
        ResidualDisplay
            The display, already drawn.
        """
        require_in_memory(X)
        signs = {"both": [-1, 1], "upper": [1], "lower": [-1]}[detector.side]
        return cls(
            detector.predict(X),
            detector.outlier_scores(X, y),
            detector.flag(X, y),
            [sign * detector.threshold for sign in signs],
            getattr(y, "name", None) or "response",
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        is_crowded = self.scores.size > MOST_POINTS
        style = {"markersize": 2 if is_crowded else 5, "rasterized": is_crowded}
        entries = []
        for chosen, marker, color, name in [
            (~self.flagged, "o", QUIET, "not flagged"),
            (self.flagged, "D", ACCENT, "flagged"),
        ]:
            (dots,) = ax.plot(self.expected[chosen], self.scores[chosen], marker, c=color, **style)
            entries.append((dots, f"{name} ({chosen.sum():,})"))
        lines = [ax.axhline(limit, c="black", linestyle="--", lw=1) for limit in self.limits]
        label_axes(ax, f"Expected {self.target_name}", "Score in robust standard deviations")
        add_legend(ax, [*entries, (lines[0], "threshold")], **ABOVE)
