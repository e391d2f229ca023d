"""One model of the outcome under every action, fitted to all patients together.

What the actions share is learnt from all rows, so that each action's own rows need only show how
it differs. Each stage is fitted on every fold's training rows, and is taken as far as it helps on
the held-out rows. The model is the mean of the folds' models.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from wdro_fw._native import core
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.linear.blas import one_blas_thread
from wdro_fw.estimators.prescription.derived import WithDerived
from wdro_fw.estimators.prescription.learning.forest import (
    MOST_ROWS_PER_TREE,
    Sample,
    Tree,
    compiled_forest,
    cross_fit_forest,
    fitted_tree,
    held_out_step,
)
from wdro_fw.estimators.prescription.learning.risk import Link, calibrated_range
from wdro_fw.estimators.prescription.learning.rules import fit_rules
from wdro_fw.estimators.prescription.learning.scaling import Scaling, is_binary
from wdro_fw.estimators.prescription.learning.surface import Surface, fit_surfaces
from wdro_fw.radius.splits import Split
from wdro_fw.threads import in_threads

STAGES = ("a mean for each action", "shared terms", "terms for each action", "a forest")
MOST_ROWS = 60_000
# The actions' own terms keep this much however little they help, to rank patients for a capacity.
LEAST_STEP = 0.02
# A shared forest that removes this share of the squared error is followed by another, since what it
# leaves of a sharp confounder would bias the effects.
BOOSTED_GAIN, MOST_BOOSTS, MOST_BOOSTED_ROWS = 0.02, 4, 50_000
LINK_LEAVES = 128


@dataclass(frozen=True)
class FoldModel(WithDerived):
    """The trees read the features, then the surface's mean and each action's difference from it."""

    surface: Surface
    trees: list[Tree]

    def __call__(self, Z: Array) -> Array:
        return self.with_inputs(Z)[1] if self.trees else self.surface(Z)

    def with_inputs(self, Z: Array) -> tuple[Array, Array]:
        """What the trees read, and the prediction."""
        predicted = self.surface(Z)
        mean = predicted.mean(axis=1, keepdims=True)
        inputs: Array = np.hstack([Z, mean, predicted - mean], dtype=np.float32)
        if self.trees:
            predicted += self._forest.predict(inputs.astype(float))
        return inputs, predicted

    @cached_property
    def _forest(self) -> core.Forest:
        return compiled_forest(self.trees)


@dataclass(frozen=True)
class PooledModel:
    """The folds predict (y - center) / unit. `lowest` and `highest` bound the predictions.

    They are the ends of y's range, or for a binary outcome lie strictly inside it.
    """

    scaling: Scaling
    folds: list[FoldModel]
    center: float
    unit: float
    lowest: float
    highest: float
    usual_errors: Array

    def predict(self, X: Array) -> tuple[Array, Array]:
        """The outcome under each action, and its standard error.

        The jackknife over a few folds is noisy, and blind to what all of them miss. So its mean
        over the patients is added to each patient's own.
        """
        Z = self.scaling(X)
        each = np.array([fold(Z) for fold in self.folds])
        errors = np.sqrt(_jackknife(each) + self.usual_errors**2)
        outcomes = self.center + self.unit * each.mean(axis=0)
        return outcomes.clip(self.lowest, self.highest), self.unit * errors


def _jackknife(each: Array) -> Array:
    return np.asarray((len(each) - 1) * each.var(axis=0))


class PooledFit(NamedTuple):
    """`held_out` has a column for each action. `errors` are the root mean squares by stage."""

    model: PooledModel
    held_out: Array
    errors: dict[str, float]

    @property
    def name(self) -> str:
        return "pooled terms" + ", with a forest" * (STAGES[-1] in self.errors)


class _Forests(NamedTuple):
    folds: list[FoldModel]
    held_out: Array


@dataclass(frozen=True)
class _Rest:
    """Adds terms or trees for what the folds' models leave of the target."""

    Z: Array
    target: Array
    action: IndexArray
    chances: Array
    splits: list[Split]
    n_threads: int

    def residuals(self, so_far: _Forests) -> Array:
        return np.asarray(self.target - so_far.held_out[np.arange(self.action.size), self.action])

    def error(self, so_far: _Forests) -> float:
        return float(np.mean(self.residuals(so_far) ** 2))

    def with_surfaces(self, rules: list[list[Tree]]) -> tuple[_Forests, list[float]]:
        """Fits the terms to what each fold's `rules` leave, and gives the error of each stage."""
        Z, action, (n_rows, n_actions) = self.Z, self.action, self.chances.shape
        ruled = np.zeros((n_rows, n_actions))

        def fit_fold(trees: list[Tree], split: Split) -> list[Surface]:
            rule, (train, test) = FoldModel(Surface.flat(np.zeros(n_actions)), trees), split
            some, ruled[test] = _enough_of_each(train, action, n_actions), rule(Z[test])
            left = self.target[some] - rule(Z[some])[:, 0]
            return fit_surfaces(Z[some], left, action[some], n_actions)

        fits = in_threads(self.n_threads, fit_fold, rules, self.splits)
        surfaces, errors = [fit[0] for fit in fits], []
        so_far, own = _Forests([], ruled.copy()), (np.arange(n_rows), action)
        for stage, least_step in enumerate((1.0, 0.0, LEAST_STEP)):
            change = ruled - so_far.held_out
            for fit, (_, test) in zip(fits, self.splits, strict=True):
                change[test] += fit[stage](Z[test])
            step = held_out_step(change[own], self.residuals(so_far))[0]
            step = float(np.clip(step, least_step, 1))
            surfaces = [s.towards(fit[stage], step) for s, fit in zip(surfaces, fits, strict=True)]
            so_far = _Forests([*map(FoldModel, surfaces, rules)], so_far.held_out + step * change)
            errors.append(self.error(so_far))
        return so_far, errors

    def with_rules(self) -> _Forests:
        n_actions = self.chances.shape[1]
        rules = in_threads(
            self.n_threads,
            lambda rows: [fit_rules(self.Z[rows], self.target[rows], self.action[rows], n_actions)],
            [train for train, _ in self.splits],
        )
        return self.with_surfaces(rules)[0]

    def recentered(self, so_far: _Forests) -> _Forests:
        """Each action's mean took up some of the confounding that a forest has now explained."""
        shifts = np.bincount(self.action, self.residuals(so_far)) / np.bincount(self.action)
        surfaces = (
            replace(f.surface, intercept=f.surface.intercept + shifts) for f in so_far.folds
        )
        folds = [FoldModel(s, fold.trees) for s, fold in zip(surfaces, so_far.folds, strict=True)]
        return _Forests(folds, so_far.held_out + shifts)

    def boosted(self, so_far: _Forests) -> _Forests:
        for _ in range(MOST_BOOSTS if self.action.size <= MOST_BOOSTED_ROWS else 1):
            before, so_far = self.error(so_far), self.with_forest(so_far, by_action=False)
            if self.error(so_far) >= (1 - BOOSTED_GAIN) * before:
                break
            so_far = self.recentered(so_far)
        return so_far

    def with_forest(self, so_far: _Forests, by_action: bool) -> _Forests:
        n_actions = self.chances.shape[1]

        def sample(fold: int, rows: IndexArray) -> Sample:
            inputs, predicted = so_far.folds[fold].with_inputs(self.Z[rows])
            received = self.action[rows]
            left = self.target[rows, None] - np.take_along_axis(predicted, received[:, None], 1)
            if not by_action:
                return Sample(inputs, left, left)
            # Given x, (received - chance) * residual has a mean only where the actions differ.
            surprise = (received[:, None] == np.arange(n_actions)) - self.chances[rows]
            signals = surprise[:, int(n_actions == 2) :] * left
            return Sample(inputs, signals, left, received, n_actions)

        forests, change = cross_fit_forest(sample, self.splits, n_actions, self.n_threads)
        pairs = zip(so_far.folds, forests, strict=True)
        folds = [FoldModel(fold.surface, fold.trees + trees) for fold, trees in pairs]
        return _Forests(folds, so_far.held_out + change)

    def calibrated(self, so_far: _Forests) -> tuple[_Forests, tuple[float, float]]:
        """For a binary target, with the bounds of its predictions.

        One more tree moves each patient's mean over the actions to that of the linked risks. The
        differences between the actions stay as they were fitted, and so does the choice.
        """
        none, gap = self.target.min(), np.ptp(self.target)
        received = self.target - self.residuals(so_far)
        link = Link.fit((received - none) / gap, (self.target - none) / gap)

        def linked(predicted: Array) -> Array:
            return np.asarray(none + gap * link((predicted - none) / gap))

        folds, held_out = [], so_far.held_out.copy()
        for fold, (train, test) in zip(so_far.folds, self.splits, strict=True):
            inputs, predicted = fold.with_inputs(self.Z[train[:MOST_ROWS_PER_TREE]])
            learner = DecisionTreeRegressor(max_leaf_nodes=LINK_LEAVES, random_state=0)
            moves = (linked(predicted) - predicted).mean(axis=1)
            tree = fitted_tree(learner, inputs, moves, held_out.shape[1])
            folds.append(FoldModel(fold.surface, [*fold.trees, tree]))
            held_out[test] = folds[-1](self.Z[test])
        return _Forests(folds, held_out), calibrated_range(held_out, linked(so_far.held_out))


