"""A fitted linear model, for reading."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wdro_fw.contracts.solver import Solution
from wdro_fw.data.arrays import Array
from wdro_fw.data.dates import show_values
from wdro_fw.data.tables.columns import Column, NumberColumn
from wdro_fw.estimators.report import Page, Report

MOST_GROUPS = 60


@dataclass(frozen=True, repr=False)
class Summary(Report):
    """A fitted linear model, for reading. It prints as a report, also in a notebook.

    Attributes
    ----------
    title : str
        The first line of the report.
    coefficients : dict
        The coefficients by name, in the data's units. With several classes or quantiles, each is a
        list.
    intercept : float or list of float
        The intercept, or one for each of several classes or quantiles.
    imputed : dict
        For each column that had empty cells, what was done.
    radius : float
        The radius of the fit.
    solution : Solution
        The objective and its certificate. For a `WorstGroup`, also each group's loss and weight.
    classes : list or None
        The sorted labels of a classifier.
    groups_kept, groups_dropped : list or None
        The labels of the groups with and without a nonzero coefficient. None unless the model is a
        GWGL.
    centers : dict
        For each number in an interaction, the value from which it is measured there.
    n_rows : int or None
        How many rows had any weight. None for a model from a file of format 1.
    quantiles : list of float or None
        Those of a `DROQuantileRegressor`.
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
    n_rows: int | None = None
    quantiles: list[float] | None = None

    def _table(self) -> tuple[list[Any], list[str], Array]:
        """The heads, the names of the rows, and the values."""
        heads = ["coefficient"] if np.ndim(self.intercept) == 0 else self.quantiles or self.classes
        values = np.reshape([self.intercept, *self.coefficients.values()], (-1, len(heads or [])))
        return heads or [], ["(intercept)", *self.coefficients], values

    def to_frame(self) -> Any:
        """Convert the coefficients to pandas.

        Returns
        -------
        pandas.DataFrame
            The intercept and the coefficients, by name.
        """
        import pandas as pd

        heads, names, values = self._table()
        return pd.DataFrame(values, pd.Index(names, name="name"), heads)

    def _page(self) -> Page:
        heads, names, values = self._table()
        rows = [[name, *(f"{v:.6g}" for v in own)] for name, own in zip(names, values, strict=True)]
        above = [self.title + (f", on {self.n_rows:,} rows" if self.n_rows else "")]
        if self.classes is not None and len(heads) == 1:
            above.append(f"Positive coefficients favour {self.classes[1]!r}.")
        lines = []
        for label, groups in (("kept", self.groups_kept), ("dropped", self.groups_dropped)):
            if groups is not None:
                lines.append(f"Groups {label}: {', '.join(map(str, groups)) or 'none'}")
        lines += [f"Imputed in {name}: {what}" for name, what in self.imputed.items()]
        lines += [f"Interactions measure {name} from {at}" for name, at in self.centers.items()]
        solution = self.solution
        lines += [
            f"Group {own.name}: {own.rows:,.0f} rows, loss {own.loss:.4g}, weight {own.weight:.1%}"
            for own in solution.groups[:MOST_GROUPS]
        ]
        if (more := len(solution.groups) - MOST_GROUPS) > 0:
            lines.append(f"{more:,} more groups are in solution_.groups")
        gap = "no certificate" if solution.gap is None else f"relative gap {solution.gap:.1e}"
        lines.append(
            f"Worst-case expected loss {solution.objective:.6g} at radius {self.radius:.3g}"
        )
        lines.append(
            "It covers shifts within that radius, and is no confidence bound: see loss_bound"
        )
        lines.append(f"Status {solution.status}, {gap}, {solution.solver} solver")
        return Page(above, ["", *(str(head) or " " for head in heads)], rows, lines)


def describe_imputation(column: Column) -> str:
    cells = f"{column.empty_cells:,} empty cell{'s' * (column.empty_cells > 1)}"
    if isinstance(column, NumberColumn):
        fill = f"{column.fill:g}"
        if column.unit != "number":
            (fill,) = show_values(np.array([column.fill]), column.unit)
        return f"{cells} set to the median, {fill}, with an indicator"
    return f"{cells} made a level"
