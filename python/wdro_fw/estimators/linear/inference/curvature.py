"""The scatter of the rows' gradients at a fit, and the Hessian H of the expected loss."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from wdro_fw.contracts.loss import LinkedLoss, Loss
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.linear.inference.design import Design
from wdro_fw.estimators.linear.inference.dispersion import has_dispersion, unseen_scatter
from wdro_fw.estimators.linear.inference.information import information
from wdro_fw.estimators.linear.inference.scatter import gradient_scatter
from wdro_fw.losses.piecewise import PiecewiseLoss, derivatives_of, kinks_of

# The sandwich needs this many rows of some curvature behind every coefficient.
FEWEST_CURVED = 10
# A fit passes through as many rows as it has coefficients. Far more on the kink are ties.
MOST_ON_KINK = 2
# A row is on the kink within this share of the window.
ON_KINK = 1e-4
# The density must stay within this share of itself in a narrower window, beyond chance.
NARROWING, LUMPINESS = 4, 0.15
MANY_ROWS, MOST_IN_RARE_LEVELS = 2000, 0.25


@dataclass(frozen=True)
class Curvature:
    """`scatter` is that of the gradients. H rests on `rows` rows, for each coefficient."""

    scatter: Array
    hessian: Array
    rows: Array | float = np.inf


class RareLevels(NamedTuple):
    """Indicators whose rarer value, `values`, has too few rows near the kink to show their density.

    It is taken as that of all rows, rescaled by the spread of the level's own residuals.
    """

    columns: IndexArray
    values: Array
    densities: Array

    def members(self, design: Design) -> Mask:
        """By row and level."""
        return np.asarray(as_dense(design.task.data.X[:, self.columns]) == self.values)


def curvature(design: Design, theta: Array) -> Curvature | None:
    """For a model with one score. None where the sandwich does not hold."""
    loss, width = design.task.loss, None
    if isinstance(loss, PiecewiseLoss):
        knots, _ = kinks_of(loss)
        if knots.size > 1 or (knots.size and design.task.target.has_labels):
            return None
        if knots.size and (width := _window(design, theta, knots[0])) is None:
            return None
    elif not loss.provides("derivative"):
        return None
    rare = None if width is None else _rare_levels(design, theta, width, knots[0])
    scatter, hessian, n_curved = design.summed(partial(_sums, theta, width, rare))
    if has_dispersion(loss):
        scatter = scatter + unseen_scatter(design, theta, hessian)
    if n_curved == design.task.data.rows_used:
        return Curvature(scatter, hessian)
    if n_curved < FEWEST_CURVED:
        return None
    try:
        # The effective number of rows behind each coefficient, with the curvatures as weights.
        curved = design.weighted(lambda part: _derivatives(theta, width, rare, part)[1])
        rows = information(curved, []).freedom
    except np.linalg.LinAlgError:
        return None
    if rare:  # a spread varies less than a density from as many rows
        rows[rare.columns] = 2 * rows[rare.columns] + FEWEST_CURVED
    # The intercept's number depends on the columns' origins, which must not choose the method.
    fewest = rows[: design.task.data.n_features].min()
    return Curvature(scatter, hessian, rows) if fewest >= FEWEST_CURVED else None


def _rare_levels(design: Design, theta: Array, width: float, knot: float) -> RareLevels | None:
    """None if the table is small enough to refit, or if they hold much of it."""
    data = design.task.data
    if data.rows_used < MANY_ROWS:
        return None

    def near(part: Design) -> tuple[Array, float]:
        counts = part.counts * (np.abs(part.arguments(theta) - knot) < width)
        return part.weighted_sum(counts)[: center.size], counts.sum()

    center, low, high = design.center, data.lowest, data.highest
    (totals, count), columns = design.summed(near), np.flatnonzero(data.is_indicator)
    of_high = (totals + count * (center - low))[columns] / (high - low)[columns]
    is_high_rarer = (data.mean < (low + high) / 2)[columns]
    # The kernel's weights make the rows count for less than their number.
    is_rare = np.where(is_high_rarer, of_high, count - of_high) < 1.6 * FEWEST_CURVED + 0.5
    if not is_rare.any():
        return None
    values = np.where(is_high_rarer, high[columns], low[columns])
    rare = RareLevels(columns[is_rare], values[is_rare], np.empty(0))

    def sums(part: Design) -> tuple[Any, ...]:
        """Roots of the residuals resist gross errors. The fit passes through those on the kink."""
        weight, roots = part.task.data.weight, np.sqrt(np.abs(part.arguments(theta) - knot))
        off, members = weight * (roots**2 > ON_KINK * width), rare.members(part)
        of_all = weight @ members.any(axis=1), weight @ _kernel(roots**2, width)
        return *of_all, off @ roots, off.sum(), (off * roots) @ members, off @ members

    share, density, total, mass, totals, masses = design.summed(sums)
    if share > MOST_IN_RARE_LEVELS:
        return None
    prior = 1 / data.effective_rows  # one typical row
    ratios = (totals / (total / mass) + prior) / (masses + prior)
    return rare._replace(densities=density / ratios**2)


def _sums(
    theta: Array, width: float | None, rare: RareLevels | None, design: Design
) -> tuple[Array, Array, int]:
    task, (slopes, bends) = design.task, _derivatives(theta, width, rare, design)
    slopes = (task.target.signs(task.data.y) * slopes * task.data.target_scale)[:, None]
    hessian = design.scatter(task.data.weight * bends)
    return gradient_scatter(design, slopes), hessian, int(np.count_nonzero(bends))


def _derivatives(
    theta: Array, width: float | None, rare: RareLevels | None, design: Design
) -> tuple[Array, Array]:
    """The first and the second, for each row.

    A kink is spread by Powell's kernel of this `width`, whose mean at each x is the residuals'
    density there.
    """
    loss, a = design.task.loss, design.arguments(theta)
    if not isinstance(loss, PiecewiseLoss):
        given = (design.task.data.y, a) if isinstance(loss, LinkedLoss) else (a,)
        # By differences, since nothing else relies on a plugin's own second derivative.
        contract: Any = LinkedLoss if isinstance(loss, LinkedLoss) else Loss
        return loss.derivative(*given), np.maximum(contract.second_derivative(loss, *given), 0)
    slopes, bends = derivatives_of(loss, a)
    if width is not None:
        knots, jumps = kinks_of(loss)
        distance = np.abs(a - knots[0])
        near = np.flatnonzero(distance < width)
        density = _kernel(distance, width)
        if rare:
            members = rare.members(design)
            rows = np.flatnonzero(members.any(axis=1))
            density[rows] = np.where(members[rows], rare.densities, np.inf).min(axis=1)
        bends = bends + jumps[0] * density
        # Rounding put these rows on one side or the other.
        slopes[near[distance[near] <= ON_KINK * width]] = derivatives_of(loss, knots)[0] + jumps / 2
    return slopes, bends


def _kernel(distance: Array, width: float) -> Array:
    return np.asarray(0.75 * (1 - np.minimum(distance / width, 1) ** 2) / width)


def _window(design: Design, theta: Array, knot: float) -> float | None:
    """The kernel's half-width. None with ties."""

    def distance(part: Design) -> Array:
        return np.abs(part.arguments(theta) - knot)

    (mean,) = design.summed(lambda part: (part.task.data.mean_of(distance(part)),))

    def share_below(part: Design) -> tuple[float]:
        residuals, dust = part.arguments(theta) - knot, 1e-6 * mean
        return (part.task.data.mean_of((residuals < -dust) + (np.abs(residuals) <= dust) / 2),)

    below = float(np.clip(design.summed(share_below)[0], 1e-6, 1 - 1e-6))
    # Hall and Sheather's share of the rows, or Bofinger's where that leaves too few.
    z, data = ndtri(below), design.task.data
    height, bend = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), 2 * z**2 + 1
    hall_sheather = (1.96**2 * 1.5 * height**2 / bend / data.effective_rows) ** (1 / 3)
    bofinger = (4.5 * height**4 / bend**2 / data.effective_rows) ** (1 / 5)
    share = 2 * min(max(1.3 * hall_sheather, 0.7 * bofinger), below, 1 - below)
    width = design.kth_smallest(distance, k := int(share * (data.rows_used - 1)), mean)

    def counts(part: Design) -> tuple[int, ...]:
        sizes = distance(part)
        masks = sizes <= ON_KINK * width, sizes < width / NARROWING, sizes < width
        return tuple(map(np.count_nonzero, masks))

    on_kink, nearest, near = design.summed(counts)
    nearest, near = nearest - on_kink, near - on_kink
    if on_kink > MOST_ON_KINK * design.size + 1e-3 * k + 2 or near < FEWEST_CURVED:
        return None
    # Rounded responses make the density lumpy, and then no window shows its value at 0.
    is_lumpy = abs(NARROWING * nearest / near - 1) > LUMPINESS + 2 * np.sqrt((NARROWING - 1) / near)
    return None if is_lumpy else width
