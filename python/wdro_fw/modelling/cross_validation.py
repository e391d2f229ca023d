"""Chooses the radius by its loss on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedKFold, check_cv

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_count, check_floats, check_number
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.labels import check_labels
from wdro_fw.data.partitioned.dataset import PartitionedDataset
from wdro_fw.modelling.posed import Fold
from wdro_fw.plugins.workers import in_parallel

Split = tuple[IndexArray, IndexArray]
#: A number, "cv" to choose it on held-out rows, or a list to choose from in that way.
SearchedRadius = float | Literal["cv"] | list[float] | tuple[float, ...] | Array
Radius = SearchedRadius | Literal["auto"]
LARGEST_RADIUS = 1e100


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
    """

    radii: Array
    losses: Array
    failure_rates: Array | None = None
    excesses: Array | None = None
    risks: Array | None = None

    @classmethod
    def of_folds(cls, radii: Array, folds: list[Fold], risks: list[float]) -> "RadiusSearch":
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
        if not any(counts):
            return cls(radii, losses[..., 0])
        return cls(radii, losses[..., 0], rates, excesses, np.array(risks))

    @property
    def is_reliable(self) -> Mask:
        """For each radius, whether the uncertain constraints held on the held-out rows."""
        if self.failure_rates is None or self.excesses is None or self.risks is None:
            return np.ones(self.radii.size, bool)
        excesses = np.hstack([self.failure_rates.mean(0) - self.risks, self.excesses.mean(0)])
        return np.asarray((excesses <= 1e-12).all(axis=1))

    @property
    def best_radius(self) -> float:
        """The radius of least mean loss, and of ties the largest.

        With uncertain constraints it is the least that is reliable, or else the largest feasible.
        """
        mean = self.losses.mean(axis=0)
        if self.failure_rates is None:
            return float(self.radii[mean <= mean.min() + 1e-9 * abs(mean.min())].max())
        if self.is_reliable.any():
            return float(self.radii[self.is_reliable].min())
        assert self.excesses is not None
        is_feasible = np.isfinite(np.dstack([self.failure_rates, self.excesses])).all(axis=(0, 2))
        return float(self.radii[is_feasible].max(initial=0))


def searches_radius(radius: Any, groups: Any = None) -> bool:
    """Whether it is "cv", or a list to choose from."""
    is_searched = radius == "cv" if isinstance(radius, str) else np.iterable(radius)
    if groups is not None and not is_searched:
        raise ValueError('The groups of fit label rows for cross-validation: set radius="cv".')
    return is_searched


def listed_radii(radius: Any) -> Array | None:
    """In falling order, or None unless it is a list."""
    if isinstance(radius, str) or not np.iterable(radius):
        return None
    return -np.sort(-check_radii(list(radius)))


def check_radius(radius: object) -> float:
    name = 'radius, unless it is to be chosen ("auto", "cv" or a list),'
    return check_number(name, radius, 0, LARGEST_RADIUS, "[]")


def check_radii(radii: ArrayLike) -> Array:
    if np.size(radii) == 0:
        raise ValueError("radii must not be empty.")
    return np.array([check_radius(radius) for radius in check_floats("radii", radii).tolist()])


def folds_of(cv: Any, n_rows: int, y: Any, groups: Any, stratify: bool = False) -> list[Split]:
    """A number of folds shuffles with a fixed seed, or keeps `groups` of rows together.

    There are never more folds than groups or rows. `groups` are read like any labels, so that one
    site in two spellings stays in one fold.
    """
    if groups is not None:
        groups = check_labels(groups, n_rows, role="groups")
    with FILTER_LOCK:
        if isinstance(cv, Integral):
            cv = _folds(_fold_count(cv), n_rows, y, groups, stratify)
        rows = np.arange(n_rows)
        splits = [(rows[a], rows[b]) for a, b in check_cv(cv).split(rows[:, None], y, groups)]
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once: pass a list.")
    return splits


def lazy_folds(cv: Any, data: PartitionedDataset, groups: Any) -> list[Split]:
    """Each is a pair of lazy weights. Every class is dealt out evenly."""
    if groups is not None or not isinstance(cv, Integral):
        raise ValueError("groups and a splitter as cv need the rows in memory, not in Dask.")
    count = _fold_count(cv)
    return [data.numbering.fold(data.blocks, fold, count) for fold in range(count)]


def _fold_count(cv: Any) -> int:
    if (count := check_count("cv, as a number of folds,", cv)) < 2:
        raise ValueError(f"cv must be at least 2 folds; got {count}.")
    return count


def _folds(count: int, n_rows: int, y: Any, groups: Any, stratify: bool) -> Any:
    if groups is not None:
        if (n_groups := np.unique(groups).size) < 2:
            raise ValueError(
                "groups has only one label, and cross-validation must hold out a whole group. "
                "Pass two or more groups, or leave groups out to split the rows."
            )
        return GroupKFold(min(count, n_groups))
    if not stratify:
        return KFold(min(count, max(n_rows, 2)), shuffle=True, random_state=0)
    _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    if sizes.min() >= count:
        return StratifiedKFold(count, shuffle=True, random_state=0)
    if sizes.max() == 1:
        raise ValueError("cv needs a class with at least two rows, but every class has one.")
    # Each class is dealt out in turn. The only row of a class is never held out.
    dealt = np.lexsort([np.random.default_rng(0).random(n_rows), codes])
    dealt, fold = dealt[sizes[codes[dealt]] > 1], np.full(n_rows, -1)
    fold[dealt] = np.arange(dealt.size) % count
    return PredefinedSplit(fold)


def search_radius(
    radii: Array, splits: list[Split], losses_of: Callable[..., Array], n_jobs: int | None
) -> RadiusSearch:
    """`losses_of(radii, train, test)` fits on one fold and scores each radius."""
    jobs = (partial(losses_of, radii, train, test) for train, test in splits)
    return RadiusSearch(radii, np.array(in_parallel(n_jobs, jobs)))
