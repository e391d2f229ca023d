"""Piecewise-affine functions of xi and of a decision, as sparse linear combinations of symbols.

A symbol is an entry times a coordinate, and has the number entry * width + coordinate. The last
coordinate is the number 1 and the others are those of xi. Entry 0 is the number 1 too. Any other
entry is a function of the decision alone, or something that is settled once xi is known.
"""

from enum import IntEnum

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.data.arrays import IndexArray

# Beyond this many numbers, a matrix must not be far larger than the expression that it comes from.
MOST_DERIVED_NUMBERS = 10_000_000


class Kind(IntEnum):
    """Of an entry."""

    AFFINE = 0
    CONVEX = 1
    MAXIMUM = 2
    CHOSEN = 3  # a variable of a second stage
    STAGE = 4  # a second stage's cost, which is its one piece; it owns that stage's constraints


class Row(IntEnum):
    PIECE = 0  # its owner is the largest of these
    LIMIT = 1  # at least 0
    EQUATION = 2


class ExpressionTree:
    """Each of `rows` helps to define the entry that owns it, in terms of earlier entries."""

    def __init__(self, n_coordinates: int) -> None:
        self.width = n_coordinates + 1
        self.kinds, self.depths = np.array([Kind.AFFINE]), np.zeros(1, np.intp)
        self.rows = Affine.of_numbers([])
        # A row's stage is the entry of the outermost second stage that it is inside, or 0.
        self.owners, self.row_kinds, self.stages = np.zeros((3, 0), np.intp)

    def entries_of(self, value: Affine) -> IndexArray:
        return value.cols // self.width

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
