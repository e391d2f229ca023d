"""Fits with no penalty, as coefficients of a design's z: one row for each score."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Coefficients, Settings, Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.inference.design import Design
from wdro_fw.estimators.linear.inference.scatter import gradient_scatter
from wdro_fw.exceptions import SolverError
from wdro_fw.modelling.chain import solve_forms
from wdro_fw.solvers.linear.conditioning import unpenalised
from wdro_fw.solvers.native_solver import NativeSolver

RESAMPLES = 200
# A move of one standard error raises the loss by about 1 / N of itself. The gap must be far less.
GAP_PER_ROW = 0.01


def centred(design: Design, model: Coefficients) -> Array:
    """Of several classes, each after the first gets a row: its difference from the first."""
    coef = np.atleast_2d(model.coef)
    rows = np.column_stack([coef, model.intercept + coef @ design.center])[:, : design.size]
    return rows[1:] - rows[0] if len(rows) > 1 else rows


def plain_solution(design: Design, task: Task | None = None) -> Solution:
    """`task` may give the design's rows other weights."""
    form, native = unpenalised(Form(task or design.task)), NativeSolver()
    if native.refusal(form) is None:
        return native.solve(form, Settings(_tolerance(design)))
    return solve_forms([form], "auto", Settings(_tolerance(design)))[0]


def _tolerance(design: Design) -> float:
    return float(np.clip(GAP_PER_ROW / design.n_counted, 1e-10, Settings.tol))


def plain_fit(design: Design, task: Task | None = None) -> Array | None:
    """None if the solver finds that no minimiser exists."""
    solution, tol = plain_solution(design, task), _tolerance(design)
    if solution.status == "no_minimizer":
        return None
    if solution.status != "optimal" and (solution.gap is None or solution.gap > 100 * tol):
        raise SolverError(
            f"The fit with no penalty ended with the status {solution.status!r}, so its "
            "coefficients cannot be reported. Check for nearly collinear columns."
        )
    return centred(design, solution.linear_model)


def resampled_fits(design: Design) -> Array:
    """Refits with random weights of mean 1 on the rows or clusters (Rubin's Bayesian bootstrap).

    No row drops out, so a rare level is in every refit. The seed is fixed.
    """
    task, rng, fits = design.task, np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        if design.clusters is None:
            weight = design.unit_weight * rng.standard_gamma(design.counts)
        else:
            weight = task.data.weight * rng.standard_exponential(design.n_clusters)[design.clusters]
        fits.append(plain_fit(design, replace(task, data=task.data.reweighted(weight))))
    return np.array(fits)


def probabilities(design: Design, theta: Array) -> Array:
    """Stored class by class, as are `indicators`, which makes sums over the classes fast."""
    scores = np.pad(design.scores(theta).T, [(1, 0), (0, 0)])
    return np.asarray(softmax(np.ascontiguousarray(scores), axis=0).T)


def indicators(design: Design, n_classes: int) -> Array:
    return np.asarray(np.equal.outer(np.arange(n_classes), design.task.data.y.clip(0)).T, float)


def log_loss_curvature(design: Design, p: Array, weight: Array) -> Array:
    """Block (k, l) is sum_i w_i p_ik ([k = l] - p_il) z_i z_i', for the classes after the first."""
    count = p.shape[1] - 1
    hessian = np.zeros((count + 1, design.size, count + 1, design.size))
    for k in range(count + 1):
        for other in range(k):
            block = design.scatter(weight * p[:, k] * p[:, other])
            hessian[k, :, other] = hessian[other, :, k] = -block
            hessian[k, :, k] += block
            hessian[other, :, other] += block
    return hessian[1:, :, 1:].reshape(count * design.size, -1)


def log_loss_sums(theta: Array, design: Design) -> tuple[Array, Array, Array]:
    """The scatter of the rows' gradients, the Hessian and the gradient."""
    p, weight = probabilities(design, theta), design.task.data.weight
    own = indicators(design, p.shape[1])
    wrong = p * (1 - own)  # 1 - p would round to 0 for a row that is fitted well
    slopes = (wrong - own * wrong.sum(axis=1, keepdims=True))[:, 1:]
    gradient = np.concatenate([design.weighted_sum(weight * column) for column in slopes.T])
    return gradient_scatter(design, slopes), log_loss_curvature(design, p, weight), gradient
