"""The exact worst case of a loss whose affine pieces are listed."""

import math
from dataclasses import dataclass, replace

import numpy as np

from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.supports import Box, faces_and_slack
from wdro_fw.data.arrays import Array
from wdro_fw.solvers.models.algebra import Algebra
from wdro_fw.solvers.models.flattening import by_coordinate, flattened, table
from wdro_fw.solvers.models.robust_rows import RobustRows
from wdro_fw.solvers.models.stage import Rows
from wdro_fw.solvers.models.term import Setting, Term, telling_size
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.ball import Ball, lp_prices
from wdro_fw.solvers.programs.expansion import expanded
from wdro_fw.solvers.programs.pieces import reweighted
from wdro_fw.solvers.programs.program import Builder, Program
from wdro_fw.solvers.programs.risk import Risk, piece_values

# Combinations of pieces are listed up to the first number at once, and up to the second if nothing
# better applies. A single maximum may have any number of pieces.
FEW_PIECES, MOST_PIECES = 8, 256
# Pairs of a sample and a piece, and the variables for their moves within a support.
MOST_PAIRS, MOST_MOVES = 5_000_000, 1_000_000


@dataclass(frozen=True)
class Pieces:
    """`table` maps the entries to the slopes and intercepts, as in `Risk`."""

    table: Affine
    blocks: int = 1


def pieces_of(algebra: Algebra, root: Affine, form: DecisionRisk, is_first: bool) -> Pieces | None:
    """With `is_first` the support may be left out at first, as `PieceSolver` does."""
    (n_rows, size), support = form.task.samples.shape, form.support
    if few := flattened(algebra, root, FEW_PIECES):
        return Pieces(table(algebra, few[0]))
    if size > 1 and (split := by_coordinate(algebra, root, MOST_PIECES)) is not None:
        takes_support = support is None or (
            isinstance(support, Box) and (is_first or form.order == 1)
        )
        if form.norm is None or (
            lp_prices(form.norm, form.order, size) is not None and takes_support
        ):
            return Pieces(split, size)
        if form.order == 1 and support is None:
            return None  # the steepest slope is found without a list
    most = max(
        min(MOST_PIECES, MOST_PAIRS // n_rows), 2 * np.bincount(algebra.owners).max(initial=0)
    )
    found = flattened(algebra, root, int(most))
    return Pieces(table(algebra, found[0])) if found else None


def needs_pushes(form: DecisionRisk) -> bool:
    """Whether each sample and piece needs variables of its own for the support."""
    if form.norm is None or form.radius == 0 or form.support is None:
        return False
    return not Ball.takes_support(form.norm, form.order, form.support, form.task.samples.shape[1])


class FlatTerm(Term):
    def __init__(self, setting: Setting, pieces: Pieces) -> None:
        form, samples, weight = setting.form, setting.samples, setting.weight
        self.setting, self.table = setting, pieces.table
        if len(pieces.table) == samples.shape[1] + 1 and form.norm and not needs_pushes(form):
            samples, weight = (weight @ samples)[None], np.ones(1)  # one piece needs only the mean
        outputs = pieces.table.after(setting.outputs).tidied()
        self.risk = reweighted(Risk(samples, weight, outputs, pieces.blocks), form)
        box = form.support if isinstance(form.support, Box) and not needs_pushes(form) else None
        self.ball = Ball(setting.norm, form.order, form.radius, box) if setting.norm else None

    def as_objective(self, program: Program) -> Program:
        """The samples stay in a `Risk`, which the native solver merges."""
        program = replace(program, risk=self.risk)
        return self.ball.applied(program)[0] if self.ball else program

    def add(self, builder: Builder) -> Affine:
        empty = replace(Builder().base, cost=np.zeros(builder.size))
        own = expanded(self.as_objective(empty))
        builder.variables(own.size - builder.size)
        builder.require(own.rows, own.cones)
        used = np.flatnonzero(own.cost)
        return Affine.of_variables(used, own.cost[used]).total() + own.offset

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


class SupportedTerm(Term):
    """The dual of Mohajerin Esfahani and Kuhn, with pushes for each sample and piece."""

    def __init__(self, setting: Setting, pieces: Pieces) -> None:
        self.free, (n_rows, size) = FlatTerm(setting, pieces), setting.samples.shape
        count, risk = self.free.risk.shape[1], self.free.risk
        piece, sample = np.indices((count, n_rows)).reshape(2, -1)
        levels = risk.rows(0 * piece, piece, sample).after(pieces.table)
        slopes = pieces.table[piece[:, None] * (size + 1) + np.arange(size)]
        levels_, slopes_ = (Rows(k, Affine.of_numbers(np.zeros(len(k)))) for k in (levels, slopes))
        self.rows = RobustRows(
            setting, sample, levels_, slopes_, levels_.own, np.ones(piece.size, bool)
        )

    @staticmethod
    def moves(setting: Setting, pieces: Pieces) -> int:
        n_rows, size = setting.samples.shape
        faces = len(faces_and_slack(setting.form.support, setting.samples[:1])[0])
        return n_rows * len(pieces.table) // (size + 1) * (size + faces)

    def add(self, builder: Builder) -> Affine:
        return self.rows.add(builder)

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        without_support, size = self.free.relaxed(x, entries)
        return min(without_support, self.rows.value(x, entries)), size
