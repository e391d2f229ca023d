"""Whether a phi and its conjugate make a divergence."""

import numpy as np

from wdro_fw.checks.base import EPSILON, require, require_convex
from wdro_fw.contracts.divergences import Phi
from wdro_fw.data.arrays import Array


def check_nodes(part: Phi, density: Array, phi: Array, score: Array, conjugate: Array) -> None:
    """On a table whose scores are the slopes of phi at its densities."""
    at_one = part.phi(np.ones(1))[0]
    require(abs(at_one) <= 1e-12, f"phi(1) must be 0, but is {at_one:g}")
    require_convex("phi", density, phi, "s")
    # Where t = phi'(s), phi(s) + conjugate(t) = s t. An error in t enters only squared.
    terms = np.abs(phi) + np.abs(density * score) + np.abs(conjugate)
    excess = np.abs(phi + conjugate - density * score)
    is_paired = excess <= 1e-4 * terms + 1e4 * EPSILON
    require(is_paired, "conjugate is not the largest s * t - phi(s)", score, "t")
