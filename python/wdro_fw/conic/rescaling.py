"""Measures the user's variables in units near their effect on the loss.

A conic solver's tolerances are absolute. Given an order quantity near 1e10, it would take the
quantity's effect for rounding error and call any value optimal.
"""

from bisect import bisect_left
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw._checks import Array
from wdro_fw.contracts.decision import DecisionTask

MOST_SEPARATE_VARIABLES = 20
SCALES = [10.0**power for power in range(-30, 31)]
# cvxpy gives each of these atoms a variable of its own, as large as the atom's value.
HOMOGENEOUS = (cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.norm1, cp.norm_inf, cp.Pnorm)
POWER = type(cp.square(0))


def variable_scales(task: DecisionTask, loss_unit: float) -> dict[int, float]:
    """By id, for the variables that are far too large or too small."""
    probe = task.samples[:: len(task.samples) // 50 + 1]
    zeros = {variable.id: np.zeros(variable.shape) for variable in task.variables}

    def losses(group: list[Any], value: float) -> Any:
        values = zeros | {v.id: np.full(v.shape, value / v.size) for v in group}
        with task.deciding(values), np.errstate(all="ignore"):
            return task.loss.value(probe)

    base = losses([], 0)

    def scale_of(group: list[Any]) -> float:
        def matters(scale: float) -> bool:
            change = np.abs([losses(group, sign * scale) - base for sign in (1, -1)])
            return not change.max() < loss_unit / 30

        if not np.isfinite(base).all() or (matters(10) and not matters(1e-3)):
            return 1.0
        return [*SCALES, 1.0][bisect_left(SCALES, True, key=matters)]

    plain = {"nonneg", "nonpos", "bounds", "integer"}
    free = [v for v in task.variables if {k for k, on in v.attributes.items() if on} <= plain]
    groups = [[v] for v in free] if len(free) <= MOST_SEPARATE_VARIABLES else [free]
    scales = [(group, scale_of(group)) for group in groups]
    return {v.id: scale for group, scale in scales for v in group if scale != 1}


class Rescaled:
    """The same problem, with each of the scaled variables replaced by its scale times a new one.

    Atoms, and the user's `given` constraints, are then brought to a size near one too. With
    `scales=None` the problem is left as it is.
    """

    def __init__(
        self, objective: Any, own: list[Any], given: list[Any], scales: dict[int, float] | None
    ) -> None:
        self._scales, self._originals = scales or {}, own + given
        self._made: dict[int, tuple[Any, Any]] = {}
        self._replaced: list[tuple[Any, Any]] = []
        constraints, self._sizes = self._originals, [1.0] * len(self._originals)
        if scales is not None:
            objective, constraints = self._copy(objective), [self._copy(c) for c in constraints]
            constraints += [self._copy(c) for v, _ in self._replaced for c in v.domain]
            for k in range(len(own), len(constraints)):
                constraints[k], size = _normalised(constraints[k])
                self._sizes[k : k + 1] = [size]
            constraints += [v == copy for v, copy in self._replaced if v.attributes["integer"]]
        self.problem = cp.Problem(cp.Minimize(objective), constraints)

    def _copy(self, node: Any) -> Any:
        if id(node) not in self._made:
            copy = node
            if isinstance(node, cp.Variable) and node.id in self._scales:
                sign = "nonneg" if node.is_nonneg() else "nonpos"
                scaled = cp.Variable(node.shape, **{sign: node.is_nonneg() or node.is_nonpos()})
                copy = self._scales[node.id] * scaled
                self._replaced.append((node, copy))
            elif node.args:
                copy = _atom_near_one(node, [self._copy(argument) for argument in node.args])
            self._made[id(node)] = node, copy  # holding the node keeps its id from being reused
        return self._made[id(node)][1]

    def pass_back(self) -> None:
        """Give the original variables and constraints their values."""
        for variable, replacement in self._replaced:
            if not variable.attributes["integer"]:
                variable.save_value(replacement.value)
        copies = zip(self._originals, self.problem.constraints, self._sizes, strict=False)
        for original, copy, size in copies:
            for own, solved in zip(original.dual_variables, copy.dual_variables, strict=True):
                own.save_value(None if solved.value is None else solved.value / size)


def _size(expression: Any) -> Array:
    """How large each entry is for variables near one."""
    rng, values = np.random.default_rng(0), []
    before = [(leaf, leaf.value) for leaf in expression.variables()]
    for _ in range(3):
        for leaf, _ in before:
            leaf.save_value(rng.uniform(0.5, 2, leaf.shape) * (-1 if leaf.is_nonpos() else 1))
        with np.errstate(all="ignore"):
            values.append(np.nan if (value := expression.value) is None else value)
    for leaf, value in before:
        leaf.save_value(value)
    return np.nan_to_num(np.abs(values).max(axis=0), posinf=0)


def _unless_near_one(size: Any) -> Array:
    return np.where((size == 0) | ((size > 0.01) & (size < 100)), 1.0, size)


def _atom_near_one(atom: Any, arguments: list[Any]) -> Any:
    degree = 1.0 if isinstance(atom, HOMOGENEOUS) else 0
    if isinstance(atom, POWER):
        degree = float(atom.p.value)
    if degree and not atom.is_constant():
        size = float(_unless_near_one(max(_size(argument).max() for argument in arguments)))
        if size != 1:
            return size**degree * atom.copy([argument / size for argument in arguments])
    is_same = all(new is old for new, old in zip(arguments, atom.args, strict=True))
    return atom if is_same else atom.copy(arguments)


def _normalised(constraint: Any) -> tuple[Any, Any]:
    """An equation or inequality with each row divided by its size, and that size."""
    # A big-M row, divided by M, would lose its other terms to the solver's tolerance.
    is_switched = any(
        v.attributes["boolean"] or v.attributes["integer"] for v in constraint.variables()
    )
    if (
        isinstance(constraint, cp.constraints.Equality | cp.constraints.Inequality)
        and not is_switched
    ):
        size = _unless_near_one(_size(constraint.expr))
        if (size != 1).any():
            return type(constraint)(cp.multiply(constraint.expr, 1 / size), cp.Constant(0)), size
    return constraint, 1.0
