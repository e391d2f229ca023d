"""Plots with a point for each case."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.data.arrays import Array
from wdro_fw.plots.display import ACCENT, MAIN, QUIET, Display, add_legend, label_axes

# A legend inside would hide the most extreme cases.
ABOVE = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 3, "frameon": False}

MOST_POINTS = 2000


@dataclass(eq=False)
class ResidualDisplay(Display):
    """An outlier detector's scores against the expected response."""

    expected: Array
    scores: Array
    flagged: Any
    limits: list[float]
    target_name: Any = "response"

    @classmethod
    def from_estimator(cls, detector: Any, X: Any, y: Any, *, ax: Any = None) -> Self:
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


@dataclass(eq=False)
class WorstCaseDisplay(Display):
    """Two coordinates of the data, and of the worst case, with a line for each move."""

    data: Array
    worst: Array
    origin: Any
    weights: Array
    axis_names: tuple[str, str]
    relabelled: Any = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, features: Any = None, ax: Any = None
    ) -> Self:
        """`features` names two of `coef_names_`, or one to show against a response.

        By default they are those with the most effect.
        """
        worst: WorstCase = estimator.worst_case(X, y)
        data: WorstCase = estimator.worst_case(X, y, radius=0)
        names = [*estimator.coef_names_, str(getattr(y, "name", None) or "y")]
        if features is None:
            effect = np.abs(np.atleast_2d(estimator.coef_)).max(axis=0) * data.X.std(axis=0)
            axes = np.argsort(-effect)[: 1 if worst.classes is None else 2].tolist()
        else:
            features = [features] if isinstance(features, str) else list(features)
            if not set(features) <= set(names[:-1]) or len(features) not in (1, 2):
                raise ValueError(f"features must be one or two of coef_names_; got {features}.")
            axes = [names.index(name) for name in features]
        axes = [*axes, -1][:2]
        relabelled = None if worst.classes is None else worst.y != data.y[worst.origin]
        return cls(
            data.points[:, axes],
            worst.points[:, axes],
            worst.origin,
            worst.weights,
            (names[axes[0]], names[axes[1]]),
            relabelled,
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        from matplotlib.collections import LineCollection

        start = self.data[self.origin]
        step = len(self.data) // MOST_POINTS + 1
        moved = np.flatnonzero((self.worst != start).any(axis=1))
        moved = moved[:: moved.size // MOST_POINTS + 1]
        entries = [(ax.scatter(*self.data[::step].T, s=16, color=QUIET), "data")]

        # A sliver of mass may travel almost without end. Its line then runs off the plot.
        reach = 3 * np.ptp(self.data, axis=0).clip(1e-300)
        is_near = (np.abs(self.worst - start)[moved] <= reach).all(axis=1)
        near, far = moved[is_near], moved[~is_near]
        if near.size:
            sizes = (16 * len(self.data) * self.weights[near]).clip(4, 200)
            entries.append((ax.scatter(*self.worst[near].T, s=sizes, color=ACCENT), "worst case"))
        for rows, style in ((near, {"linewidth": 0.5}), (far, {"linestyle": "--"})):
            segments = list(np.stack([start[rows], self.worst[rows]], axis=1))
            lines = ax.add_collection(LineCollection(segments, color=ACCENT, **style), False)
        if far.size:
            entries.append((lines, f"mass {self.weights[far].sum():.0e} moves far away"))
        is_reweighted = (
            np.abs(np.bincount(self.origin, self.weights) * len(self.data) - 1).max() > 1e-6
        )
        if is_reweighted and not moved.size:
            sizes = (16 * len(self.data) * self.weights[::step]).clip(max=1000)
            rings = ax.scatter(*self.worst[::step].T, s=sizes, facecolor="none", edgecolor=ACCENT)
            entries.append((rings, "worst case, sized by weight"))
        if self.relabelled is not None and self.relabelled.any():
            rings = ax.scatter(*start[self.relabelled].T, s=60, facecolor="none", edgecolor=MAIN)
            entries.append((rings, "label flipped"))
        label_axes(ax, *self.axis_names)
        add_legend(ax, entries, **ABOVE)
