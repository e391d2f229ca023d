"""The rows that hold dual norms below given bounds."""

import math
from collections.abc import Callable

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Cone, Cones, Program
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array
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
        return _epigraph_by_cvxpy(norm, size)
    return builder.program()


def _epigraph_by_cvxpy(norm: Norm, size: int) -> Program:
    import cvxpy as cp

    from wdro_fw.cones.canonical import marked

    markers = cp.Variable(size + 1)
    _, program, columns = marked(markers, [norm.dual_to_cvxpy(markers[:-1]) <= markers[-1]])
    order = np.append(columns, np.setdiff1d(np.arange(program.size), columns))
    rows = program.rows.after(Affine.of_variables(np.argsort(order)))
    return Program(program.cost, 0.0, rows, program.cones, program.integers)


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
    on_numbers = builder.require(bounds[fixed] + [-norm.dual(vector) for vector in numbers])
    if chosen.size:
        one, copies = _epigraph(norm, size), np.arange(chosen.size)[:, None]
        tiled = Affine(
            (copies * len(one.rows) + one.rows.rows).ravel(),
            (copies * one.size + one.rows.cols).ravel(),
            np.tile(one.rows.values, chosen.size),
            np.tile(one.rows.constant, chosen.size),
        )
        own = builder.variables(chosen.size * (one.size - size - 1))
        places = [
            chosen[:, None] * size + np.arange(size),
            len(vectors) + chosen[:, None],
            len(vectors) + count + np.arange(len(own)).reshape(chosen.size, -1),
        ]
        inputs = Affine.stacked([vectors, bounds, own])[np.hstack(places)]
        on_vectors = builder.require(tiled.after(inputs), Cones.joined([one.cones] * chosen.size))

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
