"""The contract of a transport norm."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wdro_fw.contracts.part import Part, optional
from wdro_fw.data.arrays import Array, IndexArray, Mask

if TYPE_CHECKING:
    from wdro_fw.contracts.task import Task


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

    Attributes
    ----------
    selects_features : bool, default=False
        Whether the dual norm sets coefficients to zero, which calls for a smaller automatic radius.
    """

    selects_features: bool = False

    @abstractmethod
    def value(self, x: Array) -> float:
        """Evaluate the norm.

        Parameters
        ----------
        x : ndarray of shape (size,)
            The vector.

        Returns
        -------
        float
            The cost of the move x.
        """

    @abstractmethod
    def dual(self, x: Array) -> float:
        """Evaluate the dual norm.

        Parameters
        ----------
        x : ndarray of shape (size,)
            The vector.

        Returns
        -------
        float
            The largest `v @ x` over the v with `value(v) <= 1`.
        """

    @optional
    def project(self, x: Array) -> Array:
        """Project onto the unit ball. By default cvxpy does it.

        Parameters
        ----------
        x : ndarray of shape (size,)
            The vector.

        Returns
        -------
        ndarray of shape (size,)
            The nearest point to x, in Euclidean distance, whose `value` is at most 1.
        """
        import cvxpy as cp

        z = cp.Variable(x.size)
        _minimise(self.dual_to_cvxpy(z) + cp.sum_squares(z - x) / 2, [])
        return np.asarray(x - z.value)

    @optional
    def projection_jacobian(self, x: Array) -> Array:
        """Differentiate `project`. Without this method, the solver takes finite differences.

        Parameters
        ----------
        x : ndarray of shape (size,)
            The vector.

        Returns
        -------
        ndarray of shape (size, size)
            The Jacobian at x.
        """
        raise NotImplementedError

    @optional
    def dual_to_cvxpy(self, x: Any) -> Any:
        """State the dual norm in cvxpy.

        Parameters
        ----------
        x : cvxpy expression of shape (size,)
            The vector.

        Returns
        -------
        cvxpy expression
            Its dual norm. It may hold further variables, to be minimised over.
        """
        raise NotImplementedError

    @optional
    def row_duals_to_cvxpy(self, x: Any) -> Any:
        """State the dual norm of each row of a matrix in cvxpy.

        Without this method, programs with a support build slowly.

        Parameters
        ----------
        x : cvxpy expression of shape (n_rows, size)
            One vector per row.

        Returns
        -------
        cvxpy expression of shape (n_rows,)
            Their dual norms.
        """
        raise NotImplementedError

    @optional
    def kernel(self) -> Any:
        """Give the compiled form, which only built-in norms have.

        Returns
        -------
        object
            What the native solver takes in place of callbacks.
        """
        raise NotImplementedError

    def steepest(self, x: Array) -> Array:
        """Find the move of unit cost that goes furthest along x.

        Parameters
        ----------
        x : ndarray of shape (size,)
            The vector.

        Returns
        -------
        ndarray of shape (size,)
            A v with `value(v) <= 1` and `v @ x == dual(x)`.
        """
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
        """Evaluate the norm of each row of a matrix, leaving out the entries that cannot move.

        Parameters
        ----------
        rows : ndarray of shape (n_rows, size)
            One vector per row.

        Returns
        -------
        ndarray of shape (n_rows,)
            Their norms.
        """
        return np.array([self.value(row) for row in rows])

    def unit_costs(self, size: int) -> Array:
        """Give the cost of moving each entry alone by one.

        Parameters
        ----------
        size : int
            The number of entries in a vector.

        Returns
        -------
        ndarray of shape (size,)
            The costs.
        """
        return np.array([self.value(np.eye(1, size, j)[0]) for j in range(size)])

    def for_task(self, task: "Task") -> "Norm":
        """Adapt the norm to a prediction, as by its `feature_names`. `sized` comes after this.

        Parameters
        ----------
        task : Task
            The loss and the data.

        Returns
        -------
        Norm
            The norm for that task's columns.
        """
        return self

    def sized(self, n_features: int, with_target: bool) -> "Norm":
        """Adapt the norm to the data.

        Parameters
        ----------
        n_features : int
            The number of features.
        with_target : bool
            Whether vectors have one more entry, for the response.

        Returns
        -------
        Norm
            The norm for such vectors.
        """
        return self

    def factoring(self, size: int) -> Factoring:
        """Write the dual norm through a simpler one, which is how the native solver takes it.

        Parameters
        ----------
        size : int
            The number of entries in a vector.

        Returns
        -------
        Factoring
            Entry j of a vector is the sum of the latent entries k with `source[k] == j`. Its dual
            norm is the least `base.dual(multiplier * latent[penalised])`. By default the base is
            the norm itself.
        """
        every = np.arange(size)
        return Factoring(self, every, every, np.ones(size))

    def immovable(self, size: int) -> Mask:
        """Mark the entries that cannot move, so that their coefficients are not penalised.

        Parameters
        ----------
        size : int
            The number of entries in a vector.

        Returns
        -------
        ndarray of shape (size,)
            True for each such entry.
        """
        factoring = self.factoring(size)
        return np.isin(np.arange(size), np.delete(factoring.source, factoring.penalised))

    def left_out(self, size: int) -> Mask:
        """Mark the entries that move at no cost, so that their coefficients must be zero.

        Parameters
        ----------
        size : int
            The number of entries in a vector.

        Returns
        -------
        ndarray of shape (size,)
            True for each such entry.
        """
        return np.bincount(self.factoring(size).source, minlength=size) == 0

    def check_has_no_free_move(self, size: int) -> None:
        """Raise a ValueError if some entry moves at no cost.

        Parameters
        ----------
        size : int
            The number of entries in a vector.
        """
        if self.left_out(size).any():
            raise ValueError(
                "A group of infinite weight moves at no cost, which is supported only for a "
                "prediction with no support, and not for linear pieces at order 2. Drop those "
                "columns instead."
            )


def _minimise(objective: Any, constraints: list[Any]) -> None:
    import cvxpy as cp

    # Clarabel's pool of threads would outlive the call, and hang a forked child.
    cp.Problem(cp.Minimize(objective), constraints).solve(
        cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, max_threads=1
    )
