"""Lines, bends and products of the features, and the search for those that matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

from wdro_fw.data.arrays import Array, IndexArray

# Of wider tables, the columns that go most with the target get lines, and bends and products.
MOST_STRAIGHT, MOST_BENT = 200, 40
KNOT_LEVELS = np.arange(1, 8) / 8
# The search reads as many rows as give this many values of all the candidates.
MOST_ENTRIES = 10_000_000
MOST_STEPS = 40
# The chance that a useless term of each kind is taken. The bends of one column are so alike that
# they count as this many tests.
FALSE_CHANCE, TESTS_PER_CURVE = 0.15, 6
# The same chance for a product that is to be clear.
DOUBT = 0.001


@dataclass(frozen=True)
class PooledTerms:
    """Term k is clip(z[first[k]], low[k], high[k]), times z[second[k]] where `is_product`."""

    first: IndexArray
    second: IndexArray
    is_product: Any
    low: Array
    high: Array

    @classmethod
    def lines(cls, columns: IndexArray) -> "PooledTerms":
        return cls.bends(columns, np.full(columns.size, -np.inf), np.full(columns.size, np.inf))

    @classmethod
    def bends(cls, columns: IndexArray, low: Array, high: Array) -> "PooledTerms":
        return cls(columns, columns, np.zeros(columns.size, bool), low, high)

    @classmethod
    def products(cls, first: IndexArray, second: IndexArray) -> "PooledTerms":
        unbounded = np.full(first.size, np.inf)
        return cls(first, second, np.ones(first.size, bool), -unbounded, unbounded)

    @classmethod
    def joined(cls, *parts: "PooledTerms") -> "PooledTerms":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return self.first.size

    def __getitem__(self, kept: Any) -> "PooledTerms":
        return PooledTerms(*(values[kept] for values in vars(self).values()))

    def __call__(self, Z: Array) -> Array:
        """One row for each term, and one column for each row of Z."""
        columns = np.ascontiguousarray(Z.T)
        values = columns[self.first]
        np.maximum(values, self.low[:, None].astype(Z.dtype), out=values)
        np.minimum(values, self.high[:, None].astype(Z.dtype), out=values)
        values[self.is_product] *= columns[self.second[self.is_product]]
        return values


@dataclass(frozen=True)
class Candidates:
    """`tests` holds, for each term, the number of independent terms of its kind."""

    terms: PooledTerms
    tests: Array
    straight: IndexArray

    @classmethod
    def of(cls, Z: Array, targets: Array) -> "Candidates":
        """`targets` has a column for each thing that the terms may explain."""
        Z, targets = Z[:20_000], targets[:20_000]
        varied = np.flatnonzero(np.ptp(Z, axis=0) > 0)
        if varied.size > MOST_BENT:
            varied = varied[np.argsort(-_relevance(Z[:, varied], targets), kind="stable")]
        straight, bent = np.sort(varied[:MOST_STRAIGHT]), np.sort(varied[:MOST_BENT])
        curves = [curve for j in bent.tolist() if (curve := _curve(Z[:, j], j))]
        pairs = PooledTerms.products(*bent[np.array(np.triu_indices(bent.size, 1))])
        kinds = [(PooledTerms.lines(straight), varied.size), (pairs, len(pairs))]
        kinds += [(curve, TESTS_PER_CURVE * len(curves)) for curve in curves]
        tests = np.concatenate([np.full(len(terms), float(count)) for terms, count in kinds])
        return cls(PooledTerms.joined(*(terms for terms, _ in kinds)), tests, straight)

    def values(self, Z: Array) -> Array:
        """For as many of the first rows as the search can afford."""
        return self.terms(Z[: MOST_ENTRIES // max(len(self.terms), 1)].astype(np.float32))


def _relevance(Z: Array, targets: Array) -> Array:
    """A factor of a product has no trend of its own, but it shows in the targets' sizes."""

    def squared_correlations(a: Array, b: Array) -> Array:
        a, b = a - a.mean(axis=0), b - b.mean(axis=0)
        sizes = np.outer(np.square(a).sum(axis=0), np.square(b).sum(axis=0))
        return np.asarray((np.square(a.T @ b) / sizes.clip(1e-300)).sum(axis=1))

    sizes = np.abs(Z)
    trends = squared_correlations(Z, targets) + squared_correlations(sizes, targets)
    return trends + squared_correlations(sizes, np.abs(targets - targets.mean(axis=0)))


