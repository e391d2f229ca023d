"""Norms that price features differently."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from wdro_fw._native import core
from wdro_fw.contracts.norm import Factoring, Norm
from wdro_fw.contracts.part import Builtin, Finder
from wdro_fw.data.alignment import label_order, labels_of, values_of
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_floats
from wdro_fw.norms.lp import Lp


@dataclass(eq=False)
class Weighted(Builtin, Norm):
    """The norm `norm(weights * x)`, which gives each feature a price of its own.

    Parameters
    ----------
    weights : array-like of shape (n_features,)
        One positive weight per feature. A feature of infinite weight cannot move, so its
        coefficient is not penalised.
    norm : str or Norm, default="l2"
        The norm of the weighted vector.
    """

    weights: Any
    norm: Any = "l2"

    def __post_init__(self) -> None:
        self._weights = check_floats("weights", values_of(self.weights), allow_infinite=True)
        if (self._weights <= 0).any():
            raise ValueError("weights must be positive; use inf for a feature that cannot move.")
        self._movable = np.flatnonzero(np.isfinite(self._weights))
        self._prices = self._weights[self._movable]

    def resolved(self, find: Finder) -> Self:
        return replace(self, norm=find(Norm, self.norm))

    @property
    def _base(self) -> Norm:
        if self._movable.size == 0 or self.norm == "l2":
            return Lp(2)
        if not isinstance(self.norm, Norm):
            raise ValueError(f"Outside a model, norm must be an object; got {self.norm!r}.")
        return self.norm

    @property
    def selects_features(self) -> bool:  # type: ignore[override]
        """Whether the penalty sets coefficients to zero, as that of `norm` does."""
        return self._base.selects_features

    def sized(self, n_features: int, with_target: bool) -> Norm:
        if self._weights.size != n_features:
            raise ValueError(
                f"The norm is for {self._weights.size} features, but X has {n_features}."
            )
        base = self.norm.sized(self._movable.size, with_target)
        return Weighted(np.append(self._weights, [1] * with_target), base)

    def value(self, x: Array) -> float:
        if np.delete(x, self._movable).any():
            return math.inf
        return self._base.value(self._prices * x[self._movable])

    def row_values(self, rows: Array) -> Array:
        return self._base.row_values(self._prices * rows[:, self._movable])

    def dual(self, x: Array) -> float:
        return self._base.dual(x[self._movable] / self._prices)

    def steepest(self, x: Array) -> Array:
        v = np.zeros_like(x)
        v[self._movable] = self._base.steepest(x[self._movable] / self._prices) / self._prices
        return v

    def provides(self, method: str) -> bool:
        if method in ("dual_to_cvxpy", "row_duals_to_cvxpy"):
            return self._base.provides(method)
        return super().provides(method)

    def dual_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        if self._movable.size == 0:
            return cp.Constant(0)
        return self._base.dual_to_cvxpy(cp.multiply(x[self._movable], 1 / self._prices))

    def row_duals_to_cvxpy(self, x: Any) -> Any:
        if self._movable.size == 0:
            return 0 * x[:, 0]
        return self._base.row_duals_to_cvxpy(
            x[:, self._movable] @ sparse.diags_array(1 / self._prices)
        )

    def factoring(self, size: int) -> Factoring:
        inner = self._base.factoring(self._movable.size)
        immovable = np.setdiff1d(np.arange(size), self._movable)
        return Factoring(
            inner.base,
            np.concatenate([immovable, self._movable[inner.source]]),
            immovable.size + inner.penalised,
            inner.multiplier / self._prices[inner.source[inner.penalised]],
        )


def square_by_label(name: str, matrix: Any, columns: Any) -> Any:
    """`by_label` on both axes. Rows that do not bear the columns' labels follow the columns."""
    if (labels := labels_of(matrix)) is None:
        return matrix
    across = down = label_order(name, labels, columns)
    if Counter(rows := list(getattr(matrix, "index", []))) == Counter(labels) and rows != labels:
        down = label_order(name, rows, labels if across is None else columns)
    if (across is None and down is None) or np.shape(matrix) != (len(labels),) * 2:
        return matrix
    return np.asarray(matrix)[down or slice(None)][:, across or slice(None)]


@dataclass(eq=False)
class Mahalanobis(Builtin, Norm):
    """The norm `sqrt(x' matrix x)`. The response moves independently of the features.

    Parameters
    ----------
    matrix : array-like of shape (n_features, n_features)
        A positive definite matrix, such as an inverse covariance. An infinite diagonal entry makes
        that feature immovable.
    """

    matrix: Any

    def __post_init__(self) -> None:
        matrix = square_by_label("matrix", self.matrix, labels_of(self.matrix))
        matrix = check_floats("matrix", matrix, ndim=2, allow_infinite=True)
        diagonal = np.diag(matrix)
        is_valid = matrix.shape[0] == matrix.shape[1] and (diagonal > 0).all()
        if is_valid:
            # With a unit diagonal, the eigenvalues are accurate whatever the features' units.
            movable, root = np.isfinite(diagonal), np.sqrt(diagonal)
            unit = matrix[np.ix_(movable, movable)] / np.outer(root[movable], root[movable])
            is_valid = np.isfinite(unit).all() and np.allclose(unit, unit.T, atol=1e-8)
        if is_valid:
            eigenvalues, axes = np.linalg.eigh((unit + unit.T) / 2)
            is_valid = (eigenvalues > 1e-13 * len(unit)).all()
        if not is_valid:
            raise ValueError("matrix must be square, symmetric and positive definite.")
        self._norm = Weighted(root, _Ellipsoid(axes, eigenvalues))

    def sized(self, n_features: int, with_target: bool) -> Norm:
        return self._norm.sized(n_features, with_target)

    def value(self, x: Array) -> float:
        return self._norm.value(x)

    def dual(self, x: Array) -> float:
        return self._norm.dual(x)

    def dual_to_cvxpy(self, x: Any) -> Any:
        return self._norm.dual_to_cvxpy(x)


@dataclass(eq=False)
class _Ellipsoid(Norm):
    axes: Array
    eigenvalues: Array

    def sized(self, n_features: int, with_target: bool) -> Norm:
        if not with_target:
            return self
        return _Ellipsoid(block_diag(self.axes, 1.0), np.append(self.eigenvalues, 1))

    def value(self, x: Array) -> float:
        return float(self.row_values(x))

    def row_values(self, rows: Array) -> Array:
        return np.asarray(np.sqrt((rows @ self.axes) ** 2 @ self.eigenvalues))

    def dual(self, x: Array) -> float:
        return float(np.linalg.norm(x @ self.axes / np.sqrt(self.eigenvalues)))

    def project(self, x: Array) -> Array:
        return np.asarray(self.kernel().project(x))

    def dual_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.norm2((self.axes / np.sqrt(self.eigenvalues)).T @ x)

    def row_duals_to_cvxpy(self, x: Any) -> Any:
        import cvxpy as cp

        return cp.norm(x @ (self.axes / np.sqrt(self.eigenvalues)), 2, axis=1)

    def kernel(self) -> Any:
        return core.ellipsoid_norm(self.axes, self.eigenvalues)
