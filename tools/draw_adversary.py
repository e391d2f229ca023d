"""Draws docs/images/adversary.png from simulated samples: `python tools/draw_adversary.py`."""

from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure

import wdro_fw as wdro
from wdro_fw.plots.display import ACCENT, MAIN, QUIET

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "adversary.png"


def draw_moves(ax: Any, start: np.ndarray, end: np.ndarray) -> None:
    ax.scatter(*start.T, s=22, color=QUIET, label="samples")
    has_moved = np.abs(end - start).max(axis=1) > 1e-3
    start, end = start[has_moved], end[has_moved]
    ax.scatter(*end.T, s=22, color=ACCENT, label="moved by the adversary")
    ax.plot(*np.stack([start, end]).transpose(2, 0, 1), color=ACCENT, linewidth=0.8)


def prediction(ax: Any) -> None:
    rng = np.random.default_rng(1)
    X = np.linspace(0, 10, 20)[:, None]
    y = 2 + 0.6 * X[:, 0] + rng.standard_normal(20)
    model = wdro.DRORegressor(radius=0.3).fit(X, y)
    worst = model.worst_case(X, y)
    draw_moves(ax, np.column_stack([X, y])[worst.origin], worst.points)
    ax.plot(X, model.predict(X), color=MAIN, label="the robust answer")
    ax.set(title="A prediction: rows move away from the line", xlabel="x", ylabel="y")


def decision(ax: Any) -> None:
    demand = np.random.default_rng(0).gamma(8, 5, 15)
    order, xi = cp.Variable(nonneg=True), wdro.Uncertain()
    loss = 2 * order - 5 * cp.minimum(order, xi)
    problem = wdro.Problem(loss, demand, ambiguity=wdro.Wasserstein(order=2), radius=4)
    solution = problem.solve()
    worst, best = problem.worst_case(solution), float(solution.value(order))
    kept = worst.weights > 1e-6
    days = worst.origin[kept]
    start, end = demand[days], worst.points[kept, 0]
    draw_moves(ax, np.column_stack([days + 1, start]), np.column_stack([days + 1, end]))
    ax.axhline(best, color=MAIN)
    ax.annotate("order", (15.5, best), (0, 4), textcoords="offset points", color=MAIN, ha="right")
    ax.set(title="A decision: slow days get slower", xlabel="Day", ylabel="Demand")
    ax.set_xticks([1, 5, 10, 15])


def main() -> None:
    figure = Figure((9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    prediction(left)
    decision(right)
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    main()
