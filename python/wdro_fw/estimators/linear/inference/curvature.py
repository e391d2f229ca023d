"""The slopes of the rows' losses at a fit, and the Hessian H of the expected loss."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from wdro_fw.contracts.loss import LinkedLoss, Loss
from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.dataset import Dataset
from wdro_fw.estimators.linear.inference.design import Design
from wdro_fw.estimators.linear.inference.information import information
from wdro_fw.estimators.linear.inference.refits import scores_at
from wdro_fw.losses.piecewise import PiecewiseLoss, derivatives_of, kinks_of

# The sandwich needs this many rows of some curvature behind every coefficient.
FEWEST_CURVED = 10
# A fit passes through as many rows as it has coefficients. Far more on the kink are ties.
MOST_ON_KINK = 2
# The density must stay within this share of itself in a narrower window, beyond chance.
NARROWING, LUMPINESS = 4, 0.15


@dataclass(frozen=True)
class Curvature:
    """`slopes` has a column for each score. H rests on `rows` rows, for each coefficient."""

    slopes: Array
    hessian: Array
    rows: Array | float = np.inf
    #: What the fit's own added rows contribute to the slopes' scatter.
    added: Array | float = 0.0


def curvature(design: Design, theta: Array) -> Curvature | None:
    """For a model with one score. None where the sandwich does not hold."""
    task, data, loss = design.task, design.task.data, design.task.loss
    a = task.target.arguments(data.y, scores_at(design, theta)[:, 0], data.target_scale)
    if isinstance(loss, PiecewiseLoss):
        slopes, bends = derivatives_of(loss, a)
        knots, jumps = kinks_of(loss)
        if knots.size > 1 or (knots.size and task.target.has_labels):
            return None
        if knots.size:
            if (found := _density(design, a - knots[0])) is None:
                return None
            density, is_on_kink = found
            bends += jumps[0] * density
            # Rounding put these rows on one side or the other.
            slopes[is_on_kink] = derivatives_of(loss, knots)[0] + jumps / 2
    elif loss.provides("derivative"):
        given = (data.y, a) if isinstance(loss, LinkedLoss) else (a,)
        # By differences, since nothing else relies on a plugin's own second derivative.
        contract: Any = LinkedLoss if isinstance(loss, LinkedLoss) else Loss
        slopes = loss.derivative(*given)
        bends = np.maximum(contract.second_derivative(loss, *given), 0)
    else:
        return None
    slopes = (task.target.signs(data.y) * slopes * data.target_scale)[:, None]
    if bends.all():
        return Curvature(slopes, design.scatter(data.weight * bends))
    rows = _curved_rows(design, bends)
    if rows.min() < FEWEST_CURVED:
        return None
    return Curvature(slopes, design.scatter(data.weight * bends), rows)


def _density(design: Design, residuals: Array) -> tuple[Array, Mask] | None:
    """Powell's kernel, whose mean at each x is the residuals' density at 0, and the rows at 0.

    None with ties.
    """
    data, distance = design.task.data, np.abs(residuals)
    dust = 1e-6 * data.mean_of(distance)
    below = data.mean_of((residuals < -dust) + (distance <= dust) / 2)
    below = float(np.clip(below, 1e-6, 1 - 1e-6))
    # Hall and Sheather's share of the rows, or Bofinger's where that leaves too few.
    z, n_rows = ndtri(below), data.effective_rows
    height, bend = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), 2 * z**2 + 1
    hall_sheather = (1.96**2 * 1.5 * height**2 / bend / n_rows) ** (1 / 3)
    bofinger = (4.5 * height**4 / bend**2 / n_rows) ** (1 / 5)
    share = 2 * min(max(1.3 * hall_sheather, 0.7 * bofinger), below, 1 - below)
    width = np.partition(distance, k := int(share * (distance.size - 1)))[k]
    is_on_kink = distance <= 1e-4 * width
    if is_on_kink.sum() > MOST_ON_KINK * design.size + 1e-3 * k + 2:
        return None
    is_near = distance < width
    near = distance[is_near & ~is_on_kink] / width
    if near.size < FEWEST_CURVED:
        return None
    # Rounded responses make the density lumpy, and then no window shows its value at 0.
    excess = NARROWING * np.mean(near < 1 / NARROWING) - 1
    if abs(excess) > LUMPINESS + 2 * np.sqrt((NARROWING - 1) / near.size):
        return None
    density = np.zeros(distance.size)
    density[is_near] = 0.75 * (1 - (distance[is_near] / width) ** 2) / width
    return density, is_on_kink


def _curved_rows(design: Design, bends: Array) -> Array:
    """The effective number of rows behind each coefficient, with the curvatures as weights."""
    data, curved = design.task.data, np.flatnonzero(bends)
    if curved.size < FEWEST_CURVED:
        return np.zeros(1)
    some = Dataset(data.X[curved], data.y[curved], (data.weight * bends)[curved], n_threads=1)
    try:
        part = Design(replace(design.task, data=some), design.counts[curved], None)
        return information(part, []).freedom
    except np.linalg.LinAlgError:
        return np.zeros(1)
