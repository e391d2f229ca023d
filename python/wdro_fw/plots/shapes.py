"""The terms of an additive model, one panel each."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.dates import as_dates, show_values
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.plots.display import MAIN, PLAIN_TEXT, Display, add_legend, label_axes, pyplot

MOST_PANELS, MOST_LEVELS, MOST_LINES, BINS = 36, 30, 8, 30
PANEL_INCHES = 3.4, 2.6


class Shape(NamedTuple):
    """One term. `effects` has a line over `values` for each class, or each value of a partner.

    For a number, `shares` are those of the rows between `edges`. For a category, `values` are its
    levels, `shares` are theirs, and `edges` is None.
    """

    name: Any
    axis_name: str
    values: Any
    effects: dict[str, Array]
    shares: Array
    edges: Any


@dataclass(eq=False)
class ShapeDisplay(Display):
    """What each column and each interaction adds to a linear estimator's score.

    Parameters
    ----------
    shapes : list of Shape
        The terms, one for each panel, as `from_estimator` computes them.

    Attributes
    ----------
    ax_ : matplotlib.axes.Axes
        The first panel.
    axes_ : list of matplotlib.axes.Axes
        All panels.
    figure_ : matplotlib.figure.Figure
        The figure that holds them.
    """

    shapes: list[Shape]

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, *, terms: Any = None, ax: Any = None) -> Self:
        """Draw the terms of a model over the density of X.

        Parameters
        ----------
        estimator : estimator
            A fitted linear estimator of this package.
        X : array-like or table of shape (n_rows, n_columns)
            The rows whose density is shown. A column's effect has the mean 0 on them.
        terms : str or list, optional
            Columns, or interactions such as "age:sex". By default all are drawn, or the 36 with the
            most effect.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, as in `plot`.

        Returns
        -------
        ShapeDisplay
            The display, already drawn.
        """
        layout, features = estimator._layout, estimator._matrix(X)
        coef = np.atleast_2d(estimator.coef_)
        labels = list(map(str, estimator.classes_)) if len(coef) > 1 else [""]
        if terms is None:
            some = features[:: features.shape[0] // 2000 + 1]
            sizes = layout.contributions(some, coef).std(axis=0).max(axis=1)
            chosen = sorted(np.argsort(-sizes, kind="stable")[:MOST_PANELS].tolist())
        else:
            chosen = _positions(terms, layout.term_names)
        mean = np.asarray(layout.expand(features).mean(axis=0, dtype=np.float64)).ravel()
        lines = dict(zip(labels, coef, strict=True))
        return cls([_shape(layout, features, mean, lines, term) for term in chosen]).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw a panel for each term.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            One axes to divide, or one for each term. By default a figure is made.

        Returns
        -------
        ShapeDisplay
            The display itself.
        """
        count = len(self.shapes)
        columns = min(count, 3 if count < 10 else math.ceil(math.sqrt(count)))
        rows = math.ceil(count / columns)
        if ax is None:
            size = np.multiply(PANEL_INCHES, (columns, rows))
            figure = pyplot().figure(figsize=size, layout="constrained")
            axes = _panels(figure, figure.add_gridspec(rows, columns), count)
        elif len(axes := list(np.ravel(ax))) == 1 and count > 1:
            grid, figure = axes[0].get_subplotspec().subgridspec(rows, columns), axes[0].figure
            axes[0].set_axis_off()
            axes = _panels(figure, grid, count)
        elif len(axes) < count:
            raise ValueError(f"ax must be one axes, or one for each of the {count} terms.")
        self.axes_ = axes[:count]
        return super().plot(axes[0])

    def _draw(self, ax: Any) -> None:
        for own, shape in zip(self.axes_, self.shapes, strict=True):
            _draw_shape(own, shape)


def _panels(figure: Any, grid: Any, count: int) -> list[Any]:
    """On one scale, so that a slight effect looks slight."""
    first = figure.add_subplot(grid[0])
    return [first, *(figure.add_subplot(grid[k], sharey=first) for k in range(1, count))]


def _draw_shape(ax: Any, shape: Shape) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    is_category = shape.edges is None
    x = np.arange(len(shape.values)) if is_category else shape.values
    style: dict[str, Any] = {"marker": "o", "linestyle": ""} if is_category else {}
    style |= {"color": MAIN} if len(shape.effects) == 1 else {}
    entries = [(ax.plot(x, line, **style)[0], label) for label, line in shape.effects.items()]
    # The density fills the lowest third of the panel, whatever the size of the effect.
    heights = shape.shares / (3 * shape.shares.max() or 1)
    under = {"color": "0.88", "zorder": 0, "transform": ax.get_xaxis_transform()}
    if is_category:
        ax.vlines(x, 0, heights, linewidth=min(120 / x.size, 20), **under)
        is_long = sum(map(len, shape.values)) > 30
        ax.set_xticks(x, shape.values, rotation=90 * is_long, **PLAIN_TEXT)
        ax.set_xlim(-0.5, x.size - 0.5)
    else:
        ax.fill_between(shape.edges, np.append(heights, 0), step="post", linewidth=0, **under)
        if np.asarray(x).dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    label_axes(ax, shape.axis_name, f"Effect of {shape.name}")
    if any(shape.effects):
        add_legend(ax, entries, fontsize="small")


