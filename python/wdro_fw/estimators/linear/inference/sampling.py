"""The estimates with no penalty, and how they would vary from one sample to the next."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.inference import refits
from wdro_fw.estimators.linear.inference.curvature import Curvature, curvature
from wdro_fw.estimators.linear.inference.design import Design, inverse
from wdro_fw.estimators.linear.inference.information import Information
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


def sampling(design: Design, known: Information, n_classes: int) -> Sampling:
    task, data = design.task, design.task.data
    is_log_loss = isinstance(task.loss, Logistic | Multinomial)
    theta = None
    if not is_log_loss or _rarest_class(design) >= FEWEST_EVENTS * design.size:
        theta = refits.plain_fit(design)
    if theta is not None:
        found = _of_log_loss(design, theta) if is_log_loss else curvature(design, theta)
        result = _sandwich(design, theta, found, "sandwich") if found else _bootstrap(design, theta)
    elif is_log_loss:
        theta, added = refits.firth_fit(design, n_classes)
        result = _sandwich(design, theta, _of_log_loss(design, theta, added), "Firth")
    elif not task.target.has_labels:
        raise ValueError(
            "y is zero for a whole level, so with no penalty its coefficient is infinite. Merge "
            "that level with another, or leave its rows out."
        )
    else:
        raise ValueError(
            "The classes are separable, wholly or in part, so with no penalty some coefficient is "
            'infinite. loss="logistic" has a correction for that.'
        )

    if design.clusters is not None:
        result = _for_clusters(result, design, known)
    elif result.method != "Firth":
        result = _with_missed_part(result, known)
    spread = (
        (data.target_spread(True) or abs(data.y[0]) or 1.0) if task.target.has_residuals else 1.0
    )
    least = np.tile((RESOLUTION * spread) ** 2 * known.variances * data.effective_rows, len(theta))
    shortfall = np.maximum(least - np.diag(result.covariance), 0)
    return replace(result, covariance=result.covariance + np.diag(shortfall))


def _rarest_class(design: Design) -> float:
    codes = design.task.data.y.clip(0).astype(np.intp)
    return float(np.bincount(codes, design.counts).min())


def _of_log_loss(design: Design, theta: Array, added: Array | None = None) -> Curvature:
    p, weight = refits.probabilities(design, theta), design.task.data.weight
    slopes = (p - refits.indicators(design, p.shape[1]))[:, 1:]
    hessian = refits.log_loss_curvature(design, p, weight)
    if added is None:
        return Curvature(slopes, hessian)
    # A level with no event has almost no residual. Firth's added rows stand in for it.
    scatter = np.zeros_like(hessian)
    for k, own in enumerate(np.eye(p.shape[1])):
        scatter += _scatter(design, (p - own)[:, 1:], added[:, k] * design.unit_weight)
    return Curvature(slopes, hessian, added=scatter)


def _scatter(design: Design, slopes: Array, factors: Array) -> Array:
    """sum_i factors_i (s_i s_i') ⊗ (z_i z_i')"""

    def block(k: int, other: int) -> Array:
        product = factors * slopes[:, k] * slopes[:, other]
        positive = design.scatter(product.clip(0))
        return positive if k == other else positive - design.scatter((-product).clip(0))

    scores = range(slopes.shape[1])
    blocks = {(k, other): block(k, other) for k in scores for other in scores[: k + 1]}
    return np.block([[blocks[max(k, other), min(k, other)] for other in scores] for k in scores])


def _cluster_scatter(design: Design, slopes: Array) -> Array:
    """The same after the weighted s_i ⊗ z_i are summed within each cluster."""
    weighted = slopes * design.task.data.weight[:, None]
    scatter = np.zeros((slopes.shape[1] * design.size,) * 2)
    for rows, starts in design.blocks():
        assert starts is not None
        z = design.z(rows)
        sums = np.hstack([np.add.reduceat(z * own[:, None], starts) for own in weighted[rows].T])
        scatter += sums.T @ sums
    return scatter


def _sandwich(design: Design, theta: Array, found: Curvature, method: str) -> Sampling:
    """H^-1 J H^-1, for the scatter J of the rows' gradients."""
    if design.clusters is None:
        meat = _scatter(design, found.slopes, design.task.data.weight * design.unit_weight)
    else:
        meat = _cluster_scatter(design, found.slopes)
    bread = np.kron(np.eye(len(theta)), design.uncentering) @ inverse(found.hessian)
    covariance = bread @ (meat + found.added) @ bread.T
    return Sampling((theta @ design.uncentering.T).ravel(), covariance, method, 2 / found.rows)


def _bootstrap(design: Design, theta: Array) -> Sampling:
    draws = refits.resampled_fits(design)[:, 0] @ design.uncentering.T
    estimate, covariance = design.uncentering @ theta[0], np.atleast_2d(np.cov(draws.T))
    return Sampling(estimate, covariance, "bootstrap", 1 / (len(draws) - 1), draws)


def _with_missed_part(result: Sampling, known: Information) -> Sampling:
    """Adds what residuals cannot show, as if those rows had the typical noise.

    That is about p / N of most variances, and nearly all of that of a level with one row.
    """
    ratios = np.diag(result.covariance).reshape(-1, known.seen.size) / known.variances
    typical = np.median(ratios / np.maximum(known.seen, 1e-6), axis=1)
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
