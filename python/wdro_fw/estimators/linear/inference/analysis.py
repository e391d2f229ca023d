"""From a fitted model and its rows to a table of estimates and tests."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import some_of
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.labels import sorted_labels
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.blas import one_blas_thread
from wdro_fw.estimators.linear.export.rule import link_of
from wdro_fw.estimators.linear.inference.design import Design, independent_columns, inverse
from wdro_fw.estimators.linear.inference.information import information
from wdro_fw.estimators.linear.inference.result import INTERCEPT, Coefficient, Inference, JointTest
from wdro_fw.estimators.linear.inference.sampling import Sampling, sampling

FEWEST_ROWS_PER_COEFFICIENT, MOST_COEFFICIENTS = 4, 4000
# Student's 97.5% point is about 1.96 (1 + this / its degrees of freedom).
STUDENT_EXCESS = 1.21
# A coefficient is discrete if this share of its refits give one value.
ATOM = 0.05
# With fewer degrees of freedom left, a joint test has less power than its coefficients have alone.
FEWEST_LEFT = 4

Members = dict[Hashable, list[int]]


def terms_of(layout: Layout) -> Members:
    spans = zip(layout.term_names, pairwise(layout.term_starts.tolist()), strict=True)
    return {name: list(range(*span)) for name, span in spans}


@one_blas_thread()
def analyse(
    whole: Design, layout: Layout, groups: Members, classes: list[Any] | None, confidence: float
) -> Inference:
    """`groups` are the model's own. Every coefficient is in at least one."""
    n_scores = len(classes) - 1 if classes else 1
    notes, order = _references(whole, layout)
    _check_size(whole, order.size - len(notes), n_scores)
    _check_levels(whole, layout)
    kept = independent_columns(whole.gram, order)
    if kept.size == 0:
        raise ValueError("Every column of X is constant, so there is no coefficient to test.")
    design = whole if kept.size == whole.center.size else _with_columns(whole, kept)

    place = np.full(whole.center.size, -1)
    place[kept] = np.arange(kept.size)
    named = {name: place[own] for name, own in (terms_of(layout) | groups).items()}
    sets = {name: np.unique(own[own >= 0]) for name, own in named.items() if (own >= 0).any()}
    several = [name for name, own in sets.items() if own.size > 1]
    known = information(design, [sets[name] for name in several])
    found = sampling(design, known, classes or [])

    error = np.sqrt(np.diag(found.covariance))
    further = found.noise + (np.asarray(found.seen) ** -0.5 - 1) / STUDENT_EXCESS
    freedom = 1 / (1 / np.tile(known.freedom, n_scores) + further)
    reach = error * stdtrit(freedom, (1 + confidence) / 2)
    low, high = found.estimate - reach, found.estimate + reach
    p_value = 2 * stdtr(freedom, -np.abs(found.estimate) / error)
    is_discrete = _widen_for_ties(found, error, confidence, low, high, p_value)

    joint_freedom, tests = dict(zip(several, known.joint_freedom, strict=True)), {}
    for name, own in sets.items():
        members = (design.size * np.arange(n_scores)[:, None] + own).ravel()
        chance = None
        if members.size > 1 and not is_discrete[members].any():
            by_design = joint_freedom.get(name, known.freedom[own[0]])
            chance = _wald_test(found, members, by_design * (1 if design.n_clusters else n_scores))
        if chance is None:
            chance = np.minimum(members.size * p_value[members].min(), 1)  # Bonferroni's
        tests[name] = JointTest(members.size, float(chance))

    table = np.column_stack([found.estimate, error, low, high, p_value, freedom])
    by_score = table.reshape(n_scores, design.size, -1)
    return Inference(
        _coefficients(whole, layout, groups, classes, notes, place, by_score),
        tests,
        confidence,
        found.method,
        round(design.n_counted),
        design.n_clusters or None,
        classes,
        {"logit": "odds ratio", "log": "mean ratio"}.get(link_of(whole.task.loss) or ""),
        _remarks(design, bool(is_discrete.any())),
    )


