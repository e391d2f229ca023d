"""Plots against the radius."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw.data.arrays import Array
from wdro_fw.plots.display import ACCENT, MAIN, QUIET, Display, add_legend, label_axes
from wdro_fw.radius.search import RadiusSearch

MOST_NAMED, MOST_DRAWN = 10, 200


@dataclass(eq=False)
class CoefficientPathDisplay(Display):
    """How the coefficients shrink as the radius grows.

    The ten that are largest along the whole path are named, and the others are grey.

    Parameters
    ----------
    radii : ndarray of shape (n_radii,)
        The radii. The axis is logarithmic, so 0 is not drawn.
    coefs : ndarray of shape (n_radii, n_coefs)
        Each coefficient at each radius, times the scale of its column.
    names : list of str
        The name of each coefficient.
    radius : float, optional
        The fitted radius, which is marked.
    quantity : str, default="Coefficient"
        The label of the vertical axis.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes of the plot.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    radii: Array
    coefs: Array
    names: list[str]
    radius: float | None = None
    quantity: str = "Coefficient"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        radii: Any = 30,
        groups: Any = None,
        ax: Any = None,
    ) -> Self:
        """Solve the path of a linear estimator and draw it.

        Parameters
        ----------
        estimator : estimator
            A fitted linear estimator of this package.
        X : array-like or table of shape (n_rows, n_columns)
            The features of its fit.
        y : array-like of shape (n_rows,)
            The responses or labels of its fit.
        sample_weight : array-like of shape (n_rows,), optional
            The weights of its fit.
        radii : int or array-like, default=30
            The radii, or how many to choose.
        groups : array-like of shape (n_rows,), optional
            Each row's label, for `WorstGroup`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.

        Returns
        -------
        CoefficientPathDisplay
            The display, already drawn.
        """
        names = estimator.coef_names_
        path = estimator.path(X, y, sample_weight, radii=radii, groups=groups)
        if path.coefs.shape[-1] != len(names):
            raise ValueError(
                "These rows give other levels or curves than the model has. Pass the X, y and "
                "sample_weight of its fit."
            )
        coefs = path.coefs * estimator._spread()
        if coefs.ndim == 3:
            names = [f"{name} ({label})" for label in estimator.classes_ for name in names]
        quantity = "Coefficient" + " per standard deviation" * bool(estimator.standardize)
        flat = coefs.reshape(len(coefs), -1)
        return cls(path.radii, flat, names, estimator.radius_, quantity).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = np.flatnonzero(self.radii > 0)
        shown = shown[np.argsort(self.radii[shown])]
        radii, coefs = self.radii[shown], self.coefs[shown]
        # By the whole path, since a coefficient that only fits noise is large only at its end.
        by_size = np.argsort(-np.abs(coefs).sum(axis=0), kind="stable")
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
    """The promise and the outcome at each radius: the objective, and the held-out loss.

    Where the promise lies below the outcome, it flatters. With a `confidence`, the limit that it
    must reach is drawn too.

    Parameters
    ----------
    search : RadiusSearch
        The result of a search for the radius.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes of the plot.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    search: RadiusSearch

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the search by which an estimator chose its radius.

        Parameters
        ----------
        estimator : estimator
            An estimator that was fitted with ``radius="cv"`` or a list of radii.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.

        Returns
        -------
        ValidationCurveDisplay
            The display, already drawn.
        """
        check_is_fitted(estimator)
        if estimator.radius_search_ is None:
            raise ValueError('A validation curve needs an estimator fitted with radius="cv".')
        return cls(estimator.radius_search_).plot(ax)

    @classmethod
    def from_problem(cls, problem: Any, *, ax: Any = None) -> Self:
        """Draw the search by which a problem chooses its radius.

        Parameters
        ----------
        problem : Problem
            A prediction or a decision. If it has not searched for a radius, it does so.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.

        Returns
        -------
        ValidationCurveDisplay
            The display, already drawn.
        """
        return cls(problem.radius_search or problem.search_radius()).plot(ax)

    def _draw(self, ax: Any) -> None:
        search, best = self.search, self.search.best_radius
        radii, losses = search.radii, np.where(np.isfinite(search.losses), search.losses, np.nan)
        entries = [
            (ax.plot(radii, losses.T, color=QUIET, linewidth=0.7)[0], "held out, each fold"),
            (ax.plot(radii, losses.mean(axis=0), color=MAIN, linewidth=2)[0], "held out, mean"),
            (ax.axvline(best, color=ACCENT, linestyle=":"), f"chosen: {best:.3g}"),
        ]
        low, high = ax.get_ylim()
        if search.limits is not None:
            entries.append((ax.plot(radii, search.limits, "--", color=MAIN)[0], "confidence limit"))
        if search.promises is not None:
            entries.append(
                (ax.plot(radii, search.promises, color=ACCENT, linewidth=2)[0], "promised")
            )
        # The promise of a large radius would flatten the rest.
        ax.set_ylim(top=min(ax.get_ylim()[1], 2 * high - low))
        if radii.all() or not radii.any():
            ax.set_xscale("log" if radii.any() else "linear")
        else:
            ax.set_xscale("symlog", linthresh=radii[radii > 0].min(), linscale=0.3)
        label_axes(ax, "Radius", "Mean loss")
        add_legend(ax, entries)


@dataclass(eq=False)
class ReliabilityDisplay(Display):
    """The held-out cost of each radius, against how often its weakest constraint held.

    Parameters
    ----------
    search : RadiusSearch
        The result of a search for the radius, on a problem with a chance constraint.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The axes of the plot.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    search: RadiusSearch

    @classmethod
    def from_problem(cls, problem: Any, *, ax: Any = None) -> Self:
        """Draw what each step in reliability costs.

        Parameters
        ----------
        problem : Problem
            A problem with a chance constraint. If it has not searched for a radius, it does so.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.

        Returns
        -------
        ReliabilityDisplay
            The display, already drawn.
        """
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
