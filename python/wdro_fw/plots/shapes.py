"""The terms of an additive model, one panel each."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.checks import literal, some_of
from wdro_fw.data.dates import as_dates, show_values
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.export.rule import link_of
from wdro_fw.estimators.linear.inference.contrasts import mean_row
from wdro_fw.estimators.linear.inference.result import Inference
from wdro_fw.plots.display import MAIN, PLAIN_TEXT, Display, add_legend, label_axes, pyplot

MOST_PANELS, MOST_LEVELS, MOST_LINES, BINS = 36, 30, 8, 30
PANEL_INCHES = 3.4, 2.6
SCALES = {"identity": "units of y", "logit": "log odds", "log": "log of the mean"}

#: From rows of weights on some coefficients to the line that they give, and any band about it.
Effect = Callable[[Array, slice], tuple[Array, Array | None]]


class Shape(NamedTuple):
    """One term. `effects` has a line over `values` for each class, or each value of a partner.

    For a number, `shares` are those of the rows between `edges`. For a category, `values` are its
    levels, `shares` are theirs, and `edges` is None. `scale` names the units of the effects, and
    `bands` has the lower and the upper ends of each line's intervals, as two columns.
    """

    name: Any
    axis_name: str
    values: Any
    effects: dict[str, Array]
    shares: Array
    edges: Any
    scale: str = "score"
    bands: dict[str, Array] | None = None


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
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        terms: Any = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Draw the terms of a model over the density of X.

        Parameters
        ----------
        estimator : estimator
            A fitted linear estimator of this package.
        X : array-like or table of shape (n_rows, n_columns)
            The rows whose density is shown. A column's effect has the mean 0 on them.
        y : array-like of shape (n_rows,), optional
            The responses or labels. With them, the lines are the estimates of `inference`, which
            have no penalty and no constraint, and each gets a pointwise confidence band.
        terms : str or list, optional
            Columns, or interactions such as "age:sex". By default all are drawn, or the 36 with the
            most effect.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, as in `plot`.
        **options : dict
            Passed with y to the estimator's `inference`, such as `groups` and `confidence`.

        Returns
        -------
        ShapeDisplay
            The display, already drawn.
        """
        if options and y is None:
            raise TypeError(f"Without y there is no inference to take {some_of(list(options))}.")
        layout, features = estimator._layout, estimator._matrix(X)
        coef = np.atleast_2d(estimator.coef_)
        labels = list(map(str, estimator.classes_)) if len(coef) > 1 else [""]
        if terms is None:
            some = features[:: features.shape[0] // 2000 + 1]
            sizes = layout.contributions(some, coef).std(axis=0).max(axis=1)
            chosen = sorted(np.argsort(-sizes, kind="stable")[:MOST_PANELS].tolist())
        else:
            chosen = _positions(terms, layout.term_names)
        scale = SCALES.get(link_of(estimator.loss_) or "", "score")
        lines: Mapping[str, Effect]
        if y is None:
            lines = {label: partial(_fitted, own) for label, own in zip(labels, coef, strict=True)}
            scale, mean = "class score" if len(coef) > 1 else scale, mean_row(layout, features)
        else:
            result = estimator.inference(X, y, **options)
            layout, features = result._contrasts.layout, result._contrasts.encode(X)
            labels = [f"{k} against {labels[0]}" for k in labels[1:]] if len(coef) > 2 else [""]
            lines = {label: partial(_inferred, result, k) for k, label in enumerate(labels)}
            mean = mean_row(layout, features) * ~_is_unknown(result)
        shapes = [_shape(layout, features, mean, lines, term) for term in chosen]
        return cls([shape._replace(scale=scale) for shape in shapes]).plot(ax)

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
    for (line, _), band in zip(entries, (shape.bands or {}).values(), strict=False):
        ends, color = band.T, line.get_color()
        if is_category:
            ax.vlines(x, *ends, color=color)
        else:
            ax.fill_between(x, *ends, color=color, alpha=0.2, linewidth=0)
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
    label_axes(ax, shape.axis_name, f"Effect of {shape.name}\n({shape.scale})")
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


def _fitted(coef: Array, weights: Array, own: slice) -> tuple[Array, None]:
    return weights @ coef[own], None


def _inferred(result: Inference, score: int, weights: Array, own: slice) -> tuple[Array, Array]:
    """It has gaps where it needs a coefficient that has no estimate."""
    is_unknown = _is_unknown(result)
    wide = np.zeros((len(weights), is_unknown.size))
    wide[:, own] = weights
    found, gaps = result._contrasts.of(wide, score), np.where(wide[:, is_unknown].any(1), np.nan, 0)
    return found.estimate + gaps, np.column_stack([found.low + gaps, found.high + gaps])


def _is_unknown(result: Inference) -> Mask:
    return np.isnan(result.estimate[-result._contrasts.spread.size :])


def _shape(
    layout: Layout, features: Any, mean: Array, lines: Mapping[str, Effect], term: int
) -> Shape:
    """`mean` is that of the basis's columns, and `lines` has one for each class."""
    if is_column := term < layout.n_columns:
        column, partners = term, {"": np.zeros(features.shape[1])}
    else:
        pair = layout.products[term - layout.n_columns].columns.tolist()
        column, other = sorted(pair, key=lambda j: layout.category(j) is not None)
        partners = _partners(layout, features, other)
    axis = _levels(layout, features, column, MOST_LEVELS) or _range(layout, features, column)
    start, end = layout.term_starts[term : term + 2]
    center, effects, bands = mean[start:end] * is_column, {}, {}
    for (partner, row), (label, effect) in product(partners.items(), lines.items()):
        rows = np.tile(row, (len(axis.encoded), 1))
        rows[:, layout.value_features(column)] = axis.encoded
        key = ", ".join(filter(None, [partner, label]))
        effects[key], band = effect(layout.expand(rows)[:, start:end] - center, slice(start, end))
        if band is not None:
            bands[key] = band
    name = f"{layout.column_names[column]}{' (days)' * (layout.unit(column) == 'duration')}"
    drawn = axis.values, effects, axis.shares, axis.edges
    return Shape(layout.term_names[term], name, *drawn, bands=bands or None)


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