def _references(design: Design, layout: Layout) -> tuple[dict[int, str], IndexArray]:
    """The coefficients of each category's commonest level, and an order that puts them last.

    Being last, they are the ones found collinear. Constant columns are not in the order.
    """
    data, references = design.task.data, set()
    for column in range(layout.n_columns):
        if (category := layout.category(column)) and len(category.levels) > 2:
            own = layout.value_features(column)
            references.add(own[data.mean[layout.starts[own]].round(12).argmax()])
    last = [int(layout.starts[feature]) for feature in references]
    starts = layout.starts[layout.feature_starts[-1] :]
    for product, start in zip(layout.products, starts, strict=False):
        has_reference = np.isin([product.left, product.right], list(references)).any(axis=0)
        last += (start + np.flatnonzero(has_reference)).tolist()
    varying = np.flatnonzero(data.spread(design.task.fit_intercept))
    order = varying[np.argsort(np.isin(varying, last), kind="stable")]
    return dict.fromkeys(np.intersect1d(last, varying).tolist(), "reference"), order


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


def _check_levels(design: Design, layout: Layout) -> None:
    """With a log link, a level on which y is always zero has no finite coefficient."""
    data = design.task.data
    if link_of(design.task.loss) == "log":
        (totals,) = design.summed(_totals_where_positive)
        if (zero := np.flatnonzero((totals == 0) & _is_indicator(data) & (data.variance > 0))).size:
            raise ValueError(
                f"y is always zero for {some_of([layout.coef_names[k] for k in zero])}, so with no "
                "penalty that coefficient is infinite. Merge that level, or leave its rows out."
            )


def _totals_where_positive(design: Design) -> tuple[Array]:
    data = design.task.data
    return (data.rows.multiply_transposed(0 * data.mean, 1.0 * (data.y > 0), data.n_threads),)


def _is_indicator(data: Dataset) -> Mask:
    return np.isclose(data.variance, data.mean * (1 - data.mean), rtol=1e-9, atol=0)


def _remarks(design: Design, has_ties: bool) -> list[str]:
    repeats = (
        "Whole-number weights count as repeated rows. For survey weights, pass each row's number "
        "as groups."
    )
    ties = (
        "Ties in y make some coefficients move in jumps. An interval of one point says that this "
        "quantile does not move, and nothing of the mean."
    )
    has_repeats = design.n_counted > design.task.data.rows_used and not design.n_clusters
    return [repeats] * has_repeats + [ties] * has_ties


def _with_columns(design: Design, columns: IndexArray) -> Design:
    task = replace(design.task, data=design.task.data.with_columns(columns))
    return replace(design, task=task)


def _widen_for_ties(
    found: Sampling, error: Array, confidence: float, low: Array, high: Array, p_value: Array
) -> Mask:
    """With ties a coefficient jumps between a few values, and the refits' own tails count too."""
    if found.draws is None:
        return np.zeros(error.size, bool)
    draws, span, dust = np.sort(found.draws, axis=0), int(ATOM * len(found.draws)), 1e-4 * error
    is_discrete = (draws[span:] - draws[:-span] <= dust).any(axis=0)
    tails = np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    tails = np.where(np.abs(tails) <= dust, 0, tails + np.outer([-1, 1], dust))
    np.minimum(low, tails[0], out=low, where=is_discrete)
    np.maximum(high, tails[1], out=high, where=is_discrete)
    beyond = np.minimum(np.mean(draws <= dust, axis=0), np.mean(draws >= -dust, axis=0))
    np.maximum(p_value, np.minimum(2 * beyond, 1), out=p_value, where=is_discrete)
    return np.asarray(is_discrete)


