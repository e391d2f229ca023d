"""Fits with no penalty, as coefficients of a design's z: one row for each score."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Coefficients, Settings
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.inference.design import Design
from wdro_fw.exceptions import SolverError
from wdro_fw.modelling.dispatch import solve_forms
from wdro_fw.solvers.conditioning import unpenalised
from wdro_fw.solvers.native.solver import NativeSolver

RESAMPLES = 200
# A move of one standard error raises the loss by about 1 / N of itself. The gap must be far less.
GAP_PER_ROW = 0.01


def centred(design: Design, model: Coefficients) -> Array:
    """Of several classes, each after the first gets a row: its difference from the first."""
    coef = np.atleast_2d(model.coef)
    rows = np.column_stack([coef, model.intercept + coef @ design.center])[:, : design.size]
    return rows[1:] - rows[0] if len(rows) > 1 else rows


def plain_fit(design: Design, task: Task | None = None) -> Array | None:
    """None if no minimiser exists. `task` may give the design's rows other weights."""
    form = unpenalised(Form(task or design.task))
    tol = float(np.clip(GAP_PER_ROW / design.n_counted, 1e-10, Settings.tol))
    native = NativeSolver()
    if native.refusal(form) is None:
        solution = native.solve(form, Settings(tol))
    else:
        (solution,) = solve_forms([form], "auto", Settings(tol))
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
    return np.asarray(softmax(np.pad(design.scores(theta), [(0, 0), (1, 0)]), axis=1))


def indicators(design: Design, n_classes: int) -> Array:
    return np.eye(n_classes)[design.task.data.y.clip(0).astype(np.intp)]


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
