"""How many rows or clusters each coefficient rests on, which the design alone decides.

Row i has the influence a_i = u_i G^-1 z_i on a least-squares fit, for its unit weight u_i, and the
leverage h_i = z_i' a_i. With independent errors of variance 1, the fit has the covariance
M = sum a_i a_i'. A sandwich sees only residuals, so it misses sum h_i a_i a_i' of that. Its degrees
of freedom are Satterthwaite's: (sum a^2)^2 / sum a^4 for one coefficient.
"""

from dataclasses import dataclass

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.linear.inference.design import Design, inverse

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


def information(design: Design, sets: list[IndexArray]) -> Information:
    weight, unit = design.task.data.weight, design.unit_weight
    inverted = inverse(design.gram)
    reported = design.uncentering @ inverted
    plain = unit[0] * design.gram if np.ptp(unit) == 0 else design.scatter(weight * unit)
    covariance = reported @ plain @ reported.T
    whitenings = [np.linalg.cholesky(inverse(covariance[np.ix_(own, own)])) for own in sets]

    leverage, fourth, joint = np.empty(weight.size), np.zeros(design.size), np.zeros(len(sets))
    second, hidden = np.zeros((2, design.size))
    for rows, starts in design.blocks():
        z, count, u = design.z(rows), design.counts[rows], unit[rows]
        a = design.times(rows, z, inverted)  # the influences over u
        leverage[rows] = h = np.minimum(u * np.einsum("ij,ij->i", a, z), 1)
        if design.task.fit_intercept:
            a[:, -1] = a @ design.uncentering[-1]
        partial = [
            np.einsum("ij,ij->i", whitened := a[:, own] @ whitening, whitened)
            for own, whitening in zip(sets, whitenings, strict=True)
        ]
        shares = np.reshape(partial, (len(sets), len(a))).T
        if starts is None:
            np.square(a, out=a)
            second += (count * u**2) @ a
            fourth += (count * u**4) @ np.square(a, out=a)
            joint += (count * u**4 * (1 - h) ** 2) @ shares**2
            continue
        squares = np.add.reduceat(a**2 * (count * u**2)[:, None], starts)
        sums = np.add.reduceat(a * (count * u)[:, None], starts)
        own_variances = (1 - WORKING_CORRELATION) * squares + WORKING_CORRELATION * sums**2
        second += own_variances.sum(axis=0)
        fourth += np.square(own_variances).sum(axis=0)
        joint += np.square(np.add.reduceat(shares * (count * u**2)[:, None], starts)).sum(axis=0)
        ends = np.append(starts[1:], len(a))
        for k in np.flatnonzero(np.add.reduceat(count * h, starts) > HEAVY_CLUSTER):
            own = slice(starts[k], ends[k])
            pull = z[own].T @ (a[own] * (count * u**1.5)[own, None])
            by_rows = (count * u**2 * h)[own] @ a[own] ** 2
            hidden += np.einsum("ij,ij->j", pull, inverted @ pull) - by_rows

    missed = reported @ design.scatter(weight * unit * leverage) @ reported.T
    variances, sizes = np.diag(covariance), np.array([own.size for own in sets])
    freedom = second**2 / fourth
    return Information(
        variances,
        np.clip(1 - (np.diag(missed) + hidden) / variances, 0, 1),
        missed,
        np.maximum(freedom, 2) if design.clusters is None else np.maximum(freedom - 1, 1),
        sizes * (sizes + 1) / (2 * np.maximum(joint, 1e-300)),
    )