def _curve(z: Array, column: int) -> PooledTerms | None:
    """Hinges that open either way, ramps between neighbouring knots, and the square."""
    ordered = np.sort(z)
    knots = np.unique(ordered[(KNOT_LEVELS * z.size).astype(int)])
    if (knots := knots[(knots > ordered[0]) & (knots < ordered[-1])]).size == 0:
        return None
    ends = np.full(knots.size, np.inf)
    low, high = np.r_[knots, -ends, knots[:-1]], np.r_[ends, knots, knots[1:]]
    square = PooledTerms.products(np.array([column]), np.array([column]))
    return PooledTerms.joined(PooledTerms.bends(np.full(low.size, column), low, high), square)


class Regression:
    """Least squares of `targets` on the terms taken so far, by Gram-Schmidt.

    `values` has a row for each candidate, and `targets` a column for each target.
    """

    def __init__(self, values: Array, targets: Array) -> None:
        self.values = values - values.mean(axis=1, keepdims=True)
        self.residuals = (targets - targets.mean(axis=0)).astype(values.dtype)
        self.left = np.einsum("ki,ki->k", self.values, self.values)
        # Below these, single precision leaves only rounding.
        self.least = 1e-4 * self.left + 1e-6
        self.floor = 1e-9 * np.square(self.residuals).sum(axis=0) + 1e-30
        self.taken = np.empty((0, len(targets)), values.dtype)

    def statistics(self) -> Array:
        """The squared t of each candidate, summed over the targets."""
        freedom = max(len(self.residuals) - len(self.taken) - 1, 0)
        precisions = freedom / (np.square(self.residuals).sum(axis=0) + self.floor)
        explained = np.square(self.values @ self.residuals) @ precisions
        return np.asarray(explained / np.where(self.left > self.least, self.left, np.inf))

    def robust_statistic(self, k: int) -> float:
        """The same with the sandwich variance, which a few far rows cannot make large."""
        direction = self._direction(k)
        variances = np.square(direction) @ np.square(self.residuals) + self.floor / direction.size
        return float((np.square(direction @ self.residuals) / variances).sum())

    def take(self, k: int) -> None:
        direction = self._direction(k)
        self.residuals -= np.outer(direction, direction @ self.residuals)
        self.left -= np.square(self.values @ direction)
        self.taken = np.vstack([self.taken, direction])

    def _direction(self, k: int) -> Array:
        if self.left[k] <= self.least[k]:
            return np.zeros_like(self.values[k])
        rest = self.values[k] - (self.taken @ self.values[k]) @ self.taken
        return np.asarray(rest / np.linalg.norm(rest))


def select(regressions: list[Regression], tests: Array, freedom: int) -> IndexArray:
    """Forward selection of terms for all the regressions at once, at Bonferroni's price.

    The statistics of a useless term add up to a chi-square with `freedom` degrees of freedom.
    """
    counts, kind = np.unique(tests, return_inverse=True)
    prices = chdtri(freedom, FALSE_CHANCE / counts)[kind]
    taken = []
    for _ in range(MOST_STEPS if tests.size else 0):
        profits = sum(regression.statistics() for regression in regressions) - prices
        # Of terms that tie up to rounding, the first is the simplest.
        k = int(np.argmax(profits >= profits.max() - 1e-4 * abs(profits.max())))
        if profits[k] <= 0:
            break
        if sum(regression.robust_statistic(k) for regression in regressions) > 0.8 * prices[k]:
            taken.append(k)
            for regression in regressions:
                regression.take(k)
        prices[k] = np.inf
    return np.array(taken, np.intp)


def clear_products(Z: Array, residuals: Array) -> list[tuple[int, int]]:
    """The pairs of columns whose product explains the residuals beyond any reasonable doubt."""
    reach = float(np.quantile(np.abs(residuals), 0.9))
    targets = residuals.clip(-reach, reach)[:, None] / (reach or 1)
    terms = Candidates.of(Z, targets).terms
    pairs = terms[terms.first != terms.second]
    values = pairs(Z[: MOST_ENTRIES // max(len(pairs), 1)].astype(np.float32))
    tests = np.full(len(pairs), len(pairs) * FALSE_CHANCE / DOUBT)
    taken = pairs[select([Regression(values, targets[: values.shape[1]])], tests, 1)]
    return list(zip(taken.first.tolist(), taken.second.tolist(), strict=True))
