"""Picks the statement of each worst mean, from the quickest to the most general."""

import math
from dataclasses import replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.reformulate.expressions.diagram import diagram_of
from wdro_fw.reformulate.expressions.far_out import far_out
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind
from wdro_fw.reformulate.terms.base import Setting, Term
from wdro_fw.reformulate.terms.certain import CertainTerm, with_known_tails
from wdro_fw.reformulate.terms.combined import BoundedTerm, SumTerm
from wdro_fw.reformulate.terms.generated import GeneratedTerm
from wdro_fw.reformulate.terms.listed import (
    MOST_PIECES,
    ListedTerm,
    SupportedTerm,
    needs_pushes,
    pieces_of,
)
from wdro_fw.reformulate.terms.scenarios import ScenarioTerm
from wdro_fw.reformulate.terms.search import Search
from wdro_fw.reformulate.terms.squares import SquaresInSupport, SquaresTerm
from wdro_fw.reformulate.terms.steepest import SpectralTerm, SteepestTerm
from wdro_fw.reformulate.terms.valuation import Valuation
from wdro_fw.reformulate.wasserstein.gains import Gains
from wdro_fw.reformulate.wasserstein.pricing import lp_prices
from wdro_fw.reformulate.wasserstein.space import MOST_MOVES, check_moves


def mean_terms(setting: Setting, tree: ExpressionTree, roots: Affine) -> list[Term]:
    """As few terms as may be, whose rows are the worst means of the roots in turn."""
    if len(roots) <= 1:
        return [mean_term(setting, tree, roots)] if len(roots) else []
    if term := by_diagram(setting, tree, roots):
        return [term]
    halves = np.array_split(np.arange(len(roots)), 2)
    return [term for half in halves for term in mean_terms(setting, tree, roots[half])]


def _only_adds_a_slope(setting: Setting) -> bool:
    return setting.norm is not None and setting.form.order == 1 and setting.form.support is None


def by_diagram(setting: Setting, tree: ExpressionTree, roots: Affine) -> Term | None:
    if setting.norm is None:
        is_plain = not (setting.form.divergence and setting.form.radius)
        if is_plain and (rows := with_known_tails(setting, tree, roots)) is not None:
            return CertainTerm(setting, rows)
        diagram = diagram_of(tree, roots, None)
        return GeneratedTerm(Valuation(setting, diagram, None)) if diagram else None
    if _only_adds_a_slope(setting):
        gains = Gains.of(setting.form, tree, roots, MOST_PIECES)
        plain = by_diagram(setting.with_form(radius=0.0), tree, roots)
        return SumTerm(plain, _steepest_of(setting, gains)) if gains and plain else None
    gains = Gains.of(setting.form, tree, roots)
    return GeneratedTerm(Valuation(setting, gains.diagram, gains)) if gains else None


def mean_term(setting: Setting, tree: ExpressionTree, root: Affine, may_list: bool = False) -> Term:
    form = setting.form
    if tree.is_certain(root):
        return CertainTerm(setting, root)
    if may_list and not needs_pushes(form) and (pieces := pieces_of(tree, root, form)):
        return ListedTerm(setting, pieces)
    if _only_adds_a_slope(setting):
        plain = mean_term(setting.with_form(radius=0.0), tree, root, may_list)
        return SumTerm(plain, _steepest(setting, tree, root))
    if term := by_diagram(setting, tree, root):
        return term
    if tree.has(Kind.CURVE, root):
        return _curved(setting, tree, root)
    stage = setting.stage(tree, root)
    if needs_pushes(form) and (pieces := pieces_of(tree, root, form)):
        supported = SupportedTerm(setting, pieces)
        if supported.moves <= MOST_MOVES:
            return supported
        if math.prod(supported.free.risk.shape[:2]) <= len(
            stage.known
        ):  # its copies are no smaller
            check_moves(supported.moves)
    return ScenarioTerm(setting, stage)


def between_free_and_still(setting: Setting, tree: ExpressionTree, root: Affine) -> Term:
    """The adversary can do more without the support, and less at radius 0."""
    below, above = setting.with_form(radius=0.0), setting.with_form(support=None)
    return BoundedTerm(mean_term(below, tree, root), mean_term(above, tree, root))


def _curved(setting: Setting, tree: ExpressionTree, root: Affine) -> Term:
    form = setting.form
    if setting.norm is None:
        return SquaresTerm.of(setting, tree, root) or ScenarioTerm(
            setting, setting.stage(tree, root)
        )
    if form.order == 2 and (term := SquaresTerm.of(setting.with_form(support=None), tree, root)):
        return term if form.support is None else SquaresInSupport(term, form.support)
    if form.support is not None:
        return between_free_and_still(setting, tree, root)
    curve = tree.curve_of(int((tree.needed_by(root) & (tree.kinds == Kind.CURVE)).argmax()))
    raise ValueError(
        f"{curve} has no exact form in this ball of order {form.order:g}. Order 1 takes norms, "
        "huber, logistic and log_sum_exp. Order 2 takes one square with any norm, and sums of "
        "squares with the l2 norm, in up to about 35 coordinates if variables multiply xi. A "
        "divergence ball takes any convex loss."
    )


def _steepest_of(setting: Setting, gains: Gains) -> Term:
    if gains.slopes.cols.any():
        return SteepestTerm(setting, gains)
    steepest = gains.largest(gains.steepness(np.ones(1))[0])
    return CertainTerm(setting, Affine.of_numbers(steepest * setting.form.radius))


def _steepest(setting: Setting, tree: ExpressionTree, root: Affine) -> Term:
    """The worst mean of the loss far out, about the one sample 0."""
    assert setting.norm is not None
    if gains := Gains.of(setting.form, tree, root, MOST_PIECES):
        return _steepest_of(setting, gains)
    (tree, root), size = far_out(tree, root), tree.width - 1
    origin = setting.with_form(
        task=replace(setting.form.task, samples=np.zeros((1, size)), weight=np.ones(1))
    )
    searched = ScenarioTerm(origin, origin.stage(tree, root))
    # The search is exact with the l1 norm, and if a ray reaches its bound.
    is_exact = lp_prices(setting.norm, 1, size) is not None
    if searched.stage.has_fixed_slopes and not is_exact:
        search = Search(origin, searched.stage, setting.outputs.constant)
        is_exact = search.slope_bound() <= search.steepest_ray()[1] * (1 + 1e-12)
    if is_exact:
        return searched
    if gains := Gains.of(setting.form, tree, root):
        return _steepest_of(setting, gains)
    return SpectralTerm.of(setting, tree, root) or searched
