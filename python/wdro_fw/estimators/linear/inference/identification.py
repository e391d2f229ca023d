"""Which coefficients the rows determine, and the design in which all of them are finite."""

from dataclasses import dataclass, replace

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.dataset import Dataset
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.export.rule import link_of
from wdro_fw.estimators.linear.inference.design import (
    NEGLIGIBLE,
    Design,
    combinations,
    design_of,
    independent_columns,
)
from wdro_fw.estimators.linear.inference.references import Preferences, reference_levels
from wdro_fw.estimators.linear.inference.result import NO_EVENTS, REFERENCE
from wdro_fw.estimators.linear.inference.separation import vanishing_rows

FEWEST_ROWS_PER_COEFFICIENT, MOST_COEFFICIENTS = 4, 4000


@dataclass(frozen=True)
class Identified:
    """`design` has the columns `kept`, and lacks `n_vanishing` rows whose fitted mean is zero.

    `notes` say why a coefficient has no estimate, with None for the intercept. `against` names the
    reference of a level's. No score changes along the columns of `free`, but for a constant.
    """

    design: Design
    kept: IndexArray
    notes: dict[int | None, str]
    against: dict[int | None, str]
    free: Array
    n_vanishing: int


def identify(whole: Design, layout: Layout, preferences: Preferences, n_scores: int) -> Identified:
    data, has_log_link = whole.task.data, link_of(whole.task.loss) == "log"
    events = whole.summed(_totals_over_events)[0] if has_log_link else data.mean
    levels = reference_levels(layout, preferences, data.mean, events)
    varying = _varying(whole)
    is_last = np.isin(varying, _reference_coefficients(layout, levels))
    _check_size(whole, varying[~is_last].size, n_scores)
    # Being last, the references are the ones found collinear.
    kept = independent_columns(whole.gram, varying[np.argsort(is_last, kind="stable")])
    if kept.size == 0:
        raise ValueError("Every column of X is constant, so there is no coefficient to test.")

    notes: dict[int | None, str] = dict.fromkeys(range(data.n_features), "constant")
    notes |= dict.fromkeys(varying.tolist(), "collinear with earlier columns")
    notes |= dict.fromkeys(varying[is_last].tolist(), REFERENCE)
    for k in kept.tolist():
        del notes[k]
    against = _reference_names(layout, levels, notes)
    design, rest = _with_columns(whole, kept), whole
    if has_log_link and (is_vanishing := vanishing_rows(design)) is not None:
        rest, before = _without_rows(whole, is_vanishing), kept
        kept = independent_columns(rest.gram, np.intersect1d(before, _varying(rest)))
        _check_size(rest, kept.size, n_scores)
        notes |= dict.fromkeys(_unbounded(rest, kept, np.setdiff1d(before, kept)), NO_EVENTS)
        design = _with_columns(rest, kept)
    free = _free_directions(rest, kept, np.setdiff1d(np.arange(data.n_features), kept))
    return Identified(design, kept, notes, against, free, data.rows_used - rest.task.data.rows_used)


def _varying(design: Design) -> IndexArray:
    return np.flatnonzero(design.task.data.spread(design.task.fit_intercept))


def _totals_over_events(design: Design) -> tuple[Array]:
    data = design.task.data
    return (data.rows.multiply_transposed(0 * data.mean, 1.0 * (data.y != 0), data.n_threads),)


def _reference_coefficients(layout: Layout, levels: dict[int, int]) -> list[int]:
    """Those of the reference levels, and of their interactions."""
    features = [layout.value_features(column)[k] for column, k in levels.items()]
    found = [int(layout.starts[feature]) for feature in features]
    starts = layout.starts[layout.feature_starts[-1] :]
    for product, start in zip(layout.products, starts, strict=False):
        has_reference = np.isin([product.left, product.right], features).any(axis=0)
        found += (start + np.flatnonzero(has_reference)).tolist()
    return found


def _reference_names(
    layout: Layout, levels: dict[int, int], notes: dict[int | None, str]
) -> dict[int | None, str]:
    """With no intercept, the first category needs no reference."""
    names: dict[int | None, str] = {}
    for column in range(layout.n_columns):
        if (category := layout.category(column)) and len(category.levels) > 1:
            own, k = layout.starts[layout.value_features(column)].tolist(), levels.get(column, 0)
            if column not in levels or notes.get(own[k]) == REFERENCE:
                names |= dict.fromkeys(own, f"against {category.levels[k] or '(empty)'}")
    return names


def _check_size(design: Design, n_columns: int, n_scores: int) -> None:
    size, n_rows = n_columns + design.task.fit_intercept, design.task.data.effective_rows
    if n_rows < FEWEST_ROWS_PER_COEFFICIENT * size:
        raise ValueError(
            f"The model has {size:,} coefficients for {n_rows:,.0f} rows. Intervals hold only with "
            f"{FEWEST_ROWS_PER_COEFFICIENT} rows or more for each: with fewer, the fit with no "
            "penalty follows the noise. Drop columns or merge levels. Or see how often GWGL keeps "
            "each group, with selection_frequency(X, y)."
        )
    if size * n_scores > MOST_COEFFICIENTS:
        raise ValueError(
            f"The model has {size * n_scores:,} coefficients, and the limit for intervals is "
            f"{MOST_COEFFICIENTS:,}. Merge rare levels, or see how often GWGL keeps each group, "
            "with selection_frequency(X, y)."
        )


def _with_columns(design: Design, columns: IndexArray) -> Design:
    task, data = design.task, design.task.data
    if columns.size == data.n_features:
        return design
    if columns.size:
        return replace(design, task=replace(task, data=data.with_columns(columns)))
    if not task.fit_intercept:
        raise ValueError("y is zero wherever X is not, so no coefficient has an estimate.")
    # A solver needs a column, so the intercept becomes one.
    ones = Dataset(np.ones((data.n_rows, 1)), data.y, data.weight, n_threads=data.n_threads)
    ones.effective_rows, ones.target_scale = data.effective_rows, data.target_scale
    return replace(design, task=replace(task, data=ones, fit_intercept=False))


def _without_rows(design: Design, is_left_out: Mask) -> Design:
    if is_left_out.all():
        raise ValueError("y is zero in every row, so no coefficient has an estimate.")
    data = design.task.data.reweighted(design.task.data.weight * ~is_left_out)
    data.effective_rows = float(data.rows_used)
    return design_of(replace(design.task, data=data), design.counts, design.clusters)


def _free_directions(design: Design, kept: IndexArray, others: IndexArray) -> Array:
    """Each raises one of the `others`, and lowers the kept ones that add up to it."""
    directions = np.zeros((design.center.size, others.size))
    directions[others, np.arange(others.size)] = 1
    varies = np.isin(others, _varying(design))
    directions[np.ix_(kept, varies)] = -combinations(design.gram, kept, others[varies])
    return directions


def _unbounded(rest: Design, kept: IndexArray, lost: IndexArray) -> list[int | None]:
    """The coefficients that can move with the `lost` ones, and leave the `rest` as they are."""
    directions = _free_directions(rest, kept, lost)
    sizes = np.abs(rest.center) @ np.abs(directions)
    moves_intercept = bool((np.abs(rest.center @ directions) > NEGLIGIBLE * sizes).any())
    return [*np.flatnonzero(directions.any(axis=1)).tolist(), *[None] * moves_intercept]
