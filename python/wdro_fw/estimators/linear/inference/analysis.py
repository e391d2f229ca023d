"""From a fitted model and its rows to a table of estimates and tests."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import fdtrc

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.dataset import Dataset
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.blas import one_blas_thread
from wdro_fw.estimators.linear.export.rule import link_of
from wdro_fw.estimators.linear.inference.contrasts import Contrasts, intervals
from wdro_fw.estimators.linear.inference.design import Design, inverse
from wdro_fw.estimators.linear.inference.identification import Identified, identify
from wdro_fw.estimators.linear.inference.information import information
from wdro_fw.estimators.linear.inference.references import Preferences
from wdro_fw.estimators.linear.inference.result import (
    INTERCEPT,
    NO_EVENTS,
    REFERENCE,
    Coefficient,
    Inference,
    JointTest,
)
from wdro_fw.estimators.linear.inference.sampling import Sampling, sampling

# Student's 97.5% point is about 1.96 (1 + this / its degrees of freedom).
STUDENT_EXCESS = 1.21
# With fewer degrees of freedom left, a joint test has less power than its coefficients have alone.
FEWEST_LEFT = 4

Members = dict[Hashable, list[int]]


def terms_of(layout: Layout) -> Members:
    spans = zip(layout.term_names, pairwise(layout.term_starts.tolist()), strict=True)
    return {name: list(range(*span)) for name, span in spans}


@one_blas_thread()
def analyse(
    whole: Design,
    layout: Layout,
    encode: Callable[[Any], Any],
    groups: Members,
    classes: list[Any] | None,
    preferences: Preferences,
    confidence: float,
) -> Inference:
    """`groups` are the model's own. Every coefficient is in at least one."""
    n_scores = len(classes) - 1 if classes else 1
    identified = identify(whole, layout, preferences, n_scores)
    design, kept, notes = identified.design, identified.kept, identified.notes

    place = np.full(whole.center.size, -1)
    place[kept] = np.arange(kept.size)
    terms = terms_of(layout) | groups
    named = {name: [k for k in own if k not in notes] for name, own in terms.items()}
    sets = {name: np.unique(place[own]) for name, own in named.items() if own}
    several = [name for name, own in sets.items() if own.size > 1]
    known = information(design, [sets[name] for name in several])
    found = sampling(design, known, classes or [])

    further = found.noise + (np.asarray(found.seen) ** -0.5 - 1) / STUDENT_EXCESS
    freedom = 1 / (1 / np.tile(known.freedom, n_scores) + further)
    error = np.sqrt(np.diag(found.covariance))
    each = intervals(found.estimate, error, freedom, found.draws, confidence)

    def of_all_scores(own: IndexArray) -> IndexArray:
        return (design.size * np.arange(n_scores)[:, None] + own).ravel()

    joint_freedom, tests = dict(zip(several, known.joint_freedom, strict=True)), {}
    for name, own in sets.items():
        members, chance = of_all_scores(own), None
        if members.size > 1 and not each.is_discrete[members].any():
            by_design = joint_freedom.get(name, known.freedom[own[0]])
            chance = _wald_test(found, members, by_design * (1 if design.n_clusters else n_scores))
        if chance is None:
            chance = np.minimum(members.size * each.p_value[members].min(), 1)  # Bonferroni's
        tests[name] = JointTest(members.size, float(chance))
    for name, coefficients in terms.items():
        if NO_EVENTS in map(notes.get, coefficients):
            tests.setdefault(name, JointTest(0, np.nan))

    slopes = of_all_scores(np.arange(kept.size))
    contrasts = Contrasts(
        layout,
        encode,
        kept,
        identified.free,
        np.sqrt(whole.task.data.variance),
        found.estimate[slopes],
        found.covariance[np.ix_(slopes, slopes)],
        freedom[slopes],
        None if found.draws is None else found.draws[:, slopes],
        confidence,
    )
    by_score = np.column_stack(each[:-1]).reshape(n_scores, design.size, -1)
    return Inference(
        _coefficients(whole, layout, groups, classes, identified, place, by_score),
        tests,
        confidence,
        found.method,
        round(design.n_counted),
        design.n_clusters or None,
        classes,
        {"logit": "odds ratio", "log": "mean ratio"}.get(link_of(whole.task.loss) or ""),
        _remarks(identified, bool(each.is_discrete.any())),
        contrasts,
    )


def _is_indicator(data: Dataset) -> Mask:
    return np.isclose(data.variance, data.mean * (1 - data.mean), rtol=1e-9, atol=0)


def _remarks(identified: Identified, has_ties: bool) -> list[str]:
    repeats = (
        "Whole-number weights count as repeated rows. For survey weights, pass each row's number "
        "as groups."
    )
    ties = (
        "Ties in y make some coefficients move in jumps. An interval of one point says that this "
        "quantile does not move, and nothing of the mean."
    )
    vanishing = (
        f"{identified.n_vanishing:,} rows lie in levels or cells with no events, whose mean is "
        "estimated as 0. The other estimates and the joint tests rest on the other rows."
    )
    design = identified.design
    has_repeats = design.n_counted > design.task.data.rows_used and not design.n_clusters
    return [repeats] * has_repeats + [ties] * has_ties + [vanishing] * (identified.n_vanishing > 0)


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
    identified: Identified,
    place: IndexArray,
    by_score: Array,
) -> list[Coefficient]:
    """For each row of `coef_`, the intercept and then the others."""
    data, names = design.task.data, layout.coef_names
    group_of = {k: label for label, own in reversed(groups.items()) for k in own}
    steps = np.where(_is_indicator(data), 1, [float(f"{v:.0e}") for v in np.sqrt(data.variance)])
    fixed, unknown = (0.0, 0.0, 0.0, 0.0, 1.0, np.inf), (np.nan,) * 6

    def row(label: Any, table: Array | None, k: int | None) -> Coefficient:
        note = REFERENCE if table is None else identified.notes.get(k, "")
        if table is None or note:
            values = fixed if note == REFERENCE else unknown
        else:
            values = tuple(table[-1 if k is None else place[k]].tolist())
            note = "rests on one cluster" if np.isnan(values[1]) else identified.against.get(k, "")
        if k is None:
            return Coefficient(INTERCEPT, None, label, note, 0.0, *values)
        return Coefficient(names[k], group_of[k], label, note, float(steps[k] or 1), *values)

    tables: list[Any] = [None, *by_score] if len(by_score) > 1 else [*by_score]
    labels = classes if classes and len(tables) > 1 else [None]
    positions = [None] * design.task.fit_intercept + list(range(len(names)))
    return [row(*pair, k) for pair in zip(labels, tables, strict=True) for k in positions]
