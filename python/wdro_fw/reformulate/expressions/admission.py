"""Checks the user's cvxpy expressions before any program is built on them."""

from collections.abc import Iterable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.transforms.partial_optimize import PartialProblem
from scipy import sparse

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.losses.expressions import Node, bottom_up, inner_parts, quoted


def check_constraints(constraints: Sequence[object]) -> list[cp.Constraint]:
    for constraint in constraints:
        if not isinstance(constraint, cp.Constraint) or not constraint.is_dcp():
            raise ValueError(
                f"constraints must be convex cvxpy constraints, by the DCP rules; got {constraint}."
            )
    check_expressions(constraints)
    return list(constraints)


def check_expressions(expressions: Iterable[cp.Expression | cp.Constraint]) -> None:
    """The judge evaluates each expression at a point, which these do not allow."""
    for expression in expressions:
        for node in bottom_up([expression], inner_parts):
            _check(node, expression)


def _check(node: Any, expression: Any) -> None:
    if isinstance(node, PartialProblem):
        raise ValueError(
            "partial_optimize is not supported. Make its variables and constraints part of the "
            "problem instead."
        )
    if type(node).__name__.lower().startswith("perspective"):
        raise ValueError(
            "cp.perspective is not supported. Use an atom that is one, such as quad_over_lin "
            "or rel_entr."
        )
    if isinstance(node, cp.Variable) and node.is_complex():
        raise ValueError(
            f"{node} is complex, which is not supported. Use one variable for its real part "
            "and one for its imaginary part."
        )
    if isinstance(node, cp.Parameter) and not isinstance(node, Node) and node.value is None:
        raise ValueError(f"The parameter {node} has no value.")
    is_number = isinstance(node, cp.Constant | cp.Parameter) and not isinstance(node, Node)
    if is_number and _has_nan(node.value):
        raise ValueError(
            "A constant or a parameter of the loss or of a constraint contains NaN, as from an "
            f"empty cell: {quoted(expression)}. Replace it by a number."
        )


def _has_nan(value: Any) -> bool:
    return bool(np.isnan(value.data if sparse.issparse(value) else value).any())


def reserve_ids(task: DecisionTask) -> None:
    """cvxpy tells objects apart by a counter, which starts again in each process.

    After a task has travelled to another, new variables there would be taken for its own.
    """
    duals = [dual for constraint in task.constraints for dual in constraint.dual_variables]
    parts = [*task.loss.expressions(task.samples), *task.constraints]
    leaves = [leaf for part in parts for leaf in (*part.variables(), *part.parameters())]
    leaves += task.loss.identified()
    counter = cp.lin_ops.lin_utils.ID_COUNTER
    if (
        last := max([0, *(item.id for item in (*leaves, *duals, *task.constraints))])
    ) >= counter.count:
        counter.count = last + 1