def _wald_test(found: Sampling, members: IndexArray, by_design: float) -> float | None:
    """Against Hotelling's distribution. None where the rows or clusters are too few for it."""
    shape, size = found.estimate.shape, members.size
    estimate = found.estimate[members] * np.sqrt(np.broadcast_to(found.seen, shape)[members])
    # Each coefficient's density rests on its own rows, so about half of their noise is shared.
    noise = np.broadcast_to(found.noise, shape)[members].mean() / (2 if found.draws is None else 1)
    freedom = 1 / (1 / by_design + noise)
    if (left := freedom - size + 1) < FEWEST_LEFT:
        return None
    try:
        statistic = estimate @ inverse(found.covariance[np.ix_(members, members)]) @ estimate
    except np.linalg.LinAlgError:
        return None
    return float(fdtrc(size, left, statistic * left / (freedom * size)))


def _coefficients(
    design: Design,
    layout: Layout,
    groups: Members,
    classes: list[Any] | None,
    references: dict[int, str],
    place: IndexArray,
    by_score: Array,
) -> list[Coefficient]:
    """For each row of `coef_`, the intercept and then the others."""
    data, names = design.task.data, layout.coef_names
    group_of = {k: label for label, own in reversed(groups.items()) for k in own}
    against = _reference_names(layout, [k for k in references if place[k] < 0])
    spread = data.spread(design.task.fit_intercept)
    steps = np.where(_is_indicator(data), 1, [float(f"{v:.0e}") for v in np.sqrt(data.variance)])
    fixed, unknown = (0.0, 0.0, 0.0, 0.0, 1.0, np.inf), (np.nan,) * 6

    def row(label: Any, table: Array | None, k: int | None) -> Coefficient:
        if table is None:
            values, note = fixed, "reference"
        elif k is None or place[k] >= 0:
            values = tuple(table[-1 if k is None else place[k]].tolist())
            note = "rests on one cluster" if np.isnan(values[1]) else against.get(k, "")
        elif k in references:
            values, note = fixed, "reference"
        else:
            values, note = unknown, "collinear with earlier columns" if spread[k] else "constant"
        if k is None:
            return Coefficient(INTERCEPT, None, label, note, 0.0, *values)
        return Coefficient(names[k], group_of[k], label, note, float(steps[k] or 1), *values)

    tables: list[Any] = [None, *by_score] if len(by_score) > 1 else [*by_score]
    labels = classes if classes and len(tables) > 1 else [None]
    positions = [None] * design.task.fit_intercept + list(range(len(names)))
    return [row(*pair, k) for pair in zip(labels, tables, strict=True) for k in positions]


def _reference_names(layout: Layout, references: list[int]) -> dict[int | None, str]:
    """For each level's coefficient, the level that it is stated against."""
    notes: dict[int | None, str] = {}
    for column in range(layout.n_columns):
        if category := layout.category(column):
            own = layout.starts[layout.value_features(column)]
            levels = [0] if len(category.levels) == 2 else np.flatnonzero(np.isin(own, references))
            if len(levels):
                level = category.levels[levels[0]] or "(empty)"
                notes |= dict.fromkeys(own.tolist(), f"against {level}")
    return notes


def design_of(task: Task, counts: Array, groups: Any) -> Design:
    """Without the rows of no weight. `groups` are checked labels."""
    data, used = task.data, task.data.weight > 0
    if not used.all():
        some = Dataset(data.X[used], data.y[used], data.weight[used], n_threads=data.n_threads)
        some.feature_scale, some.target_scale = data.feature_scale, data.target_scale
        some.effective_rows = data.effective_rows
        task, counts = replace(task, data=some), counts[used]
        groups = None if groups is None else groups[used]
    if groups is None:
        return Design(task, counts, None)
    labels, clusters = sorted_labels(groups, "groups", return_inverse=True)
    if len(labels) < 2:
        raise ValueError("groups has only one label, and errors by cluster need two or more.")
    return Design(task, counts, clusters)
