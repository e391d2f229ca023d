"""Checks with which a plugin's author finds wrong maths.

Each raises an AssertionError that names the method at fault and a point where it fails.
"""

import math
from typing import Any

import numpy as np

from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array
from wdro_fw.plugins.registry import registry

__all__ = ["check_loss", "check_norm"]


def _require(holds: Any, message: str, at: Array | None = None) -> None:
    if not np.all(holds):
        where = "" if at is None else f" at x = {at[np.argmin(holds)] if np.ndim(holds) else at}"
        raise AssertionError(f"{message}{where}.")


def _is_close(a: Any, b: Any, tolerance: float) -> Any:
    return np.isclose(a, b, rtol=tolerance, atol=tolerance)


def check_loss(loss: Loss | str) -> None:
    """Check convexity, the constants, and every optional method that a scalar loss provides."""
    part: Loss = registry().find(Loss, loss)
    if part.kind not in ("residual", "margin"):
        raise ValueError(
            f'check_loss takes a loss of kind "residual" or "margin", not {part.kind!r}.'
        )
    # Irrational spacing keeps the points off any kink.
    half = np.geomspace(1e-3 * math.pi, 10 * math.e, 200)
    x = np.concatenate([-half[::-1], half])
    values = part.value(x.copy())
    _require(np.shape(values) == x.shape, "value must return one number per entry")
    _require(np.isfinite(values), "value is not finite", x)
    secants = np.diff(values) / np.diff(x)
    _require(np.diff(secants) >= -1e-8 * (1 + abs(secants[1:])), "value is not convex", x[1:-1])

    _check_constants(part, x, values)
    if part.provides("derivative"):
        _check_derivatives(part, x)
    if part.provides("prox"):
        _check_prox(part, x)
    if part.provides("to_cvxpy"):
        import cvxpy as cp

        variable = cp.Variable(x.size, value=x)
        expression = part.to_cvxpy(variable)
        _require(expression.is_convex(), "to_cvxpy is not convex by the DCP rules")
        _require(_is_close(expression.value, values, 1e-7), "to_cvxpy differs from value", x)
    _require(
        any(map(part.provides, ("derivative", "prox", "to_cvxpy"))),
        "No solver can take a loss without derivative, prox or to_cvxpy",
    )


def _check_constants(loss: Loss, x: Array, values: Array) -> None:
    if loss.power is not None:
        _require(_is_close(values, abs(x) ** loss.power, 1e-9), "value is not abs(x)**power", x)
    if math.isfinite(loss.lipschitz):
        far = np.array([-2e9, -1e9, 1e9, 2e9])
        with np.errstate(all="ignore"):
            far_values = loss.value(far.copy())
        _require(np.isfinite(far_values), "value overflows", far)
        steepest = np.abs(np.diff(far_values)).max() / 1e9
        _require(
            math.isclose(steepest, loss.lipschitz, rel_tol=1e-6),
            f"lipschitz is {loss.lipschitz:g}, but the steepest slope is {steepest:g}",
        )
        x, values = np.append(x, far), np.append(values, far_values)
    if loss.lower_bound is not None:
        x, values = np.append(x, 0), np.append(values, loss.value(np.zeros(1)))
        _require(values >= loss.lower_bound - 1e-12, "value falls below lower_bound", x)


def _is_subgradient(loss: Loss, x: Array, slope: Array) -> Any:
    step, here = 1e-6 * (1 + abs(x)), loss.value(x.copy())
    left, right = (here - loss.value(x - step)) / step, (loss.value(x + step) - here) / step
    slack = 1e-6 * (1 + abs(slope))
    return (left - slack <= slope) & (slope <= right + slack)


def _check_derivatives(loss: Loss, x: Array) -> None:
    slope = loss.derivative(x.copy())
    _require(_is_subgradient(loss, x, slope), "derivative is not the slope of value", x)
    if loss.provides("second_derivative"):
        estimate = (loss.derivative(x + 1e-6) - loss.derivative(x - 1e-6)) / 2e-6
        agrees = _is_close(loss.second_derivative(x.copy()), estimate, 1e-4)
        _require(agrees, "second_derivative is not the slope of derivative", x)
    if loss.provides("prox"):
        return
    # Bisect towards the largest rise in each interval. Only a kink's rise survives.
    low, high = x[:-1], x[1:]
    for _ in range(40):
        middle = (low + high) / 2
        goes_left = 2 * loss.derivative(middle) >= loss.derivative(low) + loss.derivative(high)
        low, high = np.where(goes_left, low, middle), np.where(goes_left, middle, high)
    is_smooth = _is_close(loss.derivative(low), loss.derivative(high), 1e-4)
    _require(is_smooth, "A loss with a kink needs prox: derivative jumps", low)


