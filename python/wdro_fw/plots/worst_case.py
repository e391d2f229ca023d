"""The adversary of a linear model: where it moves the rows, and along which columns."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.data.arrays import Array
from wdro_fw.plots.display import (
    ABOVE,
    ACCENT,
    MAIN,
    MOST_POINTS,
    PLAIN_TEXT,
    QUIET,
    Display,
    add_legend,
    label_axes,
    pyplot,
)

MOST_COLUMNS = 10
# Rows that would coincide are spread over this share of the step between two levels.
SPREAD = 0.5


@dataclass(eq=False)
class WorstCaseDisplay(Display):
    """The data beside a linear model's worst case, with a line for each move.

    A second panel shows how far the adversary moves each column. `from_estimator` makes both.

    Parameters
    ----------
    data : ndarray of shape (n_rows, 2)
        Where each row is drawn.
    worst : ndarray of shape (n_atoms, 2)
        Where each point of the worst case is drawn.
    origin : ndarray of shape (n_atoms,)
        The row from which each point came.
    weights : ndarray of shape (n_atoms,)
        The probability of each point.
    axis_names : tuple of str
        The labels of the horizontal and the vertical axis.
    relabelled : ndarray of shape (n_atoms,), optional
        Whether the adversary flipped the label of each point.
    moves : dict, optional
        The mean size of each column's move, in its standard deviations, by name.
    classes : list of str, optional
        The class at each whole number of the vertical axis. The horizontal one is then a margin.
    is_by_prediction : bool, default=False
        Whether the axes are the prediction and the response, so that the diagonal is drawn.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The panel of the rows.
    axes_ : list of matplotlib.axes.Axes
        All panels.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    data: Array
    worst: Array
    origin: Any
    weights: Array
    axis_names: tuple[str, str]
    relabelled: Any = None
    moves: dict[str, float] = field(default_factory=dict)
    classes: list[str] | None = None
    is_by_prediction: bool = False

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        features: Any = None,
        radius: float | None = None,
        ax: Any = None,
    ) -> Self:
        """Find and draw the worst case around some rows.

        Parameters
        ----------
        estimator : estimator
            A fitted linear estimator of this package.
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses or labels.
        features : str or list of str, optional
            Two of `coef_names_` to draw against each other, or one to draw against y. Rows are
            spread out along a 0/1 column, so that they do not hide each other. By default a
            regressor's responses are drawn against its predictions, and a classifier's rows by
            class against their margin: the score of their own class less the best other score.
        radius : float, optional
            The adversary's budget. By default it is the estimator's `radius_`.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, as in `plot`.

        Returns
        -------
        WorstCaseDisplay
            The display, already drawn.
        """
        worst: WorstCase = estimator.worst_case(X, y, radius=radius)
        data: WorstCase = estimator.worst_case(X, y, radius=0)
        names = [*estimator.coef_names_, str(getattr(y, "name", None) or "y")]
        relabelled, classes = None, None
        if worst.classes is not None:
            relabelled = worst.y != data.y[worst.origin]
        if features is not None:
            axes = _positions(features, names)
            axis_names = names[axes[0]], names[axes[1]]
            before, after = data.points[:, axes], worst.points[:, axes]
        elif worst.classes is None:
            axis_names = f"Predicted {names[-1]}", names[-1]
            before, after = (_by_prediction(estimator, case) for case in (data, worst))
        else:
            axis_names = "Margin (below 0 is misclassified)", names[-1]
            classes, own = list(map(str, worst.classes)), data.points[:, -1].clip(0).astype(int)
            before = _by_margin(estimator, data.X, own)
            after = _by_margin(estimator, worst.X, own[worst.origin])
        has_levels = np.isin(before, [0, 1]).all(axis=0) | np.array([False, classes is not None])
        offsets = SPREAD * has_levels * (np.random.default_rng(0).random(before.shape) - 0.5)
        before, after = before + offsets, after + offsets[worst.origin]
        return cls(
            before,
            after,
            worst.origin,
            worst.weights,
            axis_names,
            relabelled,
            _mean_moves(data, worst, names),
            classes,
            features is None and classes is None,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the rows, and the columns' moves if there are any.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            Two axes get both panels, and one gets only the rows. By default a figure is made.

        Returns
        -------
        WorstCaseDisplay
            The display itself.
        """
        if ax is None:
            widths = [6.5, 4][: 1 + bool(self.moves)]
            figure = pyplot().figure(figsize=(sum(widths), 4.5), layout="constrained")
            ax = figure.subplots(1, len(widths), width_ratios=widths)
        self.axes_ = list(np.ravel(ax))
        if len(self.axes_) > 1:
            self._columns(self.axes_[1])
        return super().plot(self.axes_[0])

    def _draw(self, ax: Any) -> None:
        from matplotlib.collections import LineCollection

        start = self.data[self.origin]
        step, size = len(self.data) // MOST_POINTS + 1, 16 if len(self.data) < 500 else 6
        # Scores of rows that stayed may differ by rounding.
        extent = np.ptp(self.data, axis=0).clip(1e-300)
        moved = np.flatnonzero((np.abs(self.worst - start) > 1e-9 * extent).any(axis=1))
        moved = moved[:: moved.size // MOST_POINTS + 1]
        entries = [(ax.scatter(*self.data[::step].T, s=size, color=QUIET), "data")]

        # A sliver of mass may travel almost without end. Its line then runs off the plot.
        is_near = (np.abs(self.worst - start)[moved] <= 3 * extent).all(axis=1)
        near, far = moved[is_near], moved[~is_near]
        sizes = size * len(self.data) * self.weights
        if near.size:
            dots = ax.scatter(*self.worst[near].T, s=sizes[near].clip(4, 200), color=ACCENT)
            entries.append((dots, "worst case"))
        for rows, style in ((near, {"linewidth": 0.5}), (far, {"linestyle": "--"})):
            segments = list(np.stack([start[rows], self.worst[rows]], axis=1))
            lines = ax.add_collection(LineCollection(segments, color=ACCENT, **style), False)
        if far.size:
            ax.scatter(*start[far].T, s=40, color=ACCENT, marker="D")
            ax.margins(0.15)
            entries.append((lines, f"mass {self.weights[far].sum():.0e} moves far away"))
        is_reweighted = (
            np.abs(np.bincount(self.origin, self.weights) * len(self.data) - 1).max() > 1e-6
        )
        if is_reweighted and not moved.size:
            sizes = sizes[::step].clip(max=1000)
            rings = ax.scatter(*self.worst[::step].T, s=sizes, facecolor="none", edgecolor=ACCENT)
            entries.append((rings, "worst case, sized by weight"))
        if self.relabelled is not None and self.relabelled.any():
            flipped = start[self.relabelled].T
            rings = ax.scatter(*flipped, s=4 * size, facecolor="none", edgecolor=MAIN)
            entries.append((rings, "label flipped"))
        if self.classes is not None:
            ax.set_yticks(range(len(self.classes)), self.classes, **PLAIN_TEXT)
            ax.axvline(0, color="black", linewidth=0.8)
        if self.is_by_prediction:
            ax.axline((self.data[0, 0],) * 2, slope=1, color="black", linewidth=0.8)
        label_axes(ax, *self.axis_names)
        add_legend(ax, entries, **ABOVE)

    def _columns(self, ax: Any) -> None:
        names = sorted(self.moves, key=self.moves.__getitem__, reverse=True)[:MOST_COLUMNS]
        ax.barh(range(len(names)), [self.moves[name] for name in names], 0.6, color=ACCENT)
        ax.set_yticks(range(len(names)), names, **PLAIN_TEXT)
        ax.invert_yaxis()
        ax.locator_params(axis="x", nbins=4)
        label_axes(ax, "Mean move, in standard deviations", "")


def _positions(features: Any, names: list[str]) -> list[int]:
    """The last of `names` is the target's, which takes the second axis if that is free."""
    features = [features] if isinstance(features, str) else list(features)
    if not set(features) <= set(names[:-1]) or len(features) not in (1, 2):
        raise ValueError(f"features must be one or two of coef_names_; got {features}.")
    return [*map(names.index, features), -1][:2]


def _by_prediction(estimator: Any, case: WorstCase) -> Array:
    scores, loss = case.X @ estimator.coef_ + estimator.intercept_, estimator.loss_
    return np.column_stack([loss.mean(scores) if isinstance(loss, LinkedLoss) else scores, case.y])


def _by_margin(estimator: Any, X: Array, own: Any) -> Array:
    """`own` is the position of each row's class."""
    scores = X @ np.atleast_2d(estimator.coef_).T + estimator.intercept_
    if scores.shape[1] == 1:
        scores = np.column_stack([np.zeros(len(X)), scores])
    is_own = own[:, None] == np.arange(scores.shape[1])
    return np.column_stack([scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1), own])


def _mean_moves(data: WorstCase, worst: WorstCase, names: list[str]) -> dict[str, float]:
    """Of the columns that move. A flipped label is not a move."""
    moves = worst.weights @ np.abs(worst.points - data.points[worst.origin])
    spreads = data.points.std(axis=0)
    count = len(names) - (worst.classes is not None)
    return {names[j]: float(moves[j] / spreads[j]) for j in range(count) if moves[j] and spreads[j]}
