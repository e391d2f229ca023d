"""The worst of known groups of rows, such as sites, each within a ball of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.forms import PenalisedForm, ReweightedRisk, WorstGroupRisk
from wdro_fw.contracts.part import Builtin, Finder
from wdro_fw.contracts.solver import GroupReport, Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_number
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.labels import listed

# By default a group is small below the first, or below both a share of the mean group's rows and a
# number for each coefficient.
FEWEST_ROWS, SHARE_OF_MEAN, ROWS_PER_COEFFICIENT = 10, 0.2, 5


@dataclass
class WorstGroup(Builtin, AmbiguitySet):
    """Every mixture of the `groups` of `fit`, each within its own ball: "worst_group".

    The objective is the largest of the groups' worst mean losses. To choose the radius, folds split
    each group's rows, since the groups of new rows are the known ones.

    Parameters
    ----------
    within : str or AmbiguitySet, default="wasserstein"
        The ball around each group: a Wasserstein ball with no support, or one that reweights rows.
    min_rows : float, optional
        Groups with fewer rows count as one. If that one is still short, it is mixed with all rows,
        and keeps the share `(rows / min_rows) ** 2`. By default it is the lesser of a fifth of the
        mean group's rows and five for each coefficient, but at least 10.

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import DRORegressor
    >>> rng = np.random.default_rng(0)
    >>> X, site = rng.normal(size=(1000, 1)), np.repeat(["large", "small"], [900, 100])
    >>> y = np.where(site == "large", 1, 3) * X[:, 0]
    >>> model = DRORegressor(ambiguity="worst_group").fit(X, y, groups=site)
    >>> model.coef_.round()
    array([2.])
    """

    within: Any = "wasserstein"
    min_rows: float | None = None
    takes_groups = True

    def __post_init__(self) -> None:
        if self.min_rows is not None:
            check_number("min_rows", self.min_rows)

    def resolved(self, find: Finder) -> Self:
        within = find(AmbiguitySet, self.within)
        if within.takes_groups:
            raise ValueError(f"within must be a ball around one group; got {self.within!r}.")
        return replace(self, within=within)

    @property
    def largest_radius(self) -> float:  # type: ignore[override]
        """That of the ball around each group."""
        return float(self.within.largest_radius)

    def _sizes(self, task: Task) -> tuple[RowLabels, Array, float]:
        """The labels, each one's number of rows, and `min_rows`."""
        if (labels := task.data.groups) is None:
            raise ValueError(
                "WorstGroup needs each row's group, such as its site: pass groups, as in "
                "fit(X, y, groups=site). A grid search passes them on only with scikit-learn's "
                "metadata routing. The detector, the neighbours, the policies and WorstCaseDisplay "
                "do not take this set."
            )
        data, count = task.data, labels.names.size
        totals = np.bincount(labels.codes, data.weight, count)
        if data.has_counts and data.class_sizes is None:
            rows = (totals * data.effective_rows).round()
        else:  # Kish's effective size
            rows = totals**2 / np.bincount(labels.codes, data.weight**2, count).clip(1e-300)
        usual = min(
            SHARE_OF_MEAN * rows[rows > 0].mean(),
            ROWS_PER_COEFFICIENT * (np.count_nonzero(data.variance) + 1),
        )
        least = max(usual, FEWEST_ROWS) if self.min_rows is None else self.min_rows
        return labels, rows.astype(float), float(least)

    def _shares(self, task: Task) -> sparse.csr_array:
        (labels, rows, least), memory = self._sizes(task), task.data.memory
        if (key := ("shares of groups", least)) not in memory:
            memory[key] = group_shares(labels.codes, task.data.weight, rows, least)
        return memory[key]

    def _rows_by_label(self, task: Task) -> dict[object, IndexArray]:
        """Of each group that has any weight. Small ones are not pooled, as they are in the fit."""
        labels, rows, _ = self._sizes(task)
        ends = np.cumsum(np.bincount(labels.codes, minlength=rows.size))
        parts = np.split(np.argsort(labels.codes, kind="stable"), ends[:-1])
        each = zip(listed(labels.names), parts, strict=True)
        return {label: own for label, own in each if task.data.weight[own].any()}

    def form(self, task: Task, radius: float) -> WorstGroupRisk:
        shares, pooled = self._shares(task), self.within.form(task, radius)
        if not isinstance(pooled, PenalisedForm | ReweightedRisk):
            raise ValueError(
                "The ball within each group must reweight its rows, or be a Wasserstein ball with "
                "no support, and of order 1 or inf if the loss has linear pieces."
            )
        return WorstGroupRisk(task, pooled, shares)

    def auto_radius(self, task: Task) -> float:
        return float(self.within.auto_radius(task))

    def path_ends(self, task: Task, solve: Callable[[float], Solution]) -> tuple[float, float]:
        top, bottom = self.within.path_ends(task, solve)
        return top, bottom

    def worst_case(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> WorstCase:
        parts = self.form(task, radius).parts()
        rows, form = max(parts, key=lambda part: part[1].objective(coef, intercept))
        case: WorstCase = self.within.worst_case(form.task, radius, coef, intercept)
        return replace(case, origin=rows[case.origin])

    def error_bounds(
        self, task: Task, radius: float, coef: Array, intercept: Array | float
    ) -> tuple[float, float]:
        parts = self.form(task, radius).parts()
        ends = [self.within.error_bounds(form.task, radius, coef, intercept) for _, form in parts]
        return min(best for best, _ in ends), max(worst for _, worst in ends)

    def _worst_mean(self, task: Task, losses: Array) -> float:
        """Of the groups as they are."""
        return float((self._shares(task) @ losses).max())

    def _reports(self, task: Task, losses: Array, mixture: Array | None) -> tuple[GroupReport, ...]:
        """`mixture` has a share for each row of `_shares`."""
        (labels, rows, least), weight = self._sizes(task), task.data.weight

        def sums(values: Array) -> Array:
            return np.asarray(np.bincount(labels.codes, values, rows.size)[rows > 0], float)

        worst = np.full(weight.size, np.nan) if mixture is None else mixture @ self._shares(task)
        means = sums(weight * np.where(weight > 0, losses, 0)) / sums(weight)
        columns = rows[rows > 0], means, sums(worst), _is_small(rows, least)[rows > 0]
        found = [*map(GroupReport, listed(labels.names[rows > 0]), *(c.tolist() for c in columns))]
        return tuple(found[k] for k in np.lexsort([-means, -sums(worst).round(6)]))


def _is_small(rows: Array, least: float) -> Mask:
    return (rows > 0) & (rows < least * (1 - 1e-9))


def group_shares(codes: IndexArray, weight: Array, rows: Array, least: float) -> sparse.csr_array:
    """A distribution on the rows for each group, and a last one for all with too few `rows`."""
    is_small = _is_small(rows, least)
    is_own = (rows > 0) & ~is_small
    used = np.flatnonzero(is_own[codes] & (weight > 0))
    place = (np.cumsum(is_own) - 1)[codes[used]]
    values = weight[used] / np.bincount(place, weight[used])[place]
    shares = sparse.csr_array((values, (place, used)), (is_own.sum(), weight.size))
    if not is_small.any():
        return shares
    own, kept = weight * is_small[codes], min(rows[is_small].sum() / least, 1) ** 2
    mixed = sparse.csr_array((kept * own / own.sum() + (1 - kept) * weight)[None])
    return sparse.vstack([shares, mixed], format="csr")


def ball_of(ambiguity: Any) -> Any:
    """The ball around each group, or else the set itself."""
    return ambiguity.within if isinstance(ambiguity, WorstGroup) else ambiguity


def with_ball(ambiguity: Any, ball: Any) -> Any:
    """With another one in the place of `ball_of(ambiguity)`."""
    return replace(ambiguity, within=ball) if isinstance(ambiguity, WorstGroup) else ball
