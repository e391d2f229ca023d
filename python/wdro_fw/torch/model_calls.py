"""Calls the user's model on draws, and differentiates it with respect to the moves."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from wdro_fw.torch.model_state import frozen, scratch_state


class Further(NamedTuple):
    """The model's inputs after x. Each tensor with an axis has an entry for each row."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def checked(cls, args: Sequence[Any], kwargs: dict[str, Any], n_rows: int) -> "Further":
        for own in tree_leaves(further := cls(tuple(args), kwargs)):
            if isinstance(own, np.ndarray):
                raise ValueError("A further input must be a tensor, so that it follows its rows.")
            if isinstance(own, Tensor) and own.ndim and len(own) != n_rows:
                raise ValueError(
                    f"Each further input must have an entry for each of the {n_rows} samples; got "
                    f"the shape {tuple(own.shape)}. Keep what they all share inside the model."
                )
        return further

    def map(self, change: Callable[[Tensor], Tensor]) -> "Further":
        return Further(*tree_map_only(Tensor, change, tuple(self)))

    def call(self, model: nn.Module, x: Tensor) -> Any:
        return model(x, *self.args, **self.kwargs)


def outputs(model: nn.Module, x: Tensor, further: Further) -> Any:
    """`x` has the axes sample and draw, and the result has them flattened."""
    if (draws := x.shape[1]) == 1 or not any(map(_has_fixed_batch, model.modules())):
        repeated = further.map(lambda own: own.repeat_interleave(draws, 0) if own.ndim else own)
        return repeated.call(model, x.flatten(0, 1))
    first, *others = (draw.contiguous() for draw in x.unbind(1))
    with scratch_state(list(model.modules())):  # only one of the calls may update the statistics
        results = [further.call(model, draw) for draw in others]
    results.insert(0, further.call(model, first))
    return tree_map(lambda *parts: torch.stack(parts, 1).flatten(0, 1), *results)


def _has_fixed_batch(module: nn.Module) -> bool:
    """torch.export fixes the batch size unless it is told otherwise."""
    if "range_constraints" not in vars(module):
        return False
    examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    return any(isinstance(x, Tensor) and x.ndim and isinstance(x.shape[0], int) for x in examples)


class Probe:
    """Evaluates `losses`, a function of the moves that calls `owner`'s parameters."""

    def __init__(self, owner: nn.Module, losses: Callable[[Tensor], Tensor]) -> None:
        self._owner, self._losses, self._is_reentrant = owner, losses, False

    def values(self, moves: Tensor) -> Tensor:
        if not self._is_reentrant:
            return self._losses(moves)
        with torch.enable_grad():  # or the checkpoint warns that it will give no gradient
            return self._losses(moves.detach().requires_grad_()).detach()

    def with_gradient(self, moves: Tensor) -> tuple[Tensor, Tensor]:
        """The losses, and the gradient of their sum. No parameter gets a gradient."""
        moves, gradient = moves.detach().requires_grad_(), None
        with torch.enable_grad():
            if self._is_reentrant:
                with frozen(self._owner):
                    losses = self._losses(moves)
                    losses.sum().backward()
                gradient = moves.grad
            elif (losses := self._losses(moves)).requires_grad:
                try:
                    (gradient,) = torch.autograd.grad(losses.sum(), moves, allow_unused=True)
                except RuntimeError as error:
                    # A reentrant checkpoint allows only backward(), and shows only by this error.
                    if ".grad()" not in str(error):
                        raise
                    self._is_reentrant = True
                    return self.with_gradient(moves)
        if gradient is None:
            raise ValueError(
                "No gradient reaches x, so the adversary cannot search. If the model runs a part "
                "under no_grad or detaches it, freeze that part with requires_grad_(False) instead."
            )
        return losses.detach(), gradient
