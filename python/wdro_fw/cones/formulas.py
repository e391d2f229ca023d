"""Functions of a decision and its constraints, as plain numbers. cvxpy never sees the samples."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.canonical import Marked
from wdro_fw.cones.program import Cones
from wdro_fw.cones.violation import dense, stated_violation, value_of
from wdro_fw.data.arrays import Array


def values_of(parts: list[Any]) -> Array:
    """Of cvxpy vectors, one after another, at the variables' present values."""
    return np.concatenate([[], *(dense(value_of(part)) for part in parts)])


def decisions_in(variables: list[Any]) -> dict[int, Array]:
    """A variable that no program holds may have any value."""
    return {
        v.id: dense(v.project(np.zeros(v.shape)) if v.value is None else v.value).copy()
        for v in variables
    }


class Formulas:
    """Each output that varies is tied to a marker. The marker's row is then that output's formula.

    A convex output becomes an affine one in further variables, which may lie above it.
    """

    def __init__(self, parts: list[Any], constraints: Sequence[Any], variables: list[Any]) -> None:
        self._parts, self._constraints, self._variables = parts, constraints, variables
        starts = np.cumsum([0, *(part.size for part in parts)])
        varying = [k for k, part in enumerate(parts) if part.variables()]
        affine = [k for k in varying if parts[k].is_affine()]
        convex = [k for k in varying if not parts[k].is_affine()]
        places = np.concatenate([[], *(np.arange(*starts[k : k + 2]) for k in affine + convex)])
        # One marker more than is needed keeps the program from having no variable.
        markers, count, ties = cp.Variable(places.size + 1), sum(parts[k].size for k in affine), []
        if affine:
            ties.append(cp.hstack([parts[k] for k in affine]) == markers[:count])
        if convex:
            ties.append(cp.hstack([parts[k] for k in convex]) <= markers[count:-1])
        self._canonical, self._places = Marked(markers, [*constraints, *ties]), places
        self._fill()

    def refilled(self) -> "Formulas":
        """At the parameters' present values. Under cvxpy's DPP rules, it compiles nothing."""
        other = copy(self)
        other._fill()
        return other

    def _fill(self) -> None:
        whole, columns = self._canonical.program_and_columns()
        self._last: tuple[Array, tuple[Array, float]] | None = None
        rows, marker_of = whole.rows, np.full(whole.size, -1)
        marker_of[columns[:-1]] = self._places
        is_tie = marker_of[rows.cols] >= 0
        tied = rows.rows[is_tie]
        self._size, self._n_rows = whole.size, len(rows)
        self._columns = np.flatnonzero(marker_of < 0)
        self._rows = np.setdiff1d(np.arange(len(rows)), tied)
        rows = rows.after(
            Affine.of_variables(np.arange(self._columns.size)).summed(self._columns, whole.size)
        )
        outputs = (rows[tied] * (-1 / whole.rows.values[is_tie])).summed(
            marker_of[whole.rows.cols[is_tie]], sum(part.size for part in self._parts)
        )
        fixed = [np.zeros(p.size) if p.variables() else values_of([p]) for p in self._parts]
        self.outputs = outputs + np.concatenate([[], *fixed])
        kept, cones = ~np.isin(whole.cones.starts, tied), whole.cones
        self.limits = replace(
            whole,
            cost=np.zeros(self._columns.size),
            rows=rows[self._rows],
            cones=Cones(cones.kinds[kept], cones.sizes[kept], cones.powers[kept]),
            integers=np.searchsorted(self._columns, whole.integers),
        )

    def _unpack(self, x: Array, y: Array | None) -> None:
        values, multipliers = np.zeros(self._size), np.zeros(self._n_rows)
        values[self._columns] = x[: self._columns.size]
        multipliers[self._rows] = 0 if y is None else y[: self._rows.size]
        self._canonical.unpack(values, multipliers)

    def present_values(self) -> Array:
        return values_of(self._parts)

    def read(self, x: Array) -> tuple[Array, float]:
        """The true outputs of the decision in x, and its violation."""
        if self._last is None or not np.array_equal(self._last[0], x[: self._columns.size]):
            self._unpack(x, None)
            found = self.present_values(), stated_violation(self._constraints, self._variables)
            self._last = x[: self._columns.size].copy(), found
        return self._last[1]

    def decisions(self, x: Array, y: Array | None) -> dict[int, Array]:
        self._unpack(x, y)
        return decisions_in(self._variables)
