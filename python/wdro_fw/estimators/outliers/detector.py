"""The outlier detector."""

from copy import copy
from numbers import Integral
from typing import Any, Literal, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_is_fitted

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_choice, check_count, check_flag, check_number
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.rows import predict_rows, score_rows
from wdro_fw.data.vectors import check_responses
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.additive.request import smooth_columns
from wdro_fw.estimators.linear.regression import DRORegressor, without_link
from wdro_fw.estimators.outliers.additive import fit_additive
from wdro_fw.estimators.outliers.band import RowBands
from wdro_fw.estimators.outliers.design import light_radius, singled_out, typical_row
from wdro_fw.estimators.outliers.drivers import name_drivers
from wdro_fw.estimators.outliers.leverage import Leverage, learn_leverage
from wdro_fw.estimators.outliers.ranges import trusted_rows
from wdro_fw.estimators.outliers.simple import fit_simple
from wdro_fw.estimators.parameters import (
    AmbiguityLike,
    Columns,
    LossLike,
)
from wdro_fw.estimators.tabular import TabularRegressor
from wdro_fw.radius.parameter import Radius

LEAST_ADDITIVE_ROWS = 100
# With few rows the automatic radius is large, and would flatten the line.
SIMPLE_RADIUS = 0.01


@with_shared_text
class OutlierDetector(TabularRegressor):
    """Flags cases whose response is far from what a robust regression expects of them.

    Parameters
    ----------
    threshold : float, default=3.0
        The size of residual that is flagged, in robust standard deviations.
    side : {"both", "upper", "lower"}, default="both"
        "upper" flags only responses that are too high, and "lower" only those that are too low.
    method : {"auto", "additive", "simple"}, default="auto"
        "additive" chooses y or its logarithm, gives numeric columns curves, and lets the width on
        each side depend on the features. "simple" is one straight fit with one width. "auto" is
        additive from 100 rows on, if there are two for each encoded column.
    smooth : bool or list of columns, default=True
        The columns that the additive model may give curves. True means all numeric ones.
    loss : str or Loss, default="absolute"
        The loss for the fit of the centre, as for `DRORegressor`. It must have no link.
    $ambiguity
    radius : float, {"auto", "cv"} or list of float, optional
        The size of the ball, as for `DRORegressor`. By default it is 0.01 in the simple model, and
        2 sqrt(encoded columns + 1) / rows in the additive one.
    resist_leverage : bool, default=True
        Keep rows with unusual features from pulling the fit towards themselves.
    $categorical
    $n_threads

    Attributes
    ----------
    regressor_ : DRORegressor
        The model of the transformed response, fitted on the encoded columns.
    power_ : float
        The power of y that was chosen: 1, or 0 for the logarithm.
    scale_ : float
        The robust standard deviation of the residuals over all rows, in the units of y.
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import OutlierDetector
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2))
    >>> y = 10 + X[:, 0] + rng.normal(0, 0.2, 200)
    >>> y[7] += 5
    >>> detector = OutlierDetector(threshold=5).fit(X, y)
    >>> np.flatnonzero(detector.flag(X, y)).tolist()
    [7]
    """

    _takes_dask = True

    def __init__(
        self,
        threshold: float = 3.0,
        side: Literal["both", "upper", "lower"] = "both",
        *,
        method: Literal["auto", "additive", "simple"] = "auto",
        smooth: bool | Columns = True,
        loss: LossLike = "absolute",
        ambiguity: AmbiguityLike = "wasserstein",
        radius: Radius | None = None,
        resist_leverage: bool = True,
        categorical: Columns = None,
        n_threads: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.side = side
        self.method = method
        self.smooth = smooth
        self.loss = loss
        self.ambiguity = ambiguity
        self.radius = radius
        self.resist_leverage = resist_leverage
        self.categorical = categorical
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the usual response, and its usual spread, from rows that may hold outliers.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_rows, n_columns)
            The features. A table may have text, dates and empty cells. Of a large Dask collection,
            the fit takes a sample.
        y : array-like of shape (n_rows,)
            The responses.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._excess(np.zeros(0))
        method = check_choice("method", self.method, ("auto", "additive", "simple"))
        features, y = self._read_cases(X, y)
        matrix, encoding = features.matrix, features.encoding
        layout = Layout(len(encoding.columns) if encoding else matrix.shape[1], encoding)
        curved = layout.feature_starts[smooth_columns(self.smooth, layout)].tolist()
        has_enough = y.size >= max(LEAST_ADDITIVE_ROWS, 2 * matrix.shape[1])
        is_additive = has_enough if method == "auto" else method == "additive"

        leverage = learn_leverage(matrix)
        weight = self._row_weights(matrix, leverage, is_additive)
        ambiguity = in_column_order(self.ambiguity, features.names)
        usual_radius = light_radius(matrix) if is_additive else SIMPLE_RADIUS
        radius = usual_radius if self.radius is None else self.radius
        regressor = DRORegressor(
            without_link(self.loss, self), ambiguity, radius, n_threads=self.n_threads
        )
        if is_additive:
            fitted = fit_additive(regressor.set_params(smooth=curved), matrix, y, weight > 0)
        else:
            fitted = fit_simple(regressor, matrix, y, weight)
        self._remember(features)
        self.regressor_, self.band_, self.scale_ = fitted
        self.leverage_, self.typical_row_ = leverage, typical_row(matrix)
        return self

    @property
    def power_(self) -> float:
        """The power of y that was chosen: 1, or 0 for the logarithm."""
        check_is_fitted(self)
        return self.band_.transformation.power

    def predict(self, X: Any) -> Any:
        """Predict the expected response. It stays near the range that the fit met.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features. A Dask DataFrame gives a lazy Series, and a Dask array a lazy array.

        Returns
        -------
        ndarray of shape (n_rows,)
            The expected response, in the units of y.
        """
        return predict_rows(copy(self)._expected, self._rows(X), "expected")

    def _expected(self, matrix: Any) -> Array:
        return self.band_.transformation.invert(self.band_.center(self.regressor_.predict(matrix)))

    def outlier_scores(self, X: Any, y: Any) -> Any:
        """Measure how far each response is from the expected one.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features. A Dask DataFrame gives a lazy Series, and a Dask array a lazy array.
        y : array-like of shape (n_rows,)
            The responses.

        Returns
        -------
        ndarray of shape (n_rows,)
            Observed less expected, both transformed, in units of the row's width on that side. A
            positive measurement that is too low is measured by its ratio to the expected one.
        """
        matrix = self._rows(X)
        check_rows(X=X, y=y)
        return score_rows(copy(self)._scores, matrix, y, "score")

    def _scores(self, matrix: Any, y: Any) -> Array:
        bands = self._bands(matrix)
        return self.band_.scores(bands, check_responses(y, bands.center.size))

    def flag(self, X: Any, y: Any) -> Any:
        """Mark the outliers.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features. A Dask DataFrame gives a lazy Series, and a Dask array a lazy array.
        y : array-like of shape (n_rows,)
            The responses.

        Returns
        -------
        ndarray of shape (n_rows,)
            True for each case whose score passes the threshold on the chosen side.
        """
        return self._excess(self.outlier_scores(X, y)) > 0

    def rank(self, X: Any, y: Any, budget: float | None = None) -> Any:
        """List the cases to review, the most abnormal first.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features. They must be in memory, not in a Dask collection.
        y : array-like of shape (n_rows,)
            The responses.
        budget : int or float, optional
            A number of cases, or a share of them if it is a float. By default all flagged cases are
            listed.

        Returns
        -------
        table or record array
            The columns are `row` (the position in X), `observed`, `expected`, `score`, `leverage`
            (above 1 for unusual features), `flagged`, `lower` and `upper` (the range that would
            have passed), and `drivers` (the columns of X that most set that range, as in
            "weight=165 raises, protocol=limb lowers"). A table gives a table of its own kind, which
            for pandas keeps the index. An array gives a record array.
        """
        matrix = self._matrix(X)
        bands, transformation = self._bands(matrix), self.band_.transformation
        check_rows(X=X, y=y)
        observed = check_responses(y, bands.center.size)
        score = self.band_.scores(bands, observed)
        excess = self._excess(score)
        if budget is None:
            count = int((excess > 0).sum())
        elif isinstance(budget, Integral):
            count = check_count("budget", budget)
        else:
            share = check_number("budget, unless a whole number,", budget, 0, 1, "(]")
            count = max(round(share * score.size), 1)
        rows = np.argsort(-excess, kind="stable")[:count]
        center, below, above = (part[rows] for part in bands)
        lower = self.band_.responses(center, -self.threshold * below)
        upper = self.band_.responses(center, self.threshold * above)
        columns: dict[str, Any] = {
            "row": rows,
            "observed": observed[rows],
            "expected": transformation.invert(center),
            "score": score[rows],
            "leverage": self.leverage_(matrix[rows]),
            "flagged": excess[rows] > 0,
            "lower": np.full(rows.size, -np.inf) if self.side == "upper" else lower,
            "upper": np.full(rows.size, np.inf) if self.side == "lower" else upper,
            "drivers": self._drivers(matrix, rows, score[rows] > 0),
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

    def _row_weights(self, matrix: Any, leverage: Leverage, is_additive: bool) -> Array:
        weight = np.ones(matrix.shape[0])
        if check_flag("resist_leverage", self.resist_leverage):
            distance = leverage(matrix)
            soft = np.square(1 / np.square(distance.clip(1, 1e50)))
            # A curve would bend to far rows however little they weigh.
            weight = 1.0 * trusted_rows(matrix, distance) if is_additive else soft
        if (is_alone := singled_out(matrix)).mean() < 0.5:
            weight[is_alone] = 0
        return weight

    def _bands(self, matrix: Any) -> RowBands:
        return self.band_.around(self.regressor_, matrix)

    def _drivers(self, matrix: Any, rows: IndexArray, is_high: Mask) -> Any:
        """For the end of the range on the side that is watched, or where the response lies."""
        if self.side != "both":
            is_high = np.full(rows.size, self.side == "upper")

        def limit(block: Array, positions: slice) -> Array:
            # Before the centre is clipped, or a column far out of range would seem to do little.
            predicted = self.regressor_.predict(block)
            bands = self.band_.around(self.regressor_, block)
            width = np.where(is_high[positions], bands.above, -bands.below)
            return np.asarray(predicted + self.threshold * width)

        # A detector saved in format 1 kept no typical row.
        typical = typical_row(matrix) if self.typical_row_ is None else self.typical_row_
        layout = Layout(self.n_features_in_, self.encoding_)
        return name_drivers(limit, matrix[rows], typical, layout)

    def _excess(self, score: Any) -> Any:
        """How far each score lies past the threshold."""
        side = check_choice("side", self.side, ("both", "upper", "lower"))
        size = np.abs(score) if side == "both" else score if side == "upper" else -score
        return size - check_number("threshold", self.threshold, closed="()")
