"""A fitted linear model, for reading."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wdro_fw.contracts.solver import Solution
from wdro_fw.data.dates import show_values
from wdro_fw.data.tables.columns import Column, NumberColumn


@dataclass(frozen=True, repr=False)
class Summary:
    """Printing it gives a plain-text report.

    Attributes
    ----------
    coefficients, intercept : in the data's units. With several classes, one number per class.
    groups_kept, groups_dropped : None unless the model is a GWGL.
    imputed : for each column that had empty cells, what was done.
    centers : for each number in an interaction, the value from which it is measured there.
    """

    title: str
    coefficients: dict[str, Any]
    intercept: Any
    imputed: dict[Any, str]
    radius: float
    solution: Solution
    classes: list[Any] | None = None
    groups_kept: list[Any] | None = None
    groups_dropped: list[Any] | None = None
    centers: dict[Any, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        rows = [("(intercept)", self.intercept), *self.coefficients.items()]
        width = max(len(name) for name, _ in rows)
        heads = ["coefficient"] if np.ndim(self.intercept) == 0 else self.classes or []
        lines = [self.title]
        if self.classes is not None and len(heads) == 1:
            lines.append(f"Positive coefficients favour {self.classes[1]!r}.")
        lines += ["", " " * width + "".join(f" {head!s:>13}" for head in heads)]
        for name, values in rows:
            lines.append(name.ljust(width) + "".join(f" {v:13.6g}" for v in np.ravel(values)))
        lines.append("")
        for label, groups in (("kept", self.groups_kept), ("dropped", self.groups_dropped)):
            if groups is not None:
                lines.append(f"Groups {label}: {', '.join(map(str, groups)) or 'none'}")
        lines += [f"Imputed in {name}: {what}" for name, what in self.imputed.items()]
        lines += [f"Interactions measure {name} from {at}" for name, at in self.centers.items()]
        solution = self.solution
        gap = "no certificate" if solution.gap is None else f"relative gap {solution.gap:.1e}"
        lines.append(
            f"Worst-case expected loss {solution.objective:.6g} at radius {self.radius:.3g}"
        )
        lines.append(f"Status {solution.status}, {gap}, {solution.solver} solver")
        return "\n".join(lines)


def describe_imputation(column: Column) -> str:
    cells = f"{column.empty_cells:,} empty cell{'s' * (column.empty_cells > 1)}"
    if isinstance(column, NumberColumn):
        fill = f"{column.fill:g}"
        if column.unit != "number":
            (fill,) = show_values(np.array([column.fill]), column.unit)
        return f"{cells} set to the median, {fill}, with an indicator"
    return f"{cells} made a level"
