"""What is wrong with a table's columns, all in one error."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from wdro_fw.data.checks import literal

Item = TypeVar("Item")
Result = TypeVar("Result")

# Further columns with the same remedy are only named.
MOST_DESCRIBED = 20


class ColumnError(ValueError):
    """`{column}` in the remedy stands for the name, so that several columns can share a remedy."""

    def __init__(self, column: Any, fault: str, remedy: str, may_be_category: bool = False) -> None:
        super().__init__(column, fault, remedy, may_be_category)
        self.column, self.fault, self.remedy = column, fault, remedy
        self.may_be_category = may_be_category

    @classmethod
    def of(
        cls, column: Any, fault: str, remedy: str, may_be_category: bool = False
    ) -> "ColumnError":
        """`fault` goes on from "Column 'name'"."""
        return cls(column, f"Column {literal(column)} {fault}", remedy, may_be_category)

    @property
    def advice(self) -> str:
        return self.remedy.replace("{column}", literal(self.column))

    def __str__(self) -> str:
        otherwise = f" If it really is a category, pass categorical=[{literal(self.column)}]."
        return f"{self.fault}. {self.advice}{otherwise * self.may_be_category}"


def read_each(read: Callable[[Item], Result], columns: Iterable[Item]) -> list[Result]:
    """`read` of each column, or one error for all that it refuses."""
    results, errors = [], []
    for column in columns:
        try:
            results.append(read(column))
        except ColumnError as error:
            errors.append(error)
    if errors:
        raise joined(errors)
    return results


def joined(errors: list[ColumnError]) -> ValueError:
    if len(errors) == 1:
        return errors[0].with_traceback(None)
    by_remedy: dict[str, list[ColumnError]] = {}
    for error in errors:
        by_remedy.setdefault(error.remedy, []).append(error)
    lines = [f"{len(errors):,} columns cannot be used as they are."]
    for alike in by_remedy.values():
        lines += ["", *(f"{error.fault}." for error in alike[:MOST_DESCRIBED])]
        if others := [error.column for error in alike[MOST_DESCRIBED:]]:
            lines.append(f"Likewise the columns {literal(others)}.")
        lines.append(f"  {'For each: ' * (len(alike) > 1)}{alike[0].advice}")
    if names := [error.column for error in errors if error.may_be_category]:
        lines += ["", f"Name any that really are categories: categorical={literal(names)}."]
    return ValueError("\n".join(lines))
