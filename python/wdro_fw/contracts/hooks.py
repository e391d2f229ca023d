"""The pluggy hooks. Each returns a mapping from names to factories that take no arguments."""

from collections.abc import Callable, Mapping

import pluggy

from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.decision import SampleLoss
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.solver import Solver

PROJECT = "wdro_fw"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def wdro_losses() -> Mapping[str, Callable[[], Loss]]:
    raise NotImplementedError


@hookspec
def wdro_decision_losses() -> Mapping[str, Callable[[], SampleLoss]]:
    raise NotImplementedError


@hookspec
def wdro_norms() -> Mapping[str, Callable[[], Norm]]:
    raise NotImplementedError


@hookspec
def wdro_ambiguity_sets() -> Mapping[str, Callable[[], AmbiguitySet]]:
    raise NotImplementedError


@hookspec
def wdro_solvers() -> Mapping[str, Callable[[], Solver]]:
    raise NotImplementedError
