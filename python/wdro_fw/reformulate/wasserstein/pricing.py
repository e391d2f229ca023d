"""The dual of the transport budget: the most that a move earns on a piece, beyond its price.

A move of length u adds at most steepness * u, where the steepness is the slope's dual norm.

    order 1      steepness <= price, and nothing is gained
    order 2      the gain is radius * steepness^2 / (4 price), with the price scaled by the radius
    order inf    the gain is radius * steepness, and there is no price

The budget itself costs price * radius.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import require_dual_norms
from wdro_fw.cones.program import Builder, Cone
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted


class Priced(NamedTuple):
    """`shifts` maps the program's multipliers to each piece's mass times its move."""

    gains: Affine
    price: Affine
    shifts: Callable[[Array], Array]


def new_prices(builder: Builder, order: float, count: int) -> Affine:
    return builder.variables(count) if order < math.inf else Affine.of_numbers(np.zeros(count))


def priced(
    builder: Builder,
    norm: Norm,
    order: float,
    radius: float,
    slopes: Affine,
    may_gain: Mask,
    allowance: Affine | None = None,
    prices: tuple[Affine, IndexArray] | None = None,
) -> Priced:
    """`slopes` has one vector after another. Each one's `allowance` is taken off its steepness.

    For several adversaries, `prices` holds theirs, and the one that each vector faces.
    """
    count, own = may_gain.size, np.flatnonzero(may_gain)
    price, faced = prices or (new_prices(builder, order, 1), np.zeros(count, np.intp))
    each = price[faced[own]]
    if order == 1:
        steepness, gains = each.summed(own, count), Affine.of_numbers(np.zeros(count))
    elif order == 2:
        steepness, gains = builder.variables(own.size), builder.variables(own.size)
        builder.require_triples(Cone.POWER, gains * 4.0, each, steepness)
        steepness, gains = steepness.summed(own, count), gains.summed(own, count)
    else:
        steepness = gains = builder.variables(count)
    bounds = steepness if allowance is None else steepness + allowance
    return Priced(gains * radius, price, require_dual_norms(builder, norm, slopes, bounds))


def gains_at(price: Array | float, order: float, radius: float, steepness: Array) -> Array:
    """At order 1 the price must be at least the steepness."""
    if order == 2:
        return radius * steepness**2 / (4 * price + 1e-300)
    return radius * steepness * (order > 1)


def lp_prices(norm: Norm, p: float, size: int) -> Array | None:
    """The price of each coordinate, if the norm is an lp norm of the priced move."""
    if size == 1 and (price := norm.value(np.ones(1))) > 0:
        return np.array([price])
    if isinstance(norm, Weighted) and norm.norm == Lp(p):
        return np.asarray(norm.weights, float)
    return np.ones(size) if norm == Lp(p) else None


def axis_prices(norm: Norm, size: int) -> Array | None:
    """The same for any lp norm. Then no move along an axis is cheaper for going along others."""
    inner = norm.norm if isinstance(norm, Weighted) else norm
    return lp_prices(norm, inner.p if isinstance(inner, Lp) else 1, size)


def least_over_prices(
    function: Callable[[float], tuple[float, float]], low: float, high: float
) -> tuple[float, float]:
    """The minimum of a convex function that gives its value and slope, and its place.

    Each step goes to where the tangents at the two ends meet, which ends a piecewise-linear search.
    """
    (at_low, falls), (at_high, rises) = function(low), function(high)
    for step in range(200):
        if falls >= 0 or rises <= 0:
            break
        middle = low + (at_low - at_high + rises * (high - low)) / (rises - falls)
        floor = at_high + rises * (middle - high)
        if low > 0 and high > 4 * low and step % 2 == 0:
            middle = math.sqrt(low * high)
        elif min(at_low, at_high) - floor <= 1e-14 * abs(floor):
            break
        if not low < middle < high and not low < (middle := (low + high) / 2) < high:
            break
        value, slope = function(middle)
        if slope < 0:
            low, at_low, falls = middle, value, slope
        else:
            high, at_high, rises = middle, value, slope
    return min((at_low, low), (at_high, high))
