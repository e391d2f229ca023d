"""A cone program, and a way to put one together."""

from dataclasses import astuple, dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.risk import Risk
from wdro_fw.data.arrays import Array, IndexArray, Mask


class Cone(IntEnum):
    """The first three agree with the compiled solver's."""

    ZERO = 0
    NONNEGATIVE = 1
    SECOND_ORDER = 2  # (t, z) with norm2(z) <= t
    POWER = 3  # (a, b, z) with norm2(z) <= a^p b^(1 - p); z has one entry unless p is 1/2
    EXPONENTIAL = 4  # (x, y, z) with y exp(x / y) <= z
    SEMIDEFINITE = 5  # the upper triangle by columns, off the diagonal times sqrt(2)


@dataclass(frozen=True)
class Cones:
    """Consecutive runs of rows. Each equation and each inequality is a cone of its own."""

    kinds: IndexArray
    sizes: IndexArray
    powers: Array

    @classmethod
    def alike(cls, kind: Cone, count: int, size: int = 1) -> "Cones":
        return cls(np.full(count, int(kind)), np.full(count, size), np.full(count, 0.5))

    @classmethod
    def joined(cls, parts: "list[Cones]") -> "Cones":
        return cls(
            *map(np.concatenate, zip(*[(p.kinds, p.sizes, p.powers) for p in parts], strict=True))
        )

    @cached_property
    def starts(self) -> IndexArray:
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def of_row(self) -> IndexArray:
        return np.repeat(np.arange(self.sizes.size), self.sizes)

    @cached_property
    def row_kinds(self) -> IndexArray:
        return self.kinds[self.of_row]

    @cached_property
    def places(self) -> IndexArray:
        """Each row's position within its cone."""
        return np.arange(self.of_row.size) - self.starts[self.of_row]

    @cached_property
    def diagonals(self) -> IndexArray:
        """For each row of a semidefinite cone, the rows of the diagonal entries in line with it."""
        rows = np.flatnonzero(self.row_kinds == Cone.SEMIDEFINITE)
        places = self.places[rows]
        column = ((np.sqrt(8 * places + 1) - 1) / 2).astype(np.intp)
        lines = np.array([places - column * (column + 1) // 2, column])
        return np.asarray(rows - places + lines * (lines + 3) // 2)

    @property
    def are_linear(self) -> bool:
        return bool((self.kinds <= Cone.NONNEGATIVE).all())

    def lengths(self, values: Array, first: int) -> Array:
        """For each cone, the length of its entries from position `first` on."""
        squares = np.square(values) * (self.places >= first)
        return np.sqrt(np.bincount(self.of_row, squares, self.sizes.size))


class Bounds(NamedTuple):
    """What the linear rows with a single entry say, and which rows those are."""

    lower: Array
    upper: Array
    rows: Mask


@dataclass(frozen=True)
class Program:
    """Minimise cost @ x + offset + risk(x), with rows(x) in the cones and x[integers] whole.

    `piece_rows` are the rows that stand for the pieces of a risk that was written out, by block,
    piece and sample.
    """

    cost: Array
    offset: float
    rows: Affine
    cones: Cones
    integers: IndexArray
    risk: Risk | None = None
    piece_rows: IndexArray = field(default_factory=lambda: np.zeros((1, 1, 0), np.intp))

    @property
    def size(self) -> int:
        return self.cost.size

    @cached_property
    def bounds(self) -> Bounds:
        rows, kinds = self.rows, self.cones.row_kinds
        is_bound = (rows.counts() == 1) & (kinds <= Cone.NONNEGATIVE)
        row, col, value = (
            part[is_bound[rows.rows]] for part in (rows.rows, rows.cols, rows.values)
        )
        limit, is_fixed = 0.0 - rows.constant[row] / value, kinds[row] == Cone.ZERO
        lower, upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        np.maximum.at(lower, col, np.where((value > 0) | is_fixed, limit, -np.inf))
        np.minimum.at(upper, col, np.where((value < 0) | is_fixed, limit, np.inf))
        # The division may have rounded a whole number.
        margin = 1e-15 * np.abs(np.nan_to_num([lower[self.integers], upper[self.integers]]))
        lower[self.integers] = np.ceil(lower[self.integers] - margin[0]) + 0.0
        upper[self.integers] = np.floor(upper[self.integers] + margin[1])
        return Bounds(lower, upper, is_bound)

    def linear_violation(self, x: Array) -> float:
        """The largest breach of an equation or inequality, relative to its own terms."""
        kinds, slack = self.cones.row_kinds, self.rows(x)
        breach = np.where(kinds == Cone.ZERO, np.abs(slack), -slack) * (kinds <= Cone.NONNEGATIVE)
        return float((breach / np.maximum(self.rows.terms(x), 1e-300)).max(initial=0))


class Builder:
    """Adds variables, constraints and costs to a program, or to an empty one."""

    def __init__(self, base: Program | None = None) -> None:
        nothing = Affine.of_numbers([]), Cones.alike(Cone.ZERO, 0), np.zeros(0, np.intp)
        self.base = base or Program(np.zeros(0), 0.0, *nothing)
        self.size, self.n_rows = self.base.size, len(self.base.rows)
        self._rows, self._cones = [self.base.rows], [self.base.cones]
        self._costs: list[Affine] = []
        self._integers = self.base.integers

    def variables(self, count: int) -> Affine:
        self.size += count
        return Affine.of_variables(np.arange(self.size - count, self.size))

    def binaries(self, count: int) -> Affine:
        found = self.variables(count)
        self._integers = np.append(self._integers, found.cols)
        self.require(Affine.stacked([found, found * -1.0 + 1.0]))
        return found

    def require(self, rows: Affine, cones: Cone | Cones = Cone.NONNEGATIVE) -> slice:
        """Returns where the rows stand in the program."""
        self._rows.append(rows)
        self._cones.append(Cones.alike(cones, len(rows)) if isinstance(cones, Cone) else cones)
        self.n_rows += len(rows)
        return slice(self.n_rows - len(rows), self.n_rows)

    def require_triples(self, kind: Cone, *parts: Affine) -> None:
        """Entry k of the three parts forms a cone."""
        count = len(parts[0])
        order = np.arange(3 * count).reshape(3, count).T
        self.require(Affine.stacked(parts)[order], Cones.alike(kind, count, 3))

    def require_copies(self, one: Program, inputs: Affine, count: int) -> tuple[slice, Affine]:
        """The constraints of `one`, for each of `count` runs of inputs as its first variables.

        It returns their place, and their rows in all their variables, copy after copy.
        """
        copies, given = np.arange(count)[:, None], len(inputs) // count
        tiled = Affine(
            (copies * len(one.rows) + one.rows.rows).ravel(),
            (copies * one.size + one.rows.cols).ravel(),
            np.tile(one.rows.values, count),
            np.tile(one.rows.constant, count),
        )
        own = self.variables(count * (one.size - given))
        places = np.arange(count * one.size)
        places = np.hstack([part.reshape(count, -1) for part in np.split(places, [len(inputs)])])
        cones = Cones(*(np.tile(part, count) for part in astuple(one.cones)))
        return self.require(tiled.after(Affine.stacked([inputs, own])[places]), cones), tiled

    def pay(self, costs: Affine) -> None:
        self._costs.append(costs)

    def program(self, risk: Risk | None = None) -> Program:
        cost = np.append(self.base.cost, np.zeros(self.size - self.base.size))
        for part in self._costs:
            cost += part.transposed(np.ones(len(part)), self.size)
        offset = self.base.offset + sum(part.constant.sum() for part in self._costs)
        rows, cones = Affine.stacked(self._rows).tidied(), Cones.joined(self._cones)
        return Program(cost, offset, rows, cones, self._integers, risk, self.base.piece_rows)
