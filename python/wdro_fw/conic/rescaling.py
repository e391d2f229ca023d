"""Measures the user's variables in units near their effect on the loss.

A conic solver's tolerances are absolute. Given an order quantity near 1e10, it would take the
quantity's effect for rounding error and call any value optimal.
"""

from bisect import bisect_left
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.contracts.decision import DecisionTask

MOST_SEPARATE_VARIABLES = 20
SCALES = [10.0**power for power in range(-30, 31, 3)]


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

        if not np.isfinite(base).all() or (matters(1e3) and not matters(1e-3)):
            return 1.0
        return [*SCALES, 1.0][bisect_left(SCALES, True, key=matters)]

    plain = {"nonneg", "nonpos", "bounds"}
    free = [v for v in task.variables if {k for k, on in v.attributes.items() if on} <= plain]
    groups = [[v] for v in free] if len(free) <= MOST_SEPARATE_VARIABLES else [free]
    scales = [(group, scale_of(group)) for group in groups]
    return {v.id: scale for group, scale in scales for v in group if scale != 1}


class Rescaled:
    """The same problem, with each of the scaled variables replaced by its scale times a new one."""

    def __init__(self, objective: Any, constraints: list[Any], scales: dict[int, float]) -> None:
        self._scales, self._originals = scales, constraints
        self._made: dict[int, tuple[Any, Any]] = {}
        self._replaced: list[tuple[Any, Any]] = []
        if scales:
            objective, constraints = self._copy(objective), [self._copy(c) for c in constraints]
            constraints += [self._copy(c) for v, _ in self._replaced for c in v.domain]
        self.problem = cp.Problem(cp.Minimize(objective), constraints)

    def _copy(self, node: Any) -> Any:
        if id(node) not in self._made:
            copy = node
            if isinstance(node, cp.Variable) and node.id in self._scales:
                signs = (
                    {"nonneg": node.is_nonneg()}
                    if node.is_nonneg()
                    else {"nonpos": node.is_nonpos()}
                )
                copy = self._scales[node.id] * cp.Variable(node.shape, **signs)
                self._replaced.append((node, copy))
            elif node.args:
                copy = node.copy([self._copy(argument) for argument in node.args])
            self._made[id(node)] = node, copy  # holding the node keeps its id from being reused
        return self._made[id(node)][1]

    def pass_back(self) -> None:
        """Give the original variables and constraints their values."""
        for variable, replacement in self._replaced:
            variable.save_value(replacement.value)
        for original, copy in zip(self._originals, self.problem.constraints, strict=False):
            for own, solved in zip(original.dual_variables, copy.dual_variables, strict=True):
                own.save_value(solved.value)
