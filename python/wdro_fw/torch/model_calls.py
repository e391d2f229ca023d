"""Calls the user's model and loss."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn


def per_sample(loss: Callable[..., Tensor], output: Any, y: Tensor) -> Tensor:
    """One loss for each sample: the mean over the loss's other axes."""
    if isinstance(output, Tensor) and len(y) == 1 and output.shape[:1] != (1,):
        output = output[None]  # the model's squeeze() took the axis of a batch of one
    if isinstance(output, Tensor) and output.numel() == y.numel() and output.ndim != y.ndim:
        y = y.reshape(output.shape)  # (N, 1) against (N,) would broadcast to (N, N)
    if isinstance(loss, nn.Module) and hasattr(loss, "reduction"):
        unreduced: Any = copy(loss)
        unreduced.reduction = "none"
        values = unreduced(output, y)
    elif inspect.isfunction(loss) and "reduction" in inspect.signature(loss).parameters:
        values = loss(output, y, reduction="none")
    else:
        values = loss(output, y)
    if values.shape[:1] != y.shape[:1]:
        raise ValueError(
            f"loss must return one value for each of the {len(y)} samples, as with "
            f'reduction="none"; got the shape {tuple(values.shape)}.'
        )
    return values.reshape(len(y), -1).mean(dim=1)


def input_gradient(total: Tensor, inputs: Tensor) -> Tensor:
    found = torch.autograd.grad(total, inputs, allow_unused=True) if total.requires_grad else [None]
    if found[0] is None:
        raise ValueError(
            "No gradient reaches x, so the adversary cannot search. If the model runs a part under "
            "no_grad or detaches it, freeze that part with requires_grad_(False) instead."
        )
    return found[0]


@contextmanager
def probing(model: nn.Module) -> Iterator[None]:
    """Calls within the block use no dropout and update no statistics.

    A batch norm that is training still normalises by the batch, as the training pass will.
    """
    changes: list[tuple[nn.Module, str, Any]] = []
    statistics: list[tuple[Tensor, Tensor]] = []
    for module in model.modules():
        if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode
            changes += [(module, "dropout", 0.0), (module, "training", True)]
        elif module.training and hasattr(module, "track_running_stats"):
            statistics += [(buffer, buffer.clone()) for buffer in module.buffers(recurse=False)]
        else:
            changes.append((module, "training", False))
    before = [getattr(module, name) for module, name, _ in changes]
    try:
        for module, name, value in changes:
            setattr(module, name, value)
        yield
    finally:
        for (module, name, _), value in zip(changes, before, strict=True):
            setattr(module, name, value)
        for buffer, saved in statistics:
            buffer.data.copy_(saved)  # unseen by autograd, which an earlier pass may still need