def _check_prox(loss: Loss, x: Array) -> None:
    for step in (1e-3, 0.3, 1.0, 20.0):
        point = loss.prox(x.copy(), step)
        is_optimal = _is_subgradient(loss, point, (x - point) / step)
        _require(is_optimal, f"prox with step {step:g} does not return the minimiser", x)


def check_norm(norm: Norm | str, size: int = 7) -> None:
    """Check the axioms, duality, and every optional method, on vectors with `size` entries."""
    part: Norm = registry().find(Norm, norm).sized(size, False)
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((30, size)) * rng.lognormal(size=(30, size))
    vectors = np.vstack([vectors, np.eye(size), np.ones(size)])
    # Entries that cannot move have an infinite norm.
    vectors *= np.isfinite([part.value(axis) for axis in np.eye(size)])
    vectors = vectors[vectors.any(axis=1)]
    for name, function in (("value", part.value), ("dual", part.dual)):
        for x, other in zip(vectors, vectors[::-1], strict=True):
            length = function(x)
            _require(length > 0, f"{name} is not positive", x)
            _require(
                _is_close(function(-2.5 * x), 2.5 * length, 1e-6), f"{name} is not homogeneous", x
            )
            bound = (length + function(other)) * (1 + 1e-6)
            _require(function(x + other) <= bound, f"{name} breaks the triangle inequality", x)

    sphere = np.array([x / part.value(x) for x in vectors])
    if part.provides("project"):
        _check_projection(part, sphere, rng)
    _require(
        part.provides("project") or part.provides("dual_to_cvxpy"),
        "No solver can take a norm without project or dual_to_cvxpy",
    )
    for x in vectors:
        _require((sphere @ x).max() <= part.dual(x) * (1 + 1e-6), "dual is too small", x)
        attained = _is_close(part.steepest(x) @ x / part.dual(x), 1, 1e-5)
        _require(attained, "dual is not the largest v @ x over the ball", x)
    if part.provides("dual_to_cvxpy"):
        _check_dual_form(part, vectors[:5])


def _check_projection(norm: Norm, sphere: Array, rng: np.random.Generator) -> None:
    for x in 0.9 * sphere:
        _require(
            _is_close(norm.project(x.copy()), x, 1e-12).all(), "project moves an inner point", x
        )
    outside = sphere * rng.choice([1.2, 3, 50], (len(sphere), 1))
    projections = np.array([norm.project(x.copy()) for x in outside])
    for x, point in zip(outside, projections, strict=True):
        _require(_is_close(norm.value(point), 1, 1e-9), "project does not land on the sphere", x)
        rivals = np.vstack([sphere, projections])
        nearby = point + 1e-3 * rng.standard_normal((20, x.size)) * sphere.any(axis=0)
        rivals = np.vstack([rivals, [v / norm.value(v) for v in nearby]])
        is_nearest = ((rivals - point) @ (x - point)).max() <= 1e-8 * (x @ x)
        _require(is_nearest, "project does not return the nearest point of the ball", x)
    if not norm.provides("projection_jacobian"):
        return
    for x in outside[:20]:
        nudge = 1e-6 * rng.standard_normal(x.size)
        estimate = (norm.project(x + nudge) - norm.project(x - nudge)) / 2e-6
        agrees = _is_close(norm.projection_jacobian(x.copy()) @ nudge / 1e-6, estimate, 1e-4).all()
        _require(agrees, "projection_jacobian is not the derivative of project", x)


def _check_dual_form(norm: Norm, vectors: Array) -> None:
    import cvxpy as cp

    for x in vectors:
        z = cp.Variable(x.size)
        expression = norm.dual_to_cvxpy(z)
        _require(expression.is_convex(), "dual_to_cvxpy is not convex by the DCP rules")
        least = cp.Problem(cp.Minimize(expression), [z == x]).solve(cp.CLARABEL)
        _require(_is_close(least, norm.dual(x), 1e-5), "dual_to_cvxpy differs from dual", x)
