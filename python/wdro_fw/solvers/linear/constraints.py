"""Linear constraints on a model's coefficients, as the compiled solver takes them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from wdro_fw._native import core
from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Cone, Program
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.exceptions import InfeasibleError, Refusal
from wdro_fw.threads import on_own_thread

# The search for a feasible point factorises a matrix with a row for each binding constraint that
# couples coefficients.
MOST_COUPLED = 3000
# A coefficient this close to a bound, relative to its terms, differs from it by rounding.
ROUNDING = 4e-12
# HiGHS drops entries that are a billionth of their row's largest.
MOST_SPAN_FOR_HIGHS = 1e8
INFEASIBLE = "The constraints are infeasible."


@dataclass(frozen=True)
class LinearConstraints:
    """The variables of `program` are the coefficients, one class after another.

    Its equations come first.
    """

    program: Program
    n_features: int

    @classmethod
    def of(cls, task: Task) -> "LinearConstraints | None":
        """None if the task has no constraints. Raises `Refusal` unless they are linear."""
        if not task.constraints:
            return None
        import cvxpy as cp

        from wdro_fw.cones.canonical import Marked
        from wdro_fw.reformulate.expressions.admission import check_constraints

        width, by_class = task.data.n_features, task.target.scores_each_class
        markers = cp.Variable(width * (int(task.data.subsample.y.max()) + 1 if by_class else 1))
        coef = cp.reshape(markers, (-1, width), order="C") if by_class else markers
        made = [make(coef) for make in task.constraints]
        flat = [c for item in made for c in (item if isinstance(item, list | tuple) else [item])]
        if not flat:
            return None
        program, columns = Marked(markers, check_constraints(flat)).program_and_columns()
        if program.size > markers.size or program.integers.size or not program.cones.are_linear:
            raise Refusal("it takes only constraints that are linear in the coefficients")
        if program.size > MOST_COUPLED and np.sum(program.rows.counts() > 1) > MOST_COUPLED:
            raise Refusal(f"over {MOST_COUPLED} constraints couple as many coefficients")
        rows = replace(program.rows, cols=np.argsort(columns)[program.rows.cols])
        return cls(replace(program, rows=rows), width)

    def recession_cone(self) -> "LinearConstraints":
        """The directions in which feasible coefficients can go on for ever."""
        rows = replace(self.program.rows, constant=np.zeros(len(self.program.rows)))
        return replace(self, program=replace(self.program, rows=rows))

    def spans(self, spread: Array) -> Array:
        """For each row, the ratio of its largest entry to its least, in standardised units."""
        rows = self.program.rows
        sizes = np.abs(rows.values) / spread[rows.cols % self.n_features]
        largest, least = np.zeros(len(rows)), np.full(len(rows), np.inf)
        np.maximum.at(largest, rows.rows, sizes)
        np.minimum.at(least, rows.rows, sizes)
        return largest / least

    def compiled(self, features: IndexArray) -> Any:
        """For unknowns that add up to the coefficients of `features`. The others are zero."""
        matrix, constant, is_equation = self._on_unknowns(features)
        starts, columns = matrix.indptr.tolist(), matrix.indices.tolist()
        return core.Polyhedron(starts, columns, matrix.data, constant, int(is_equation.sum()))

    def give_up(self, features: IndexArray) -> NoReturn:
        """The compiled search found no feasible point. A second method must agree that none is."""
        matrix, constant, is_equation = self._on_unknowns(features)
        sizes = np.abs(matrix.data)
        largest = np.maximum.reduceat(sizes, matrix.indptr[:-1])
        if (largest / np.minimum.reduceat(sizes, matrix.indptr[:-1])).max() < MOST_SPAN_FOR_HIGHS:
            matrix, constant = sparse.diags_array(1 / largest) @ matrix, constant / largest
            constant /= np.where(is_equation, np.abs(constant), -constant).max() or 1
            solve = partial(
                linprog,
                np.zeros(matrix.shape[1]),
                -matrix[~is_equation],
                constant[~is_equation],
                -matrix[is_equation],
                constant[is_equation],
                bounds=(None, None),
            )
            found = on_own_thread(solve)
            if found.status == 2:
                raise InfeasibleError(INFEASIBLE)
        raise Refusal("it found no coefficients that meet the constraints")

    def at_bounds(self, coef: Array, terms: Array) -> Array:
        """Undoes the rounding of the change of units, and of sums whose terms have these sizes."""
        lower, upper = (bound.reshape(coef.shape) for bound in self.program.bounds[:2])
        for bound in (0.0, lower, upper):
            coef = np.where(np.abs(coef - bound) <= ROUNDING * terms, bound, coef)
        return np.asarray(coef.clip(lower, upper))

    def violation(self, coef: Array) -> float:
        return abs(self.program.linear_violation(coef.ravel()))

    def _on_unknowns(self, features: IndexArray) -> tuple[Any, Array, Any]:
        """The rows that have an entry, their constants, and which of them are equations."""
        firsts = np.arange(0, self.program.size, self.n_features)
        sources = np.add.outer(firsts, features).ravel()
        rows = self.program.rows.after(
            Affine.of_variables(np.arange(sources.size)).summed(sources, self.program.size)
        )
        is_equation, is_kept = self.program.cones.row_kinds == Cone.ZERO, rows.counts() > 0
        if np.where(is_equation, rows.constant != 0, rows.constant < 0)[~is_kept].any():
            raise InfeasibleError(INFEASIBLE)
        matrix = rows.matrix(sources.size).tocsr()[is_kept]
        return matrix, rows.constant[is_kept], is_equation[is_kept]
