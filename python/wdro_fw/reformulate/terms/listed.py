"""The exact worst case of a loss whose affine pieces are listed."""

import math
from dataclasses import replace

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Program
from wdro_fw.cones.risk import Risk, piece_values
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.divergences import reweighted
from wdro_fw.reformulate.expressions.pieces import Pieces, by_coordinate, flattened, table
from wdro_fw.reformulate.expressions.tree import ExpressionTree
from wdro_fw.reformulate.terms.base import Setting, Term, telling_size
from wdro_fw.reformulate.wasserstein.ball import Ball
from wdro_fw.reformulate.wasserstein.dual import TransportDual
from wdro_fw.reformulate.wasserstein.pricing import lp_prices
from wdro_fw.reformulate.wasserstein.rows import of_maximum

# Combinations of pieces are listed up to the first number at once, and up to the second if nothing
# better applies. A single maximum may have any number of pieces.
FEW_PIECES, MOST_PIECES = 8, 256
# Pairs of a sample and a piece.
MOST_PAIRS = 5_000_000
MERGED_ROWS = 1000


def pieces_of(tree: ExpressionTree, root: Affine, form: DecisionRisk) -> Pieces | None:
    """None if they are better generated, or cannot be listed."""
    (n_rows, size), support = form.task.samples.shape, form.support
    few = flattened(tree, root, FEW_PIECES)
    listed = Pieces(table(tree, few[0])) if few else None
    # Only one block lets samples be merged. Without that, several have fewer pieces in all.
    if few and (len(few[0]) <= 4 or n_rows > MERGED_ROWS):
        return listed
    is_separable = (
        form.norm is None
        or form.radius == 0
        or (lp_prices(form.norm, form.order, size) is not None and isinstance(support, Box | None))
    )
    if size > 1 and is_separable and (split := by_coordinate(tree, root, MOST_PIECES)) is not None:
        return Pieces(split, size)
    most = 2 * np.bincount(tree.owners).max(initial=0)
    if support is not None and not is_separable:
        most = max(min(MOST_PIECES, MOST_PAIRS // n_rows), most)
    found = None if listed else flattened(tree, root, int(most))
    return Pieces(table(tree, found[0])) if found else listed


def needs_pushes(form: DecisionRisk) -> bool:
    """Whether each sample and piece needs variables of its own for the support."""
    if form.norm is None or form.radius == 0 or form.support is None:
        return False
    return not Ball.takes_support(form.norm, form.order, form.support, form.task.samples.shape[1])


class ListedTerm(Term):
    """An objective. The samples stay in a `Risk`, which the native solver merges."""

    def __init__(self, setting: Setting, pieces: Pieces) -> None:
        form, samples, weight = setting.form, setting.samples, setting.weight
        self.setting, self.table = setting, pieces.table
        if len(pieces.table) == samples.shape[1] + 1 and form.norm and not needs_pushes(form):
            samples, weight = (weight @ samples)[None], np.ones(1)  # one piece needs only the mean
        outputs = pieces.table.after(setting.outputs).tidied()
        self.risk = reweighted(
            Risk(samples, weight, outputs, pieces.blocks), form.divergence, form.radius
        )
        box = form.support if isinstance(form.support, Box) and not needs_pushes(form) else None
        self.ball = Ball(setting.norm, form.order, form.radius, box) if setting.norm else None

    def as_objective(self, program: Program) -> Program:
        program = replace(program, risk=self.risk)
        return self.ball.applied(program)[0] if self.ball else program

    def add(self, builder: Builder) -> Affine:
        return Affine.of_numbers([0])

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        risk = self.risk
        outputs = self.table(entries).reshape(risk.shape)
        if not np.isfinite(outputs).all():
            return math.inf, 1.0
        values = piece_values(risk.samples, outputs)
        losses = values.max(axis=1).sum(axis=0)
        worst = self.ball.worst_mean(risk, outputs) if self.ball else risk.worst_mean(losses)
        terms = (self.table.terms(entries).reshape(risk.shape) * risk.sizes).sum(axis=2)
        deviations = self.setting.deviations.reshape(risk.blocks, 1, risk.width)
        spreads, moved = (
            (np.abs(outputs[..., :-1]) * deviations).sum(axis=2),
            abs(worst - losses @ risk.weight),
        )
        size, spread = (
            np.take_along_axis(part, values.argmax(axis=1), 1).sum(axis=0) @ risk.weight + moved
            for part in (terms, spreads)
        )
        return worst, float(telling_size(size, spread))

    def settled(self, x: Array, entries: Array) -> float:
        return self.relaxed(x, entries)[0]


class SupportedTerm(Term):
    """With pushes on the support's faces for each sample and piece."""

    def __init__(self, setting: Setting, pieces: Pieces) -> None:
        self.setting, self.pieces, self.free = setting, pieces, ListedTerm(setting, pieces)

    @property
    def moves(self) -> int:
        (blocks, count, _), space = self.free.risk.shape, self.setting.space
        return (space.on_a_line() if blocks > 1 else space).moves(
            blocks * count * len(space.weight)
        )

    def add(self, builder: Builder) -> Affine:
        space, rows = of_maximum(self.setting.space, self.pieces)
        self._dual = TransportDual(builder, self.setting.outputs, space, rows, is_bounded=True)
        return self._dual.cost

    def as_objective(self, program: Program) -> Program:
        """The judge measures an objective that cancels to zero by the terms of its pieces."""
        rows, shape = np.r_[self._dual.choices], self.free.risk.shape[:2]
        return replace(program, piece_rows=rows.reshape(*shape, -1))

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        without_support, size = self.free.relaxed(x, entries)
        return min(without_support, self._dual.value(x, entries)), size

    def settled(self, x: Array, entries: Array) -> float:
        return self.free.relaxed(x, entries)[0]
