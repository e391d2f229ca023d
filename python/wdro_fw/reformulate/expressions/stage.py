"""A loss as a small linear program in what is settled once xi is known: maxima and second stages.

    loss(x, xi) = the least row 0, over y, with every other row >= 0 or == 0
    rows = W y + (a part that is affine in xi for each x, and in x for each xi)

A point has a last coordinate of 1. A direction has 0 there, and its loss is the slope far out.
"""

import math
import time
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.factoring import substituted
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.exceptions import OutOfTime, UnboundedError
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind, Row, at_entries
from wdro_fw.threads import on_own_thread

if TYPE_CHECKING:
    from wdro_fw.reformulate.expressions.curves import Curve

MOST_COPIED_ROWS = 3_000_000
# HiGHS's tolerances are absolute, so the largest right-hand side is given this size.
RIGHT_SIDE = 1e4
REMEMBERED_SOLVES = 4


class Solved(NamedTuple):
    """For each point: the loss, its gradient in xi, the size of its terms, and y."""

    values: Array
    slopes: Array
    sizes: Array
    y: Array


class Rows(NamedTuple):
    """The sum of a function of the entries and one of the program's further variables."""

    known: Affine
    own: Affine

    @classmethod
    def of_entries(cls, known: Affine) -> "Rows":
        return cls(known, Affine.of_numbers(np.zeros(len(known))))

    @classmethod
    def of_own(cls, own: Affine) -> "Rows":
        return cls(Affine.of_numbers(np.zeros(len(own))), own)

    def stated(self, outputs: Affine) -> Affine:
        return self.known.after(outputs) + self.own

    def at(self, x: Array, entries: Array) -> Array:
        return self.known(entries) + self.own(x)

    def terms(self, x: Array, entries: Array) -> Array:
        return self.known.terms(entries) + self.own.terms(x)

    def only(self, rows: IndexArray) -> "Rows":
        return Rows(self.known[rows], self.own[rows])


class Level(NamedTuple):
    """Rows, and the y that each bounds. With a `curve` they are its arguments instead."""

    rows: IndexArray
    owners: IndexArray
    curve: "Curve | None"


def with_ones(points: Array) -> Array:
    return np.column_stack([points, np.ones(len(points))])


