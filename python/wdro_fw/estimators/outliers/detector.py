"""The outlier detector."""

from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.checks import check_choice, check_count, check_flag, check_number
from wdro_fw.data.dataset import NORMAL_MAD
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.rounding import ROUNDING
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.tables.encoding import as_table
from wdro_fw.data.vectors import check_responses
from wdro_fw.estimators.linear.regression import DRORegressor
from wdro_fw.estimators.outliers.leverage import learn_leverage
from wdro_fw.estimators.tabular import TabularRegressor

CLEAR_OUTLIER = 3.0
ROWS_PER_COEFFICIENT = 10


class OutlierDetector(TabularRegressor):
    """Flags cases whose response is far from what a robust regression expects of them.

    Parameters
    ----------
    threshold : the size of residual that is flagged, in robust standard deviations.
    side : "both", "upper" for responses that are too high, or "lower".
    radius : as for `DRORegressor`.
    resist_leverage : give rows with unusual features less weight in the fit, so that they cannot
        pull it towards themselves.
    categorical, n_threads : as for `DRORegressor`.

    Attributes
    ----------
    regressor_ : the `DRORegressor`, fitted on the encoded columns.
    scale_ : the robust standard deviation of the residuals.
    """

    def __init__(
        self,
        threshold: float = 3.0,
        side: str = "both",
        *,
        radius: float | str = 0.01,
        resist_leverage: bool = True,
        categorical: Any = None,
        n_threads: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.side = side
        self.radius = radius
        self.resist_leverage = resist_leverage
        self.categorical = categorical
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any) -> Self:
        self._excess(np.zeros(0))
        features, y = self._read_cases(X, y)
        matrix = features.matrix
        leverage, weight = learn_leverage(matrix), np.ones(y.size)
        if check_flag("resist_leverage", self.resist_leverage):
            weight = np.square(1 / np.square(leverage(matrix).clip(1, 1e50)))
        if (is_alone := _singled_out(matrix)).mean() < 0.5:
            weight[is_alone] = 0
        regressor = DRORegressor(radius=self.radius, n_threads=self.n_threads)
        n_coefficients = matrix.shape[1] + 1
        residuals = y - regressor.fit(matrix, y, weight).predict(matrix)
        scale = _robust_scale(residuals, y, n_coefficients)

        # Outliers on one side shift a median and widen a median-based scale, which hides the
        # milder ones. With enough rows, a second fit leaves out those that the first one found,
        # and trusts the rest in full, however unusual their features.
        is_normal = np.abs(residuals) <= CLEAR_OUTLIER * scale
        if not is_normal.all() and is_normal.sum() >= ROWS_PER_COEFFICIENT * n_coefficients:
            residuals = y - regressor.fit(matrix, y, is_normal).predict(matrix)
            is_normal = np.abs(residuals) <= CLEAR_OUTLIER * scale
            scale = _robust_scale(residuals[is_normal], y[is_normal], n_coefficients)
        self._remember(features)
        self.regressor_, self.leverage_, self.scale_ = regressor, leverage, scale
        return self

    def predict(self, X: Any) -> Array:
        """The expected response."""
        matrix = self._matrix(X)
        return self.regressor_.predict(matrix)

    def outlier_scores(self, X: Any, y: Any) -> Array:
        """(observed - expected) / scale_"""
        expected = self.predict(X)
        check_rows(X=X, y=y)
        return np.asarray((check_responses(y, expected.size) - expected) / self.scale_)

    def flag(self, X: Any, y: Any) -> Any:
        """True for each case whose score passes the threshold on the chosen side."""
        return self._excess(self.outlier_scores(X, y)) > 0

    def rank(self, X: Any, y: Any, budget: float | None = None) -> Any:
        """The cases to review, the most abnormal first.

        `budget` is a number of cases, or a share of them if it is a float. By default all flagged
        cases are listed. The columns are row (the position in X), observed, expected, score,
        leverage (above 1 for unusual features) and flagged. A table gives a table of its own kind,
        which for pandas keeps the index. An array gives a record array.
        """
        matrix = self._matrix(X)
        expected = self.regressor_.predict(matrix)
        check_rows(X=X, y=y)
        observed = check_responses(y, expected.size)
        score = (observed - expected) / self.scale_
        excess = self._excess(score)
        if budget is None:
            count = int((excess > 0).sum())
        elif isinstance(budget, Integral):
            count = check_count("budget", budget)
        else:
            share = check_number("budget, unless a whole number,", budget, 0, 1, "(]")
            count = max(round(share * score.size), 1)
        rows = np.argsort(-excess, kind="stable")[:count]
        columns: dict[str, Any] = {
            "row": rows,
            "observed": observed[rows],
            "expected": expected[rows],
            "score": score[rows],
            "leverage": self.leverage_(matrix[rows]),
            "flagged": excess[rows] > 0,
        }
        if (table := as_table(X)) is None:
            return np.rec.fromarrays(
                list(columns.values()), [(k, v.dtype) for k, v in columns.items()]
            )
        with FILTER_LOCK:
            ranked = nw.from_dict(columns, backend=table.implementation).to_native()
            if (index := nw.maybe_get_index(table)) is not None:
                ranked.index = index[rows]
        return ranked

    def _excess(self, score: Array) -> Array:
        """How far each score lies past the threshold."""
        side = check_choice("side", self.side, ("both", "upper", "lower"))
        size = np.abs(score) if side == "both" else score if side == "upper" else -score
        return np.asarray(size - check_number("threshold", self.threshold, closed="()"))


def _singled_out(X: Any) -> Mask:
    """The rows that have a column to themselves, which would fit them whatever their response."""
    is_nonzero, is_one = X != 0, X == 1
    only_here = np.ravel(is_nonzero.sum(axis=0)) == 1
    all_but_here = np.ravel(is_one.sum(axis=0)) == X.shape[0] - 1
    lacking = all_but_here.sum() - np.ravel(is_one[:, all_but_here].sum(axis=1))
    return np.asarray(np.ravel(is_nonzero[:, only_here].sum(axis=1)) + lacking > 0)


def _robust_scale(residuals: Array, y: Array, n_coefficients: int) -> float:
    # A median fit passes through about as many rows as it has coefficients, so those are left out.
    sizes = np.abs(residuals)
    left_out = min(n_coefficients, sizes.size // 2)
    median = float(np.quantile(sizes, (1 + left_out / max(sizes.size - 1, 1)) / 2))
    some = y[:: y.size // 10_000 + 1]
    spread = np.abs(some - np.median(some))
    spread[spread <= ROUNDING * np.abs(some)] = 0
    typical = float(np.median(spread[spread > 0])) if spread.any() else abs(float(y[0])) or 1.0
    if median > 1e-5 * typical:
        return median / NORMAL_MAD
    # Most rows fit exactly, as with small counts. The others then set the scale.
    return max(float(np.sqrt(np.mean(sizes.clip(max=typical) ** 2))), 1e-5 * typical)
