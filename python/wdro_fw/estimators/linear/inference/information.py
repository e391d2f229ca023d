"""How many rows or clusters each coefficient rests on, which the design alone decides.

Row i has the influence a_i = u_i G^-1 z_i on a least-squares fit, for its unit weight u_i, and the
leverage h_i = z_i' a_i. With independent errors of variance 1, the fit has the covariance
M = sum a_i a_i'. A sandwich sees only residuals, so it misses sum h_i a_i a_i' of that. Its degrees
of freedom are Satterthwaite's: (sum a^2)^2 / sum a^4 for one coefficient.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.linear.inference.design import Block, Design, inverse

# The correlation within a cluster for which the degrees of freedom are worked out. At 0 they would
# be too many where the clusters differ in size.
WORKING_CORRELATION = 0.3
# A cluster of less leverage than this hides no more of the variance than its rows do one by one.
HEAVY_CLUSTER = 0.05


@dataclass(frozen=True)
class Information:
    """`variances` is the diagonal of M, of which a sandwich sees the shares `seen`.

    `missed` is sum h_i a_i a_i'. Each of `joint_freedom` is for a set of coefficients: that of the
    Wishart matrix whose entries vary as much in all as the sandwich's (Tipton and Pustejovsky).
    """

    variances: Array
    seen: Array
    missed: Array
    freedom: Array
    joint_freedom: Array


class Sums(NamedTuple):
    """Over rows or clusters: of their variances, of the squares of those, and of the squares of
    their shares in each set. `hidden` is what clusters hide beyond what their rows do.
    """

    second: Array
    fourth: Array
    joint: Array
    hidden: Array


def information(design: Design, sets: list[IndexArray]) -> Information:
    inverted = inverse(design.gram)
    reported = design.uncentering @ inverted
    covariance = reported @ design.noise_gram @ reported.T
    blocks = [inverse(covariance[np.ix_(own, own)]) for own in sets]
    whitenings = [np.linalg.cholesky(block).astype(np.float64) for block in blocks]
    variances, sizes = np.diag(covariance), np.array([own.size for own in sets])
    sums = design.summed(partial(_sums, inverted, variances**-0.5, sets, whitenings))
    second, fourth, joint, hidden, by_leverage = sums

    missed = reported @ by_leverage @ reported.T
    freedom = second**2 / fourth
    return Information(
        variances,
        np.clip(1 - np.diag(missed) / variances - hidden, 0, 1),
        missed,
        np.maximum(freedom, 2) if design.clusters is None else np.maximum(freedom - 1, 1),
        sizes * (sizes + 1) / (2 * np.maximum(joint, 1e-300)),
    )


def _sums(
    inverted: Array, scale: Array, sets: list[IndexArray], whitenings: list[Array], design: Design
) -> tuple[Array, ...]:
    """The `Sums` of the influences times `scale`, and then sum h_i w_i u_i z_i z_i'."""
    weight, unit = design.task.data.weight, design.unit_weight
    leverage = np.empty(weight.size)

    def sums_of(block: Block) -> Sums:
        rows, starts = block
        z, count, u = design.z(rows), design.counts[rows], unit[rows]
        a = design.times(rows, z, inverted)  # the influences over u
        leverage[rows] = h = np.minimum(u * np.einsum("ij,ij->i", a, z), 1)
        if design.task.fit_intercept:
            a[:, -1] = a @ design.uncentering[-1]
        shares = np.empty((len(a), len(sets)))
        for k, (own, whitening) in enumerate(zip(sets, whitenings, strict=True)):
            shares[:, k] = np.einsum("ij,ij->i", whitened := a[:, own] @ whitening, whitened)
        a *= scale  # in the data's units, the fourth powers could overflow
        if starts is None:
            return _by_rows(a, shares, h, count, u)
        return _by_clusters(a, shares, h, count, u, starts, z, inverted)

    with ThreadPoolExecutor(design.task.data.n_threads) as threads:
        sums = reduce(_added, threads.map(sums_of, design.blocks()))
    return *sums, design.scatter(weight * unit * leverage)


def _added(one: Sums, other: Sums) -> Sums:
    return Sums(*(a + b for a, b in zip(one, other, strict=True)))


def _by_rows(a: Array, shares: Array, h: Array, count: Array, u: Array) -> Sums:
    second = (count * u**2) @ np.square(a, out=a)
    fourth = (scale := count * np.square(u * u)) @ np.square(a, out=a)
    return Sums(second, fourth, (scale * (1 - h) ** 2) @ shares**2, 0 * second)


def _by_clusters(
    a: Array,
    shares: Array,
    h: Array,
    count: Array,
    u: Array,
    starts: IndexArray,
    z: Array,
    inverted: Array,
) -> Sums:
    squares = np.add.reduceat(a**2 * (count * u**2)[:, None], starts)
    totals = np.add.reduceat(a * (count * u)[:, None], starts)
    variances = (1 - WORKING_CORRELATION) * squares + WORKING_CORRELATION * totals**2
    joint = np.square(np.add.reduceat(shares * (count * u**2)[:, None], starts)).sum(axis=0)
    ends, hidden = np.append(starts[1:], len(a)), np.zeros(a.shape[1])
    for k in np.flatnonzero(np.add.reduceat(count * h, starts) > HEAVY_CLUSTER):
        own = slice(starts[k], ends[k])
        pull = z[own].T @ (a[own] * (count * u**1.5)[own, None])
        hidden += (
            np.einsum("ij,ij->j", pull, inverted @ pull) - (count * u**2 * h)[own] @ a[own] ** 2
        )
    return Sums(variances.sum(axis=0), np.square(variances).sum(axis=0), joint, hidden)
