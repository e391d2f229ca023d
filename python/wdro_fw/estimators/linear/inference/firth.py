"""The log-loss with Jeffreys' prior (Firth), whose minimiser is finite and has less bias.

Its gradient is that of the plain loss after row i gains c_ik = p_ik v_ik / 2 rows of each class k,
where v_ik is the variance of log p_ik.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.inference.design import Design, inverse
from wdro_fw.estimators.linear.inference.refits import indicators, log_loss_curvature
from wdro_fw.exceptions import SolverError

MOST_STEPS, MOST_HALVINGS, REMEMBERED_STEPS = 500, 40, 5
# No score moves by more than this, or than the largest score so far.
LONGEST_STEP = 3.0
# The fit ends this many standard errors from the minimiser, or as near as rounding lets it tell.
ACCURACY = 1e-5
# The relative error of the Hessian's entries, which its inverse multiplies.
ROUNDING = 16 * float(np.finfo(float).eps)


class Point(NamedTuple):
    """The objective at some coefficients, and the probabilities and covariance there.

    `rounding` is the error of the prior and of the added rows. Nearly collinear columns make it far
    more than the last steps gain.
    """

    value: float
    p: Array
    covariance: Array
    rounding: float


def firth_fit(design: Design, n_classes: int) -> tuple[Array, Array]:
    """The coefficients, and the added rows as weights.

    The Hessian of the enlarged data leaves out how the added rows move, which under separation is
    as large as the rest. So it only starts the quasi-Newton update.
    """
    weight, n_rows = design.task.data.weight, design.task.data.effective_rows
    own, theta = indicators(design, n_classes), np.zeros((n_classes - 1, design.size))
    here, last, secants = _point(design, own, theta), None, list[tuple[Array, Array]]()
    for _ in range(MOST_STEPS):
        added = weight[:, None] * here.p * _variances_of_logs(design, here.p, here.covariance) / 2
        total = weight + added.sum(axis=1)
        excess = weight[:, None] * own + added - total[:, None] * here.p
        downhill = np.concatenate([design.weighted_sum(column.copy()) for column in excess.T[1:]])
        inverted = inverse(log_loss_curvature(design, here.p, total))
        if downhill @ inverted @ downhill * n_rows < max(ACCURACY, here.rounding) ** 2:
            return theta, added
        if last is not None:
            move, change = last[0], last[1] - downhill
            secants = [*secants, (move, change)][-REMEMBERED_STEPS:] if move @ change > 0 else []
        step = _quasi_newton(inverted, secants, downhill).reshape(theta.shape)
        longest = max(LONGEST_STEP, np.abs(design.scores(theta)).max())
        step /= max(1, np.abs(design.scores(step)).max() / longest)
        highest = here.value + max(1e-9, here.rounding) / n_rows
        for _ in range(MOST_HALVINGS):
            there = _point(design, own, theta + step)
            if there.value <= highest - 1e-4 * downhill @ step.ravel():
                break
            step /= 2
        else:
            break
        theta, here, last = theta + step, there, (step.ravel(), downhill)
    raise SolverError("Firth's fit did not converge. Merge rare levels or classes.")


def _point(design: Design, own: Array, theta: Array) -> Point:
    data = design.task.data
    logs = log_softmax(np.pad(design.scores(theta), [(0, 0), (1, 0)]), axis=1)
    hessian = log_loss_curvature(design, p := np.exp(logs), data.weight)
    try:
        covariance = inverse(hessian) / data.effective_rows
    except np.linalg.LinAlgError:
        return Point(np.inf, p, hessian, np.inf)
    units = np.tile(np.diag(design.gram) ** -0.5, len(theta))
    prior = np.linalg.slogdet(hessian * np.outer(units, units))[1] / 2
    loss = -data.mean_of((own * logs).sum(axis=1))
    inflation = float(np.diag(hessian) @ np.diag(covariance)) * data.effective_rows
    return Point(loss - prior / data.effective_rows, p, covariance, ROUNDING * inflation)


def _quasi_newton(inverted: Array, secants: list[tuple[Array, Array]], downhill: Array) -> Array:
    """The step of L-BFGS. `secants` are earlier moves, with their changes of the gradient."""
    if not secants:
        return inverted @ downhill
    *earlier, (move, change) = secants
    along = move @ downhill / (move @ change)
    step = _quasi_newton(inverted, earlier, downhill - along * change)
    return np.asarray(step + (along - change @ step / (move @ change)) * move)


def _variances_of_logs(design: Design, p: Array, covariance: Array) -> Array:
    """(e_k - p_i)' V_i (e_k - p_i), for the covariance V_i of row i's scores."""
    count, variances = p.shape[1] - 1, np.empty_like(p)
    by_column = np.hstack(np.split(covariance, count))
    for rows, _ in replace(design, clusters=None).blocks():
        z = design.z(rows)
        halves = design.times(rows, z, by_column).reshape(len(z), count, count, -1)
        V, rest = np.einsum("iklj,ij->ikl", halves, z), p[rows, 1:]
        Vp = np.einsum("ikl,il->ik", V, rest)
        own_part = np.pad(np.einsum("ikk->ik", V) - 2 * Vp, [(0, 0), (1, 0)])
        variances[rows] = own_part + np.einsum("ik,ik->i", rest, Vp)[:, None]
    return variances.clip(0)
