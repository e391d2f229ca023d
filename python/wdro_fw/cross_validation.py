"""Chooses the radius by its loss on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv
from sklearn.utils.parallel import Parallel, delayed

from wdro_fw._checks import Array, IndexArray
from wdro_fw.problem import Problem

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
    """A number of folds shuffles with a fixed seed, or keeps `groups` of rows together."""
    if isinstance(cv, Integral) and groups is not None:
        cv = GroupKFold(cv)
    elif isinstance(cv, Integral):
        cv = (StratifiedKFold if stratify else KFold)(cv, shuffle=True, random_state=0)
    rows = np.arange(n_rows)
    splits = [(rows[a], rows[b]) for a, b in check_cv(cv).split(rows[:, None], y, groups)]
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once: pass a list.")
    return splits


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
    task, data = problem.task, problem.task.data
    weight = data.weight * np.bincount(train, minlength=data.n_rows)
    if not (weight.any() and data.weight[test].any()):
        raise ValueError("cv gave a fold with no training rows or no held-out rows of any weight.")
    if problem.classes is not None and np.unique(data.y[weight > 0]).size < len(problem.classes):
        raise ValueError(
            "cv gave a fold whose training rows lack one of the classes. Use a stratified "
            "splitter, or fewer folds."
        )
    path = problem.reweighted(weight).path(radii, solver, **options)
    losses = (task.loss.value(task.arguments(s.coef, s.intercept)[test]) for s in path.solutions)
    return task.loss_unit * np.array([np.average(v, weights=data.weight[test]) for v in losses])
