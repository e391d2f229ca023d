"""Turns a phi and its conjugate into the table on which the native solver runs."""

import numpy as np

from wdro_fw._native import core
from wdro_fw.checks.base import EPSILON, require, require_convex
from wdro_fw.checks.divergences import check_nodes
from wdro_fw.contracts.divergences import Phi
from wdro_fw.data.arrays import Array

# Chords over a cell of the widths ds and dt miss phi and its conjugate by ds dt / 6 on average.
# Each cell keeps that within this share of phi plus the least radius, which bounds the gap alike.
ACCURACY, LEAST_RADIUS = 1e-7, 1e-5
LEAST_DENSITY, MOST_DENSITY = 1e-10, 1e10
MOST_NODES = 300_000


def tabulate(part: Phi) -> core.DivergenceTable:
    near = np.geomspace(1e-3, 0.5, 60)
    coarse = np.concatenate(
        [np.geomspace(LEAST_DENSITY, 0.5, 200)[:-1], 1 - near[::-1], [1], 1 + near[:-1]]
    )
    coarse = np.append(coarse, np.geomspace(1.5, MOST_DENSITY, 200))
    phi = part.phi(coarse.copy())
    require(np.shape(phi) == coarse.shape, "phi must return one number per entry")
    require((phi < np.inf) | (coarse > 100), "phi must be finite", coarse, "s")
    coarse, phi = coarse[phi < 1e200], phi[phi < 1e200]
    require_convex("phi", coarse, phi, "s")

    slopes = _slopes(part, coarse)
    rises, one = np.diff(slopes), np.searchsorted(coarse, 1)
    is_central = (coarse[1:] > 0.01) & (coarse[1:] < 100)
    is_curved = rises > 1e-7 * np.abs(slopes[one + 20] - slopes[one]) + 1e-12
    require(
        is_curved | ~is_central, "phi must be strictly convex, but is straight", coarse[1:], "s"
    )
    above_tangent = np.abs(phi - slopes[one] * (coarse - 1))
    allowed = 6 * ACCURACY * (LEAST_RADIUS + np.minimum(above_tangent[1:], above_tangent[:-1]))
    counts = np.sqrt(np.diff(coarse) * rises.clip(0) / allowed)
    counts = np.ceil(counts * min(1, MOST_NODES / counts.sum())).clip(1)
    density = np.interp(np.arange(counts.sum() + 1), np.append(0, np.cumsum(counts)), coarse)

    score = _slopes(part, density)
    # Where phi is nearly straight, rounding outweighs the rise of its slope.
    terms = np.abs(density * score) + np.abs(part.phi(density.copy())) + above_tangent[one + 60]
    is_clear = np.gradient(score) > 200 * EPSILON * terms / _steps(density)
    density, score = density[is_clear], score[is_clear]
    is_rising = np.append(True, score[1:] > np.maximum.accumulate(score)[:-1])
    density, score = density[is_rising], score[is_rising]
    phi, conjugate = part.phi(density.copy()), part.conjugate(score.copy())
    is_finite = np.isfinite(conjugate) | (density < 100)  # its domain may end at the last slopes
    density, phi, score, conjugate = (v[is_finite] for v in (density, phi, score, conjugate))
    check_nodes(part, density, phi, score, conjugate)

    # A finite phi(0) lets a row lose all its weight, at any score below the first.
    if np.isfinite(at_zero := part.phi(np.zeros(1))[0]):
        first = min(2 * (phi[0] - at_zero) / density[0] - score[0], 2 * score[0] - score[1])
        if np.isfinite(at_first := part.conjugate(np.array([first]))[0]):
            score, density = np.append(first, score), np.append(0, density)
            phi, conjugate = np.append(at_zero, phi), np.append(at_first, conjugate)
    # Densities have the mean 1, so taking out the tangent there leaves the ball as it is.
    tangent = score[np.abs(density - 1).argmin()]
    phi, conjugate = phi - tangent * (density - 1), conjugate - tangent
    return core.DivergenceTable(score - tangent, density, phi, conjugate)


def _steps(density: Array) -> Array:
    """Within the cells on either side, so that the slopes rise as the densities do."""
    gaps = np.diff(density)
    return np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1])) / 4


def _slopes(part: Phi, density: Array) -> Array:
    step = _steps(density)
    return (part.phi(density + step) - part.phi(density - step)) / (2 * step)
