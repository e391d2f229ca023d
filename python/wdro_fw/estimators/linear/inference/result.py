"""The table that `inference` returns."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from wdro_fw.data.arrays import Array
from wdro_fw.estimators.linear.inference.contrasts import Contrasts
from wdro_fw.estimators.report import Estimate, Page, Report

INTERCEPT = "(intercept)"
REFERENCE, NO_EVENTS = "reference", "no estimate: a level or cell has no events"
METHODS = {
    "sandwich": "Estimates with no penalty, and sandwich standard errors",
    "bootstrap": "Estimates with no penalty, and standard errors from bootstrap refits",
    "Firth": "Firth's estimates, since events are few or separable, and sandwich standard errors",
}


class Coefficient(NamedTuple):
    """One line of the table. `step` is a round, typical change of its column, or 0 if none."""

    name: str
    group: Hashable
    label: Any
    note: str
    step: float
    estimate: float
    standard_error: float
    lower: float
    upper: float
    p_value: float
    degrees_of_freedom: float


class JointTest(NamedTuple):
    """Whether `size` coefficients are all zero.

    `p_value` is NaN if one rests on one cluster, or if none has an estimate.
    """

    size: int
    p_value: float


@dataclass(frozen=True, repr=False)
class Inference(Report):
    """Estimates and tests for a linear model. It prints as a table, also in a notebook.

    `estimate`, `standard_error`, `p_value` and `interval` are in the order of `coef_.ravel()`. A
    reference level has the estimate 0. A column that is constant, collinear or without events has
    NaN. A category of two levels has one entry, for the level that is not its reference.

    Attributes
    ----------
    coefficients : list of named tuples
        The lines of the table, with the intercept. `to_frame` is the easier way to read them.
    tests : dict
        For each column of X, interaction and group, the `size` and `p_value` of the test that all
        its coefficients are zero.
    confidence : float
        The level of the intervals.
    method : {"sandwich", "bootstrap", "Firth"}
        How the estimates and their errors were found.
    n_rows : int
        How many rows the estimates rest on.
    n_clusters : int or None
        How many groups those rows form, if `groups` was given.
    classes : list or None
        The sorted labels of a classifier.
    ratio : str or None
        What the exponential of a coefficient is called, such as "odds ratio", if it has a meaning.
    remarks : list of str
        The notes that are printed below the table.
    """

    coefficients: list[Coefficient]
    tests: dict[Hashable, JointTest]
    confidence: float
    method: str
    n_rows: int
    n_clusters: int | None
    classes: list[Any] | None
    ratio: str | None
    remarks: list[str]
    _contrasts: Contrasts = field(compare=False)

    def _column(self, name: str) -> Array:
        return np.array([getattr(row, name) for row in self.coefficients if row.step])

    @property
    def estimate(self) -> Array:
        """The estimate of each coefficient, with no penalty."""
        return self._column("estimate")

    @property
    def standard_error(self) -> Array:
        """The standard error of each estimate."""
        return self._column("standard_error")

    @property
    def p_value(self) -> Array:
        """For each coefficient, the p-value of the test that it is zero."""
        return self._column("p_value")

    @property
    def interval(self) -> Array:
        """The confidence interval of each coefficient, as two columns."""
        return np.column_stack([self._column("lower"), self._column("upper")])

    @property
    def covariance(self) -> Array:
        """The covariance matrix of `estimate`. It has NaN where `standard_error` does."""
        known, error = self._contrasts, self.standard_error
        by_score = np.arange(error.size).reshape(-1, known.spread.size)[int(self.is_multiclass) :]
        places, matrix = by_score[:, known.kept].ravel(), np.zeros((error.size, error.size))
        matrix[np.ix_(places, places)] = known.covariance
        matrix[np.isnan(error)] = matrix[:, np.isnan(error)] = np.nan
        return matrix

    def contrast(self, rows: Any, other_rows: Any) -> Any:
        """Estimate the difference in the linear score between two kinds of rows.

        Curves and interactions are included. With a link, its exponential is an odds ratio or a
        ratio of means.

        Parameters
        ----------
        rows, other_rows : array-like or table of shape (n_rows, n_columns), or mapping
            The features, or one row as a mapping from columns to cells. Several rows stand for
            their mean score.

        Returns
        -------
        Estimate or dict
            The score of `rows` less that of `other_rows`, with an interval at `confidence`. With
            more than two classes, a dict with one for each class against the first.
        """
        weights = self._contrasts.between(rows, other_rows)

        def of_score(score: int) -> Estimate:
            found = self._contrasts.of(weights, score)
            ends = found.low.item(), found.high.item()
            return Estimate(found.estimate.item(), found.error.item(), ends)

        if self.classes and self.is_multiclass:
            return {label: of_score(k) for k, label in enumerate(self.classes[1:])}
        return of_score(0)

    @property
    def is_multiclass(self) -> bool:
        """Whether there are more than two classes."""
        return len(self.classes or []) > 2

    def to_frame(self) -> Any:
        """Convert the table to pandas.

        Returns
        -------
        pandas.DataFrame
            The coefficients by name, with the intercept, each group's test and any ratios.
        """
        import pandas as pd

        frame = pd.DataFrame(self.coefficients).set_index("name")
        if self.ratio:
            with np.errstate(over="ignore"):
                odds = np.exp(frame[["estimate", "lower", "upper"]].to_numpy())
            frame[[self.ratio.replace(" ", "_") + end for end in ("", "_lower", "_upper")]] = odds
        tests = [self.tests.get(row.group) for row in self.coefficients]
        frame["group_p_value"] = [test.p_value if test else np.nan for test in tests]
        frame["group"] = np.fromiter((row.group for row in self.coefficients), object)
        words = ["group", "group_p_value", "note"]
        numbers = frame.columns.difference([*words, "label", "step"], sort=False)
        shown = ["label"] * self.is_multiclass + [*numbers, *words]
        return frame[shown].rename(columns={"label": "class"})

    def _page(self) -> Page:
        share = f"{100 * self.confidence:g}%"
        clusters = f" in {self.n_clusters:,} clusters" if self.n_clusters else ""
        title = [f"{METHODS[self.method]}.", f"{self.n_rows:,} rows{clusters}."]
        if self.classes:
            favoured = "each class" if self.is_multiclass else repr(self.classes[1])
            title.append(f"Positive estimates favour {favoured} over {self.classes[0]!r}.")
        heads = ["", "estimate", "std. error", f"{share} from", "to", "p"]
        heads += [self.ratio, f"{share} from", "to"] if self.ratio else []
        rows = [
            self._cells(row)
            for row in self.coefficients
            if not (self.is_multiclass and row.label == (self.classes or [])[0])
        ]
        tests = [
            f"Joint test of {name} ({test.size} coefficients): "
            + ("too few clusters" if np.isnan(test.p_value) else f"p = {test.p_value:.2g}")
            for name, test in self.tests.items()
            if test.size > 1
        ]
        return Page(title, [*heads, ""], rows, tests + self.remarks)

    def _cells(self, row: Coefficient) -> list[str]:
        values = [row.estimate, row.standard_error, row.lower, row.upper]
        cells = [*(f"{value:.4g}" for value in values), f"{row.p_value:.2g}"]
        with np.errstate(over="ignore"):
            odds = np.exp([row.estimate, row.lower, row.upper])
        cells += [f"{value:.4g}" for value in odds] * bool(self.ratio)
        cells = ["" if cell == "nan" or row.note == REFERENCE else cell for cell in cells]
        return [f"{row.label}: {row.name}" if self.is_multiclass else row.name, *cells, row.note]
