"""Whether a loss is what its contract says.

`check_truth` covers all that a certificate rests on, and runs on first use. `check_fitness` covers
what only slows or stops a solver.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from wdro_fw.checks.base import EPSILON, is_close, is_slope, require, require_convex
from wdro_fw.contracts.loss import LinkedLoss, Loss, target_of
from wdro_fw.data.arrays import Array

# Irrational spacing keeps the points off any kink. Most lie where standardised residuals do.
_HALF = np.concatenate(
    [
        np.geomspace(1e-3 * math.pi, 10 * math.e, 200),
        np.geomspace(11 * math.e, 1e5 * math.pi, 100),
    ]
)
POINTS = np.concatenate([-_HALF[::-1], _HALF])
NEAR = POINTS[100:-100]
# Further out, the usual ways to write a link lose their digits.
SCORES = NEAR[np.abs(NEAR) < 12]
RESPONSES = 0.0, 0.01, 0.3, 1.0, 7.0, 1000.0, -2.0


def check_truth(loss: Loss) -> None:
    if isinstance(loss, LinkedLoss):
        _check_linked(loss)
    elif target_of(loss).scores_each_class:
        _check_multiclass(loss)
    else:
        values = loss.value(POINTS.copy())
        require(np.shape(values) == POINTS.shape, "value must return one number per entry")
        require(~np.isnan(values[100:-100]), "value is NaN", NEAR)
        x, values = POINTS[values < 1e100], values[values < 1e100]
        require(x.size > 2, "value is not finite")
        require_convex("value", x, values)
        _check_constants(loss, x, values)
        if loss.provides("derivative"):
            slope = loss.derivative(x.copy())
            require(np.shape(slope) == x.shape, "derivative returns an array of the wrong length")
            require(~np.isnan(slope), "derivative is NaN", x)
            is_right = is_slope(loss.value, x, slope)
            require(is_right, "derivative is not the slope of value", x)
        for step in (1e-3, 0.3, 1.0, 20.0) if loss.provides("prox") else ():
            point = loss.prox(x.copy(), step)
            noise = (1e-9 + 8 * EPSILON * np.abs(x)) / step
            is_right = is_slope(loss.value, point, (x - point) / step, noise)
            require(is_right, f"prox with step {step:g} does not return the minimiser", x)


def _check_constants(loss: Loss, x: Array, values: Array) -> None:
    if loss.power is not None:
        require(is_close(values, abs(x) ** loss.power, 1e-9), "value is not abs(x)**power", x)
    # The outer slopes, from as far out as the loss does not overflow.
    far = np.outer([-1, 1], np.geomspace(1e-1, 1e9, 21))
    far_values = loss.value(far.ravel()).reshape(far.shape)
    if loss.lipschitz != math.inf:
        slopes = np.abs(np.diff(far_values) / np.diff(far))
        side, k = np.unravel_index(np.where(slopes < np.inf, slopes, 0).argmax(), slopes.shape)
        steepest, own = slopes[side, k], slopes[side][slopes[side] < np.inf]
        has_settled = own.size > 1 and abs(own[-1] - own[-2]) <= 1e-6 * steepest
        is_too_large = has_settled and loss.lipschitz > steepest * (1 + 1e-5)
        require(
            steepest <= loss.lipschitz * (1 + 1e-6) and not is_too_large,
            f"lipschitz is {loss.lipschitz:g}, but the steepest slope is {steepest:g}",
            far[side, k],
        )
    if loss.lower_bound is not None:
        # Around the least value so far, since the minimum may lie between the points.
        ends = x.take(values.argmin() + np.array([-1, 1]), mode="clip")
        closer = np.linspace(ends[0], ends[1], 101)
        x = np.concatenate([x, far.ravel(), closer, [0]])
        slack = 1e-12 * (1 + abs(loss.lower_bound)) + 8 * EPSILON * np.abs(x)
        is_below = loss.value(x.copy()) < loss.lower_bound - slack
        require(~is_below, "value falls below lower_bound", x)


def _allowed_responses(loss: LinkedLoss) -> list[float]:
    """Each is tried beside others too, since a loss may refuse a y that is constant."""

    def is_taken(*responses: float) -> bool:
        try:
            loss.check_responses(np.array(responses))
        except ValueError:
            return False
        return True

    allowed = [y for y in RESPONSES if any(is_taken(y, other) for other in RESPONSES)]
    return allowed or [1.0]


def _check_linked(loss: LinkedLoss) -> None:
    for response in _allowed_responses(loss):
        y, where = np.full(SCORES.size, response), f"for y = {response:g}, "
        values = loss.value(y.copy(), SCORES.copy())
        require(np.shape(values) == y.shape, "value must return one number per entry")
        require(~np.isnan(values), f"{where}value is NaN", SCORES, "score")
        y, x, values = y[values < 1e100], SCORES[values < 1e100], values[values < 1e100]
        require_convex(f"{where}value", x, values, "score")
        if loss.lower_bound is not None:
            is_below = values < loss.lower_bound - 1e-9 * (1 + response**2)
            require(~is_below, f"{where}value falls below lower_bound", x, "score")
        if loss.provides("derivative"):
            is_right = is_slope(partial(loss.value, y), x, loss.derivative(y.copy(), x.copy()))
            require(is_right, f"{where}derivative is not the slope of value", x, "score")
    near = np.linspace(-3, 3, 7)
    is_inverse = is_close(loss.link(loss.mean(near.copy())), near, 1e-6)
    require(is_inverse, "link is not the inverse of mean", near, "score")


def _differences(count: int) -> Array:
    """Scores of four classes, less that of a true class which differs from row to row."""
    scores = np.random.default_rng(0).standard_normal((count, 4))
    return scores - scores[np.arange(count), np.arange(count) % 4, None]


def _check_multiclass(loss: Loss) -> None:
    one, other = np.split(3 * _differences(400), 2)
    values, ends = loss.value((one + other) / 2), (loss.value(one.copy()), loss.value(other.copy()))
    require(np.shape(values) == (200,), "value must return one number per row")
    require(values <= np.mean(ends, axis=0) + 1e-9 * (1 + abs(values)), "value is not convex", one)
    far = 30 * one
    if loss.lower_bound is not None:
        require(
            ~(loss.value(far.copy()) < loss.lower_bound - 1e-9),
            "value falls below lower_bound",
            far,
        )
    if loss.lipschitz != math.inf:
        # Only then does the largest difference of two classes' coefficients price a move.
        is_clear = np.diff(np.sort(far)[:, -2:])[:, 0] > 20
        far = far[is_clear & (far.max(axis=1) < 200)]
        growth = loss.value(2 * far) - loss.value(far.copy())
        require(
            is_close(growth, loss.lipschitz * far.max(axis=1), 1e-4),
            "far out, value must grow as lipschitz times the largest entry. If it does not, leave "
            "lipschitz infinite and use a divergence ball. It does not",
            far,
        )


def _bound(method: Callable[..., Array], given: list[Array]) -> Callable[[Array], Array]:
    return partial(method, *given)


def check_cvxpy_form(loss: Loss) -> None:
    import cvxpy as cp

    x = _differences(50) if target_of(loss).scores_each_class else NEAR
    given = [np.resize(_allowed_responses(loss), x.size)] if isinstance(loss, LinkedLoss) else []
    expression, values = (
        loss.to_cvxpy(*given, cp.Variable(x.shape, value=x)),
        _bound(loss.value, given)(x),
    )
    require(expression.is_convex(), "to_cvxpy is not convex by the DCP rules")
    if expression.value is not None:  # it may hold variables of its own
        is_same = is_close(expression.value, values, 1e-7) | ~(values < 1e100)
        require(is_same, "to_cvxpy differs from value", x)


def check_fitness(loss: Loss) -> None:
    require(
        any(map(loss.provides, ("derivative", "prox", "to_cvxpy"))),
        "No solver can take a loss without derivative, prox or to_cvxpy",
    )
    if target_of(loss).scores_each_class:
        return
    given = [np.resize(_allowed_responses(loss), NEAR.size)] if isinstance(loss, LinkedLoss) else []
    require(np.isfinite(_bound(loss.value, given)(NEAR.copy())), "value is not finite", NEAR)
    if math.isfinite(loss.lipschitz) and not given:
        far = np.array([-2e9, 2e9])
        require(np.isfinite(loss.value(far.copy())), "value overflows", far)
    if not loss.provides("derivative"):
        return
    derivative = partial(loss.derivative, *given)
    if loss.provides("second_derivative"):
        estimate = (derivative(NEAR + 1e-6) - derivative(NEAR - 1e-6)) / 2e-6
        agrees = is_close(loss.second_derivative(*given, NEAR.copy()), estimate, 1e-4)
        require(agrees, "second_derivative is not the slope of derivative", NEAR)
    if loss.provides("prox") or given:
        return
    # Bisect towards the largest rise in each interval. Only a kink's rise survives.
    low, high = NEAR[:-1], NEAR[1:]
    for _ in range(40):
        middle = (low + high) / 2
        goes_left = 2 * derivative(middle) >= derivative(low) + derivative(high)
        low, high = np.where(goes_left, low, middle), np.where(goes_left, middle, high)
    is_smooth = is_close(derivative(low), derivative(high), 1e-4)
    require(is_smooth, "A loss with a kink needs prox: derivative jumps", low)
