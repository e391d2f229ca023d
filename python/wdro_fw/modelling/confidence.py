"""Searches for the least radius whose promises hold with a stated confidence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wdro_fw.contracts.solver import Solution
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.plugins.workers import in_parallel
from wdro_fw.radius.limits import HeldOutRows
from wdro_fw.radius.search import Evaluation, RadiusSearch
from wdro_fw.radius.splits import Split

MOST_RADII, STEP = 12, 4.0
# The search ends once the radius is known to this ratio, or the promise to this share of a width.
CLOSE_RATIO, CLOSE_MARGIN = 1.06, 0.06


class Claims(NamedTuple):
    """What a solution promises: its objective if that is uncertain, and its constraints.

    `tails` are the shares of its CVaRs.
    """

    has_loss: bool = True
    risks: Sequence[float] = ()
    n_means: int = 0
    tails: Sequence[float] = ()

    @property
    def has_constraints(self) -> bool:
        return bool(self.risks or self.n_means)

    def evaluation(self, means: Array) -> Evaluation:
        loss, *others = means.tolist()
        return Evaluation(loss, others[: len(self.risks)], others[len(self.risks) :])


class Trial(NamedTuple):
    """One fold at one radius. `by_row` has what an evaluation averages, for each held-out row."""

    solution: Solution
    by_row: Array


# None if that fold has no optimum.
TrialOf = Callable[[float, Split], Trial | None]


class _Tried(NamedTuple):
    """`margin` is by how many confidence widths the weakest claim holds."""

    folds: list[Trial | None]
    promise: float
    limit: float
    margin: float
    is_smooth: bool = False


@dataclass
class ConfidenceSearch:
    """Several claims share the chance of an error equally (Bonferroni)."""

    trial_of: TrialOf
    claims: Claims
    confidence: float
    weight: Array
    splits: list[Split]
    rows: HeldOutRows
    n_jobs: int | None

    def __post_init__(self) -> None:
        rare = min(filter(None, [1, *self.claims.risks, *self.claims.tails]))
        self.rows.require_enough(self.confidence, self.level, rare)

    @property
    def level(self) -> float:
        claims = self.claims
        count = claims.has_loss + sum(map(bool, claims.risks)) + claims.n_means
        return 1 - (1 - self.confidence) / max(count, 1)

    def _try(self, radius: float) -> _Tried:
        every, claims = np.arange(self.weight.size), self.claims
        jobs = (
            partial(self.trial_of, radius, split) for split in [(every, every[:1]), *self.splits]
        )
        whole, *folds = in_parallel(self.n_jobs, jobs)
        if whole is None or not all(folds):
            return _Tried(folds, math.nan, math.inf, math.nan)
        totals, counts = np.zeros((len(whole.by_row), every.size)), np.zeros(every.size)
        for (_, test), fold in zip(self.splits, folds, strict=True):
            assert fold is not None
            totals[:, test] += fold.by_row
            counts[test] += 1
        promise, values = whole.solution.objective, totals / counts.clip(1)
        bounds = [promise, *claims.risks, *[0.0] * claims.n_means]
        is_rate = [False, *[True] * len(claims.risks), *[False] * claims.n_means]
        limits = [
            self.rows.limit(own, self.level, rate)
            for own, rate in zip(values, is_rate, strict=True)
        ]
        margins = [
            (_margin(bound, limit, own[self.rows.weight > 0]), not rate)
            for k, (own, bound, limit, rate) in enumerate(
                zip(values, bounds, limits, is_rate, strict=True)
            )
            if (bound > 0 if rate else k > 0 or claims.has_loss)
        ]
        return _Tried(folds, promise, limits[0], *min(margins, default=(0.0, True)))

    def run(self, radii: Array, may_add: bool, largest: float) -> RadiusSearch:
        """Among these radii; or with `may_add`, anywhere from the least of them to `largest`."""
        radii = np.sort(radii)
        if 0 in self.claims.risks:  # only a positive radius reaches the whole support
            radii = radii[radii > 0]
        tried = {float(radius): self._try(radius) for radius in radii[: 1 if may_add else None]}
        while may_add and len(tried) < MOST_RADII and (radius := self._next(tried, radii)):
            if (radius := min(radius, largest)) in tried:
                break
            tried[radius] = self._try(radius)
        if not (kept := [radius for radius, found in tried.items() if found.margin >= 0]):
            raise ValueError(
                f"No radius up to {max(tried):.3g} gives the confidence {self.confidence:g} on the "
                "held-out samples. Add samples, lower it, or allow a larger radius"
                + (" by looser constraints." if self.claims.has_constraints else ".")
            )
        falling = sorted(tried, reverse=True)
        folds = [
            [self._scored(tried[r].folds[k], test) for r in falling]
            for k, (_, test) in enumerate(self.splits)
        ]
        search = RadiusSearch.of_folds(np.array(falling), folds, [*self.claims.risks])
        promises, limits = np.transpose([tried[radius][1:3] for radius in falling])
        return replace(search, promises=promises, limits=limits, chosen=min(kept))

    def _scored(self, trial: Trial | None, test: IndexArray) -> tuple[Solution, Evaluation] | None:
        if trial is None:
            return None
        weight = self.weight[test]
        return trial.solution, self.claims.evaluation(
            np.where(weight > 0, trial.by_row, 0) @ weight / weight.sum()
        )

    def _next(self, tried: dict[float, _Tried], grid: Array) -> float | None:
        """By secants where the weakest claim changes smoothly, and otherwise by bisection."""
        # A constraint fails to hold at large radii, and a loss to be bounded at small ones.
        ends = [
            r
            for r, t in tried.items()
            if t.margin >= 0
            or (math.isnan(t.margin) and self.claims.has_constraints and r > grid[0])
        ]
        high = min(ends, default=math.inf)
        if not (lower := sorted(r for r in tried if r < high)):
            return None
        low, above = lower[-1], tried.get(high)
        if high < CLOSE_RATIO * low or (
            above and above.is_smooth and 0 <= above.margin < CLOSE_MARGIN
        ):
            return None
        if above is None and len(lower) == 1:
            return float(grid[2 * grid.size // 3])
        one, other = (high, low) if above else lower[-2:]
        first, second = tried[one], tried[other]
        least, most = (
            (low + 0.03 * (high - low), high - 0.03 * (high - low))
            if above
            else (1.1 * low, 2 * STEP * low)
        )
        if (
            first.is_smooth
            and second.is_smooth
            and (rise := (first.margin - second.margin) / (one - other)) > 0
            and rise < math.inf
        ):
            return float(np.clip(other + (CLOSE_MARGIN / 2 - second.margin) / rise, least, most))
        if above is None:
            return STEP * low
        return math.sqrt(low * high) if low else high / STEP


def _margin(bound: float, limit: float, values: Array) -> float:
    if not math.isfinite(limit):
        return -math.inf
    rounding = 1e-6 * max(abs(bound), float(np.abs(values).max())) + 1e-300
    return (bound + rounding - limit) / max(limit - float(values.mean()), rounding)
