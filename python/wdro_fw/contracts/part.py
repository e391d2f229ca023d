"""Behaviour shared by losses, norms, ambiguity sets and solvers."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

from wdro_fw.data.iterators import ReusableParameters

# Turns a registered name into its object, given the contract that it must meet.
Finder = Callable[[type, Any], Any]


class Parameterised:
    """Lets scikit-learn search the constructor's arguments, as in `loss__tau`.

    Each must be kept as an attribute of its own name.
    """

    def _arguments(self) -> list[str]:
        parameters = inspect.signature(type(self).__init__).parameters.values()
        return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)][1:]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the constructor's arguments, as for a scikit-learn estimator.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of nested parts, with names such as `norm__p`.

        Returns
        -------
        dict
            The arguments by name.
        """
        params = {name: getattr(self, name) for name in self._arguments() if hasattr(self, name)}
        for name, value in list(params.items()):
            if deep and isinstance(value, Parameterised):
                params |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments.

        The constructor runs again, so whatever it derives or checks follows.

        Parameters
        ----------
        **params : dict
            The new values by name.

        Returns
        -------
        self
            The object itself.
        """
        known, arguments = self.get_params(), self.get_params(deep=False)
        for key, value in sorted(params.items()):
            name, _, rest = key.partition("__")
            if key not in known and name not in params.keys() & self._arguments():
                raise ValueError(f"{type(self).__name__} has no parameter {key!r}.")
            arguments[name] = arguments[name].set_params(**{rest: value}) if rest else value
        if lost := [name for name in self._arguments() if name not in arguments]:
            raise ValueError(f"{type(self).__name__} must keep {lost[0]} as self.{lost[0]}.")
        fresh = vars(type(self)(**arguments))
        vars(self).clear()
        vars(self).update(fresh)
        return self

    def __sklearn_clone__(self) -> Self:
        return deepcopy(self)


class Part(Parameterised):
    def provides(self, method: str) -> bool:
        """Say whether this object implements an optional method of its contract.

        Parameters
        ----------
        method : str
            The name of the method.

        Returns
        -------
        bool
            False if it has only the contract's default.
        """
        return not getattr(getattr(self, method), "is_optional", False)

    def resolved(self, find: Finder) -> Self:
        """Replace the names of other parts, such as a norm's, by the parts themselves.

        Parameters
        ----------
        find : callable
            A function from a contract, such as `Norm`, and a registered name to the part.

        Returns
        -------
        object
            A copy that holds the parts, or the object itself if it names none.
        """
        return self


def optional(method: Callable[..., Any]) -> Any:
    """Mark a contract's method as a default that `Part.provides` does not count."""
    method.is_optional = True  # type: ignore[attr-defined]
    return method


class Builtin(ReusableParameters, Parameterised):
    """Built-ins are final, because the compiled kernel would not follow an overridden method."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in cls.__bases__:
            if base is not Builtin and issubclass(base, Builtin):
                raise TypeError(
                    f"{base.__name__} is final. Subclass its contract (such as wdro_fw.Loss or "
                    "wdro_fw.Norm) instead."
                )
