"""The divergences that a form can hold."""

from typing import Any, Literal, Protocol

from wdro_fw._native import core
from wdro_fw.data.arrays import Array

#: Those with a kernel of their own, for predictions and decisions.
Compiled = Literal["kullback_leibler", "chi_square", "total_variation", "cvar"]


class Phi(Protocol):
    """Any other: see `Divergence`."""

    def phi(self, s: Array) -> Array: ...

    def conjugate(self, t: Array) -> Array: ...

    def provides(self, method: str) -> bool: ...

    def worst_mean_to_cvxpy(self, losses: Any, weight: Array, radius: float) -> Any: ...

    def ball(self, radius: float) -> core.Ball: ...


def compiled_ball(divergence: Compiled | Phi, radius: float) -> core.Ball:
    if isinstance(divergence, str):
        return core.Ball(getattr(core.Divergence, divergence), radius)
    return divergence.ball(radius)
