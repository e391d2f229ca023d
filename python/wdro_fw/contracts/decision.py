"""A decision whose loss depends on an uncertain vector, before any ambiguity set is applied."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.part import Part, optional
from wdro_fw.data.arrays import Array


class SampleLoss(Part, ABC):
    """A loss of a sample and of the user's cvxpy variables, convex in those variables.

    A divergence ball needs only `to_cvxpy`. A Wasserstein ball also needs `steepest_slope`.
    """

    @abstractmethod
    def to_cvxpy(self, samples: Array) -> Any:
        """State the loss in cvxpy.

        Parameters
        ----------
        samples : ndarray of shape (n_rows, size)
            One value of the uncertain vector per row.

        Returns
        -------
        cvxpy expression of shape (n_rows,)
            The loss of each row.
        """

    def value(self, samples: Array) -> Array:
        """Evaluate the loss at the variables' present values.

        Parameters
        ----------
        samples : ndarray of shape (n_rows, size)
            One value of the uncertain vector per row.

        Returns
        -------
        ndarray of shape (n_rows,)
            The loss of each row.
        """
        return np.asarray(self.to_cvxpy(samples).value, np.float64)

    @optional
    def steepest_slope(self, norm: Norm, size: int) -> Any:
        """Give the most that the loss rises when a sample moves by 1.

        The loss must be convex in the sample too.

        Parameters
        ----------
        norm : Norm
            The transport norm, which measures the move.
        size : int
            The number of entries in a sample.

        Returns
        -------
        float or cvxpy expression
            A number, or a convex expression of the variables.
        """
        raise NotImplementedError

    def expressions(self, samples: Array) -> list[Any]:
        """List the expressions in which the loss's variables are found.

        Parameters
        ----------
        samples : ndarray of shape (n_rows, size)
            One value of the uncertain vector per row.

        Returns
        -------
        list of cvxpy expressions
            Together they hold all the variables.
        """
        return [self.to_cvxpy(samples[:1])]

    def identified(self) -> list[Any]:
        """List any further objects of cvxpy's that the loss holds and that have an id.

        Returns
        -------
        list
            By default it is empty.
        """
        return []


@contextmanager
def keeping_values(variables: list[Any]) -> Iterator[None]:
    """After the block, the user's variables have the values that they had before it."""
    before = [variable.value for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.save_value(value)


class Compilation:
    """What a solver made of a task's expressions. It does not travel to another process."""

    value: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Compilation, ()


@dataclass(frozen=True)
class DecisionTask:
    """A decision whose loss depends on an uncertain vector, before any ambiguity set is applied.

    Parameters
    ----------
    loss : SampleLoss
        The loss of a sample and of the variables.
    samples : ndarray of shape (n_rows, size)
        One value of the uncertain vector per row.
    weight : ndarray of shape (n_rows,)
        The weights of the samples, which sum to one.
    constraints : tuple, default=()
        The cvxpy constraints on the loss's variables.
    n_threads : int, default=1
        The threads that a solver may use.
    compiled : object, optional
        Where a solver keeps what it made of the expressions, for the next solve.
    """

    loss: SampleLoss
    samples: Array
    weight: Array
    constraints: tuple[Any, ...] = ()
    n_threads: int = 1
    compiled: Compilation = field(default_factory=Compilation, repr=False, compare=False)

    @cached_property
    def variables(self) -> list[Any]:
        """The cvxpy variables of the loss and the constraints, in the order of their making."""
        parts = [*self.loss.expressions(self.samples), *self.constraints]
        found = {variable.id: variable for part in parts for variable in part.variables()}
        return [found[key] for key in sorted(found)]

    @contextmanager
    def deciding(self, decisions: dict[int, Array]) -> Iterator[None]:
        """Give the variables these values for the length of a `with` block.

        Parameters
        ----------
        decisions : dict
            The value of each variable by its id, as in `Solution.decisions`.

        Yields
        ------
        None
            After the block, the variables have their former values.
        """
        with keeping_values(self.variables):
            for variable in self.variables:
                if variable.id not in decisions:
                    raise ValueError("The solution belongs to another problem.")
                variable.save_value(decisions[variable.id])
            yield
