"""The columns of a decision's samples, and the parameters that have an entry for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdro_fw.data.alignment import keyed
from wdro_fw.data.arrays import Array, unmasked
from wdro_fw.data.checks import check_floats, some_of


@dataclass(frozen=True)
class Items:
    """The columns of X: their names if it was a table, and the typical size of their entries."""

    names: list[Any] | None
    sizes: Array

    def by_name(self, name: str, given: Any) -> Mapping[Any, Any] | None:
        """A mapping or a labelled Series, keyed like the columns. None if it goes by position."""
        if self.names is None:
            if isinstance(given, Mapping):
                raise ValueError(f"{name} goes by name, so X must be a table with named columns.")
            return None
        named = keyed(given, self.names)
        if not isinstance(named, Mapping):
            return None
        if len(named) < len(given):
            raise ValueError(f"{name} has the same label more than once.")
        return named

    def each(self, name: str, given: Any, allow_infinite: bool = False) -> Array:
        """A parameter that is one number, one for each column, or a mapping from their names."""
        if (named := self.by_name(name, given)) is not None and self.names is not None:
            if set(named) != set(self.names):
                raise ValueError(
                    f"{name} names {some_of(list(named))}, but X has {some_of(self.names)}."
                )
            given = [named[column] for column in self.names]
        array = check_floats(name, np.atleast_1d(unmasked(given)), allow_infinite=allow_infinite)
        if array.size not in (1, self.sizes.size):
            raise ValueError(f"{name} must be one number, or {self.sizes.size}; got {array.size}.")
        return np.broadcast_to(array, self.sizes.size)


def looked_up(name: str, named: Mapping[Any, Any], keys: list[Any]) -> list[Any]:
    """The entries for these keys, from a mapping that may hold others too."""
    if missing := [key for key in keys if key not in named]:
        raise ValueError(f"{name} has no entry for {some_of(missing)}.")
    return [named[key] for key in keys]
