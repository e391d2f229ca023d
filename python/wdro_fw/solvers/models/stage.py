"""A loss as a small linear program in what is settled once xi is known: maxima and second stages.

    loss(x, xi) = the least row 0, over y, with every other row >= 0 or == 0
    rows = W y + (a part that is affine in xi for each x, and in x for each xi)

A point has a last coordinate of 1. A direction has 0 there, and its loss is the slope far out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import highspy
import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.exceptions import UnboundedError
from wdro_fw.solvers.models.algebra import Algebra, Entry, Row
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.program import Builder

MOST_COPIED_ROWS = 3_000_000
# HiGHS's tolerances are absolute, so the largest right-hand side is given this size.
RIGHT_SIDE = 1e4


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

    def stated(self, outputs: Affine) -> Affine:
        return self.known.after(outputs) + self.own

    def at(self, x: Array, entries: Array) -> Array:
        return self.known(entries) + self.own(x)

    def only(self, rows: IndexArray) -> "Rows":
        return Rows(self.known[rows], self.own[rows])


def with_ones(points: Array) -> Array:
    return np.column_stack([points, np.ones(len(points))])


@dataclass(frozen=True)
class Stage:
    """`known` holds the symbols besides y. `levels` lists, from the innermost maxima out, their
    rows and the y of each. It is None with a second stage. `entries` are those that y stands for.
    """

    W: sparse.csr_array
    known: Affine
    width: int
    is_equation: Mask
    levels: list[tuple[IndexArray, IndexArray]] | None
    entries: IndexArray

    @classmethod
    def of(cls, algebra: Algebra, root: Affine) -> "Stage":
        is_needed = np.zeros(algebra.kinds.size, bool)
        is_needed[algebra.entries_of(root)] = True
        used = algebra.entries_of(algebra.rows)
        while not is_needed[more := used[is_needed[algebra.owners[algebra.rows.rows]]]].all():
            is_needed[more] = True
        rows = np.flatnonzero(is_needed[algebra.owners])
        rows = rows[np.argsort(algebra.owners[rows], kind="stable")]
        owners, kinds = algebra.owners[rows], algebra.row_kinds[rows]
        is_piece = 1.0 * (kinds == Row.PIECE)
        above = Affine.of_variables((owners + 1) * algebra.width - 1, is_piece)
        whole = Affine.stacked([root, above + algebra.rows[rows] * (1 - 2 * is_piece)]).tidied()

        entries = np.flatnonzero(is_needed & np.isin(algebra.kinds, [Entry.MAXIMUM, Entry.CHOSEN]))
        of_term = algebra.entries_of(whole)
        is_y, is_known = np.isin(of_term, entries), algebra.kinds[of_term] <= Entry.CONVEX
        places = whole.rows[is_y], np.searchsorted(entries, of_term[is_y])
        W = sparse.csr_array((whole.values[is_y], places), (len(whole), entries.size))
        known = Affine(
            whole.rows[is_known], whole.cols[is_known], whole.values[is_known], whole.constant
        )
        levels = None
        if not is_needed[algebra.kinds == Entry.STAGE].any():
            depths, own = algebra.depths[owners], np.searchsorted(entries, owners)
            levels = [
                (1 + np.flatnonzero(depths == d), own[depths == d]) for d in np.unique(depths)
            ]
        return cls(
            W, known, algebra.width, np.append(False, kinds == Row.EQUATION), levels, entries
        )

    @cached_property
    def has_fixed_slopes(self) -> bool:
        entries, coordinates = np.divmod(self.known.cols, self.width)
        return not ((entries > 0) & (coordinates < self.width - 1)).any()

    def matrix(self, entries: Array, sizes: bool = False) -> sparse.csr_array:
        """The known part at these entries, by row and coordinate; or the sizes of its terms."""
        known, last = self.known, np.full(len(self.known), self.width - 1)
        values = np.append(known.values * entries[known.cols // self.width], known.constant)
        places = (
            np.append(known.rows, np.arange(last.size)),
            np.append(known.cols % self.width, last),
        )
        return sparse.csr_array(
            (np.abs(values) if sizes else values, places), (last.size, self.width)
        )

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

    def solve(self, entries: Array, points: Array) -> Solved:
        """The loss is infinite where the second stage has no solution."""
        matrix = self.matrix(entries)
        known = points @ matrix.T
        y, duals = self._by_highs(known) if self.levels is None else self._by_levels(known)
        is_solved = ~np.isnan(y).any(axis=1)
        y = np.nan_to_num(y)
        terms = np.abs(points) @ self.matrix(entries, True).T + np.abs(y) @ abs(self.W).T
        rows = known + y @ self.W.T
        if self.levels is None:
            breach = np.where(self.is_equation, np.abs(rows), -rows)[:, 1:]
            pooled = terms[:, 1:].max(axis=1, initial=0, keepdims=True)
            is_solved &= (breach <= 1e-7 * terms[:, 1:] + 1e-10 * pooled).all(axis=1)
        sizes = (np.abs(duals) * terms).sum(axis=1)
        return Solved(np.where(is_solved, rows[:, 0], np.inf), -(duals @ matrix)[:, :-1], sizes, y)

    def _by_levels(self, known: Array) -> tuple[Array, Array]:
        """y, and multipliers with duals @ W == 0, of which row 0 has -1."""
        y, duals = np.zeros((len(known), self.entries.size)), np.zeros(known.shape)
        for rows, owners in self.levels or []:
            own, starts, inverse = np.unique(owners, return_index=True, return_inverse=True)
            pieces = -(known[:, rows] + y @ self.W[rows].T)
            y[:, own] = np.maximum.reduceat(pieces, starts, axis=1)
            is_top = 1.0 * (pieces == y[:, owners])
            duals[:, rows] = is_top / np.add.reduceat(is_top, starts, axis=1)[:, inverse].clip(1)
        duals[:, 0], weights = -1, np.tile(self.W[[0]].toarray(), (len(known), 1))
        for rows, owners in reversed(self.levels or []):
            duals[:, rows] *= weights[:, owners]
            weights -= duals[:, rows] @ self.W[rows]
        return y, duals

    @cached_property
    def scales(self) -> Array:
        """Of each row. That of the cost lies between its cheapest and its dearest entry."""
        scales = np.zeros(self.W.shape[0])
        np.maximum.at(scales, self.W.tocoo().row, np.abs(self.W.data))
        costs = np.abs(self.W[[0]].data)
        scales[0] = np.sqrt(costs.min() * costs.max()) if costs.size else 1
        return np.where(scales > 0, scales, 1)

    def _by_highs(self, known: Array) -> tuple[Array, Array]:
        W, known = self.W / self.scales[:, None], known[:, 1:] / self.scales[1:]
        limits, count = sparse.csr_array(W)[1:], W.shape[0] - 1
        free, every = np.full(W.shape[1], np.inf), np.arange(count, dtype=np.int32)
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("presolve", "off")
        highs.setOptionValue("dual_feasibility_tolerance", 1e-10)
        highs.addVars(free.size, -free, free)
        highs.changeColsCost(free.size, np.arange(free.size), sparse.csr_array(W)[[0]].toarray()[0])
        arrays = limits.nnz, limits.indptr, limits.indices, limits.data
        highs.addRows(count, np.zeros(count), np.zeros(count), *arrays)
        y, duals = np.full((len(known), free.size), np.nan), np.zeros((len(known), count))
        for k, row in enumerate(known):
            unit = (np.abs(row).max(initial=0) or 1) / RIGHT_SIDE
            upper = np.where(self.is_equation[1:], -row / unit, np.inf)
            highs.changeRowsBounds(count, every, -row / unit, upper)
            highs.run()
            if (status := highs.getModelStatus()) == highspy.HighsModelStatus.kUnbounded:
                raise UnboundedError(
                    "The cost of the second stage can be made as low as one likes."
                )
            if status == highspy.HighsModelStatus.kOptimal:
                found = highs.getSolution()
                y[k], duals[k] = unit * np.array(found.col_value), found.row_dual
        return y, np.column_stack([-np.ones(len(y)), duals * self.scales[0] / self.scales[1:]])
