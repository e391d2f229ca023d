"""Gives each curve the knots that the data support.

A knot at t adds the hinge max(x - t, 0) to the model. With the slopes s of the loss at a pilot fit
and their variances v, its score statistic is (sum s h)^2 / sum v h^2, where h is what the model's
columns leave unexplained of the hinge. For a useless knot that is chi-square with one degree of
freedom. Knots are taken greedily while their statistics pay a price, and the pilot is fitted again.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.basis import Basis, Curve, Product
from wdro_fw.data.matrix import as_dense
from wdro_fw.data.rounding import rounding_of
from wdro_fw.data.weights import are_counts
from wdro_fw.estimators.linear.additive.grid import MOST_KNOTS, Grid, knot_grid
from wdro_fw.estimators.linear.additive.pilot import Pilot, pilot_loss
from wdro_fw.estimators.linear.blas import one_blas_thread

# The search reads this many rows. If the hinges would have too many entries, it takes fewer rows
# and then fewer knots.
MOST_ROWS, FEWEST_ROWS, MOST_ENTRIES = 10_000, 1000, 20_000_000
# Hinges are compared after the model's columns, or after this many with the largest effects.
MOST_ADJUSTED = 300
# The price of a knot. A curve's first knot also pays for the choice among the columns.
PRICE, FIRST_PRICE = 5.0, 3.0
# A step or a bump takes several knots, of which the first may not pay alone.
LOOK_AHEAD = 3
MOST_ROUNDS = 4
# The loss must really fall, by this many times what useless knots would gain.
LEAST_GAIN = 3.5


@dataclass(frozen=True)
class _Candidates:
    """Row k of `hinges` is for `knots[k]` of `features[k]`, less its fit by a straight line."""

    features: IndexArray
    knots: Array
    hinges: Array

    def curves(self, is_chosen: Mask) -> list[Curve]:
        return [
            Curve(j, self.knots[is_chosen & (self.features == j)])
            for j in np.unique(self.features[is_chosen]).tolist()
        ]


@one_blas_thread()
def find_curves(task: Task, features: IndexArray, products: list[Product]) -> list[Curve]:
    """The features that bend. The others stay straight."""
    features = features[task.data.variance[features] > 0]
    if features.size == 0:
        return []
    X, y, weight = _some_rows(task, features.size)
    candidates, is_chosen = _candidates(X, weight, features)
    if candidates.knots.size == 0:
        return []
    loss = pilot_loss(task.loss, task.target.has_labels)

    def fit(is_chosen: Mask) -> tuple[Pilot, Array]:
        wide = Basis(X.shape[1], candidates.curves(is_chosen), products).expand(X)
        pilot = Pilot.fit(loss, wide, y, weight, task.data.n_threads)
        return pilot, _main_columns(wide, pilot, weight)

    pilot, model = fit(is_chosen)
    for _ in range(MOST_ROUNDS):
        is_proposed = _propose(candidates, is_chosen, model, pilot, weight)
        if np.array_equal(is_proposed, is_chosen):
            break
        better, wider = fit(is_proposed)
        chance = pilot.stakes * _share_fitted_by_chance(model, wider, weight)
        if weight @ (pilot.losses - better.losses) <= weight @ chance:
            break
        is_chosen, pilot, model = is_proposed, better, wider
    return candidates.curves(is_chosen)


def _main_columns(wide: Any, pilot: Pilot, weight: Array) -> Array:
    """The intercept's column and the centred others, as rows."""
    columns = np.argsort(-pilot.effects, kind="stable")[: min(MOST_ADJUSTED, int(weight.sum() / 2))]
    model = as_dense(wide[:, columns[pilot.effects[columns] > 0]]).T
    return np.vstack([np.ones(weight.size), model - (model @ weight / weight.sum())[:, None]])


def _whitening(model: Array, weight: Array) -> Array:
    """The matrix that makes the rows of `model` orthonormal, without those that repeat others."""
    rooted = model * np.sqrt(weight)
    gram = rooted @ rooted.T
    sizes = np.sqrt(np.diag(gram)).clip(1e-150)
    values, axes = np.linalg.eigh(gram / np.outer(sizes, sizes))
    return np.asarray((axes[:, values > 1e-9] / np.sqrt(values[values > 1e-9])).T / sizes)


def _share_fitted_by_chance(model: Array, wider: Array, weight: Array) -> Array:
    """How much of each row's stake new columns must win, from the leverage that they add.

    In a long tail a few rows carry most of the loss, and a few knots can fit just those.
    """
    before, after = (np.square(_whitening(m, weight) @ m).sum(axis=0) for m in (model, wider))
    # New rows lose as much as these gain, so a row counts at most twice.
    return np.asarray((LEAST_GAIN * (after - before) / (1 - before).clip(1e-6)).clip(0, 2))