def _positions(terms: Any, names: list[Any]) -> list[int]:
    """By name, or else by position."""
    is_one = not np.iterable(terms) or isinstance(terms, str)
    places = {k: k for k in range(len(names))} | {name: k for k, name in enumerate(names)}
    terms = [terms] if is_one else list(terms)
    pairs = {t: ":".join(map(str, t)) for t in terms if isinstance(t, tuple) and t not in places}
    joined = [pairs.get(term, term) for term in terms]
    if not joined or not set(joined) <= places.keys():
        raise ValueError(f"terms must be some of {some_of(names)}; got {literal(terms)}.")
    return [places[term] for term in joined]


class _Axis(NamedTuple):
    """Values of a column: as they are shown, and as rows of its features."""

    values: Any
    encoded: Array
    shares: Array
    edges: Any = None


def _shape(layout: Layout, features: Any, mean: Array, coefs: dict[str, Array], term: int) -> Shape:
    """`mean` is that of the basis's columns, and `coefs` are those of each class."""
    if is_column := term < layout.n_columns:
        column, partners = term, {"": np.zeros(features.shape[1])}
    else:
        pair = layout.products[term - layout.n_columns].columns.tolist()
        column, other = sorted(pair, key=lambda j: layout.category(j) is not None)
        partners = _partners(layout, features, other)
    axis = _levels(layout, features, column, MOST_LEVELS) or _range(layout, features, column)
    start, end = layout.term_starts[term : term + 2]
    center, effects = mean[start:end] * is_column, {}
    for (partner, row), (label, coef) in product(partners.items(), coefs.items()):
        rows = np.tile(row, (len(axis.encoded), 1))
        rows[:, layout.value_features(column)] = axis.encoded
        line = (layout.expand(rows)[:, start:end] - center) @ coef[start:end]
        effects[", ".join(filter(None, [partner, label]))] = line
    name = f"{layout.column_names[column]}{' (days)' * (layout.unit(column) == 'duration')}"
    return Shape(layout.term_names[term], name, axis.values, effects, axis.shares, axis.edges)


def _levels(layout: Layout, features: Any, column: int, most: int) -> _Axis | None:
    """The commonest levels, in their order."""
    if not (category := layout.category(column)):
        return None
    shares = np.asarray(features[:, layout.value_features(column)].mean(axis=0)).ravel()
    dropped = len(category.levels) - shares.size
    shares = np.append([1 - shares.sum()] * dropped, shares)
    shown = np.sort(np.argsort(-shares, kind="stable")[:most])
    encoded = 1.0 * (shown[:, None] == np.arange(dropped, shares.size))
    return _Axis([category.levels[k] or "(empty)" for k in shown], encoded, shares[shown])


def _filled(layout: Layout, features: Any, column: int) -> Array:
    own = as_dense(features[:, slice(*layout.feature_starts[column : column + 2])])
    is_filled = ~own[:, 1:].any(axis=1)
    return own[is_filled if is_filled.any() else slice(None), 0]


def _range(layout: Layout, features: Any, column: int) -> _Axis:
    """Far rows are left off, since they would squeeze the others into a line."""
    x = _filled(layout, features, column)
    low, high = np.quantile(x, [0.02, 0.98], method="nearest")
    near = x[np.abs(x - (low + high) / 2) <= 1.5 * (high - low)] if low < high else x
    low, high = near.min(), near.max()
    pad = 0 if low < high else max(abs(low) / 100, 0.5)
    edges = np.linspace(low - pad, high + pad, BINS + 1)
    shares = np.histogram(x, edges)[0] / x.size
    curves = layout.basis.curves if layout.basis else []
    knots = [c.knots for c in curves if c.feature == layout.feature_starts[column]]
    values = np.unique(np.concatenate([edges, *knots]).clip(edges[0], edges[-1]))
    show = as_dates if layout.unit(column) == "date" else np.asarray
    return _Axis(show(values), values[:, None], shares, show(edges))


def _partners(layout: Layout, features: Any, column: int) -> dict[str, Array]:
    """Rows of features for a few values of an interaction's other column."""
    if levels := _levels(layout, features, column, MOST_LINES):
        labels, encoded = levels.values, levels.encoded
    else:
        x = np.quantile(_filled(layout, features, column), [0.1, 0.5, 0.9], method="nearest")
        labels, encoded = show_values(x := np.unique(x), layout.unit(column)), x[:, None]
    rows = np.zeros((len(labels), features.shape[1]))
    rows[:, layout.value_features(column)] = encoded
    names = [f"{layout.column_names[column]}={label}" for label in labels]
    return dict(zip(names, rows, strict=True))
