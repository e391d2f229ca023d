"""The rows that hold dual norms below given bounds."""

import math
from collections.abc import Callable

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone, Cones, Program
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.norms.lp import Lp


def _epigraph(norm: Norm, size: int) -> Program:
    """Its variables are a vector, a bound on that vector's dual norm, and any that this needs."""
    builder = Builder()
    vector, bound = builder.variables(size), builder.variables(1)
    if size == 1:
        vector, norm = vector * norm.dual(np.ones(1)), Lp(1)
    if norm == Lp(2):
        builder.require(
            Affine.stacked([bound, vector]), Cones.alike(Cone.SECOND_ORDER, 1, size + 1)
        )
    elif norm in (Lp(1), Lp(math.inf)):
        sizes = bound[np.zeros(size, np.intp)] if norm == Lp(1) else builder.variables(size)
        builder.require(Affine.stacked([sizes - vector, sizes + vector]))
        if norm != Lp(1):
            builder.require(bound - sizes.total())
    else:
        from wdro_fw.cones.canonical import template

        return template(size + 1, lambda given: [norm.dual_to_cvxpy(given[:-1]) <= given[-1]])
    return builder.program()


def require_dual_norms(
    builder: Builder, norm: Norm, vectors: Affine, bounds: Affine
) -> Callable[[Array], Array]:
    """`vectors` holds one vector after another, one for each bound.

    The result maps the program's multipliers to the objective's derivative in each vector.
    """
    count, size = len(bounds), len(vectors) // len(bounds)
    varies = vectors.counts().reshape(count, size).any(axis=1)
    fixed, chosen = np.flatnonzero(~varies), np.flatnonzero(varies)
    numbers = vectors.constant.reshape(count, size)[fixed]
    on_numbers = builder.require(bounds[fixed] + -row_duals(norm, numbers))
    if chosen.size:
        places = np.column_stack([chosen[:, None] * size + np.arange(size), len(vectors) + chosen])
        one, inputs = _epigraph(norm, size), Affine.stacked([vectors, bounds])[places]
        on_vectors, tiled = builder.require_copies(one, inputs, chosen.size)

    def derivatives(y: Array) -> Array:
        found = np.zeros((count, size))
        for k, price, vector in zip(fixed, y[on_numbers], numbers, strict=True):
            found[k] = price * norm.steepest(vector)
        if chosen.size:
            by_input = tiled.transposed(y[on_vectors], chosen.size * one.size)
            found[chosen] = -by_input.reshape(chosen.size, -1)[:, :size]
        return found

    return derivatives


def row_duals(norm: Norm, rows: Array) -> Array:
    if isinstance(norm, Lp) and norm.p in (1, 2, math.inf):
        return np.asarray(np.linalg.norm(rows, {1: math.inf, 2: 2, math.inf: 1}[norm.p], axis=1))
    if norm.provides("row_duals_to_cvxpy") and len(rows) > 100:
        import cvxpy as cp

        return np.ravel(norm.row_duals_to_cvxpy(cp.Constant(rows)).value)
    return np.array([norm.dual(row) for row in rows])


def require_semidefinite(builder: Builder, parts: Affine, places: IndexArray) -> None:
    """`places` has the number of the part at each entry of the upper triangle, or -1 for zero."""
    columns, rows = np.tril_indices(len(places))
    entries = Affine.stacked([Affine.of_numbers([0]), parts])[places[rows, columns] + 1]
    cone = Cones.alike(Cone.SEMIDEFINITE, 1, rows.size)
    builder.require(entries * np.where(rows == columns, 1, 2**0.5), cone)
