"""Picks the statement of a chance constraint."""

import math
from copy import copy

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.contracts.supports import Box, faces_and_slack
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.model import Event, Requirement
from wdro_fw.reformulate.expressions.pieces import table
from wdro_fw.reformulate.expressions.tree import ExpressionTree
from wdro_fw.reformulate.terms.always import AlwaysTerm
from wdro_fw.reformulate.terms.base import Setting, Term
from wdro_fw.reformulate.terms.chance import ExactTerm, TailTerm, sample_risk
from wdro_fw.reformulate.terms.choice import between_free_and_still, by_diagram, mean_term
from wdro_fw.reformulate.terms.combined import BoundedTerm
from wdro_fw.reformulate.wasserstein.gains import rooms_in
from wdro_fw.reformulate.wasserstein.pricing import axis_prices, lp_prices

# The variables for the moves of single samples that the support is worth.
MOST_MOVES = 200_000


def event_term(setting: Setting, tree: ExpressionTree, requirement: Requirement) -> Term:
    event, form, name = requirement.event, setting.form, f"constraints[{requirement.position}]"
    assert event is not None
    if event.risk == 0:
        return AlwaysTerm(setting, table(tree, requirement.root), name)
    rows, slopes = requirement.root, event.fixed_slopes
    is_shift = False
    if slopes is not None:
        deviations = (setting.samples @ slopes.T).std(axis=0)
        lengths = row_duals(form.norm, slopes) if form.norm else deviations
        # A row that cannot move counts as far from its boundary, which hardly tightens it.
        still = np.where(deviations > 0, deviations, 1) * min(
            1e-3 * event.risk / (form.radius or 1e-3), 1
        )
        scales = np.where(lengths > 0, lengths, still)
        rows = rows * (np.linalg.norm(slopes, axis=1) / scales)
        is_shift = setting.norm is None or bool(lengths.all())
    if requirement.is_exact:
        if not is_shift or (setting.norm and form.order == 2):
            raise ValueError(
                f"exact=True in {name} needs slopes in xi that are numbers, on coordinates that "
                "can move, and an order of 1 or inf. Leave it out for the safe convex form."
            )
        return _exact(setting, event, scales)
    if is_shift and not (form.divergence and form.radius):
        shifts = _shifts_in_box(setting, event, scales)
        term = TailTerm(setting, event, scales, event.risk, shifts)
        if shifts is not None or _is_idle(term, form.radius / event.risk ** (1 / form.order)):
            return term
    return _safe(setting, tree, event, rows)


def _safe(setting: Setting, tree: ExpressionTree, event: Event, rows: Affine) -> Term:
    """The worst mean of max(rows + t, 0) - risk * t."""
    tree, margin = copy(tree), event.margin
    pieces = Affine.stacked([rows + margin[np.zeros(len(rows), np.intp)], Affine.of_numbers([0])])
    root = tree.maximum(pieces, np.zeros(len(pieces), np.intp)) - margin * event.risk
    if term := by_diagram(setting, tree, root):
        return term
    is_small = setting.space.moves(len(pieces) * len(setting.weight)) <= MOST_MOVES
    return (mean_term if is_small else between_free_and_still)(setting, tree, root)


def _exact(setting: Setting, event: Event, scales: Array) -> Term:
    form, risk, shifts = (
        setting.form,
        sample_risk(setting, event.risk),
        _shifts_in_box(setting, event, scales),
    )
    term = ExactTerm(setting, event, scales, risk, shifts)
    if shifts is not None or _is_idle(term, term.widest_margin if form.order == 1 else form.radius):
        return term
    term.use_support()
    if _lies_along_axes(setting, term.slopes):
        return term
    return BoundedTerm(ExactTerm(setting.with_form(radius=0.0), event, scales, risk, None), term)


def _lies_along_axes(setting: Setting, slopes: Array) -> bool:
    """Then a box leaves the distance to a row's boundary as it is, unless it shuts that out."""
    norm, is_box = setting.norm, isinstance(setting.form.support, Box)
    has_prices = norm is not None and axis_prices(norm, slopes.shape[1]) is not None
    return is_box and has_prices and bool((np.count_nonzero(slopes, axis=1) == 1).all())


def _shifts_in_box(setting: Setting, event: Event, scales: Array) -> Array | None:
    """At order inf in a box, what each sample's best move adds to each row, if that is known."""
    form, norm, slopes = setting.form, setting.norm, event.fixed_slopes
    if norm is None or slopes is None or form.order < math.inf or not isinstance(form.support, Box):
        return None
    prices = axis_prices(norm, size := slopes.shape[1])
    if prices is None or (
        lp_prices(norm, math.inf, size) is None and not _lies_along_axes(setting, slopes)
    ):
        return None
    down, up = rooms_in(form.support, setting.samples, prices, form)
    slopes = slopes / prices / scales[:, None]
    return np.asarray(slopes.clip(0) @ up - slopes.clip(max=0) @ down)


def _is_idle(term: TailTerm, length: float) -> bool:
    """Whether the support lets each sample in a row's tail go this far towards its boundary."""
    setting = term.setting
    if setting.norm is None or setting.form.support is None:
        return True
    faces, slack = faces_and_slack(setting.form.support, setting.samples)
    return all(
        (slack[reach >= quantile] >= length * faces @ setting.norm.steepest(slope)).all()
        for slope, reach, quantile in zip(term.slopes, term.reach, term.quantiles, strict=True)
    )
