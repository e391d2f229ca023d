"""Turns a phi and its conjugate into the table on which the native solver runs."""

from typing import NamedTuple

import numpy as np

from wdro_fw._native import core
from wdro_fw.checks.base import EPSILON, require, require_convex
from wdro_fw.contracts.divergences import Phi
from wdro_fw.data.arrays import Array

# Chords over a cell of the widths ds and dt miss phi and its conjugate by ds dt / 6 on average.
# Each cell keeps that within this share of phi plus the least radius, which bounds the gap alike.
ACCURACY, LEAST_RADIUS = 1e-7, 1e-5
LEAST_DENSITY, MOST_DENSITY = 1e-10, 1e10
MOST_NODES = 300_000


class Table(NamedTuple):
    """Of phi over `unit`, which is about its curvature near 1."""

    nodes: core.DivergenceTable
    unit: float


def tabulate(part: Phi) -> Table:
    coarse, phi = _coarse_nodes(part)
    below, at_one, above = part.phi(np.array([0.5, 1, 1.5]))
    unit = float(4 * (below + above))
    require(abs(at_one) <= 1e-12 * abs(unit), f"phi(1) must be 0, but is {at_one:g}")
    density = _refined(coarse, phi / unit, _slopes(part, coarse) / unit)

    # Where phi is nearly straight, rounding outweighs the rise of its slope.
    score, phi = _slopes(part, density), part.phi(density.copy())
    rounding = EPSILON * (np.abs(density * score) + np.abs(phi) + unit) / _steps(density)
    kept = np.flatnonzero(np.gradient(score) > 200 * rounding)
    kept = kept[np.append(True, score[kept[1:]] > np.maximum.accumulate(score[kept[:-1]]))]
    conjugate = part.conjugate(score[kept])
    require(np.shape(conjugate) == kept.shape, "conjugate must return one number per entry")
    nodes = np.array([score[kept], density[kept], phi[kept], conjugate])
    nodes = nodes[:, np.isfinite(conjugate) | (density[kept] < 100)]  # its domain may end there
    _check_pairs(nodes, unit)
    score, density, phi, conjugate = _with_zero(part, nodes)

    # Densities have the mean 1, so taking out the tangent there leaves the ball as it is.
    tangent = score[np.abs(density - 1).argmin()]
    score, phi, conjugate = score - tangent, phi - tangent * (density - 1), conjugate - tangent
    return Table(core.DivergenceTable(score / unit, density, phi / unit, conjugate / unit), unit)


def _coarse_nodes(part: Phi) -> tuple[Array, Array]:
    near = np.geomspace(1e-3, 0.5, 60)[:-1]
    low, high = np.geomspace(LEAST_DENSITY, 0.5, 200), np.geomspace(1.5, MOST_DENSITY, 200)
    density = np.concatenate([low, 1 - near[::-1], [1], 1 + near, high])
    phi = part.phi(density.copy())
    require(np.shape(phi) == density.shape, "phi must return one number per entry")
    require((phi < np.inf) | (density > 100), "phi must be finite", density, "s")
    density, phi = density[phi < 1e200], phi[phi < 1e200]
    require_convex("phi", density, phi, "s")
    return density, phi


def _refined(density: Array, phi: Array, slopes: Array) -> Array:
    rises, is_central = np.diff(slopes), (density[1:] > 0.1) & (density[1:] < 10)
    is_curved = rises > 1e-9 * np.diff(density)
    require(
        is_curved | ~is_central, "phi must be strictly convex, but is straight", density[1:], "s"
    )
    height = np.abs(phi - slopes[np.searchsorted(density, 1)] * (density - 1))
    allowed = 6 * ACCURACY * (LEAST_RADIUS + np.minimum(height[1:], height[:-1]))
    counts = np.sqrt(np.diff(density) * rises.clip(0) / allowed)
    counts = np.ceil(counts * min(1, MOST_NODES / counts.sum())).clip(1)
    return np.interp(np.arange(counts.sum() + 1), np.append(0, np.cumsum(counts)), density)


def _steps(density: Array) -> Array:
    """Within the cells on either side, so that the slopes rise as the densities do."""
    gaps = np.diff(density)
    return np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1])) / 4


def _slopes(part: Phi, density: Array) -> Array:
    step = _steps(density)
    return (part.phi(density + step) - part.phi(density - step)) / (2 * step)


def _check_pairs(nodes: Array, unit: float) -> None:
    """Where t = phi'(s), phi(s) + conjugate(t) = s t. An error in t enters only squared."""
    score, density, phi, conjugate = nodes
    terms = np.abs(phi) + np.abs(density * score) + 1e-3 * unit
    excess = (phi + conjugate - density * score) / terms
    is_paired = (excess >= -1e-9) & (excess <= 1e-4)  # too small a conjugate would flatter a model
    require(is_paired, "conjugate is not the largest s * t - phi(s)", score, "t")


def _with_zero(part: Phi, nodes: Array) -> Array:
    """A finite phi(0) lets a row lose all its weight, at any score below a first node there."""
    (score, density, phi, _), at_zero = nodes, part.phi(np.zeros(1))[0]
    if not np.isfinite(at_zero):
        return nodes
    first = min(2 * (phi[0] - at_zero) / density[0] - score[0], 2 * score[0] - score[1])
    node = np.array([first, 0, at_zero, part.conjugate(np.array([first]))[0]])
    return np.column_stack([node, nodes]) if np.isfinite(node).all() else nodes
