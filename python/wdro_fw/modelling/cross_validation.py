"""Chooses the radius by its loss on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedKFold, check_cv

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_count
from wdro_fw.modelling.problem import Problem, linear_task

GRID_SIZE = 30

Split = tuple[IndexArray, IndexArray]


@dataclass(frozen=True)
class RadiusSearch:
    """`losses[f, k]` is the mean loss on fold f's held-out rows at `radii[k]`."""

    radii: Array
    losses: Array

    @property
    def best_radius(self) -> float:
        """Of radii that tie, the largest."""
        mean = self.losses.mean(axis=0)
        return float(self.radii[mean <= mean.min() + 1e-9 * abs(mean.min())].max())


def searches_radius(radius: Any, groups: Any = None) -> bool:
    is_searched = isinstance(radius, str) and radius == "cv"
    if groups is not None and not is_searched:
        raise ValueError('The groups of fit label rows for cross-validation: set radius="cv".')
    return is_searched


def make_splits(cv: Any, n_rows: int, y: Any, groups: Any, stratify: bool = False) -> list[Split]:
    """A number of folds shuffles with a fixed seed, or keeps `groups` of rows together.

    There are never more folds than groups or rows.
    """
    if isinstance(cv, Integral):
        cv = _folds(check_count("cv, as a number of folds,", cv), n_rows, y, groups, stratify)
    rows = np.arange(n_rows)
    splits = [(rows[a], rows[b]) for a, b in check_cv(cv).split(rows[:, None], y, groups)]
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once: pass a list.")
    return splits


def _folds(count: int, n_rows: int, y: Any, groups: Any, stratify: bool) -> Any:
    if count < 2:
        raise ValueError(f"cv must be at least 2 folds; got {count}.")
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
    jobs = (delayed(losses_of)(radii, train, test) for train, test in splits)
    return RadiusSearch(radii, np.array(Parallel(n_jobs)(jobs)))


def search_path(
    problem: Problem, splits: list[Split], n_jobs: int | None, solver: Any, **options: Any
) -> RadiusSearch:
    """One warm-started path per fold. Radius 0 is left out: it may have no minimiser."""
    # A fold whose held-out rows all have the weight zero, such as a site left out, tells nothing.
    weight = linear_task(problem).data.weight
    splits = [(train, test) for train, test in splits if weight[test].any()] or splits
    radii = problem.radii(GRID_SIZE + 1, solver)[:-1]
    return search_radius(radii, splits, partial(_fold_losses, problem, solver, options), n_jobs)


def _fold_losses(
    problem: Problem,
    solver: Any,
    options: dict[str, Any],
    radii: Array,
    train: IndexArray,
    test: IndexArray,
) -> Array:
    # Held-out rows get the weight zero. X is then not copied, and the radius keeps its units.
    task = linear_task(problem)
    data = task.data
    weight = data.weight * np.bincount(train, minlength=data.n_rows)
    if not (weight.any() and data.weight[test].any()):
        raise ValueError("cv gave a fold with no training rows or no held-out rows of any weight.")
    if problem.classes is not None and np.unique(data.y[weight > 0]).size < len(problem.classes):
        raise ValueError(
            "cv gave a fold whose training rows lack one of the classes. Use a stratified "
            "splitter; with groups, each class must occur in the groups of at least two folds."
        )
    path = problem.reweighted(weight).path(radii, solver, **options)
    losses = (task.loss.value(task.arguments(*s.linear_model)[test]) for s in path.solutions)
    return task.loss_unit * np.array([np.average(v, weights=data.weight[test]) for v in losses])
