"""The types of the estimators' parameters."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

from numpy.typing import ArrayLike

from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.solver import Solver


class Splitter(Protocol):
    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterable[Any]: ...


# A name is any text, because plugins add their own.
LossLike = str | Loss
AmbiguityLike = str | AmbiguitySet
SolverLike = str | Solver

Folds = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
#: A column's name or position, or several.
Columns = Hashable | Iterable[Hashable]
Interactions = Iterable[Sequence[Hashable]] | None
Signs = Mapping[Any, int] | Iterable[int] | None
#: A number for all, or one for each by position or by name.
Amounts = float | Mapping[Any, float] | Iterable[float]
Groups = Literal["cluster"] | Mapping[Any, Any] | Iterable[Any] | None
ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
Goal = Literal["minimize", "maximize"]
