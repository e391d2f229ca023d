"""Finds losses, norms, ambiguity sets and solvers by name."""

import difflib
import threading
import warnings
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from wdro_fw.contracts import hooks
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.decision import SampleLoss
from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.solver import Solver
from wdro_fw.exceptions import PluginError, PluginWarning
from wdro_fw.plugins import builtin

# For each contract, the parameter that takes it and its hook.
KINDS: dict[type, tuple[str, str]] = {
    Loss: ("loss", "wdro_losses"),
    SampleLoss: ("decision loss", "wdro_decision_losses"),
    Norm: ("norm", "wdro_norms"),
    AmbiguitySet: ("ambiguity", "wdro_ambiguity_sets"),
    Solver: ("solver", "wdro_solvers"),
}


Parts = list[tuple[type, str, Callable[[], Any]]]


class Registration(NamedTuple):
    package: str
    factory: Callable[[], Any]


class Registry:
    """What each plugin registered, and why others could not be loaded."""

    def __init__(self) -> None:
        self.entries: dict[type, dict[str, list[Registration]]] = {
            contract: {} for contract in KINDS
        }
        self.failures: dict[str, str] = {}
        #: The parts that `register_plugin` added, by package. Other processes do not find them.
        self.added: dict[str, Parts] = {}
        self.register(builtin, hooks.PROJECT)

    def register(self, plugin: object, package: str, is_local: bool = False) -> None:
        """Add the parts of a module or object with hooks. If a hook fails, none is added."""
        manager = pluggy.PluginManager(hooks.PROJECT)
        manager.add_hookspecs(hooks)
        manager.register(plugin)
        manager.check_pending()
        found = [
            (contract, name, factory)
            for contract, (_, hook) in KINDS.items()
            for factories in getattr(manager.hook, hook)()
            for name, factory in factories.items()
        ]
        for _, name, factory in found:
            if not isinstance(name, str) or not callable(factory):
                raise TypeError(
                    f"hooks must map names to classes or functions; got {name!r}: {factory!r}"
                )
        self.add(found, package, is_local)

    def add(self, parts: Parts, package: str, is_local: bool) -> None:
        """A package's part replaces its own of that name, as when a notebook's cell runs again."""
        for contract, name, factory in parts:
            known = self.entries[contract].get(name, [])
            others = [entry for entry in known if entry.package != package]
            is_repeated = is_local and any(entry.factory is factory for entry in others)
            self.entries[contract][name] = others + [Registration(package, factory)] * (
                not is_repeated
            )
        if is_local:
            newest = {part[:2]: part for part in [*self.added.get(package, []), *parts]}
            self.added[package] = list(newest.values())

    def load_installed(self) -> None:
        for entry in entry_points(group=hooks.PROJECT):
            package = entry.dist.name if entry.dist else entry.name
            try:
                self.register(entry.load(), package)
            except Exception as error:
                self.failures[package] = f"{type(error).__name__}: {error}"

    def find(self, contract: type, given: Any) -> Any:
        """The part that a name stands for, or the part itself, with its own names resolved."""
        parameter = KINDS[contract][0]
        part = self._entry(contract, given).factory() if isinstance(given, str) else given
        if not isinstance(part, contract):
            raise ValueError(
                f"{parameter} must be a registered name or an instance of {contract.__name__}; "
                f"got {part!r}."
            )
        return part.resolved(self.find)  # type: ignore[attr-defined]

    def _entry(self, contract: type, name: str) -> Registration:
        parameter, known = KINDS[contract][0], self.entries[contract]
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            raise ValueError(
                f"Unknown {parameter} {name!r}. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + f"The registered names are {', '.join(sorted(known))}."
                + "".join(
                    f" The plugin {p} failed to load ({why})." for p, why in self.failures.items()
                )
            )
        if len(known[name]) > 1:
            packages = " and ".join(entry.package for entry in known[name])
            raise PluginError(
                f"The {parameter} {name!r} is registered by both {packages}. Uninstall one of "
                "them, or pass the object instead of its name."
            )
        return known[name][0]


_lock = threading.RLock()
_shared: Registry | None = None


def registry() -> Registry:
    """The registry of this process. Installed plugins load on first use."""
    global _shared
    with _lock:
        if _shared is None:
            _shared = Registry()
            _shared.load_installed()
            for package, why in _shared.failures.items():
                warnings.warn(
                    f"The plugin {package} was skipped. {why}", PluginWarning, stacklevel=2
                )
        return _shared


def register_plugin(plugin: object, package: str) -> None:
    """Register the hooks of a module or object that is not installed as a package.

    Its parts reach joblib's workers too.

    Parameters
    ----------
    plugin : module or object
        It has functions that are marked with `hookimpl`, such as `wdro_losses`.
    package : str
        A name for the plugin. Calling again with the same name replaces those parts.
    """
    with _lock:
        registry().register(plugin, package, is_local=True)
