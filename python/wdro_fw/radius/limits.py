"""Upper confidence limits on true means, from the values of rows that were held out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from wdro_fw.data.arrays import Array, IndexArray


@dataclass(frozen=True)
class HeldOutRows:
    """`weight` is 0 for a row that no fold holds out.

    With `groups`, a limit is on the mean of one new group. Rows that are `in_order` may depend on
    their neighbours, as in time. With `known`, which has each group's rows by its label, a
    limit is on the largest of their means.
    """

    weight: Array
    groups: IndexArray | None = None
    in_order: bool = False
    known: Mapping[object, IndexArray] | None = None

    def _each_known(self) -> Iterator[tuple[IndexArray, "HeldOutRows"]]:
        for rows in (self.known or {}).values():
            yield rows, HeldOutRows(self.weight[rows])

    @property
    def count(self) -> float:
        """Of the groups; or of the rows, as equal weights would give the same error (Kish)."""
        if self.groups is not None:
            return np.unique(self.groups[self.weight > 0]).size
        return float(self.weight.sum() ** 2 / (self.weight @ self.weight or 1))

    def require_enough(self, confidence: float, level: float, rare: float = 1) -> None:
        """Each claim is made at `level`, and the rarest share of outcomes that counts is `rare`.

        No sample says much about what is rarer than one of its rows, and the rare outcomes must
        have had that good a chance to occur.
        """
        needed = level / (1 - level)
        if self.groups is None and rare < 1:
            needed = max(needed, math.log1p(-level) / math.log1p(-rare))
        fewest, where, remedy = self, "", ""
        if self.known is not None:
            each = zip(self.known, (own for _, own in self._each_known()), strict=True)
            label, fewest = min(each, key=lambda pair: pair[1].count)
            where, remedy = f" in the group {label!r}", " merge small groups,"
        if (count := fewest.count) < (needed := max(math.ceil(needed - 1e-9), 2)) - 1e-6:
            name = "samples" if self.groups is None else "groups"
            subject = f" in a claim about the worst {100 * rare:g}%" * (
                rare < 1 and self.groups is None
            )
            is_uneven = self.groups is None and count < np.count_nonzero(fewest.weight) - 0.5
            uneven = ", counting their uneven weights" * bool(is_uneven)
            raise ValueError(
                f"The confidence {confidence:g}{subject} takes at least {needed:,} held-out "
                f"{name}, and there are {math.floor(count + 1e-6):,}{where}{uneven}. Lower it,"
                f"{remedy} or add {name}."
            )

    def estimate(self, values: Array) -> float:
        """The mean of the held-out rows, or the largest among the known groups."""
        if self.known is not None:
            return max(own.estimate(values[rows]) for rows, own in self._each_known())
        is_used = self.weight > 0
        return float(np.average(values[is_used], weights=self.weight[is_used]))

    def limit(self, values: Array, level: float, is_rate: bool = False) -> float:
        """`values` has one for each row. Those of a rate are between 0 and 1."""
        if self.known is not None:  # it fails only if the truly worst group's does
            return max(own.limit(values[rows], level, is_rate) for rows, own in self._each_known())
        is_used = self.weight > 0
        values, weight = values[is_used], self.weight[is_used] / self.weight.sum()
        if not np.isfinite(values).all():
            return math.inf
        if self.groups is not None:
            return _conformal(values, weight, self.groups[is_used], level)
        mean, count = float(weight @ values), self.count
        if not (variance := float(weight @ np.square(values - mean))) and not is_rate:
            return mean
        # The means of runs of neighbours show how many independent rows they are worth.
        if self.in_order and variance and (runs := math.isqrt(values.size)) > 1:
            sums = np.bincount(
                np.arange(values.size) * runs // values.size, weight * (values - mean)
            )
            count = max(
                min(count, variance / max(float(sums @ sums) * runs / (runs - 1), 1e-300)), 2
            )
        if is_rate:  # Jeffreys's limit
            return float(betaincinv(count * mean + 0.5, count * (1 - mean) + 0.5, level))
        skew = float(weight @ ((values - mean) / variance**0.5) ** 3)
        return mean + _deviations(count, skew, level) * math.sqrt(variance * count / (count - 1))


def _deviations(count: float, skew: float, level: float) -> float:
    """Student's limit, corrected for a long upper tail by the transformation of Hall (1992)."""
    plain = float(stdtrit(count - 1, level)) / math.sqrt(count)
    if skew < 1e-6:
        return plain
    return 3 / skew * (1 - math.cbrt(1 - skew * (plain + skew / (6 * count))))


def _conformal(values: Array, weight: Array, groups: IndexArray, level: float) -> float:
    """A new group is as likely as each of these to have any rank among them."""
    group = np.unique(groups, return_inverse=True)[1]
    means = np.sort(np.bincount(group, weight * values) / np.bincount(group, weight))
    return float(means[math.ceil(level * (means.size + 1) - 1e-9) - 1])
