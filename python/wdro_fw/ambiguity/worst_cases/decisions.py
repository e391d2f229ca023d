"""The worst case of a decision, at its variables' present values."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from wdro_fw.ambiguity.worst_cases.atoms import SHORTFALL, Atoms, worst_distribution
from wdro_fw.ambiguity.worst_cases.priced import at_the_best_price
from wdro_fw.ambiguity.worst_cases.searched import worst_points
from wdro_fw.cones.affine import Affine
from wdro_fw.cones.risk import piece_values
from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.supports import Region, faces_and_slack
from wdro_fw.data.arrays import Array
from wdro_fw.losses.of_samples import MinAffine
from wdro_fw.reformulate.expressions.compilation import compiled, has_tree
from wdro_fw.reformulate.expressions.model import Model
from wdro_fw.reformulate.expressions.pieces import Pieces
from wdro_fw.reformulate.expressions.stage import Stage, with_ones
from wdro_fw.reformulate.expressions.tree import Kind
from wdro_fw.reformulate.terms.base import Setting
from wdro_fw.reformulate.terms.choice import mean_term
from wdro_fw.reformulate.terms.listed import pieces_of
from wdro_fw.reformulate.terms.squares import SquaresTerm
from wdro_fw.reformulate.terms.valuation import Valuation
from wdro_fw.reformulate.wasserstein.gains import Gains
from wdro_fw.reformulate.wasserstein.growth import growth_rate, rate_error, steepest_direction
from wdro_fw.reformulate.wasserstein.rows import of_maximum, of_minimum
from wdro_fw.reformulate.wasserstein.space import Space


def worst_case(form: DecisionRisk) -> WorstCase:
    loss, space = form.task.loss, Space.of_form(form)
    if isinstance(loss, MinAffine):
        unit = _loss_unit(space, np.array([slope.value for slope in loss.slopes])[None])
        rows = of_minimum(space, loss, unit)
        return worst_distribution(space, rows, unit, lambda atoms: atoms.case(space, loss.value))
    if not has_tree(form.task):
        return _along_the_steepest_slope(form, space, loss.value, float(growth_rate(form).value))
    whole = compiled(form.task)
    model, entries = whole.model, whole.present_entries()
    if (pieces := pieces_of(model.tree, model.objective, form)) is not None:
        width = space.size // pieces.blocks + 1
        return _of_maximum(space, pieces.table(entries).reshape(pieces.blocks, -1, width))
    if form.radius and model.tree.has(Kind.CURVE, model.objective):
        if form.support is not None:
            return _within(form.support, worst_case(replace(form, support=None)))
        if form.order == 1:
            losses = partial(_losses, model.stage, entries)
            return _along_the_steepest_slope(form, space, losses, math.inf)
    case = _of_tree(Setting.of(form, Affine.of_numbers(entries)), model, entries)
    expected = float(case.weights @ model.values(model.objective, entries, case.points)[0])
    origins = np.flatnonzero(form.task.weight)[case.origin]
    return replace(case, origin=origins, expected_loss=expected)


def _within(support: Region, case: WorstCase) -> WorstCase:
    if (faces_and_slack(support, case.points)[1] < 0).any():
        raise ValueError("The worst case of a curved loss is not known where the support binds.")
    return case


def _losses(stage: Stage, entries: Array, points: Array) -> Array:
    return stage.solve(entries, with_ones(points)).values


def _of_tree(setting: Setting, model: Model, entries: Array) -> WorstCase:
    """The origins count only the samples with weight, and the expected loss is left at 0."""
    tree, root, weight = model.tree, model.objective, setting.weight
    case = WorstCase(setting.samples.copy(), weight, np.arange(weight.size), 0.0, True)
    if setting.norm is None:
        return case
    if gains := Gains.of(setting.form, tree, root):
        return at_the_best_price(Valuation(setting, gains.diagram, gains), entries)
    if not tree.has(Kind.CURVE, root):
        return worst_points(setting, model.stage, entries)
    term = mean_term(setting, tree, root)
    assert isinstance(term, SquaresTerm)
    lengths, ways = term.worst(entries)[2:]
    return replace(case, points=case.points + lengths @ ways)


def _loss_unit(space: Space, slopes: Array) -> float:
    """`slopes` are by block, piece and column."""
    reach = np.maximum(space.stretch, space.points.std(axis=0)).reshape(len(slopes), 1, -1)
    return float(np.abs(slopes * reach).max(axis=(1, 2)).sum() or 1)


def _of_maximum(space: Space, outputs: Array) -> WorstCase:
    def losses(points: Array) -> Array:
        return np.asarray(piece_values(points, outputs).max(axis=1).sum(axis=0))

    def as_case(atoms: Atoms) -> WorstCase:
        return (atoms if own is space else _rejoined(atoms, space)).case(space, losses)

    unit = _loss_unit(space, outputs[..., :-1])
    own, rows = of_maximum(space, Pieces(Affine.of_numbers(outputs / unit), len(outputs)))
    return worst_distribution(own, lambda _: rows, unit, as_case)


def _rejoined(atoms: Atoms, space: Space) -> Atoms:
    """Whole samples again. Each sample's entries are matched by their cumulative shares."""
    size = space.stretch.size
    # The smallest shares come first, where their digits survive the sums.
    order = np.lexsort([atoms.mass, atoms.origin])
    by_entry = np.split(
        order, np.searchsorted(atoms.origin[order], np.arange(1, space.points.size))
    )
    parts: list[tuple[Array, ...]] = []
    for row in np.flatnonzero(space.weight):
        entries = by_entry[row * size : (row + 1) * size]
        ends = [total / total[-1] for total in (atoms.mass[own].cumsum() for own in entries)]
        cuts = np.unique(np.concatenate(ends))
        moves = [
            atoms.move[own[end.searchsorted(cuts)], 0]
            for own, end in zip(entries, ends, strict=True)
        ]
        mass = space.weight[row] * np.diff(cuts, prepend=0)
        parts.append((np.full(cuts.size, row), mass, np.column_stack(moves), 0 * mass))
    return Atoms(*map(np.concatenate, zip(*parts, strict=True)))


def _along_the_steepest_slope(
    form: DecisionRisk, space: Space, value: Callable[[Array], Array], rate: float
) -> WorstCase:
    """`rate` is infinite if it is not known."""
    task, rows = form.task, np.flatnonzero(form.task.weight)
    mass, still = task.weight[rows], np.zeros((rows.size, space.size))
    empirical = Atoms(rows, mass, still, 0 * mass).case(space, value)
    if form.radius * rate == 0:
        return empirical
    direction, reached = steepest_direction(value, space, rate, tries=30)
    if rate < math.inf and abs(reached - rate) > 1e-5 * rate:
        raise rate_error(rate, reached)
    rate = min(rate, reached)
    step = direction * space.radius
    gains = value(task.samples[rows] + step * space.stretch) - value(empirical.points)
    if (is_steep := gains >= (1 - SHORTFALL) * form.radius * rate).any():
        moves = np.outer(is_steep / (mass @ is_steep), step)
        return Atoms(rows, mass, moves, 0 * mass).case(space, value)
    row = int(gains.argmax())
    share = mass[row] * SHORTFALL * min(space.radius, 1)
    masses = np.append(mass - share * (np.arange(rows.size) == row), share)
    sliver = Atoms(np.append(rows, rows[row]), masses, np.vstack([still, step / share]), 0 * masses)
    return replace(sliver.case(space, value), attained=False)
