"""Behaviour shared by losses, norms, ambiguity sets and solvers."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, Self

# Turns a registered name into its object, given the contract that it must meet.
Finder = Callable[[type, Any], Any]


class Part:
    def provides(self, method: str) -> bool:
        """Whether this object implements an optional method of its contract."""
        return not getattr(getattr(self, method), "is_optional", False)

    def resolved(self, find: Finder) -> Self:
        """A copy in which the names of other parts are replaced by the parts themselves."""
        return self


def optional(method: Callable[..., Any]) -> Any:
    """Mark a contract's method as a default that `Part.provides` does not count."""
    method.is_optional = True  # type: ignore[attr-defined]
    return method


class Builtin:
    """A dataclass part whose fields scikit-learn can search, as in `ambiguity__norm`.

    Built-ins are final, because the compiled kernel would not follow an overridden method.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in cls.__bases__:
            if base is not Builtin and issubclass(base, Builtin):
                raise TypeError(
                    f"{base.__name__} is final. Subclass its contract (such as wdro_fw.Loss or "
                    "wdro_fw.Norm) instead."
                )

    def __post_init__(self) -> None:
        """Check the fields."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        assert is_dataclass(self)
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in list(params.items()):
            if deep and isinstance(value, Builtin):
                params |= {f"{name}__{key}": item for key, item in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        for key, value in sorted(params.items()):
            name, _, rest = key.partition("__")
            if key not in self.get_params():
                raise ValueError(f"{type(self).__name__} has no parameter {key!r}.")
            if rest:
                getattr(self, name).set_params(**{rest: value})
            else:
                setattr(self, name, value)
        self.__post_init__()
        return self
