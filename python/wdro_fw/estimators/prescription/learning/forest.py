"""Forests of scikit-learn's regression trees, kept as plain arrays so that they can be saved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from wdro_fw._native import core
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.radius.splits import Split
from wdro_fw.threads import in_threads

# The trees of each fold by round, with the held-out t statistic that they must reach. The first
# round only looks whether there is anything to find.
ROUNDS = ((3, 1.0), (12, 1.5), (40, 1.5))
# A forest that only adjusts must also remove this share of the squared error, which is t^2 / rows.
# Past this t it is taken in any case.
LEAST_SHARE, SURE = 0.001, 4.0
# Trees that are mostly noise earn a short step, and only then do more of them help.
SETTLED_STEP = 0.7
MOST_ROWS_PER_TREE, MOST_ROWS_FOR_LEAVES = 5000, 25_000
# A leaf's mean is drawn to zero as if by this many rows.
PRIOR_ROWS = 3


@dataclass(frozen=True)
class Tree:
    """A row at node k goes on to `left[k]` if its `feature[k]` is at most `threshold[k]`.

    Children come after their parent, and a leaf is its own child.
    """

    feature: IndexArray
    threshold: Array
    left: IndexArray
    right: IndexArray
    values: Array

    def __call__(self, X: Array) -> Array:
        return compiled_forest([self]).predict(np.asarray(X, float))


def compiled_forest(trees: list[Tree]) -> core.Forest:
    """Its prediction is the sum of theirs."""
    return core.Forest([(t.feature, t.threshold, t.left, t.right, t.values) for t in trees])


@dataclass(frozen=True)
class Sample:
    """Trees split `inputs`, in float32, to explain `signals`. A leaf holds the mean `residuals`.

    With each row's `action`, a leaf holds how each action's mean differs from the leaf's.
    """

    inputs: Array
    signals: Array
    residuals: Array
    action: IndexArray | None = None
    n_actions: int = 1

    def received(self, predicted: Array) -> Array:
        if self.action is None:
            return predicted[:, : self.residuals.shape[1]]
        return np.take_along_axis(predicted, self.action[:, None], 1)


def cross_fit_forest(
    sample: Callable[[int, IndexArray], Sample], splits: list[Split], width: int, n_threads: int
) -> tuple[list[list[Tree]], Array]:
    """Each fold's trees, whose values add up, and their predictions of the held-out rows.

    `sample(fold, rows)` gives what that fold's model has left unexplained so far. There are no
    trees unless they predict the held-out residuals beyond chance.
    """
    rng = np.random.default_rng(0)
    forests: list[list[Tree]] = [[] for _ in splits]
    total = np.zeros((sum(test.size for _, test in splits), width))
    folds = range(len(splits))
    known = in_threads(n_threads, lambda k: sample(k, splits[k][0][:MOST_ROWS_FOR_LEAVES]), folds)
    new = in_threads(n_threads, lambda k: sample(k, splits[k][1]), folds)
    only_adjusts = new[0].action is None
    least = min((LEAST_SHARE * len(total)) ** 0.5, SURE) / ROUNDS[-1][1] if only_adjusts else 1
    many = MOST_ROWS_PER_TREE if only_adjusts else MOST_ROWS_FOR_LEAVES

    def add(fold: int, trees: list[Tree]) -> tuple[Array, Array]:
        test = splits[fold][1]
        forests[fold] += trees
        total[test] += compiled_forest(trees).predict(new[fold].inputs.astype(float))
        return new[fold].received(total[test] / len(forests[fold])), new[fold].residuals

    for count, evidence in ROUNDS:
        # A job is one tree, since a few folds do not divide evenly among the threads.
        more = count - len(forests[0])
        draws = [(own, *_draw(len(own.inputs), rng)) for own in known for _ in range(more)]
        grown = in_threads(n_threads, lambda draw: _grow(*draw), draws)
        parts = in_threads(n_threads, add, folds, (grown[k * more :][:more] for k in folds))
        step, statistic = held_out_step(*map(np.concatenate, zip(*parts, strict=True)))
        if statistic <= evidence * max(least, 1):
            return [[] for _ in splits], 0 * total
        # On many rows a weak signal needs no help, and trees are dear.
        if count > ROUNDS[0][0] and (step > SETTLED_STEP or len(total) > many):
            break
    factor = min(step, 1.5) / count
    widened = np.full(width, factor)  # a tree with one output adds it to all
    scaled = [[replace(tree, values=widened * tree.values) for tree in trees] for trees in forests]
    return scaled, factor * total


def held_out_step(change: Array, residuals: Array) -> tuple[float, float]:
    """The multiple of a change that best fits the residuals, and its robust t statistic."""
    products = (change * residuals).reshape(len(change), -1).sum(axis=1)
    if not np.square(change).sum() > 1e-20 * len(change):
        return 0.0, 0.0
    spread = np.sqrt(np.square(products).sum()) + 1e-9
    return float(products.sum() / np.square(change).sum()), float(products.sum() / spread)


def _draw(n_rows: int, rng: np.random.Generator) -> tuple[IndexArray, int]:
    """A tree's rows and its seed."""
    half = rng.permutation(n_rows)[: min(n_rows // 2 + 1, MOST_ROWS_PER_TREE)]
    return half, int(rng.integers(2**31))


def _grow(sample: Sample, half: IndexArray, seed: int) -> Tree:
    """It splits on half of the rows, and averages over all of them."""
    X, n_actions = sample.inputs, sample.n_actions
    # Effects are weak beside the noise, and need larger leaves and more varied trees.
    size, share = (1, 0.7) if sample.action is None else (2 * n_actions**0.75, 0.4)
    learner = DecisionTreeRegressor(
        min_samples_leaf=int(max(size * half.size**0.35, 3)),
        max_features=share,
        random_state=seed,
    )
    # Rounded, so that a change of units leaves the ties between splits as they are.
    learner.fit(X[half], sample.signals[half].round(4), check_input=False)
    found: Any = learner.tree_
    cells = found.apply(X) * n_actions + (0 if sample.action is None else sample.action)
    counts, *sums = (
        np.bincount(cells, values, found.node_count * n_actions).reshape(-1, n_actions)
        for values in (None, *sample.residuals.T)
    )
    totals = np.hstack(sums)
    if sample.action is not None:
        totals -= counts * (totals.sum(axis=1) / counts.sum(axis=1).clip(1))[:, None]
    return _as_arrays(found, totals / (counts + PRIOR_ROWS))


def fitted_tree(learner: Any, inputs: Array, values: Array, width: int) -> Tree:
    """One tree on all the rows, which adds the same to each of `width` outputs."""
    learner.fit(inputs, values.round(4), check_input=False)
    found: Any = learner.tree_
    return _as_arrays(found, np.repeat(found.value[:, 0], width, axis=1))


def _as_arrays(found: Any, values: Array) -> Tree:
    own, is_leaf = np.arange(found.node_count), found.children_left < 0
    left, right = (np.where(is_leaf, own, c) for c in (found.children_left, found.children_right))
    return Tree(found.feature.clip(0), found.threshold.copy(), left, right, values)