@one_blas_thread()
def fit_pooled(
    X: Array, y: Array, action: IndexArray, chances: Array, splits: list[Split], n_threads: int
) -> PooledFit:
    """`chances` are those of each action for each row. Each training set is in a random order."""
    scaling = Scaling.of(X)
    center, unit = float(y.mean()), float(y.std()) or 1.0
    Z, target = scaling(X), (y - center) / unit
    rest = _Rest(Z, target, action, chances, splits, n_threads)
    plain, by_stage = rest.with_surfaces([[] for _ in splits])
    errors = {name: unit * error**0.5 for name, error in zip(STAGES, by_stage, strict=False)}
    best = rest.boosted(plain)
    if rest.error(best) < (1 - BOOSTED_GAIN) * rest.error(plain) and y.size <= MOST_BOOSTED_ROWS:
        # Trees fit a sharp rule better than they fit what smooth terms leave of it.
        folds = [FoldModel(fold.surface.differences(), []) for fold in plain.folds]
        bare = _Forests(folds, plain.held_out - plain.held_out.mean(axis=1, keepdims=True))
        starts, ruled = [bare], rest.with_rules()
        if rest.error(ruled) < (1 - BOOSTED_GAIN / 2) * rest.error(plain):
            starts.append(ruled)
        best = min(best, *map(rest.boosted, starts), key=rest.error)
    best = rest.with_forest(best, by_action=True)
    folds, held_out = best
    if folds[0].trees:
        errors[STAGES[3]] = unit * rest.error(best) ** 0.5

    lowest, highest = float(y.min()), float(y.max())
    if is_binary(y):
        (folds, held_out), ends = rest.calibrated(best)
        lowest, highest = (center + unit * end for end in ends)

    probes = Z[splits[0][0][:2000]]
    usual = np.sqrt(_jackknife(np.array([fold(probes) for fold in folds])).mean(axis=0))
    model = PooledModel(scaling, folds, center, unit, lowest, highest, usual)
    return PooledFit(model, (center + unit * held_out).clip(lowest, highest), errors)


def _enough_of_each(train: IndexArray, action: IndexArray, n_actions: int) -> IndexArray:
    """Only the common actions are thinned, which changes no action's expected outcome."""
    if train.size <= MOST_ROWS:
        return train
    share = MOST_ROWS / n_actions / np.bincount(action[train], minlength=n_actions).clip(1)
    return train[np.random.default_rng(train.size).random(train.size) < share[action[train]]]
