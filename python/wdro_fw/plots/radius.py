"""Plots against the radius."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw.data.arrays import Array
from wdro_fw.modelling.cross_validation import RadiusSearch
from wdro_fw.plots.display import ACCENT, MAIN, QUIET, Display, add_legend, label_axes

MOST_NAMED, MOST_DRAWN = 10, 200


@dataclass(eq=False)
class CoefficientPathDisplay(Display):
    """`coefs[k, j]` is coefficient j at `radii[k]`, times the scale of its column."""

    radii: Array
    coefs: Array
    names: list[str]
    radius: float | None = None
    quantity: str = "Coefficient"

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, radii: Any = 30, ax: Any = None
    ) -> Self:
        """Solve the path of a fitted linear estimator on its training data."""
        names, path = estimator.coef_names_, estimator.path(X, y, radii=radii)
        coefs = path.coefs * estimator.feature_scale_
        if coefs.ndim == 3:
            names = [f"{name} ({label})" for label in estimator.classes_ for name in names]
        quantity = "Coefficient" + " per standard deviation" * bool(estimator.standardize)
        flat = coefs.reshape(len(coefs), -1)
        return cls(path.radii, flat, names, estimator.radius_, quantity).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = np.flatnonzero(self.radii > 0)
        shown = shown[np.argsort(self.radii[shown])]
        radii, coefs = self.radii[shown], self.coefs[shown]
        by_size = np.argsort(-np.abs(coefs).max(axis=0), kind="stable")
        if by_size.size > MOST_NAMED:
            ax.plot(radii, coefs[:, by_size[MOST_NAMED:MOST_DRAWN]], color="0.8", linewidth=0.8)
        entries = [(ax.plot(radii, coefs[:, j])[0], self.names[j]) for j in by_size[:MOST_NAMED]]
        if self.radius:
            entries.append((ax.axvline(self.radius, color="black", linestyle=":"), "fitted radius"))
        ax.set_xscale("log")
        label_axes(ax, "Radius", self.quantity)
        add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")


@dataclass(eq=False)
class ValidationCurveDisplay(Display):
    """The held-out loss of each fold, and their mean."""

    search: RadiusSearch

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        check_is_fitted(estimator)
        if estimator.radius_search_ is None:
            raise ValueError('A validation curve needs an estimator fitted with radius="cv".')
        return cls(estimator.radius_search_).plot(ax)

    def _draw(self, ax: Any) -> None:
        is_shown, best = self.search.radii > 0, self.search.best_radius
        radii, losses = self.search.radii[is_shown], self.search.losses[:, is_shown]
        entries = [
            (ax.plot(radii, losses.T, color=QUIET, linewidth=0.7)[0], "each fold"),
            (ax.plot(radii, losses.mean(axis=0), color=MAIN, linewidth=2)[0], "mean"),
            (ax.axvline(best, color=ACCENT, linestyle=":"), f"chosen: {best:.3g}"),
        ]
        ax.set_xscale("log")
        label_axes(ax, "Radius", "Held-out loss")
        add_legend(ax, entries)


@dataclass(eq=False)
class ReliabilityDisplay(Display):
    """The held-out cost of each radius, against how often its least reliable constraint held."""

    search: RadiusSearch

    @classmethod
    def from_problem(cls, problem: Any, *, ax: Any = None) -> Self:
        """Of a problem with a chance constraint. Unless it has a search already, one is run."""
        return cls(problem.radius_search or problem.search_radius()).plot(ax)

    def _draw(self, ax: Any) -> None:
        search = self.search
        if search.failure_rates is None or search.risks is None or not search.risks.size:
            raise ValueError("A plot of reliability needs a chance constraint.")
        rates, costs = search.failure_rates.mean(axis=0), search.losses.mean(axis=0)
        shown = np.flatnonzero(np.isfinite(rates).all(axis=1))
        worst = int((rates[shown] / search.risks).max(axis=0, initial=0).argmax())
        held, best = 1 - rates[:, worst], search.radii == search.best_radius
        entries = [
            (ax.plot(held[shown], costs[shown], "o-", color=MAIN, markersize=4)[0], "each radius"),
            (
                ax.plot(held[best], costs[best], "o", color=ACCENT)[0],
                f"chosen: {search.best_radius:.3g}",
            ),
            (ax.axvline(1 - search.risks[worst], color=QUIET, linestyle=":"), "required"),
        ]
        label_axes(ax, "Held-out share of samples on which the constraint holds", "Held-out cost")
        add_legend(ax, entries)
