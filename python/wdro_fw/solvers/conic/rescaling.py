"""Restates a cvxpy problem so that its variables, atoms and constraints are near one.

A conic solver's tolerances are absolute. Given an order quantity near 1e10, it would take the
quantity's effect for rounding error and call any value optimal.
"""

from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.solvers.conic.scales import evaluate, uneven

# cvxpy gives each atom a variable of its own, as large as the atom's value.
_X = cp.Variable(2)
HOMOGENEOUS = (
    *(cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.cummax, cp.sum_largest),
    *(cp.norm1, cp.norm_inf, cp.Pnorm, type(cp.geo_mean(_X))),
)
POWER, HUBER = type(cp.square(_X)), type(cp.huber(_X))
ROWS = (cp.constraints.Equality, cp.constraints.Inequality)
CONES = (cp.SOC, cp.PSD, cp.ExpCone, cp.NonNeg, cp.Zero)
MOST_VIOLATION = 1e-5
# HiGHS misses the optimum of whole numbers past 1e9. From this scale on, rounding is within tol.
ROUNDED = 1e7


class Rescaled:
    """The same problem, with each variable in `scales` replaced by its scale times a new one.

    `given` are the user's constraints. With `scales=None` the problem is left as it is.
    """

    def __init__(
        self, objective: Any, own: list[Any], given: list[Any], scales: dict[int, Any] | None
    ) -> None:
        self.scales, self._originals = scales or {}, own + given
        self._made: dict[int, tuple[Any, Any]] = {}
        self._replaced: list[tuple[Any, Any]] = []
        constraints, self._sizes = self._originals, [1.0] * len(self._originals)
        #: The factor on the objective, which keeps the cost of one whole unit above the tolerance.
        self.boost = 1.0
        if scales is not None:
            objective, constraints = self._copy(objective), [self._copy(c) for c in constraints]
            constraints += [self._copy(c) for v, _ in self._replaced for c in v.domain]
            for k in range(len(own), len(constraints)):
                constraints[k], size = _normalised(constraints[k])
                self._sizes[k : k + 1] = [size]
            for variable, copy in self._replaced:
                scale = np.ravel(np.broadcast_to(self.scales[variable.id], variable.shape))
                if variable.attributes["integer"] and (exact := scale < ROUNDED).any():
                    constraints.append(cp.vec(variable - copy, order="C")[exact] == 0)
                    self.boost = max(self.boost, scale[exact].max())
        self.given = constraints[len(own) :]
        self.problem = cp.Problem(cp.Minimize(self.boost * objective), constraints)

    def _copy(self, node: Any) -> Any:
        if id(node) not in self._made:
            copy = node
            if isinstance(node, cp.Variable) and np.any(self.scales.get(node.id, 1) != 1):
                sign = "nonneg" if node.is_nonneg() else "nonpos"
                scaled = cp.Variable(node.shape, **{sign: node.is_nonneg() or node.is_nonpos()})
                copy = cp.multiply(self.scales[node.id], scaled)
                self._replaced.append((node, copy))
            elif node.args:
                copy = _atom_near_one(node, [self._copy(argument) for argument in node.args])
            self._made[id(node)] = node, copy  # holding the node keeps its id from being reused
        return self._made[id(node)][1]

    def pass_back(self) -> None:
        """Give the original variables and constraints their values."""
        for variable, replacement in self._replaced:
            value = replacement.value
            variable.save_value(np.round(value) if variable.attributes["integer"] else value)
        copies = zip(self._originals, self.problem.constraints, self._sizes, strict=False)
        for original, copy, size in copies:
            for own, solved in zip(original.dual_variables, copy.dual_variables, strict=True):
                own.save_value(None if solved.value is None else solved.value / size)

    def meets_constraints(self) -> bool:
        """Whether the user's rows hold, also once whole numbers are rounded."""
        for row in self.given:
            if isinstance(row, ROWS):
                size = _size(row.expr, keep_whole=True) + np.abs(row.args[0].value)
                if (row.violation() > MOST_VIOLATION * np.maximum(size, 1)).any():
                    return False
        return True


def _is_whole(variable: Any) -> bool:
    return bool(variable.attributes["boolean"] or variable.attributes["integer"])


def _size(expression: Any, keep_whole: bool = False) -> Array:
    """How large each entry is for variables near one."""
    varied = [v for v in expression.variables() if not (keep_whole and _is_whole(v))]
    trials = [{v.id: uneven(v, 3 * k + seed) for k, v in enumerate(varied)} for seed in range(3)]
    values = [evaluate(varied, lambda: expression.value, trial) for trial in trials]
    return np.asarray(np.nan_to_num(np.abs(values), posinf=0).max(axis=0))


def _unless_near_one(size: Any) -> Array:
    return np.where((size == 0) | ((size > 0.01) & (size < 100)), 1.0, size)


def _common_size(parts: list[Any]) -> float:
    return float(_unless_near_one(max(_size(part).max() for part in parts)))


def _atom_near_one(atom: Any, arguments: list[Any]) -> Any:
    """A copy with these arguments. If it is homogeneous, their size is taken outside."""
    # Each entry gives some arguments, and the atom's degree in them.
    degrees: list[tuple[Any, float]] = []
    if isinstance(atom, HOMOGENEOUS):
        degrees = [(range(len(arguments)), 1)]
    elif isinstance(atom, POWER):
        degrees = [([0], float(atom.p.value))]
    elif isinstance(atom, cp.quad_over_lin):
        degrees = [([0], 2), ([1], -1)]
    elif isinstance(atom, cp.QuadForm):
        degrees = [([0], 2)]
    elif isinstance(atom, cp.dotsort):
        degrees = [([0], 1)]
    elif isinstance(atom, HUBER) and (size := _common_size(arguments)) != 1:
        return size**2 * cp.huber(arguments[0] / size, atom.M / size)
    elif type(atom) is cp.log and (size := _common_size(arguments)) != 1:
        return np.log(size) + cp.log(arguments[0] / size)
    factor = 1.0
    for positions, degree in degrees:
        if (
            not atom.is_constant()
            and (size := _common_size([arguments[k] for k in positions])) != 1
        ):
            arguments = [a / size if k in positions else a for k, a in enumerate(arguments)]
            factor *= size**degree
    if all(new is old for new, old in zip(arguments, atom.args, strict=True)):
        return atom
    return atom.copy(arguments) if factor == 1 else factor * atom.copy(arguments)


def _normalised(constraint: Any) -> tuple[Any, Any]:
    """The constraint divided by its size, and that size."""
    if isinstance(constraint, CONES) and (common := _common_size(constraint.args)) != 1:
        return constraint.copy([side / common for side in constraint.args]), common
    # A big-M row, divided by M, would lose its other terms to the solver's tolerance.
    if isinstance(constraint, ROWS) and not any(map(_is_whole, constraint.variables())):
        size = _unless_near_one(_size(constraint.expr))
        if (size != 1).any():
            return type(constraint)(cp.multiply(constraint.expr, 1 / size), cp.Constant(0)), size
    return constraint, 1.0
