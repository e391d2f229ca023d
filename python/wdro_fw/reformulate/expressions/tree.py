"""Piecewise-affine functions of xi and of a decision, as sparse linear combinations of symbols.

A symbol is an entry times a coordinate, and has the number entry * width + coordinate. The last
coordinate is the number 1 and the others are those of xi. Entry 0 is the number 1 too. Any other
entry is a function of the decision alone, or something that is settled once xi is known.
"""

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.data.arrays import Array, IndexArray, Mask

if TYPE_CHECKING:
    from wdro_fw.reformulate.expressions.curves import Curve

# Beyond this many numbers, a matrix must not be far larger than the expression that it comes from.
MOST_DERIVED_NUMBERS = 10_000_000


class Kind(IntEnum):
    """Of an entry."""

    AFFINE = 0
    CONVEX = 1
    MAXIMUM = 2
    CHOSEN = 3  # a variable of a second stage
    STAGE = 4  # a second stage's cost, which is its one piece; it owns that stage's constraints
    CURVE = 5  # a convex atom that is not piecewise linear; it owns its arguments


class Row(IntEnum):
    PIECE = 0  # its owner is the largest of these
    LIMIT = 1  # at least 0
    EQUATION = 2
    ARGUMENT = 3


class Tails(NamedTuple):
    """CVaRs of one `share`: the entries of their thresholds and of max(loss - threshold, 0).

    They are fixed if no decision has a part in the losses, nor needs to know the thresholds. Those
    of an objective are `decided`: this has their variable's id, and their places in it.
    """

    thresholds: IndexArray
    excesses: IndexArray
    losses: Affine
    share: float
    is_fixed: bool
    decided: tuple[int, IndexArray] | None


class ExpressionTree:
    """Each of `rows` helps to define the entry that owns it, in terms of earlier entries."""

    def __init__(self, n_coordinates: int) -> None:
        self.width = n_coordinates + 1
        self.kinds, self.depths = np.array([Kind.AFFINE]), np.zeros(1, np.intp)
        self.rows = Affine.of_numbers([])
        # A row's stage is the entry of the outermost second stage that it is inside, or 0.
        self.owners, self.row_kinds, self.stages = np.zeros((3, 0), np.intp)
        self.curves: list[Curve] = []
        self.tails: list[Tails] = []
        #: What was worked out from the finished tree, so that the next solve need not.
        self.derived: dict[object, Any] = {}

    def __copy__(self) -> "ExpressionTree":
        """It can grow without changing this one."""
        other = ExpressionTree(0)
        vars(other).update(vars(self), derived={})
        return other

    def entries_of(self, value: Affine) -> IndexArray:
        return value.cols // self.width

    def needed_by(self, value: Affine) -> Mask:
        """For each entry, whether the value depends on it."""
        is_needed, used = np.zeros(self.kinds.size, bool), self.entries_of(self.rows)
        is_needed[self.entries_of(value)] = True
        while not is_needed[more := used[is_needed[self.owners[self.rows.rows]]]].all():
            is_needed[more] = True
        return is_needed

    def rows_of(self, entry: int) -> Affine:
        return self.rows[np.flatnonzero(self.owners == entry)]

    def curve_of(self, entry: int) -> "Curve":
        return next(curve for curve in self.curves if curve.entries[-1] >= entry)

    def is_affine(self, value: Affine) -> bool:
        """In xi."""
        return bool((self.kinds[self.entries_of(value)] <= Kind.CONVEX).all())

    def is_certain(self, value: Affine) -> bool:
        return self.is_affine(value) and not ((value.cols + 1) % self.width).any()

    def has(self, kind: Kind, value: Affine) -> bool:
        is_kind = self.kinds == kind
        return bool(is_kind.any() and self.needed_by(value)[is_kind].any())

    def new(self, count: int, kind: Kind, depth: int = 0) -> Affine:
        """`depth` counts the maxima that are nested in these entries."""
        first = self.kinds.size
        self.kinds = np.append(self.kinds, np.full(count, kind))
        self.depths = np.append(self.depths, np.full(count, depth))
        return Affine.of_variables((first + np.arange(count) + 1) * self.width - 1)

    def define(self, rows: Affine, owners: IndexArray, kind: Row, stage: int) -> None:
        self.rows, self.owners = Affine.stacked([self.rows, rows]), np.append(self.owners, owners)
        self.row_kinds = np.append(self.row_kinds, np.full(len(rows), kind))
        self.stages = np.append(self.stages, np.full(len(rows), stage))

    def maximum(self, pieces: Affine, owners: IndexArray, stage: int = 0) -> Affine:
        """For each owner from 0 up, the largest of its pieces."""
        depth = self.depths[self.entries_of(pieces)].max(initial=0) + 1
        value = self.new(int(owners.max()) + 1, Kind.MAXIMUM, depth)
        self.define(pieces, self.entries_of(value)[owners], Row.PIECE, stage)
        return value


def at_entries(known: Affine, width: int, entries: Array, sizes: bool = False) -> sparse.csr_array:
    """Symbols at these values of the entries, by row and coordinate; or the sizes of the terms."""
    values = np.append(known.values * entries[known.cols // width], known.constant)
    rows = np.append(known.rows, np.arange(len(known)))
    columns = np.append(known.cols % width, np.full(len(known), width - 1))
    return sparse.csr_array(
        (abs(values) if sizes else values, (rows, columns)), (len(known), width)
    )