@dataclass(frozen=True)
class Stage:
    """`known` holds the symbols besides y, and `entries` are those that y stands for.

    `inner` are the rows inside second stages, and `costs` the row of each one's stage's cost.
    `levels` lists the other rows, from the innermost maxima out.
    """

    W: sparse.csr_array
    known: Affine
    width: int
    is_equation: Mask
    inner: IndexArray
    costs: IndexArray
    levels: list[Level]
    has_second_stage: bool
    entries: IndexArray
    #: When to give up on solving second stages, on the clock of `time.monotonic`.
    deadline: float = math.inf
    _solved: dict[bytes, tuple[Array, Array]] = field(default_factory=dict)

    @classmethod
    def of(cls, tree: ExpressionTree, root: Affine, deadline: float = math.inf) -> "Stage":
        is_needed = tree.needed_by(root)
        rows = np.flatnonzero(is_needed[tree.owners])
        rows = rows[np.argsort(tree.owners[rows], kind="stable")]
        owners, kinds = tree.owners[rows], tree.row_kinds[rows]
        is_piece = 1.0 * (kinds == Row.PIECE)
        above = Affine.of_variables((owners + 1) * tree.width - 1, is_piece)
        whole = Affine.stacked([root, above + tree.rows[rows] * (1 - 2 * is_piece)]).tidied()

        entries = np.flatnonzero(is_needed & (tree.kinds >= Kind.MAXIMUM))
        of_term = tree.entries_of(whole)
        is_y, is_known = np.isin(of_term, entries), tree.kinds[of_term] <= Kind.CONVEX
        places = whole.rows[is_y], np.searchsorted(entries, of_term[is_y])
        W = sparse.csr_array((whole.values[is_y], places), (len(whole), entries.size))
        known = Affine(
            whole.rows[is_known], whole.cols[is_known], whole.values[is_known], whole.constant
        )
        stages, own = tree.stages[rows], np.searchsorted(entries, owners)
        depths = np.where(stages > 0, 0, tree.depths[owners])
        atoms = np.searchsorted([curve.entries[0] for curve in tree.curves], owners, "right")
        atoms *= kinds == Row.ARGUMENT
        levels = [
            Level(1 + np.flatnonzero(is_in), own[is_in], tree.curves[atom - 1] if atom else None)
            for depth, atom in sorted({*zip(depths.tolist(), atoms.tolist(), strict=True)})
            if depth and (is_in := (depths == depth) & (atoms == atom)).any()
        ]
        inner, outer = np.flatnonzero(stages), np.flatnonzero(stages == 0)
        costs = outer[np.searchsorted(owners[outer], stages[inner])]
        is_equation, has_stage = (
            np.append(False, kinds == Row.EQUATION),
            is_needed[tree.kinds == Kind.STAGE].any(),
        )
        return cls(
            W,
            known,
            tree.width,
            is_equation,
            1 + inner,
            1 + costs,
            levels,
            bool(has_stage),
            entries,
            deadline,
        )

    @cached_property
    def has_fixed_slopes(self) -> bool:
        entries, coordinates = np.divmod(self.known.cols, self.width)
        return not ((entries > 0) & (coordinates < self.width - 1)).any()

    @property
    def has_curves(self) -> bool:
        return any(level.curve for level in self.levels)

    def matrix(self, entries: Array, sizes: bool = False) -> sparse.csr_array:
        return at_entries(self.known, self.width, entries, sizes)

    def losses(self, builder: Builder, outputs: Affine, points: Array) -> Affine:
        """The loss at each point, with the constraints of its y."""
        first, copies = builder.size, self.copies(builder, points)
        y = np.arange(first, builder.size).reshape(len(points), -1)
        rows = substituted(builder, copies.known, outputs) + copies.own
        places, is_limit = np.arange(len(rows)).reshape(len(points), -1), ~self.is_equation
        for own, owners, curve in self.levels:
            if curve:
                is_limit[own], tops = False, y[:, owners[:: curve.size]].ravel()
                curve.require(builder, rows[places[:, own]], Affine.of_variables(tops))
        builder.require(rows[places[:, self.is_equation]], Cone.ZERO)
        builder.require(rows[places[:, is_limit][:, 1:]])
        return rows[places[:, 0]]

    def copies(self, builder: Builder, points: Array) -> Rows:
        """All rows for one point after another, each with a y of its own."""
        known, count, size = self.known, len(points), len(self.known)
        if count * size > MOST_COPIED_ROWS:
            raise ValueError(
                f"This loss needs {size:,} rows for each of {count:,} points, and the limit is "
                f"{MOST_COPIED_ROWS:,} in all. Use fewer samples."
            )
        factors = sparse.csr_array(points)[:, known.cols % self.width].tocoo()
        terms = Affine(
            factors.row * size + known.rows[factors.col],
            known.cols[factors.col] // self.width,
            factors.data * known.values[factors.col],
            np.outer(points[:, -1], known.constant).ravel(),
        )
        each = Affine.of_matrix(
            sparse.kron(sparse.eye_array(count), self.W), np.zeros(count * size)
        )
        return Rows(terms, each.after(builder.variables(count * self.entries.size)))

    @np.errstate(invalid="ignore")
    def solve(self, entries: Array, points: Array) -> Solved:
        """The loss is infinite where a second stage has no solution, or an atom no value."""
        matrix = self.matrix(entries)
        known = points @ matrix.T
        y, duals = np.zeros((len(known), self.entries.size)), np.zeros(known.shape)
        if self.inner.size:
            y[:], duals[:, self.inner] = self._second_stages(known[:, self.inner])
        is_solved = ~np.isnan(y).any(axis=1)
        self._raise_maxima(known, y := np.nan_to_num(y), duals)
        terms = np.abs(points) @ self.matrix(entries, True).T + np.abs(y) @ abs(self.W).T
        rows = known + y @ self.W.T
        breach, own = (
            np.where(self.is_equation, np.abs(rows), -rows)[:, self.inner],
            terms[:, self.inner],
        )
        is_solved &= (breach <= 1e-7 * own + 1e-10 * own.max(axis=1, initial=0)[:, None]).all(
            axis=1
        )
        sizes = (np.abs(duals) * terms).sum(axis=1)
        return Solved(np.where(is_solved, rows[:, 0], np.inf), -(duals @ matrix)[:, :-1], sizes, y)

    def _second_stages(self, known: Array) -> tuple[Array, Array]:
        """The judge and the search ask for the same points in turn."""
        if (key := known.tobytes()) not in self._solved:
            stop = Event()
            self._solved[key] = on_own_thread(lambda: self._by_highs(known, stop), stop)
        self._solved[key] = found = self._solved.pop(key)
        for old in [*self._solved][:-REMEMBERED_SOLVES]:
            del self._solved[old]
        return found

    def _raise_maxima(self, known: Array, y: Array, duals: Array) -> None:
        """Completes y, and the multipliers so that duals @ W == 0, where row 0 has -1."""
        for rows, owners, curve in self.levels:
            own, starts, inverse = np.unique(owners, return_index=True, return_inverse=True)
            pieces = -(known[:, rows] + y @ self.W[rows].T)
            if curve:
                arguments = -pieces.reshape(-1, curve.size)
                y[:, own] = curve.values(arguments).reshape(len(y), -1)
                duals[:, rows] = -curve.slopes(arguments).reshape(len(y), -1)
                continue
            y[:, own] = np.maximum.reduceat(pieces, starts, axis=1)
            is_top = 1.0 * (pieces == y[:, owners])
            duals[:, rows] = is_top / np.add.reduceat(is_top, starts, axis=1)[:, inverse].clip(1)
        duals[:, 0], weights = -1, np.tile(self.W[[0]].toarray(), (len(known), 1))
        for rows, owners, _ in reversed(self.levels):
            duals[:, rows] *= weights[:, owners]
            weights -= duals[:, rows] @ self.W[rows]
        duals[:, self.inner] *= duals[:, self.costs]

    @cached_property
    def scales(self) -> Array:
        """Of each row: between its least and its largest entry, so that a solver drops neither."""
        least, most = np.full(self.W.shape[0], np.inf), np.zeros(self.W.shape[0])
        np.minimum.at(least, rows := self.W.tocoo().row, np.abs(self.W.data))
        np.maximum.at(most, rows, np.abs(self.W.data))
        return np.sqrt(np.where(most > 0, least, 1) * np.where(most > 0, most, 1))

    def _by_highs(self, known: Array, stop: Event) -> tuple[Array, Array]:
        """The second stages alone. They share no variable, so one program serves them all."""
        import highspy

        scales, count = self.scales[self.inner], self.inner.size
        W, known = sparse.csr_array(self.W[self.inner] / scales[:, None]), known / scales
        cost = -self.W[np.unique(self.costs)].sum(axis=0)
        for level in self.levels:
            cost[level.owners] = 0
        cost_unit = np.sqrt(np.abs(cost[cost != 0]).min() * np.abs(cost).max()) if cost.any() else 1
        free, every = np.full(W.shape[1], np.inf), np.arange(count, dtype=np.int32)
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("presolve", "off")
        highs.setOptionValue("threads", 1)  # starting workers would take longer than these programs
        highs.setOptionValue("dual_feasibility_tolerance", 1e-10)
        highs.addVars(free.size, -free, free)
        highs.changeColsCost(free.size, np.arange(free.size), cost / cost_unit)
        arrays = W.nnz, W.indptr, W.indices, W.data
        highs.addRows(count, np.zeros(count), np.zeros(count), *arrays)
        y, duals = np.full((len(known), free.size), np.nan), np.zeros((len(known), count))
        for k, row in enumerate(known):
            if stop.is_set():
                break
            if time.monotonic() > self.deadline:
                raise OutOfTime
            unit = (np.abs(row).max(initial=0) or 1) / RIGHT_SIDE
            upper = np.where(self.is_equation[self.inner], -row / unit, np.inf)
            highs.changeRowsBounds(count, every, -row / unit, upper)
            # A decision that only just leaves a solution may miss it by a solver's rounding.
            for tolerance in 1e-7, 1e-8 * RIGHT_SIDE:
                highs.setOptionValue("primal_feasibility_tolerance", tolerance)
                highs.run()
                if highs.getModelStatus() != highspy.HighsModelStatus.kInfeasible:
                    break
            if (status := highs.getModelStatus()) == highspy.HighsModelStatus.kUnbounded:
                raise UnboundedError(
                    "The cost of the second stage can be made as low as one likes."
                )
            if status == highspy.HighsModelStatus.kOptimal:
                found = highs.getSolution()
                y[k], duals[k] = unit * np.array(found.col_value), found.row_dual
        return y, duals * cost_unit / scales
