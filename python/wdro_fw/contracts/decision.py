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
        """The loss of each row."""

    def value(self, samples: Array) -> Array:
        """The same at the variables' present values."""
        return np.asarray(self.to_cvxpy(samples).value, np.float64)

    @optional
    def steepest_slope(self, norm: Norm, size: int) -> Any:
        """The most that the loss rises when a sample of this size moves by 1 in the norm.

        It is a number, or a convex cvxpy expression of the variables. The loss must be convex in
        the sample too.
        """
        raise NotImplementedError

    def expressions(self, samples: Array) -> list[Any]:
        """Expressions that together hold all the variables."""
        return [self.to_cvxpy(samples[:1])]

    def identified(self) -> list[Any]:
        """Any further objects of cvxpy's that have an id."""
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

    key: Any = None
    value: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Compilation, ()


@dataclass(frozen=True)
class DecisionTask:
    """`weight` sums to one. `constraints` are cvxpy constraints on the loss's variables."""

    loss: SampleLoss
    samples: Array
    weight: Array
    constraints: tuple[Any, ...] = ()
    n_threads: int = 1
    compiled: Compilation = field(default_factory=Compilation, repr=False, compare=False)

    @cached_property
    def variables(self) -> list[Any]:
        """In the order in which they were made."""
        parts = [*self.loss.expressions(self.samples), *self.constraints]
        found = {variable.id: variable for part in parts for variable in part.variables()}
        return [found[key] for key in sorted(found)]

    @contextmanager
    def deciding(self, decisions: dict[int, Array]) -> Iterator[None]:
        """Give the variables these values, by id, for the length of a block."""
        with keeping_values(self.variables):
            for variable in self.variables:
                if variable.id not in decisions:
                    raise ValueError("The solution belongs to another problem.")
                variable.save_value(decisions[variable.id])
            yield
