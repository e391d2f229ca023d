"""Intervals for the coefficients, and for sums of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import literal
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.inference.design import NEGLIGIBLE

# An estimate is discrete if this share of its refits give one value.
ATOM = 0.05


class Intervals(NamedTuple):
    """An entry for each of some estimates."""

    estimate: Array
    error: Array
    low: Array
    high: Array
    p_value: Array
    freedom: Array
    is_discrete: Mask


def intervals(
    estimate: Array, error: Array, freedom: Array, draws: Array | None, confidence: float
) -> Intervals:
    """From Student's t. With ties an estimate jumps, and the tails of its `draws` count too."""
    reach = error * stdtrit(freedom, (1 + confidence) / 2)
    low, high = estimate - reach, estimate + reach
    p_value = 2 * stdtr(freedom, -np.abs(estimate) / np.where(error == 0, 1, error))
    if draws is None:
        return Intervals(estimate, error, low, high, p_value, freedom, np.zeros(error.size, bool))
    draws, span, dust = np.sort(draws, axis=0), int(ATOM * len(draws)), 1e-4 * error
    is_discrete = (draws[span:] - draws[:-span] <= dust).any(axis=0)
    tails = np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    tails = np.where(np.abs(tails) <= dust, 0, tails + np.outer([-1, 1], dust))
    np.minimum(low, tails[0], out=low, where=is_discrete)
    np.maximum(high, tails[1], out=high, where=is_discrete)
    beyond = np.minimum(np.mean(draws <= dust, axis=0), np.mean(draws >= -dust, axis=0))
    np.maximum(p_value, np.minimum(2 * beyond, 1), out=p_value, where=is_discrete)
    return Intervals(estimate, error, low, high, p_value, freedom, np.asarray(is_discrete))


@dataclass(frozen=True)
class Contrasts:
    """The coefficients `kept` of each score, with no intercept. The others count as 0.

    `encode` turns the user's rows into the features of `layout`. The rows of the fit say nothing
    along the columns of `free`. `spread` is that of each coefficient's column.
    """

    layout: Layout
    encode: Callable[[Any], Any]
    kept: IndexArray
    free: Array
    spread: Array
    estimate: Array
    covariance: Array
    freedom: Array
    draws: Array | None
    confidence: float

    def of(self, weights: Array, score: int) -> Intervals:
        """For each row of `weights`, its product with the coefficients of that score."""
        is_used = weights[:, self.kept].any(axis=0)
        own, weights = (
            score * self.kept.size + np.flatnonzero(is_used),
            weights[:, self.kept[is_used]],
        )
        covariance, freedom = self.covariance[np.ix_(own, own)], self.freedom[own]
        is_unknown = np.isnan(np.diag(covariance))
        covariance = np.nan_to_num(covariance)
        error = np.sqrt(np.einsum("ij,ij->i", weights @ covariance, weights).clip(0))
        error[weights[:, is_unknown].any(axis=1)] = np.nan
        # Satterthwaite's degrees of freedom if the variances err together, which gives the fewest.
        parts = np.square(weights * np.sqrt(np.diag(covariance)))
        noise = parts @ np.nan_to_num(1 / freedom)
        freedom = np.divide(parts.sum(axis=1), noise, np.full(noise.size, np.inf), where=noise > 0)
        draws = None if self.draws is None else self.draws[:, own] @ weights.T
        return intervals(weights @ self.estimate[own], error, freedom, draws, self.confidence)

    def between(self, rows: Any, other_rows: Any) -> Array:
        """The weights that give the mean score of `rows` less that of `other_rows`."""
        one, other = (mean_row(self.layout, self.encode(own)) for own in (rows, other_rows))
        # Columns that both sides share may differ by the rounding of their means.
        weights = np.where(np.abs(one - other) > 1e-13 * np.abs(one), one - other, 0)
        sizes = (np.abs(weights) + NEGLIGIBLE * self.spread) @ np.abs(self.free)
        if (is_free := np.abs(weights @ self.free) > NEGLIGIBLE * sizes).any():
            k = np.delete(np.arange(weights.size), self.kept)[is_free][-1]
            raise ValueError(
                "The data do not determine this contrast: it depends on the coefficient of "
                f"{literal(self.layout.coef_names[k])}, which is constant, collinear or without "
                "events."
            )
        return weights[None]


def mean_row(layout: Layout, features: Any) -> Array:
    """The mean of what each coefficient multiplies."""
    return np.asarray(layout.expand(features).mean(axis=0, dtype=np.float64)).ravel()