def _some_rows(task: Task, n_curves: int) -> tuple[Any, Array, Array]:
    """X, y, and weights that add up to the number of rows that they stand for.

    Only common classes are thinned, which moves a logistic model's intercept and nothing else.
    """
    most = min(max(MOST_ENTRIES / (MOST_KNOTS * n_curves), FEWEST_ROWS), MOST_ROWS)
    X, y, share = task.data.even_rows(most, task.target.has_labels)
    weight = share * task.data.effective_rows
    if are_counts(whole := weight.round()) and np.allclose(weight, whole, 1e-12, 0):
        weight = whole
    return X, y, weight


def _candidates(X: Any, weight: Array, features: IndexArray) -> tuple[_Candidates, Mask]:
    """And which of them are taken from the start."""
    rounding, share = rounding_of(X), weight / weight.sum()
    most = max(MOST_ENTRIES // (weight.size * features.size), 1)
    if sparse.issparse(X):
        X = sparse.csc_array(X)
        # An indicator cannot bend, and there may be thousands.
        features = features[((X != 0) != X).sum(axis=0)[features] > 0]
    grids: dict[int, tuple[Array, Grid]] = {}
    for j in features.tolist():
        if grid := knot_grid(x := as_dense(X[:, [j]])[:, 0], weight, rounding, most):
            grids[j] = x, grid
    owners = np.repeat(np.array(list(grids), np.intp), [g.knots.size for _, g in grids.values()])
    knots, is_taken = np.empty(owners.size), np.empty(owners.size, bool)
    hinges = np.empty((owners.size, weight.size))
    for j, (x, grid) in grids.items():
        own = slice(*np.searchsorted(owners, [j, j + 1]))
        knots[own], is_taken[own] = grid.knots, np.isin(grid.knots, [grid.low, grid.high])
        x = x.clip(grid.low, grid.high)
        centered = x - share @ x
        unit = math.sqrt(share @ centered**2)
        block, line = hinges[own], np.array([np.ones(x.size), centered / unit])
        np.maximum(np.subtract(x / unit, grid.knots[:, None] / unit, out=block), 0, out=block)
        block -= block @ (line * share).T @ line
    return _Candidates(owners, knots, hinges), is_taken


def _propose(
    candidates: _Candidates, is_chosen: Mask, model: Array, pilot: Pilot, weight: Array
) -> Mask:
    """The chosen knots and the new ones, for one class after another."""
    # With several classes a knot has a coefficient for each.
    price = PRICE + 3 * max(len(pilot.slopes) - 2, 0)
    first_price = FIRST_PRICE + 2 * math.log(np.unique(candidates.features).size)
    is_proposed = is_chosen.copy()
    for slope, variance in zip(pilot.slopes, pilot.variances, strict=True):
        scores = _Scores(candidates.hinges, model, weight * slope, weight * variance)
        for k in np.flatnonzero(is_proposed & ~is_chosen).tolist():
            scores.take(k)
        is_tried, profit, best, misses = is_proposed.copy(), 0.0, 0.0, 0
        while misses < LOOK_AHEAD and not is_tried.all():
            is_first = ~np.isin(candidates.features, candidates.features[is_tried])
            gains = scores.statistics() - price - first_price * is_first
            # Knots that tie, up to rounding, go by their order.
            k = int(np.where(is_tried, -np.inf, gains.round(6)).argmax())
            scores.take(k)
            is_tried[k], profit, misses = True, profit + gains[k], misses + 1
            if profit > best:
                is_proposed, best, misses = is_tried.copy(), profit, 0
    return is_proposed


class _Scores:
    """The score statistics of the hinges, which Gram-Schmidt updates as some are taken."""

    def __init__(self, hinges: Array, model: Array, slope: Array, variance: Array) -> None:
        self.hinges, self.variance = hinges, variance
        whitening = _whitening(model, variance)
        self.explained = whitening @ (model * variance @ hinges.T)
        self.totals = hinges @ slope - whitening @ (model @ slope) @ self.explained
        whole = np.einsum("ki,ki,i->k", hinges, hinges, variance)
        self.left = whole - np.square(self.explained).sum(axis=0)
        self.least = 1e-7 * whole + 1e-14 * variance.sum()

    def statistics(self) -> Array:
        return self.totals**2 / np.where(self.left > self.least, self.left, np.inf)

    def take(self, k: int) -> None:
        if self.left[k] <= self.least[k]:
            return
        length = math.sqrt(self.left[k])
        products = self.hinges @ (self.variance * self.hinges[k])
        along = (products - self.explained[:, k] @ self.explained) / length
        self.totals = self.totals - along * self.totals[k] / length
        self.left, self.explained = self.left - along**2, np.vstack([self.explained, along])
