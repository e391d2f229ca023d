"""Guards parameters that go by position against labels in another order than the columns."""

from dataclasses import fields, is_dataclass
from typing import Any

import narwhals.stable.v2 as nw

from wdro_fw._checks import keyed, some_of


def check_order(part: Any, columns: Any, name: str = "A parameter") -> None:
    """Looks through an ambiguity set, a norm or a region, or a list of them."""
    if columns is None:
        return
    if is_dataclass(part):
        for field in fields(part):
            where = f"{field.name} of {type(part).__name__}"
            check_order(getattr(part, field.name, None), columns, where)
    elif isinstance(part, list | tuple):
        for item in part:
            check_order(item, columns, name)
    elif nw.dependencies.is_into_dataframe(part) or keyed(part) is not part:
        labels = list(part.columns if len(part.shape) == 2 else part.index)
        if any(
            label != column and label in columns
            for label, column in zip(labels, columns, strict=False)
        ):
            raise ValueError(
                f"{name} goes by position, but is labelled {some_of(labels)} where the columns "
                f"are {some_of(list(columns))}. Put it in their order."
            )
