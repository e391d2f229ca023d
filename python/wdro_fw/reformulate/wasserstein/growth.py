"""At order 1 with no support, the worst mean of a convex loss adds radius * its steepest slope."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.data.arrays import Array
from wdro_fw.losses.of_samples import ConvexLoss
from wdro_fw.reformulate.wasserstein.space import Space


def growth_rate(form: DecisionRisk) -> Any:
    """That slope, as a cvxpy scalar."""
    task = form.task
    if not task.loss.provides("steepest_slope"):
        raise ValueError(
            f"A Wasserstein ball needs the steepest_slope of {type(task.loss).__name__}. Give it "
            "that method, subclass MaxAffine, or use a divergence ball."
        )
    if form.order != 1 or len(Space.of_form(form).faces):
        raise ValueError(
            "A growth rate gives the exact worst case only at order=1 with no support; with a "
            "support it gives an upper bound. Use support=None, or write the loss as a MaxAffine."
        )
    assert form.norm is not None
    rate = task.loss.steepest_slope(form.norm, task.samples.shape[1])
    return cp.sum(rate if isinstance(rate, cp.Expression) else cp.Constant(rate))


def check_growth_rate(form: DecisionRisk) -> None:
    """At the variables' present values. A rate that is too small understates the worst case."""
    task = form.task
    if task.loss.provides("steepest_slope") and form.norm is not None and form.radius > 0:
        space = Space.of_form(form)
        rate = float(growth_rate(form).value)
        with np.errstate(all="ignore"):
            reached = steepest_direction(task.loss.value, space, rate, tries=4)[1]
            # The search may miss the steepest direction, so only a plugin is held to it.
            if reached < 0.9 * rate and not isinstance(task.loss, ConvexLoss):
                reached = steepest_direction(task.loss.value, space, rate, tries=30)[1]
                if reached < 0.9 * rate:
                    raise rate_error(rate, reached)
        if (
            reached
            > rate * (1 + 1e-4) + 1e-9 * np.abs(task.loss.value(task.samples)).max() / space.unit
        ):
            raise rate_error(rate, reached)


def steepest_direction(
    value: Callable[[Array], Array], space: Space, rate: float, tries: int
) -> tuple[Array, float]:
    """The steepest direction of a loss that is found, and its slope. The search stops at `rate`.

    It searches far from the data, where the loss is as good as linear in each direction.
    """
    size, far, center = space.stretch.size, 1e8 * space.stretch, space.weight @ space.points
    nudges, base = 1e-5 * np.eye(size), value(center[None])

    def slopes(directions: Array) -> Array:
        return np.asarray((value(center + far * directions) - base) / (1e8 * space.unit))

    starts = np.vstack([np.eye(size), np.random.default_rng(0).standard_normal((200, size))])
    starts = np.vstack([starts, -starts]) * ~space.norm.immovable(size)
    starts = starts / np.maximum(space.norm.row_values(starts), 1e-100)[:, None]
    best, reached = np.zeros(size), 0.0
    for direction in starts[np.argsort(-slopes(starts))[:tries]]:
        before = -np.inf
        for _ in range(tries):
            gradient = slopes(direction + nudges) - slopes(direction - nudges)
            direction = space.norm.steepest(gradient)
            if (slope := float(slopes(direction[None])[0])) > reached:
                best, reached = direction, slope
            if reached >= rate * (1 - 1e-5) or slope <= before + 1e-9 * abs(slope):
                break
            before = slope
        if reached >= rate * (1 - 1e-5):
            break
    return best, reached


def rate_error(rate: float, reached: float) -> ValueError:
    return ValueError(
        f"steepest_slope or growth_rate is {rate:.6g} at this decision, but the steepest slope "
        f"that was found is {reached:.6g}. The objective is exact only if they agree."
    )
