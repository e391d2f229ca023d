"""The worst case when only the mix of the features changes, and y given X does not.

That adversary can weight a row only by its expected loss given X. A cross-fitted model of the loss
sorts the rows into strata, and each stratum counts with the loss that its rows really had. So a
poor model of the loss makes the result too mild.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestRegressor
from sklearn.isotonic import isotonic_regression

from wdro_fw.ambiguity.reweighting import ReweightingBall
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.estimators.stress.columns import Levels, NumberFeatures, own_columns, read_columns

FOLDS, TREES = 5, 16
MOST_ROWS, MOST_ROWS_PER_TREE, MOST_COLUMNS_PER_SPLIT = 50_000, 5000, 30
FEWEST_ROWS = 20
# The t statistic at which the held-out predictions are taken to explain some of the loss.
EVIDENCE = 2.5
# A number is coded by its rank in one byte, and the last code is for an empty cell.
EMPTY = 255


@dataclass(frozen=True)
class Strata:
    """`codes` give each row's stratum. Each stratum has a mean loss, and a share of the weight."""

    codes: IndexArray
    losses: Array
    shares: Array

    def worst_rise(self, ball: ReweightingBall, radius: float) -> float:
        """Over the mean loss. It is exactly zero for one stratum."""
        moved = ball.worst_weights(self.losses, self.shares, radius) - self.shares
        return float(moved @ (self.losses - self.losses[0]))

    def worst_weights(self, ball: ReweightingBall, radius: float, weight: Array) -> Array:
        ratios = ball.worst_weights(self.losses, self.shares, radius) / self.shares
        return np.asarray(weight * ratios[self.codes])


def loss_strata(model: Any, X: Any, losses: Array, weight: Array) -> Strata:
    """There is one stratum unless the features predict the loss beyond chance."""
    codes, rows = np.zeros(losses.size, np.intp), np.flatnonzero(weight)
    if rows.size >= 2 * FEWEST_ROWS and np.ptp(losses[rows]) > 0 and np.isfinite(losses).all():
        # The model's own output sums up features, such as texts, that have no columns to read.
        features = (column for _, column in read_columns(own_columns(model, X)))
        columns = chain(_outputs(model, X), features)
        own, shares = losses[rows] - weight @ losses, weight[rows]
        own /= np.abs(own).max()
        predicted = _held_out_losses(columns, rows, own, shares)
        products = shares * own * (predicted - shares @ predicted)
        if products.sum() > EVIDENCE * np.linalg.norm(products):
            codes[rows] = _rising_strata(predicted, own, shares)
    totals = np.asarray(np.bincount(codes, weight), float)
    return Strata(codes, np.bincount(codes, weight * losses) / totals, totals)


def _outputs(model: Any, X: Any) -> list[NumberFeatures]:
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    outputs = np.asarray(getattr(model, method)(X))
    if outputs.dtype.kind not in "biuf":
        outputs = np.unique(outputs, return_inverse=True)[1].astype(float)
    outputs = outputs.reshape(len(outputs), -1).astype(float)
    return [NumberFeatures(values, "number") for values in (outputs.max(axis=1), *outputs.T[1:])]


def _held_out_losses(
    columns: Iterable[NumberFeatures | Levels], rows: IndexArray, losses: Array, weight: Array
) -> Array:
    """Less their fold's mean, which is high just where the held-out rows' losses are low."""
    order = np.random.default_rng(0).permutation(np.argsort(losses, kind="stable"))
    fold, predicted = np.arange(order.size) % FOLDS, np.empty(order.size)
    ranks, categories = [], {}
    for j, column in enumerate(columns):
        if isinstance(column, Levels):
            categories[j] = column.codes[rows]
        ranks.append(_ranks(categories[j] if isinstance(column, Levels) else column.values[rows]))
    inputs = np.column_stack(ranks)
    for k in range(FOLDS):
        train, test = order[fold != k][:MOST_ROWS], order[fold == k]
        centered = losses[train] - np.average(losses[train], weights=weight[train])
        for j, codes in categories.items():
            inputs[:, j] = _ranks(_level_means(codes, train, centered)[codes])
        size = min(train.size // 2, MOST_ROWS_PER_TREE)
        forest = RandomForestRegressor(
            TREES,
            min_samples_leaf=int(size**0.4),
            max_features=min(len(ranks) // 2 + 1, MOST_COLUMNS_PER_SPLIT),
            max_samples=size,
            random_state=k,
        )
        with FILTER_LOCK:
            forest.fit(inputs[train], centered, weight[train] / weight[train].mean())
            predicted[test] = forest.predict(inputs[test])
    return predicted


def _level_means(codes: IndexArray, train: IndexArray, centered: Array) -> Array:
    """They put the levels in an order that a tree can split. Rare ones are left at zero."""
    counts, sums = (np.bincount(codes[train], w, codes.max() + 1) for w in (None, centered))
    return np.where(counts >= FEWEST_ROWS // 2, sums / (counts + FEWEST_ROWS), 0)


def _ranks(values: NDArray[Any]) -> NDArray[np.uint8]:
    known = np.sort(values[~np.isnan(values)])
    edges = known[np.arange(1, EMPTY) * known.size // EMPTY] if known.size else known
    return np.where(np.isnan(values), EMPTY, np.searchsorted(edges, values)).astype(np.uint8)


def _rising_strata(predicted: Array, losses: Array, weight: Array) -> IndexArray:
    """Bins of about √n rows by predicted loss, merged until their mean losses rise."""
    size = max(int(np.sqrt(predicted.size)), FEWEST_ROWS)
    edges = np.quantile(predicted, np.linspace(0, 1, predicted.size // size + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    shares = np.bincount(bins, weight)
    means = isotonic_regression(np.bincount(bins, weight * losses) / shares, sample_weight=shares)
    return np.asarray(np.unique(means, return_inverse=True)[1][bins])
