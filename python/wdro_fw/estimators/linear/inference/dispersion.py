"""What a few rows of a skewed response fail to show of their own noise.

Most of the variance of costs lies in rare large values. A small level that happens to have none
gets both a low mean and a small sandwich, and so a false finding.

Let r be Pearson's residuals, with the mean square phi and the kurtosis k. A row of leverage h is
one of about 1 / h that inform its fit, and their mean square has the relative variance (k - 1) h.
So its r^2 is shrunk towards phi, with odds of (k - 3) h: not at all for normal noise, and ever less
as its level grows.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import eigh

from wdro_fw.contracts.loss import Loss
from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.inference.design import Design, inverse
from wdro_fw.losses.deviances import Tweedie


def has_dispersion(loss: Loss) -> bool:
    """Whether it fits a mean, with a variance that is known up to one factor."""
    return isinstance(loss, Tweedie) or loss.power == 2


def unseen_scatter(design: Design, theta: Array, hessian: Array) -> Array:
    """What that adds to the gradients' scatter, in the directions where it adds and not takes.

    So a level that is truly noisier than the others keeps its own larger error.
    """
    second, fourth = design.summed(partial(_moments, theta))
    count = design.task.data.rows_used
    if second == 0 or (excess := count * fourth / second / second - 3) <= 0:
        return np.zeros_like(hessian)
    shrinking = partial(_change, theta, inverse(hessian), second / count, excess)
    (change,) = design.summed(shrinking)
    # Relative to the Hessian, so that the columns' units, origins and references do not matter.
    sizes, directions = eigh(change, hessian)
    root = hessian @ directions * np.sqrt(sizes.clip(0))
    return np.asarray(root @ root.T)


def _pearson(theta: Array, design: Design) -> tuple[Array, Array]:
    """Each row's r^2, and its weight times its expected curvature."""
    loss, data, arguments = design.task.loss, design.task.data, design.arguments(theta)
    if isinstance(loss, Tweedie):
        slopes = loss.derivative(data.y, arguments)
        expected = loss.second_derivative(loss.mean(arguments), arguments)
    else:
        slopes, expected = 2 * data.target_scale * arguments, np.full(arguments.size, 2.0)
    squares = data.weight * slopes**2
    return squares / np.maximum(expected, np.finfo(float).tiny), data.weight * expected


def _moments(theta: Array, design: Design) -> tuple[float, float]:
    squares, _ = _pearson(theta, design)
    return float(squares.sum()), float(squares @ squares)


def _change(
    theta: Array, inverted: Array, dispersion: float, excess: float, design: Design
) -> tuple[Array]:
    squares, bends = _pearson(theta, design)
    odds = excess * bends
    for rows, _ in replace(design, clusters=None).blocks():
        z = design.z(rows)
        odds[rows] *= np.einsum("ij,ij->i", design.times(rows, z, inverted), z)
    factors = odds / (1 + odds) * (dispersion - squares) * bends
    return (design.scatter(factors.clip(0)) - design.scatter((-factors).clip(0)),)
