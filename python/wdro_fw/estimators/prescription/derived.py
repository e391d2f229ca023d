"""What a fitted part works out on first use, such as its search tree."""

from dataclasses import fields
from typing import Any


class WithDerived:
    """For a dataclass with cached properties, which a copy or a pickle leaves out."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
