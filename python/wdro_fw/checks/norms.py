"""Whether a norm is what its contract says, on seeded vectors of a given size."""

import numpy as np

from wdro_fw.checks.base import is_close, require
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array

# How many random vectors, and how many axes, the check on first use takes.
FEW = 4


def _vectors(norm: Norm, size: int, count: int) -> Array:
    rng = np.random.default_rng(0)
    random = rng.standard_normal((count, size)) * rng.lognormal(size=(count, size))
    axes = np.arange(size) == rng.permutation(size)[:count, None]
    vectors = np.vstack([random, axes, np.ones(size)])
    if not np.isfinite(norm.value(np.ones(size))):  # some entries cannot move
        vectors *= np.isfinite(norm.unit_costs(size))
    return vectors[vectors.any(axis=1)]


def check_truth(norm: Norm, size: int, count: int = FEW) -> None:
    """All that a certificate rests on."""
    vectors = _vectors(norm, size, count)
    for name, function in (("value", norm.value), ("dual", norm.dual)):
        lengths = [function(x.copy()) for x in vectors]
        for k, (x, length) in enumerate(zip(vectors, lengths, strict=True)):
            require(length > 0, f"{name} is not positive", x)
            require(
                is_close(function(-2.5 * x) / length, 2.5, 1e-6), f"{name} is not homogeneous", x
            )
            bound = (length + lengths[-1 - k]) * (1 + 1e-6)
            require(
                function(x + vectors[-1 - k]) <= bound, f"{name} breaks the triangle inequality", x
            )

    sphere = np.array([x / norm.value(x.copy()) for x in vectors])
    if norm.provides("project"):
        _check_projection(norm, sphere, nearby=2 * count // 3)
    for x in vectors:
        dual = norm.dual(x.copy())
        require((sphere @ x).max() <= dual * (1 + 1e-6), "dual is too small", x)
        if norm.provides("project"):
            _check_attained(norm, x)


def _check_attained(norm: Norm, x: Array) -> None:
    reached = norm.steepest(x.copy()) @ x / norm.dual(x.copy())
    require(reached <= 1 + 1e-5, "dual is too small", x)
    require(reached >= 1 - 2e-5, "dual is not the largest v @ x over the ball", x)


def _outside(sphere: Array) -> Array:
    return sphere * np.resize([1.2, 3, 50], (len(sphere), 1))


def _check_projection(norm: Norm, sphere: Array, nearby: int) -> None:
    rng = np.random.default_rng(1)
    for x in 0.9 * sphere:
        is_kept = is_close(norm.project(x.copy()), x, 1e-9).all()
        require(is_kept, "project moves an inner point", x)
    outside = _outside(sphere)
    projections = np.array([norm.project(x.copy()) for x in outside])
    for x, point in zip(outside, projections, strict=True):
        require(is_close(norm.value(point), 1, 1e-6), "project does not land on the sphere", x)
        nudges = rng.standard_normal((nearby, x.size)) * sphere.any(axis=0)
        close = [v / norm.value(v) for v in point + 1e-3 * np.abs(point).max() * nudges]
        rivals = np.vstack([sphere, projections, *close])
        is_nearest = ((rivals - point) @ (x - point)).max() <= 1e-6 * (x @ x)
        require(is_nearest, "project does not return the nearest point of the ball", x)


def check_cvxpy_form(norm: Norm, size: int) -> None:
    import cvxpy as cp

    z, given = cp.Variable(size), cp.Parameter(size)
    expression = norm.dual_to_cvxpy(z)
    require(expression.is_convex(), "dual_to_cvxpy is not convex by the DCP rules")
    problem = cp.Problem(cp.Minimize(expression), [z == given])
    for x in _vectors(norm, size, 2):
        given.value = z.value = x
        if len(expression.variables()) == 1:
            least = expression.value
        else:  # Clarabel's pool of threads would hang a forked child
            least = problem.solve(cp.CLARABEL, max_threads=1)
        require(is_close(least, norm.dual(x.copy()), 1e-5), "dual_to_cvxpy differs from dual", x)
        if not norm.provides("project"):
            _check_attained(norm, x)


def check_fitness(norm: Norm, size: int) -> None:
    """What only slows or stops a solver."""
    require(
        norm.provides("project") or norm.provides("dual_to_cvxpy"),
        "No solver can take a norm without project or dual_to_cvxpy",
    )
    if not norm.provides("projection_jacobian"):
        return
    rng = np.random.default_rng(0)
    for x in _outside(np.array([x / norm.value(x) for x in _vectors(norm, size, 20)[:20]])):
        nudge = 1e-6 * rng.standard_normal(x.size)
        estimate = (norm.project(x + nudge) - norm.project(x - nudge)) / 2e-6
        agrees = is_close(norm.projection_jacobian(x.copy()) @ nudge / 1e-6, estimate, 1e-4).all()
        require(agrees, "projection_jacobian is not the derivative of project", x)
