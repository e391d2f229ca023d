"""How far the present values of cvxpy variables breach constraints, as the user wrote them."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.suppfunc import SuppFuncAtom
from scipy import sparse

from wdro_fw.data.arrays import Array

NUDGE = 1e-7
ELEMENTWISE = cp.constraints.Inequality, cp.constraints.Equality, cp.Zero, cp.NonNeg


def dense(value: object) -> Array:
    return np.asarray(
        value.toarray() if isinstance(value, sparse.sparray | sparse.spmatrix) else value, float
    )


def value_of(expression: Any) -> Any:
    """As in cvxpy, but in each atom's shape. That of upper_tri lacks an axis, and broadcasts."""
    if (
        not isinstance(expression, Atom)
        or isinstance(expression, SuppFuncAtom)
        or not expression.size
    ):
        value = expression.value
        return np.full(expression.shape, np.nan) if value is None else value
    return _applied(expression, [value_of(argument) for argument in expression.args])


def _applied(atom: Any, arguments: list[Any]) -> Any:
    value = atom.numeric(arguments)
    return value if sparse.issparse(value) else np.reshape(value, atom.shape)


def _terms(expression: cp.Expression) -> Array:
    """The size of the terms of each entry: what a relative change of all inputs is magnified by."""
    if not expression.args or expression.is_constant() or isinstance(expression, SuppFuncAtom):
        return abs(value_of(expression))
    inner = [_terms(argument) for argument in expression.args]
    if isinstance(expression, AffAtom):
        return abs(_applied(expression, inner))
    value, pairs = value_of(expression), zip(expression.args, inner, strict=True)
    moved = [value_of(a) if a.is_constant() else value_of(a) + NUDGE * t for a, t in pairs]
    change = np.abs(_applied(expression, moved) - value) / NUDGE
    return np.abs(value) + np.nan_to_num(change, posinf=0)


def _breach(constraint: cp.Constraint) -> Array:
    terms = [dense(_terms(argument)) for argument in constraint.args]
    # cvxpy would solve a program for the distance to these two cones.
    if isinstance(constraint, cp.ExpCone):
        x, y, z = (dense(value_of(argument)) for argument in constraint.args)
        needed = np.where(y > 0, y * np.exp(x / y), np.where(x > 0, np.inf, 0))
        return np.maximum(needed - z, -y) / np.maximum(terms[2] + needed, 1e-300)
    if isinstance(constraint, cp.PowCone3D):
        x, y, z = (dense(value_of(argument)) for argument in constraint.args)
        power = constraint.alpha.value
        allowed = x.clip(0) ** power * y.clip(0) ** (1 - power)
        return (np.abs(z) - allowed) / np.maximum(terms[2] + allowed, 1e-300)
    if not isinstance(constraint, ELEMENTWISE):
        return np.abs(dense(constraint.residual)) / max(*map(np.max, terms), 1e-300)
    excess = value_of(constraint.expr) * (-1 if isinstance(constraint, cp.NonNeg) else 1)
    is_equation = isinstance(constraint, cp.constraints.Equality | cp.Zero)
    breach = dense(abs(excess)) if is_equation else np.maximum(dense(excess), 0)
    return breach / np.maximum(sum(terms), 1e-300)


def violation(constraints: Iterable[cp.Constraint]) -> float:
    """The largest breach of any entry, relative to its own terms. NaN if one is undefined."""
    return float(
        np.max([0, *(np.max(_breach(constraint), initial=0) for constraint in constraints)])
    )


def stated_violation(constraints: Iterable[cp.Constraint], variables: list[cp.Variable]) -> float:
    """Of a decision's constraints. Its variables' other attributes hold by construction."""
    definite = [v for v in variables if v.attributes["PSD"] or v.attributes["NSD"]]
    return violation([*constraints, *(c for variable in definite for c in variable.domain)])
