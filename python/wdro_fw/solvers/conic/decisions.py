"""Decisions that are stated in cvxpy as a whole, and the worst case of any decision."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.divergences import compiled_ball, level_of
from wdro_fw.contracts.forms import DecisionRisk, StagedProgram, Statement
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array
from wdro_fw.losses.of_samples import AffinePieces, ConvexLoss, MaxAffine, SumOfMaxAffine
from wdro_fw.solvers.conic.atoms import SHORTFALL, Atoms, worst_distribution
from wdro_fw.solvers.conic.divergences import worst_mean
from wdro_fw.solvers.conic.separable import line_pieces, on_a_line, rejoined
from wdro_fw.solvers.conic.transport import Piece, Space, check_moves, stages


def staged(form: DecisionRisk, with_free_stage: bool) -> StagedProgram:
    """`with_free_stage` first tries the program without the support."""
    task, loss, radius = form.task, form.task.loss, form.radius
    if form.norm is None:
        return _reweighted(form)
    space = Space.of(task.samples, task.weight, form.norm, form.order, form.support, radius)
    if isinstance(loss, SumOfMaxAffine) and (line := on_a_line(space)) is not None:
        steps = stages(line, lambda _: (line_pieces(loss, space, 1.0), [], 1.0))
        return StagedProgram(task, radius / line.unit, steps[-1:], line.unit)
    if isinstance(loss, SumOfMaxAffine | AffinePieces):
        whole = replace(task, loss=loss.combined()) if isinstance(loss, SumOfMaxAffine) else task
        steps = stages(space, lambda _: _pieces(whole, space, fixed=False))
        return StagedProgram(
            task, radius / space.unit, steps[0 if with_free_stage else -1 :], space.unit
        )
    rate = _rate(task, form.norm)
    if space.order != 1 or len(space.faces):
        raise ValueError(
            "A growth rate gives the exact worst case only at order=1 with no support; with a "
            "support it gives an upper bound. Use support=None, or write the loss as a MaxAffine."
        )

    def state(_: Any, level: Any) -> Statement:
        risk = task.weight @ loss.to_cvxpy(task.samples)
        return Statement(risk + level * rate, [])

    return StagedProgram(task, radius, [state])


def _rate(task: DecisionTask, norm: Norm) -> Any:
    """The steepest slope of a loss that is not made of affine pieces, as a cvxpy scalar."""
    if not task.loss.provides("steepest_slope"):
        raise ValueError(
            f"A Wasserstein ball needs the steepest_slope of {type(task.loss).__name__}. Give it "
            "that method, subclass MaxAffine, or use a divergence ball."
        )
    rate = task.loss.steepest_slope(norm, task.samples.shape[1])
    return cp.sum(rate if isinstance(rate, cp.Expression) else cp.Constant(rate))


def _reweighted(form: DecisionRisk) -> StagedProgram:
    task, divergence = form.task, form.divergence
    assert divergence is not None

    def state(_: Any, level: Any) -> Statement:
        losses = task.loss.to_cvxpy(task.samples)
        if form.radius == 0:
            return Statement(task.weight @ losses, [])

        def value() -> float:
            if not np.isfinite(values := np.asarray(losses.value, float)).all():
                return np.inf
            radius = float(level.value if isinstance(level, cp.Parameter) else level)
            ball = compiled_ball(divergence, radius**2 if divergence == "chi_square" else radius)
            return float(ball.worst_weights(values, task.weight) @ values)

        return Statement(*worst_mean(divergence, losses, task.weight, level), value=value)

    return StagedProgram(task, level_of(divergence, form.radius), [state])


def check_growth_rate(form: DecisionRisk) -> None:
    """At the variables' present values. A rate that is too small understates the worst case."""
    task = form.task
    if task.loss.provides("steepest_slope") and form.norm is not None and form.radius > 0:
        space = Space.of(task.samples, task.weight, form.norm, 1, None, form.radius)
        rate = float(_rate(task, form.norm).value)
        with np.errstate(all="ignore"):
            reached = _steepest_direction(task, space, rate, tries=4)[1]
            # The search may miss the steepest direction, so only a plugin is held to it.
            if reached < 0.9 * rate and not isinstance(task.loss, ConvexLoss):
                reached = _steepest_direction(task, space, rate, tries=30)[1]
                if reached < 0.9 * rate:
                    raise _rate_error(rate, reached)
        if (
            reached
            > rate * (1 + 1e-4) + 1e-9 * np.abs(task.loss.value(task.samples)).max() / space.unit
        ):
            raise _rate_error(rate, reached)


