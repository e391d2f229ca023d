"""Restates a form with nearly collinear columns in an orthonormal basis of their span."""

from dataclasses import dataclass, replace

import numpy as np

from wdro_fw._native import core
from wdro_fw.contracts.forms import PenalisedForm
from wdro_fw.contracts.solver import Settings
from wdro_fw.contracts.task import Penalty, Task
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.matrix import as_dense
from wdro_fw.exceptions import NotInMemory
from wdro_fw.norms.weighted import Weighted
from wdro_fw.solvers.linear.conditioning import EPSILON, RESOLUTION, bulk_weights, felt_weights

# The basis is a dense copy, and Gram-Schmidt takes rows x columns^2 steps.
MOST_ENTRIES, MOST_WORK = 50_000_000, 5e10
# Beside a column that is this close to the span of others, the data are too coarse to tell whether
# one that is closer still lies in it.
COARSE = 1e-7


@dataclass(frozen=True)
class OrthogonalBasis:
    """`vectors` is [1, X[:, columns]] @ `mixing`, exactly enough to span the same predictions.

    `is_complete` is False if a column was dropped that may hold something beyond its rounding,
    or if the time ran out.
    """

    columns: IndexArray
    vectors: Array
    mixing: Array
    is_complete: bool

    @classmethod
    def of(cls, task: Task, columns: IndexArray, settings: Settings) -> "OrthogonalBasis":
        """Gram-Schmidt, in which each remainder is computed from X itself in twice the digits."""
        data, weight, bulk = task.data, felt_weights(task, columns), bulk_weights(task, columns)
        raw = np.empty((data.n_rows, 1 + columns.size), order="F")
        raw[:, 0], raw[:, 1:] = task.fit_intercept, as_dense(data.X[:, columns])
        vectors, mixing = np.empty_like(raw), np.zeros((raw.shape[1],) * 2)
        rank, closest, has_dropped_rounding = 0, 1.0, False
        for j in range(0 if task.fit_intercept else 1, raw.shape[1]):
            if is_late := settings.seconds_left() <= 0:
                break
            vector, recipe = raw[:, j], np.eye(1, raw.shape[1], j)[0]
            for attempt in range(4):
                overlap = (weight * vector) @ vectors[:, :rank]
                recipe -= mixing[:, :rank] @ overlap
                if attempt < 2:
                    vector = core.compensated_product(raw[:, : j + 1], recipe[: j + 1])
                else:
                    vector = vector - vectors[:, :rank] @ overlap
            terms = np.abs(raw[:, : j + 1]) @ np.abs(recipe[: j + 1])
            share = float(np.sqrt(bulk @ vector**2 / (bulk @ terms**2 or 1)))
            if share <= EPSILON:
                has_dropped_rounding |= share > 1e-6 * EPSILON
                continue
            size = np.sqrt(weight @ vector**2)
            vectors[:, rank], mixing[:, rank] = vector / size, recipe / size
            closest = min(closest, share if rank > task.fit_intercept else 1)
            rank += 1
        kept = slice(int(task.fit_intercept), rank)
        is_complete = not is_late and (closest > COARSE or not has_dropped_rounding)
        return cls(columns, vectors[:, kept], mixing[:, kept], is_complete)

    @staticmethod
    def is_affordable(data: Dataset, count: int) -> bool:
        try:
            entries = data.n_rows * (data.n_features + count)
        except NotInMemory:
            return False
        return entries <= MOST_ENTRIES and data.n_rows * count**2 <= MOST_WORK

    def relaxed(self, form: PenalisedForm) -> PenalisedForm:
        """The form in which the basis, unpenalised, stands in for the columns.

        Those stay in the penalty as columns of zeros, so every model has a counterpart that is at
        least as good, and a lower bound on the result holds for `form`.
        """
        old, penalty, added = form.task.data, form.penalty, self.vectors.shape[1]
        X = np.column_stack([as_dense(old.X), self.vectors])
        X[:, self.columns] = 0
        data = Dataset(X, old.y, old.weight, n_threads=old.n_threads)
        data.target_scale = old.target_scale
        data.variance[: old.n_features][old.variance == 0] = 0
        # The solver standardises by these, and must not lose the bulk of the rows to the far ones.
        data.mean[old.n_features :] = 0
        sizes = old.weight @ self.vectors**2
        data.variance[old.n_features :] = np.minimum(sizes, (10 * RESOLUTION) ** -2)

        prices = np.insert(np.ones(penalty.size), [old.n_features] * added, np.inf)
        scale = np.append(penalty.scale, np.ones(added))
        return replace(
            form,
            task=replace(form.task, data=data),
            penalty=Penalty(Weighted(prices, penalty.norm), scale, penalty.fixed),
        )

    def model(self, coef: Array, intercept: Array | float) -> tuple[Array, Array | float]:
        """The model on X with the predictions of a model of the relaxed form, up to rounding."""
        width = coef.shape[-1] - self.vectors.shape[1]
        own, mixed = coef[..., :width].copy(), coef[..., width:] @ self.mixing.T
        own[..., self.columns] = mixed[..., 1:]
        return own, intercept + (mixed[:, 0] if coef.ndim == 2 else float(mixed[0]))
