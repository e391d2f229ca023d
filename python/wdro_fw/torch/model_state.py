"""Lets the search call the user's model without leaving a trace in it."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode

OPERATORS_WITH_DROPOUT = r"aten[:.]+\w*(dropout|bernoulli|attention|lstm|gru|rnn)"


@contextmanager
def probing(model: nn.Module, call: Callable[[], object]) -> Iterator[None]:
    """Calls within the block use no dropout, update no state and do not go through DDP.

    A batch norm that is training still normalises by the batch, as the training pass will.
    """
    modules = list(model.modules())
    with ExitStack() as stack:
        for module in modules:
            if isinstance(module, DistributedDataParallel):
                # DDP takes each call for a training step, and would reduce the wrong gradients.
                vars(module)["forward"] = module.module.__call__
                stack.callback(vars(module).pop, "forward")
        if any(isinstance(module, LazyModuleMixin) for module in modules):
            with scratch_state(modules), _setting([(each, "training", False) for each in modules]):
                call()  # creates the lazy parameters and buffers
        changes: list[tuple[nn.Module, str, Any]] = []
        for module in modules:
            if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                changes += [(module, "dropout", 0.0), (module, "training", True)]
            elif not hasattr(module, "track_running_stats"):
                changes.append((module, "training", False))
        stack.enter_context(scratch_state(modules))
        stack.enter_context(_setting(changes))
        if any(map(_has_fixed_dropout, modules)):
            stack.enter_context(_WithoutDropout())
        yield


@contextmanager
def scratch_state(modules: list[nn.Module]) -> Iterator[None]:
    """The modules work on copies of their buffers, and get their attributes back afterwards.

    The two go together: a cache in a buffer often has its length in an attribute.
    """
    attributes = [
        (vars(module), vars(module).copy())
        for module in modules
        if not isinstance(module, LazyModuleMixin)
    ]
    buffers = [
        (module._buffers, name, buffer)
        for module in modules
        for name, buffer in module._buffers.items()
        if not is_lazy(buffer)
    ]
    copies = {id(buffer): buffer.clone() for _, _, buffer in buffers if buffer is not None}
    try:
        for owner, name, buffer in buffers:
            owner[name] = copies.get(id(buffer))
        yield
    finally:
        for owner, name, buffer in buffers:
            owner[name] = buffer
        for now, before in attributes:
            if now.keys() != before.keys():  # an attribute may have become a parameter or module
                before = {name: before[name] for name in before.keys() & now.keys()}
            now.update(before)


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    with _setting([(each, "requires_grad", False) for each in module.parameters()]):
        yield


@contextmanager
def _setting(changes: list[tuple[Any, str, Any]]) -> Iterator[None]:
    # A frozen TorchScript module has no mode.
    before = [(owner, name, getattr(owner, name, value)) for owner, name, value in changes]
    changed = [pair for pair in zip(changes, before, strict=True) if pair[0][2] != pair[1][2]]
    try:
        for change, _ in changed:
            setattr(*change)
        yield
    finally:
        for _, original in changed:
            setattr(*original)


def _has_fixed_dropout(module: nn.Module) -> bool:
    """A traced or exported graph keeps the mode in which it was captured."""
    if isinstance(module, torch.jit.ScriptModule):
        code = str(getattr(module, "graph", ""))
    elif isinstance(graph := getattr(module, "graph", None), torch.fx.Graph):
        code = " ".join(str(node.target) for node in graph.nodes)
    else:
        return False
    return 'name="training"' not in code and bool(re.search(OPERATORS_WITH_DROPOUT, code))


class _WithoutDropout(TorchDispatchMode):
    """Replaces dropout's masks by their mean."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.bernoulli_.float:
            return args[0].fill_(args[1] if len(args) > 1 else 0.5)
        if func is torch.ops.aten.native_dropout.default:
            return func(args[0], 0.0, False)
        # A trace holds sizes as tensors, which arrive here as numbers that some operators refuse.
        args = [
            torch.tensor(arg) if type(arg) is int and str(formal.type) == "Tensor" else arg
            for arg, formal in zip(args, func._schema.arguments, strict=False)
        ]
        return func(*args, **kwargs or {})
