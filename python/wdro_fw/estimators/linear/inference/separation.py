"""Whether the fit with no penalty is finite, decided from the rows and not by a solver.

It is infinite if some direction of the coefficients lowers the loss of some rows and raises none.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.estimators.linear.inference import refits
from wdro_fw.estimators.linear.inference.design import (
    NEGLIGIBLE,
    Design,
    combinations,
    independent_columns,
    inverse,
)
from wdro_fw.exceptions import SolverError
from wdro_fw.threads import on_own_thread

MOST_NEWTON_STEPS = 15
# Below this the Hessian has lost the rows whose probabilities round to 0 or 1.
LEAST_PIVOT = 1e-12
# Within this many standard errors of the minimiser, its sandwich is that of the minimiser.
CLOSE = 0.2


def finite_log_loss_fit(design: Design) -> tuple[Array, Array, Array] | None:
    """The minimiser, with the gradients' scatter and the Hessian. None if classes are separable.

    No separating direction exists just if positive weights on the rows' other classes make the
    gradients cancel (Stiemke's lemma). The probabilities after a linearised Newton step make them
    cancel, so they prove it if they stay positive. Under separation they never do.
    """
    theta = refits.centred(design, refits.plain_solution(design).linear_model)
    for _ in range(MOST_NEWTON_STEPS):
        scatter, hessian, gradient = design.summed(partial(refits.log_loss_sums, theta))
        try:
            step = -(inverse(hessian, LEAST_PIVOT) @ gradient).reshape(theta.shape)
        except np.linalg.LinAlgError:
            return None
        is_close = -gradient @ step.ravel() * design.task.data.effective_rows < CLOSE**2
        if is_close and design.summed(partial(_halved_probabilities, theta, step)) == (0,):
            return theta + step, scatter, hessian
        theta = theta + step
    return None


def _halved_probabilities(theta: Array, step: Array, design: Design) -> tuple[int]:
    """How many probabilities of a wrong class lose half or more in the linearised step."""
    moves = design.scores(step)
    if np.abs(moves).max() < 0.25:
        return (0,)
    p, moves = refits.probabilities(design, theta), np.pad(moves, [(0, 0), (1, 0)])
    relative = moves - (p * moves).sum(axis=1, keepdims=True)
    return (
        int(np.count_nonzero((relative <= -0.5) & (refits.indicators(design, p.shape[1]) == 0))),
    )


def vanishing_rows(design: Design) -> Mask | None:
    """With a log link, the rows whose fitted mean tends to zero. None if there are none.

    Those have y = 0, and a direction lowers their score while it holds that of every row with an
    event and raises none. Usually the events leave no direction free, and one pass shows it.
    """
    (gram,) = design.summed(_gram_of_events)
    order = np.roll(np.arange(design.size), design.task.fit_intercept)
    held = independent_columns(gram, order[np.diag(gram)[order] > 0])
    if (free := np.setdiff1d(order, held)).size == 0:
        return None
    design.check_refits("y is always zero in a level, or in a cell of an interaction.")
    directions = np.zeros((design.size, free.size))
    directions[held], directions[free] = -combinations(gram, held, free), np.eye(free.size)
    directions /= np.sqrt(np.einsum("ij,ij->j", directions, design.gram @ directions))
    moves = np.zeros((design.task.data.n_rows, free.size))
    for rows, _ in design.blocks():
        moves[rows] = design.times(rows, design.z(rows), directions)
    moves[np.abs(moves) < NEGLIGIBLE] = 0
    is_vanishing = moves.any(axis=1) & (design.task.data.y == 0)
    if is_vanishing.any():
        is_vanishing[is_vanishing] = _can_fall(moves[is_vanishing])
    return is_vanishing if is_vanishing.any() else None


def _gram_of_events(design: Design) -> tuple[Array]:
    return (design.scatter(1.0 * (design.task.data.y != 0)),)


def _can_fall(moves: Array) -> Mask:
    """The most rows with moves @ d < 0 while none is positive: max sum t, for t <= -moves @ d."""
    moves = (moves / np.abs(moves).max(axis=1, keepdims=True)).round(10)
    distinct, places = np.unique(moves, axis=0, return_inverse=True)
    count, width = distinct.shape
    found = on_own_thread(
        partial(
            linprog,
            np.repeat([0, -1], [width, count]),
            A_ub=sparse.hstack([sparse.csr_array(distinct), sparse.eye_array(count)]),
            b_ub=np.zeros(count),
            bounds=[(-1 / NEGLIGIBLE, 1 / NEGLIGIBLE)] * width + [(0, 1)] * count,
        )
    )
    if not found.success:
        raise SolverError(f"The search for levels with no events failed: {found.message}")
    return np.asarray(found.x[width:][places.ravel()] > 0.5)
