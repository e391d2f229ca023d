"""The held-out results of the radii that cross-validation tried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wdro_fw.contracts.solver import Solution
from wdro_fw.data.arrays import Array, Mask


class Evaluation(NamedTuple):
    """How a solution does on other samples.

    Attributes
    ----------
    loss : float
        The mean loss. A CVaR is that of these samples.
    failure_rates : list of float
        For each chance constraint, the share of the samples on which it fails.
    excesses : list of float
        For each constraint on an expectation or a CVaR, its left side less its right.
    """

    loss: float
    failure_rates: list[float]
    excesses: list[float]


# For each radius, a fold's solution and its held-out evaluation, or None if there is no optimum.
Fold = Sequence[tuple[Solution, Evaluation] | None]


@dataclass(frozen=True)
class RadiusSearch:
    """The held-out results of each radius that cross-validation tried.

    `failure_rates`, `excesses` and `risks` are None unless the problem has uncertain constraints.

    Attributes
    ----------
    radii : ndarray of shape (n_radii,)
        The radii, in falling order.
    losses : ndarray of shape (n_folds, n_radii)
        The mean loss on each fold's held-out rows. It is infinite where that fold has no optimum.
    failure_rates : ndarray of shape (n_folds, n_radii, n_chance_constraints) or None
        The share of the held-out rows on which each chance constraint fails.
    excesses : ndarray of shape (n_folds, n_radii, n_mean_constraints) or None
        For each constraint on an expectation or a CVaR, its held-out left side less its right.
    risks : ndarray of shape (n_chance_constraints,) or None
        The failure rates that are allowed.
    promises : ndarray of shape (n_radii,) or None
        The objective at each radius: on all rows with a `confidence`, and otherwise the mean of the
        folds'. None for a model from a file of format 1 or 2.
    limits : ndarray of shape (n_radii,) or None
        With a `confidence`, the upper confidence limit on the true mean loss.
    chosen : float or None
        The radius that was taken, if its promise had a part in that.
    """

    radii: Array
    losses: Array
    failure_rates: Array | None = None
    excesses: Array | None = None
    risks: Array | None = None
    promises: Array | None = None
    limits: Array | None = None
    chosen: float | None = None

    @classmethod
    def of_folds(cls, radii: Array, folds: Sequence[Fold], risks: list[float]) -> "RadiusSearch":
        """Collect the results of the folds.

        Parameters
        ----------
        radii : ndarray of shape (n_radii,)
            The radii that were tried.
        folds : list of list
            For each fold and radius, a `Solution` and its held-out `Evaluation`, or None if the
            fold has no optimum there.
        risks : list of float
            The failure rate that each chance constraint allows.

        Returns
        -------
        RadiusSearch
            The results as arrays.
        """
        solved = [found[1] for fold in folds for found in fold if found]
        counts = (len(solved[0].failure_rates), len(solved[0].excesses)) if solved else (0, 0)
        values = np.full((len(folds), radii.size, 1 + sum(counts)), np.inf)
        for own, fold in zip(values, folds, strict=True):
            for k, found in enumerate(fold):
                own[k] = np.hstack(found[1]) if found else np.inf
        losses, rates, excesses = np.split(values, [1, 1 + counts[0]], axis=2)
        promises = np.mean(
            [[found[0].objective if found else np.nan for found in fold] for fold in folds], axis=0
        )
        if not any(counts):
            return cls(radii, losses[..., 0], promises=promises)
        return cls(radii, losses[..., 0], rates, excesses, np.array(risks), promises)

    @property
    def is_reliable(self) -> Mask:
        """For each radius, whether the uncertain constraints held on the held-out rows."""
        if self.failure_rates is None or self.excesses is None or self.risks is None:
            return np.ones(self.radii.size, bool)
        excesses = np.hstack([self.failure_rates.mean(0) - self.risks, self.excesses.mean(0)])
        return np.asarray((excesses <= 1e-12).all(axis=1))

    @property
    def best_radius(self) -> float:
        """The `chosen` radius if there is one, or else that of least mean loss.

        With uncertain constraints it is the least that is reliable, or else the largest feasible.
        """
        if self.chosen is not None:
            return self.chosen
        mean = self.losses.mean(axis=0)
        if self.failure_rates is None:
            return float(self.radii[mean <= mean.min() + 1e-9 * abs(mean.min())].max())
        if self.is_reliable.any():
            return float(self.radii[self.is_reliable].min())
        assert self.excesses is not None
        is_feasible = np.isfinite(np.dstack([self.failure_rates, self.excesses])).all(axis=(0, 2))
        return float(self.radii[is_feasible].max(initial=0))


def with_a_fair_promise(search: RadiusSearch) -> RadiusSearch:
    """Of the radii that tie with the best, it takes the least promise that does not flatter.

    A tie is a mean loss within half a standard error of the folds' differences. If all flatter, it
    takes the one that does so least.
    """
    is_solved = np.isfinite(search.losses).all(axis=0)
    if search.failure_rates is not None or search.promises is None or not is_solved.any():
        return search
    losses, radii, promises = (
        search.losses[:, is_solved],
        search.radii[is_solved],
        search.promises[is_solved],
    )
    means = losses.mean(axis=0)
    errors = (losses - losses[:, [means.argmin()]]).std(axis=0) / max(len(losses) - 1, 1) ** 0.5
    rounding = 1e-6 * np.abs(losses).max()
    is_tied = means - means.min() <= errors / 2 + rounding
    spare = promises[is_tied] - means[is_tied]
    best = (
        np.where(spare >= -rounding, spare, np.inf).argmin()
        if spare.max() >= -rounding
        else spare.argmax()
    )
    return replace(search, chosen=float(radii[is_tied][best]))
