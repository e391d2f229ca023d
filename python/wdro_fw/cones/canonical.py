"""Has cvxpy turn its expressions into a `Program`, through its interface for custom solvers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone, Cones, Program
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.exceptions import InfeasibleError


class _Receiver(CLARABEL):
    """Takes the data in Clarabel's layout, with integers and a linear objective."""

    MIP_CAPABLE = True
    SUPPORTED_CONSTRAINTS = MI_SUPPORTED_CONSTRAINTS = tuple(
        cone for cone in CLARABEL.SUPPORTED_CONSTRAINTS if cone is not cp.PowConeND
    )
    invert = ConicSolver.invert

    def name(self) -> str:
        return "WDRO_FW"

    def supports_quad_obj(self) -> bool:
        return False


_RECEIVER = _Receiver()
# The entries of the largest expression that cvxpy's default backend is trusted with.
LARGEST_FOR_DEFAULT = 2000


def canon_backend(problem: cp.Problem) -> str | None:
    """cvxpy's default is the quickest, but can take memory in the square of a size, and crash."""
    pending, seen = [problem.objective.expr, *problem.constraints], set()
    while pending:
        if isinstance(item := pending.pop(), cp.Expression) and item.size > LARGEST_FOR_DEFAULT:
            return str(cp.COO_CANON_BACKEND)
        if id(item) not in seen:
            seen.add(id(item))
            pending += item.args
    return None


class Canonical:
    """A cvxpy problem as plain numbers. cvxpy compiles it once for all values of its parameters."""

    def __init__(self, objective: cp.Expression, constraints: Sequence[cp.Constraint]) -> None:
        objective = objective if objective.variables() else objective + 0 * cp.Variable()
        self.problem = cp.Problem(cp.Minimize(objective), list(constraints))
        self._backend = canon_backend(self.problem)

    def program(self) -> Program:
        """For the present values of the parameters."""
        is_fixed = not self.problem.parameters() or not self.problem.is_dpp()
        data, self._chain, self._inverse = self.problem.get_problem_data(
            _RECEIVER, ignore_dpp=is_fixed, canon_backend=self._backend
        )
        dims, variable = data["dims"], data["param_prob"].x
        self._equations = dims.zero
        runs = [
            (Cone.ZERO, np.ones(dims.zero)),
            (Cone.NONNEGATIVE, np.ones(dims.nonneg)),
            (Cone.SECOND_ORDER, dims.soc),
            (Cone.SEMIDEFINITE, [order * (order + 1) // 2 for order in dims.psd]),
            (Cone.EXPONENTIAL, [3] * dims.exp),
            (Cone.POWER, [3] * len(dims.p3d)),
        ]
        kinds = np.repeat([int(kind) for kind, _ in runs], [len(sizes) for _, sizes in runs])
        powers = np.append(np.full(kinds.size - len(dims.p3d), 0.5), dims.p3d)
        cones = Cones(kinds, np.concatenate([sizes for _, sizes in runs]).astype(np.intp), powers)
        rows = _without_trivial_rows(
            Affine.of_matrix(-data["A"], np.array(data["b"], float)), cones
        )
        if not all(np.isfinite(part).all() for part in (rows.values, rows.constant, data["c"])):
            raise ValueError("The loss or the constraints hold NaN, or an infinite coefficient.")
        self._mixing, cones = _turned(rows, cones)
        rows = rows if cones.are_linear else self._mixing.after(rows).tidied()

        booleans, others = (
            np.array(i, np.intp).ravel() for i in (variable.boolean_idx, variable.integer_idx)
        )
        offset = float(np.sum(self._inverse[-1]["offset"]))
        builder = Builder(
            Program(np.array(data["c"], float), offset, rows, cones, np.union1d(booleans, others))
        )
        if booleans.size == 0:
            return builder.base
        builder.require(Affine.of_variables(booleans))
        builder.require(Affine.of_variables(booleans, -1) + 1.0)
        return builder.program()

    def unpack(self, x: Array, y: Array | None = None) -> None:
        """Give the variables these values, and the constraints these multipliers."""
        count = len(self._mixing)
        y = np.zeros(count) if y is None else self._mixing.transposed(y, count)
        duals = {"eq_dual": y[: self._equations], "ineq_dual": y[self._equations :]}
        answer = {"status": cp.OPTIMAL, "value": 0.0, "primal": x} | duals
        self.problem.unpack_results(answer, self._chain, self._inverse)


def _without_trivial_rows(rows: Affine, cones: Cones) -> Affine:
    """An inequality that always holds becomes 1 >= 0, which leaves an interior."""
    is_inequality = cones.row_kinds == Cone.NONNEGATIVE
    if (is_inequality & (rows.constant == -np.inf)).any():
        raise InfeasibleError("The constraints are infeasible: one has an infinite bound.")
    holds = is_inequality & np.where(rows.counts() > 0, rows.constant == np.inf, rows.constant >= 0)
    kept = ~holds[rows.rows]
    return Affine(
        rows.rows[kept], rows.cols[kept], rows.values[kept], np.where(holds, 1, rows.constant)
    )


def _turned(rows: Affine, cones: Cones) -> tuple[Affine, Cones]:
    """Recovers the products a b >= |z|^2 that cvxpy writes as the cone (a + b, a - b, 2 z).

    In that form a square of 1e8 loses the 1 beside it, and no scaling of rows can bring it back.
    """
    every = np.arange(len(rows))
    if cones.are_linear:
        return Affine.of_variables(every), cones
    chosen = np.flatnonzero((cones.kinds == Cone.SECOND_ORDER) & (cones.sizes > 2))
    one, two = rows[cones.starts[chosen]], rows[cones.starts[chosen] + 1]
    apart = one.counts() + two.counts()
    total, difference = (one + two).tidied(), (one - two).tidied()
    shared = (
        apart
        - (replace(one, values=np.abs(one.values)) + replace(two, values=np.abs(two.values)))
        .tidied()
        .counts()
    )
    is_product = (shared > 0) & (total.counts() + difference.counts() < 2 * (apart - shared))
    chosen, first = chosen[is_product], cones.starts[chosen[is_product]]
    # The constant factor, if there is one, comes second.
    sign = np.where(total.counts()[is_product] == 0, -1.0, 1.0)
    diagonal = np.ones(len(rows))
    diagonal[first + 1] = -sign
    across = Affine(
        np.append(first, first + 1),
        np.append(first + 1, first),
        np.append(sign, np.ones(first.size)),
        np.zeros(len(rows)),
    )
    kinds = cones.kinds.copy()
    kinds[chosen] = Cone.POWER
    return Affine.of_variables(every, diagonal) + across, replace(cones, kinds=kinds)


class Marked(Canonical):
    """Constraints with no objective, among whose columns those of the markers can be found."""

    def __init__(self, markers: cp.Variable, constraints: Sequence[cp.Constraint]) -> None:
        super().__init__(np.arange(1.0, markers.size + 1) @ markers, constraints)
        self._count = markers.size

    def program_and_columns(self) -> tuple[Program, IndexArray]:
        program = self.program()
        columns = np.argsort(program.cost)[program.size - self._count :]
        return replace(program, cost=np.zeros(program.size)), columns


def template(size: int, constraints: Callable[[cp.Variable], list[cp.Constraint]]) -> Program:
    """Constraints on a vector of this size, which becomes the program's first variables."""
    markers = cp.Variable(size)
    program, columns = Marked(markers, constraints(markers)).program_and_columns()
    order = np.append(columns, np.setdiff1d(np.arange(program.size), columns))
    return replace(program, rows=program.rows.after(Affine.of_variables(np.argsort(order))))
