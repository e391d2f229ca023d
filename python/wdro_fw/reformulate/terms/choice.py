"""Picks the exact or the general statement of each worst case."""

import math
from dataclasses import replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.reformulate.expressions.model import Requirement
from wdro_fw.reformulate.expressions.pieces import Pieces, table
from wdro_fw.reformulate.expressions.tree import ExpressionTree
from wdro_fw.reformulate.terms.base import Setting, Term
from wdro_fw.reformulate.terms.chance import ExactTerm, TailTerm, sample_risk
from wdro_fw.reformulate.terms.listed import ListedTerm, SupportedTerm, needs_pushes, pieces_of
from wdro_fw.reformulate.terms.scenarios import ScenarioTerm
from wdro_fw.reformulate.wasserstein.space import MOST_MOVES, check_moves


def mean_term(setting: Setting, tree: ExpressionTree, root: Affine) -> Term:
    pieces = pieces_of(tree, root, setting.form)
    if pieces and not needs_pushes(setting.form):
        return ListedTerm(setting, pieces)
    stage = setting.stage(tree, root)
    if pieces:
        term = SupportedTerm(setting, pieces)
        if term.moves <= MOST_MOVES:
            return term
        if math.prod(term.free.risk.shape[:2]) <= len(stage.known):  # its copies are no smaller
            check_moves(term.moves)
    return ScenarioTerm(setting, stage)


def required_term(setting: Setting, tree: ExpressionTree, requirement: Requirement) -> Term:
    if (event := requirement.event) is None:
        return mean_term(setting, tree, requirement.root)
    # A probability is bounded over all of space, which is safe for any support.
    setting = replace(setting, form=replace(setting.form, support=None))
    form, places = setting.form, np.arange(len(event.table)).reshape(-1, event.width)
    slopes, is_fixed = (
        event.table.constant[places[:, :-1]],
        not event.table.counts()[places[:, :-1]].any(),
    )
    rows, scales = table(tree, requirement.root), np.zeros(len(places))
    if is_fixed:
        deviations = (setting.samples @ slopes.T).std(axis=0)
        scales = row_duals(form.norm, slopes) if form.norm else deviations
        # A row that cannot move counts as far from its boundary, which hardly tightens it.
        still = np.where(deviations > 0, deviations, 1) * min(
            1e-3 * event.risk / (form.radius or 1e-3), 1
        )
        usable = np.where(scales > 0, scales, still)
        rows = event.table * np.repeat(1 / usable, event.width)
    is_shift = is_fixed and (setting.norm is None or (form.order in (1, math.inf) and scales.all()))
    if requirement.is_exact:
        if not is_shift:
            raise ValueError(
                f"exact=True in constraints[{requirement.position}] needs slopes in xi that are "
                "numbers, on coordinates that can move, and an order of 1 or inf. Leave it out for "
                "the safe convex form."
            )
        return ExactTerm(setting, event, usable, sample_risk(setting, event.risk))
    if is_shift and not (form.divergence and form.radius):
        return TailTerm(setting, event, usable, event.risk)
    # The mean of max(row + t, 0) - risk * t.
    pieces = Affine.stacked([rows, Affine.of_numbers(np.zeros(event.width))])
    weights = np.append(np.full(len(places), 1 - event.risk), -event.risk)
    margins = event.margin[np.zeros(weights.size, np.intp)] * weights
    intercepts = np.arange(1, weights.size + 1) * event.width - 1
    return ListedTerm(setting, Pieces(pieces + margins.summed(intercepts, len(pieces))))
