"""Losses of an uncertain vector xi, written with the user's cvxpy variables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.contracts.decision import SampleLoss
from wdro_fw.contracts.norm import Norm
from wdro_fw.data.alignment import by_label, labels_of, values_of
from wdro_fw.data.arrays import Array, unmasked
from wdro_fw.data.checks import check_floats, check_number
from wdro_fw.data.frames import as_table, for_numpy


def _as_vector(name: str, given: Any) -> Any:
    """A cvxpy vector, from an array, an expression, or a list of numbers and expressions."""
    import cvxpy as cp

    if isinstance(given, cp.Expression):
        return given.flatten(order="C")
    if isinstance(given, list | tuple) and any(isinstance(item, cp.Expression) for item in given):
        return cp.hstack([_as_vector(name, item) for item in given])
    return cp.Constant(check_floats(name, np.ravel(unmasked(values_of(given)))))


def _by_piece(given: Any) -> Any:
    """The rows of a matrix, or the entries of a vector."""
    if hasattr(given, "iloc") or hasattr(given, "is_dcp"):
        rows = getattr(given, "iloc", given)
        return [rows[k] for k in range(given.shape[0])] if given.shape else given
    if (table := as_table(given)) is not None:
        return table.rows(named=True)
    return for_numpy(given)


class Written(SampleLoss):
    """A loss that was written as an expression of `Uncertain`."""

    #: That `Uncertain`, if the loss or a constraint holds it.
    xi: Any


class AffinePieces(SampleLoss):
    def __init__(self, slopes: Any, intercepts: Any) -> None:
        slopes, intercepts = _by_piece(slopes), _by_piece(intercepts)
        if not all(
            isinstance(p, list | tuple | np.ndarray) and len(p) for p in (slopes, intercepts)
        ):
            raise ValueError("slopes and intercepts must be lists with one entry per piece.")
        self.given_slopes = slopes
        self.slopes = self._slopes(next(filter(None, map(labels_of, slopes)), None))
        self.intercepts = [_as_vector("intercepts", intercept) for intercept in intercepts]
        if len(self.slopes) != len(self.intercepts) or any(b.size != 1 for b in self.intercepts):
            raise ValueError(f"intercepts must be {len(self.slopes)} scalars, one per slope.")
        if len({slope.size for slope in self.slopes}) > 1:
            raise ValueError(f"slopes must be of one length; got {[a.size for a in self.slopes]}.")
        if not all(a.is_affine() for a in self.slopes):
            raise ValueError("slopes must be affine in the variables.")
        if not all(b.is_convex() for b in self.intercepts):
            raise ValueError("intercepts must be affine, or convex, in the variables.")

    def _slopes(self, columns: Any) -> list[Any]:
        return [_as_vector("slopes", by_label("A slope", a, columns)) for a in self.given_slopes]

    def in_column_order(self, columns: Any) -> Self:
        """Match slopes that have labels to the columns of the samples.

        Parameters
        ----------
        columns : sequence or None
            The names of the columns. Without any, the slopes are matched to each other.

        Returns
        -------
        object
            The same loss, with its slopes in that order.
        """
        if columns is None or not any(map(labels_of, self.given_slopes)):
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self), slopes=self._slopes(columns))
        return other

    def expressions(self, samples: Array) -> list[Any]:
        return self.slopes + self.intercepts

    def levels(self, samples: Array) -> list[Any]:
        """State each piece in cvxpy.

        Parameters
        ----------
        samples : ndarray of shape (n_rows, size)
            One value of the uncertain vector per row.

        Returns
        -------
        list of cvxpy expressions
            For each piece, its value on each row.
        """
        if samples.shape[1] != self.slopes[0].size:
            raise ValueError(
                f"The slopes have {self.slopes[0].size} entries, but the samples have "
                f"{samples.shape[1]} columns."
            )
        return [samples @ a + b[0] for a, b in zip(self.slopes, self.intercepts, strict=True)]


class MaxAffine(AffinePieces):
    """The loss `max_k (slopes[k] @ xi + intercepts[k])`.

    Each slope and intercept is a number, an array or a cvxpy expression that is affine in the
    decision variables. The loss adds to cvxpy expressions and to other losses.

    Parameters
    ----------
    slopes : list or matrix
        For each piece, a vector with one entry per column of the samples. They may come as the rows
        of a matrix.
    intercepts : list or vector
        For each piece, a scalar. It may also be convex in the variables.
    """

    def __new__(cls, *arguments: Any, **named: Any) -> "MaxAffine":
        # The class that is also a cvxpy expression lives apart, since importing cvxpy is slow.
        from wdro_fw.losses import expressions

        return super().__new__(expressions.MaxAffineNode if cls is MaxAffine else cls)

    def to_cvxpy(self, samples: Array) -> Any:
        import cvxpy as cp

        return cp.max(cp.vstack(self.levels(samples)), axis=0)


class MinAffine(AffinePieces):
    """The loss `min_k (slopes[k] @ xi + intercepts[k])`, for pieces with no decision variables.

    Parameters
    ----------
    slopes : array-like of shape (n_pieces, size)
        For each piece, one number per column of the samples.
    intercepts : array-like of shape (n_pieces,)
        For each piece, a number.
    """

    def __init__(self, slopes: Any, intercepts: Any) -> None:
        super().__init__(slopes, intercepts)
        if any(piece.variables() for piece in self.slopes + self.intercepts):
            raise ValueError(
                "MinAffine takes no decision variables: a minimum of pieces is not convex in them. "
                "Evaluate each candidate decision as numbers instead."
            )

    def to_cvxpy(self, samples: Array) -> Any:
        import cvxpy as cp

        return cp.Constant(np.min([level.value for level in self.levels(samples)], axis=0))


@dataclass(eq=False)
class ConvexLoss(SampleLoss):
    """Any loss that is convex in xi and grows at most linearly.

    Parameters
    ----------
    function : callable
        It maps an (N, m) array to a cvxpy vector of N losses, convex in the variables. It must make
        no variables of its own.
    growth_rate : float or cvxpy expression
        The steepest slope of the loss in xi, in the dual of the transport norm. An expression must
        be convex. The answer is exact only if this is.
    """

    function: Callable[[Array], Any]
    growth_rate: Any

    def __post_init__(self) -> None:
        import cvxpy as cp

        if not isinstance(self.growth_rate, cp.Expression):
            self.growth_rate = cp.Constant(check_number("growth_rate", self.growth_rate))
        if not (callable(self.function) and self.growth_rate.is_scalar()):
            raise ValueError("function must be callable, and growth_rate a scalar.")

    def expressions(self, samples: Array) -> list[Any]:
        return [self.to_cvxpy(samples), self.growth_rate]

    def steepest_slope(self, norm: Norm, size: int) -> Any:
        return self.growth_rate

    def to_cvxpy(self, samples: Array) -> Any:
        import cvxpy as cp

        losses = _as_vector("What function returns", self.function(samples))
        if losses.size != len(samples):
            raise ValueError(f"function must return {len(samples)} losses; got {losses.size}.")
        if not (losses.is_convex() and cp.sum(self.growth_rate).is_convex()):
            raise ValueError("function and growth_rate must be convex by cvxpy's DCP rules.")
        return losses
