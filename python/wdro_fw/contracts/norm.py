"""The contract of a transport norm."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw.contracts.part import Part, optional
from wdro_fw.data.arrays import Array, IndexArray, Mask


@dataclass(frozen=True)
class Factoring:
    """A dual norm written through a simpler one, which is how the native solver takes it.

    Entry j of a vector is the sum of the latent entries k with `source[k] == j`, and its dual norm
    is the least `base.dual(multiplier * latent[penalised])`. An entry that is no source is zero.
    """

    base: "Norm"
    source: IndexArray
    penalised: IndexArray
    multiplier: Array


class Norm(Part, ABC):
    """The cost of moving an observation. The penalty on the coefficients is its dual.

    Vectors have one entry per feature, and one more if the response may move. The native solver
    needs `project`; cvxpy needs `dual_to_cvxpy`.
    """

    #: Whether the dual norm sets coefficients to zero, which calls for a smaller automatic radius.
    selects_features: bool = False

    @abstractmethod
    def value(self, x: Array) -> float: ...

    @abstractmethod
    def dual(self, x: Array) -> float:
        """The largest v @ x over the v with value(v) <= 1."""

    @optional
    def project(self, x: Array) -> Array:
        """The nearest point to x, in Euclidean distance, with value <= 1. By default, by cvxpy."""
        import cvxpy as cp

        z = cp.Variable(x.size)
        _minimise(self.dual_to_cvxpy(z) + cp.sum_squares(z - x) / 2, [])
        return np.asarray(x - z.value)

    @optional
    def projection_jacobian(self, x: Array) -> Array:
        """The derivative of `project`. Without it, the solver takes finite differences."""
        raise NotImplementedError

    @optional
    def dual_to_cvxpy(self, x: Any) -> Any:
        """`dual` of a cvxpy vector. It may hold further variables, to be minimised over."""
        raise NotImplementedError

    @optional
    def row_duals_to_cvxpy(self, x: Any) -> Any:
        """The same for each row of a matrix. Without it, programs with a support build slowly."""
        raise NotImplementedError

    @optional
    def kernel(self) -> Any:
        """The compiled form, which only built-in norms have."""
        raise NotImplementedError

    def steepest(self, x: Array) -> Array:
        """A v with value(v) <= 1 and v @ x == dual(x)."""
        if not x.any():
            return np.zeros_like(x)
        direction = x / np.abs(x).max()
        by_projection = self.provides("project")
        v = self.project(1e8 * direction) if by_projection else self._steepest_by_cvxpy(direction)
        return np.asarray(v / max(1.0, self.value(v)))

    def _steepest_by_cvxpy(self, x: Array) -> Array:
        import cvxpy as cp

        z = cp.Variable(x.size)
        pinned = z == x
        _minimise(self.dual_to_cvxpy(z), [pinned])
        return -np.asarray(pinned.dual_value)

    def row_values(self, rows: Array) -> Array:
        """`value` of each row of a matrix, leaving out the entries that cannot move."""
        return np.array([self.value(row) for row in rows])

    def unit_costs(self, size: int) -> Array:
        """The cost of moving each entry alone by one."""
        return np.array([self.value(np.eye(1, size, j)[0]) for j in range(size)])

    def sized(self, n_features: int, with_target: bool) -> "Norm":
        """The norm for this many features, and for one more entry if `with_target`."""
        return self

    def factoring(self, size: int) -> Factoring:
        every = np.arange(size)
        return Factoring(self, every, every, np.ones(size))

    def immovable(self, size: int) -> Mask:
        factoring = self.factoring(size)
        return np.isin(np.arange(size), np.delete(factoring.source, factoring.penalised))

    def left_out(self, size: int) -> Mask:
        """The entries that move at no cost, so that their coefficients must be zero."""
        return np.bincount(self.factoring(size).source, minlength=size) == 0

    def check_has_no_free_move(self, size: int) -> None:
        if self.left_out(size).any():
            raise ValueError(
                "A group of infinite weight moves at no cost, which is supported only for a "
                "prediction with no support. Drop those columns instead."
            )


def _minimise(objective: Any, constraints: list[Any]) -> None:
    import cvxpy as cp

    cp.Problem(cp.Minimize(objective), constraints).solve(
        cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10
    )
