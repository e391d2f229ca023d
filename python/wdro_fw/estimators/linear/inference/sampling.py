"""The estimates with no penalty, and how they would vary from one sample to the next."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import some_of
from wdro_fw.estimators.linear.inference import refits
from wdro_fw.estimators.linear.inference.curvature import Curvature, curvature
from wdro_fw.estimators.linear.inference.design import Design, inverse
from wdro_fw.estimators.linear.inference.firth import firth_fit
from wdro_fw.estimators.linear.inference.information import Information
from wdro_fw.estimators.linear.inference.scatter import row_scatter
from wdro_fw.estimators.linear.inference.separation import finite_log_loss_fit
from wdro_fw.losses.classification import Logistic, Multinomial

# With fewer rows of a class for each coefficient, the plain log-loss overstates the effects.
FEWEST_EVENTS = 5
# Where clusters hide more of a variance than this, its standard error is raised to match. A smaller
# loss widens only the interval, so that the error stays the usual one.
USUALLY_SEEN = 0.75
# Below this, a coefficient is settled within single clusters, and they cannot show its error.
LEAST_SEEN = 0.1
# The solver's accuracy, relative to a coefficient that would explain all of y.
RESOLUTION = 1e-6


@dataclass(frozen=True)
class Sampling:
    """The coefficients of the columns as given, one score after another.

    Their true variances are those of `covariance` over `seen`. That matrix is itself uncertain, by
    the design and by a further `noise`, which adds to the inverse of the degrees of freedom.
    """

    estimate: Array
    covariance: Array
    method: str
    noise: Array | float
    draws: Array | None = None
    seen: Array | float = 1.0


def sampling(design: Design, known: Information, classes: list[Any]) -> Sampling:
    task, data = design.task, design.task.data
    if task.target.has_labels:
        (sizes,) = design.summed(partial(_class_counts, len(classes)))
        if absent := [label for label, size in zip(classes, sizes, strict=True) if size == 0]:
            raise ValueError(f"y has no row of the classes {some_of(absent)}.")
    if isinstance(task.loss, Logistic | Multinomial):
        result = _of_log_loss(design, sizes)
    elif (theta := refits.plain_fit(design)) is not None:
        found = curvature(design, theta)
        result = _sandwich(design, theta, found, "sandwich") if found else _bootstrap(design, theta)
    elif not task.target.has_labels:
        raise ValueError(
            "With no penalty the loss has no minimiser, so some coefficient is infinite. Merge "
            "rare levels, or leave their rows out."
        )
    else:
        raise ValueError(
            "The classes are separable, wholly or in part, so with no penalty some coefficient is "
            'infinite. loss="logistic" has a correction for that.'
        )

    if design.clusters is not None:
        result = _for_clusters(result, design, known)
    elif result.method != "Firth":
        result = _with_missed_part(result, known, data.n_features)
    spread = 1.0
    if task.target.has_residuals:
        spread = data.target_spread(True) or data.target_spread(False) or 1.0
    least = (RESOLUTION * spread) ** 2 * known.variances * data.effective_rows
    least = np.tile(least, result.estimate.size // design.size)
    shortfall = np.maximum(least - np.diag(result.covariance), 0)
    return replace(result, covariance=result.covariance + np.diag(shortfall))


def _class_counts(n_classes: int, design: Design) -> tuple[Array]:
    labels = design.task.data.y.clip(0).astype(np.intp)
    return (np.bincount(labels, design.counts, n_classes).astype(np.float64),)


def _of_log_loss(design: Design, class_sizes: Array) -> Sampling:
    if class_sizes.min() >= FEWEST_EVENTS * design.size and (fit := finite_log_loss_fit(design)):
        return _sandwich(design, fit[0], Curvature(*fit[1:]), "sandwich")
    design.check_refits("A class is rare, or separable from the others.")
    theta, added = firth_fit(design, class_sizes.size)
    scatter, hessian, _ = refits.log_loss_sums(theta, design)
    # A level with no event has almost no residual. Firth's added rows stand in for it.
    p = refits.probabilities(design, theta)
    for k, own in enumerate(np.eye(class_sizes.size)):
        scatter += row_scatter(design, (p - own)[:, 1:], added[:, k] * design.unit_weight)
    return _sandwich(design, theta, Curvature(scatter, hessian), "Firth")


def _sandwich(design: Design, theta: Array, found: Curvature, method: str) -> Sampling:
    """H^-1 J H^-1, for the scatter J of the rows' gradients."""
    bread = np.kron(np.eye(len(theta)), design.uncentering) @ inverse(found.hessian)
    covariance = bread @ found.scatter @ bread.T
    return Sampling((theta @ design.uncentering.T).ravel(), covariance, method, 2 / found.rows)


def _bootstrap(design: Design, theta: Array) -> Sampling:
    design.check_refits(
        "The loss has several kinks, or y has ties, or too few rows lie near a kink."
    )
    draws = refits.resampled_fits(design)[:, 0] @ design.uncentering.T
    estimate, covariance = design.uncentering @ theta[0], np.atleast_2d(np.cov(draws.T))
    return Sampling(estimate, covariance, "bootstrap", 1 / (len(draws) - 1), draws)


def _with_missed_part(result: Sampling, known: Information, n_slopes: int) -> Sampling:
    """Adds what residuals cannot show, as if those rows had the typical noise.

    That is about p / N of most variances, and nearly all of that of a level with one row. The
    intercept has no say in what is typical, as its variance depends on the columns' origins.
    """
    ratios = np.diag(result.covariance).reshape(-1, known.seen.size) / known.variances
    typical = np.median((ratios / np.maximum(known.seen, 1e-6))[:, :n_slopes], axis=1)
    missed = block_diag(*(noise * known.missed for noise in typical))
    return replace(result, covariance=result.covariance + missed)


def _for_clusters(result: Sampling, design: Design, known: Information) -> Sampling:
    """With the usual factor G / (G - 1) * (N - 1) / (N - p), for G clusters."""
    n_rows, count = design.counts.sum(), design.n_clusters
    factor = count / (count - 1) * (n_rows - 1) / (n_rows - design.size)
    seen = np.tile(np.minimum(known.seen * factor, 1), result.estimate.size // design.size)
    raised = np.where(seen < LEAST_SEEN, np.nan, np.minimum(seen / USUALLY_SEEN, 1)) ** -0.5
    covariance = factor * result.covariance * np.outer(raised, raised)
    return replace(result, covariance=covariance, seen=np.maximum(seen, USUALLY_SEEN))