def _pieces(task: DecisionTask, space: Space, fixed: bool) -> tuple[list[Piece], list[Any], float]:
    loss, rows = task.loss, np.arange(len(task.samples))
    assert isinstance(loss, AffinePieces)
    levels, slopes = loss.levels(task.samples), loss.slopes
    if fixed or not isinstance(loss, MaxAffine):
        levels, slopes = [level.value for level in levels], [slope.value for slope in slopes]
        reach = np.maximum(space.stretch, task.samples.std(axis=0))
        unit = float(np.abs(slopes * reach).max() or 1)
    else:
        unit = 1.0
    levels = [b / unit for b in levels]
    slopes = [sparse.diags_array(space.stretch / unit) @ a for a in slopes]
    if isinstance(loss, MaxAffine):
        return [Piece(rows, b, a) for b, a in zip(levels, slopes, strict=True)], [], unit
    # A minimum of pieces is the least of their mixtures, and the loss is concave in the sample.
    check_moves(rows.size * (len(slopes) + space.stretch.size))
    mixture = cp.Variable((rows.size, len(slopes)), nonneg=True)
    level = cp.sum(cp.multiply(mixture, np.column_stack(levels)), axis=1)
    return [Piece(rows, level, mixture @ np.array(slopes))], [cp.sum(mixture, axis=1) == 1], unit


def decision_worst_case(task: DecisionTask, norm: Norm, space: Space, radius: float) -> WorstCase:
    """At the variables' present values. `norm` is the ball's, in the samples' own units."""

    def as_case(atoms: Atoms) -> WorstCase:
        points = atoms.points(space)
        return WorstCase(
            points, atoms.mass, atoms.origin, float(atoms.mass @ task.loss.value(points)), True
        )

    if isinstance(task.loss, SumOfMaxAffine):
        if (line := on_a_line(space)) is None:
            return decision_worst_case(
                replace(task, loss=task.loss.combined()), norm, space, radius
            )
        fixed = replace(task.loss, intercepts=[b.value for b in task.loss.intercepts])
        reach = np.maximum(space.stretch, task.samples.std(axis=0))
        unit = float((np.abs(fixed.slopes).max(axis=0) * reach).sum() or 1)
        pieces = line_pieces(fixed, space, unit)
        return worst_distribution(
            line, pieces, [], unit, radius, lambda a: as_case(rejoined(a, space))
        )
    if isinstance(task.loss, AffinePieces):
        return worst_distribution(space, *_pieces(task, space, fixed=True), radius, as_case)
    rate, rows = float(_rate(task, norm).value), np.flatnonzero(task.weight)
    mass, still = task.weight[rows], np.zeros((rows.size, space.stretch.size))
    empirical = as_case(Atoms(rows, mass, still, 0 * mass))
    if radius * rate == 0:
        return empirical
    direction, reached = _steepest_direction(task, space, rate, tries=30)
    if direction is None:
        raise _rate_error(rate, reached)
    step = direction * radius / space.unit
    gains = task.loss.value(task.samples[rows] + step * space.stretch) - task.loss.value(
        empirical.points
    )
    if (is_steep := gains >= (1 - SHORTFALL) * radius * rate).any():
        return as_case(Atoms(rows, mass, np.outer(is_steep / (mass @ is_steep), step), 0 * mass))
    row = int(gains.argmax())
    share = mass[row] * min(SHORTFALL * radius / space.unit, SHORTFALL)
    masses = np.append(mass - share * (np.arange(rows.size) == row), share)
    sliver = Atoms(np.append(rows, rows[row]), masses, np.vstack([still, step / share]), 0 * masses)
    return replace(as_case(sliver), attained=False)


def _steepest_direction(
    task: DecisionTask, space: Space, rate: float, tries: int
) -> tuple[Array | None, float]:
    """A direction with the slope `rate`, if any is found, and the steepest slope that was.

    It searches far from the data, where the loss is as good as linear in each direction.
    """
    size, far, center = space.stretch.size, 1e8 * space.stretch, task.weight @ task.samples
    nudges, base = 1e-5 * np.eye(size), task.loss.value(center[None])

    def slopes(directions: Array) -> Array:
        return np.asarray((task.loss.value(center + far * directions) - base) / (1e8 * space.unit))

    starts = np.vstack([np.eye(size), np.random.default_rng(0).standard_normal((200, size))])
    starts = np.vstack([starts, -starts]) * ~space.norm.immovable(size)
    starts = starts / np.maximum(space.norm.row_values(starts), 1e-100)[:, None]
    reached = 0.0
    for direction in starts[np.argsort(-slopes(starts))[:tries]]:
        for _ in range(tries):
            gradient = slopes(direction + nudges) - slopes(direction - nudges)
            direction = space.norm.steepest(gradient)
            reached = max(reached, slope := float(slopes(direction[None])[0]))
            if abs(slope - rate) <= 1e-5 * rate and reached <= rate * (1 + 1e-5):
                return np.asarray(direction), reached
        if reached > rate:
            break
    return None, reached


def _rate_error(rate: float, reached: float) -> ValueError:
    return ValueError(
        f"steepest_slope or growth_rate is {rate:.6g} at this decision, but the steepest slope "
        f"that was found is {reached:.6g}. The objective is exact only if they agree."
    )
