"""How far the present values of cvxpy variables breach constraints, as the user wrote them."""

from collections.abc import Iterable

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from scipy import sparse

from wdro_fw.data.arrays import Array

NUDGE = 1e-7
ELEMENTWISE = cp.constraints.Inequality, cp.constraints.Equality, cp.Zero, cp.NonNeg


def dense(value: object) -> Array:
    return np.asarray(
        value.toarray() if isinstance(value, sparse.sparray | sparse.spmatrix) else value, float
    )


def _terms(expression: cp.Expression) -> Array:
    """The size of the terms of each entry: what a relative change of all inputs is magnified by."""
    if not expression.args or expression.is_constant():
        return abs(expression.value)
    inner = [_terms(argument) for argument in expression.args]
    if isinstance(expression, AffAtom):
        return abs(expression.numeric(inner))
    value, pairs = expression.value, zip(expression.args, inner, strict=True)
    moved = expression.numeric(
        [a.value if a.is_constant() else a.value + NUDGE * t for a, t in pairs]
    )
    change = np.abs(np.reshape(moved, np.shape(value)) - value) / NUDGE
    return np.abs(value) + np.nan_to_num(change, posinf=0)


def _breach(constraint: cp.Constraint) -> Array:
    terms = [dense(_terms(argument)) for argument in constraint.args]
    # cvxpy would solve a program for the distance to these two cones.
    if isinstance(constraint, cp.ExpCone):
        x, y, z = (dense(argument.value) for argument in constraint.args)
        needed = np.where(y > 0, y * np.exp(x / y), np.where(x > 0, np.inf, 0))
        return np.maximum(needed - z, -y) / np.maximum(terms[2] + needed, 1e-300)
    if isinstance(constraint, cp.PowCone3D):
        x, y, z = (dense(argument.value) for argument in constraint.args)
        power = constraint.alpha.value
        allowed = x.clip(0) ** power * y.clip(0) ** (1 - power)
        return (np.abs(z) - allowed) / np.maximum(terms[2] + allowed, 1e-300)
    size = sum(terms) if isinstance(constraint, ELEMENTWISE) else max(map(np.max, terms))
    return np.abs(dense(constraint.residual)) / np.maximum(size, 1e-300)


def violation(constraints: Iterable[cp.Constraint]) -> float:
    """The largest breach of any entry, relative to its own terms. NaN if one is undefined."""
    return float(
        np.max([0, *(np.max(_breach(constraint), initial=0) for constraint in constraints)])
    )


def stated_violation(constraints: Iterable[cp.Constraint], variables: list[cp.Variable]) -> float:
    """Of a decision's constraints. Its variables' other attributes hold by construction."""
    definite = [v for v in variables if v.attributes["PSD"] or v.attributes["NSD"]]
    return violation([*constraints, *(c for variable in definite for c in variable.domain)])
