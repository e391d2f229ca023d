"""Nearest neighbours in the metric of a robust additive fit."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.checks import check_count, check_flag
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.matrix import as_dense
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.linear.additive.ball import takes_basis
from wdro_fw.estimators.linear.blas import one_blas_thread
from wdro_fw.estimators.linear.regression import DRORegressor, without_link
from wdro_fw.estimators.parameters import (
    AmbiguityLike,
    Columns,
    LossLike,
)
from wdro_fw.estimators.prescription.learning.scaling import Scaling, shuffled_rows
from wdro_fw.estimators.prescription.learning.surface import Surface, fit_surfaces
from wdro_fw.estimators.prescription.learning.terms import clear_products
from wdro_fw.estimators.prescription.reference import (
    Neighbors,
    Reference,
    common_part,
    rare_columns,
)
from wdro_fw.estimators.tabular import TabularRegressor
from wdro_fw.radius.parameter import Radius

MOST_NEIGHBORS_TRIED = 1000
MOST_TREND_ROWS = 50_000
# The variance among the neighbours is blended with the overall one, as if that were this many more.
PRIOR_NEIGHBORS = 10
# Where the neighbours predict better than the trend, it misses a shape and the bias that goes with
# it. This share of the difference in squared error stands in for that bias.
MISSED_SHARE = 0.25


@dataclass(frozen=True)
class Trend:
    """A least-squares model of y less its median. Its neighbours' mean shows the smoothing bias.

    `at_rows` holds its value at each training row, and `error` its own standard error.
    """

    scaling: Scaling
    surface: Surface
    at_rows: Array
    error: float


@with_shared_text
class DROKNNRegressor(TabularRegressor):
    """The mean response of the K nearest rows, where each column counts by its robust effect.

    With a robust fit `sum_j f_j(x_j)`, the squared distance is `sum_j (f_j(x_j) - f_j(q_j))^2`. For
    a straight line that is `coef_j^2 (x_j - q_j)^2`. Rows tied at the K-th distance share what is
    left of the weight, so the order of the rows never matters. The model holds those rows. If
    sparse data have many columns that are nearly always zero, those stay sparse.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        K, which is capped at the number of rows. "auto" takes the K with the least squared error
        when one row at a time is left out.
    smooth : bool, optional
        True lets the fit have curves, and products of two columns, where the data show them. False
        keeps it straight, as Chen and Paschalidis do. By default it is True, except with a support
        or a norm that curves cannot take, and in a `Prescriber` without the guard.
    loss : str or Loss, default="absolute"
        The loss of the robust fit, as for `DRORegressor`. It must have no link. "squared" at radius
        0 gives least squares.
    $ambiguity
    $radius
    $categorical
    $n_threads

    Attributes
    ----------
    regressor_ : DRORegressor
        The robust fit, on the encoded columns.
    n_neighbors_ : int
        K as a number.
    noise_ : float
        The root mean square error on rows that were left out.
    $columns_seen

    Examples
    --------
    >>> import numpy as np
    >>> from wdro_fw import DROKNNRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-2, 2, (300, 3))
    >>> y = X[:, 0] ** 2 + rng.normal(0, 0.1, 300)  # only the first column matters
    >>> model = DROKNNRegressor(n_neighbors=5).fit(X, y)
    >>> model.predict([[1.0, 0.0, 0.0]]).round()
    array([1.])
    """

    def __init__(
        self,
        n_neighbors: int | Literal["auto"] = "auto",
        *,
        smooth: bool | None = None,
        loss: LossLike = "absolute",
        ambiguity: AmbiguityLike = "wasserstein",
        radius: Radius = "auto",
        categorical: Columns = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.smooth = smooth
        self.loss = loss
        self.ambiguity = ambiguity
        self.radius = radius
        self.categorical = categorical
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the distance, choose K, and keep the rows.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_rows, n_columns)
            The features. A table may have text, dates and empty cells.
        y : array-like of shape (n_rows,)
            The responses.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, advise=True)

    @one_blas_thread()
    def _fit(self, X: Any, y: Any, advise: bool) -> Self:
        features, y = self._read_cases(X, y)
        if isinstance(self.n_neighbors, str) and self.n_neighbors == "auto":
            most = max(min(y.size - 1, MOST_NEIGHBORS_TRIED), 1)
            tried = np.unique(np.geomspace(1, most, 30).round().astype(int))
        else:
            given = check_count('n_neighbors, unless "auto",', self.n_neighbors)
            tried = np.array([min(given, y.size)])
        matrix, rare = features.matrix, rare_columns(features.matrix)
        common, ambiguity = (
            common_part(matrix, rare),
            in_column_order(self.ambiguity, features.names),
        )
        matrix = matrix if rare.size else common
        smooth = (
            takes_basis(ambiguity) if self.smooth is None else check_flag("smooth", self.smooth)
        )
        some = shuffled_rows(common, y)[:MOST_TREND_ROWS]

        regressor = DRORegressor(
            without_link(self.loss, self),
            ambiguity,
            self.radius,
            smooth=smooth,
            n_threads=self.n_threads,
        )
        regressor._fit(features.matrix, y, advise=advise and not smooth, is_draft=True)
        if smooth:
            Z, columns = (
                Scaling.of(common)(common[some]),
                np.delete(np.arange(matrix.shape[1]), rare),
            )
            found = clear_products(Z, y[some] - regressor.predict(matrix[some]))
            pairs = [(int(columns[a]), int(columns[b])) for a, b in found]
            # Only a model that stays constant with the products is worth a warning.
            if pairs or (advise and not regressor.coef_.any()):
                regressor.set_params(interactions=pairs or None)
                regressor._fit(features.matrix, y, advise=advise, is_draft=True)

        points, slopes = _coordinates(regressor, matrix)
        reference = Reference.of(points, y, slopes**2, rare)
        errors = reference.left_out_errors(tried, thread_count(self.n_threads))
        best = np.flatnonzero(errors <= errors.min() * (1 + 1e-9))[-1]
        trend = _fit_trend(
            _trend_columns(matrix, points, slopes, rare), y - reference.center, some, errors[best]
        )
        self._remember(features)
        self.regressor_, self.reference_ = regressor, reference
        self.trend_: Trend | None = trend
        self.n_neighbors_, self.noise_ = int(tried[best]), float(np.sqrt(errors[best]))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict the mean response of each row's neighbours.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        return_std : bool, default=False
            Whether to return standard errors too.

        Returns
        -------
        mean : ndarray of shape (n_rows,)
            The predictions.
        std : ndarray of shape (n_rows,)
            Only with `return_std`. The standard error covers the noise of the neighbours' mean and
            the bias of smoothing.
        """
        matrix, reference, trend = self._queries(X), self.reference_, self.trend_
        (queries, slopes), totals = _coordinates(self.regressor_, matrix), reference.moments
        if return_std and trend:
            totals = np.column_stack([totals, reference.totals(trend.at_rows)[:, 1]])
        found = reference.averages(
            totals, queries, [self.n_neighbors_], thread_count(self.n_threads)
        )
        squared_weights, mean, square, *smoothed = found[:, 0].T
        if not return_std:
            return mean + reference.center
        count = 1 / squared_weights
        scatter = count * np.maximum(square - mean**2, 0) + PRIOR_NEIGHBORS * self.noise_**2
        variance = scatter / (count - 1 + PRIOR_NEIGHBORS) / count
        if trend:  # a model saved in format 1 has none
            columns = _trend_columns(matrix, queries, slopes, reference.rare_columns)
            bias = smoothed[0] - trend.surface(trend.scaling.unclipped(columns))[:, 0]
            variance += bias**2 + trend.error**2
        return mean + reference.center, np.sqrt(variance)

    def neighbors(self, X: Any) -> list[Neighbors]:
        """Find the training rows that each prediction averages.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.

        Returns
        -------
        list of Neighbors
            One for each row of X.
        """
        queries, _ = _coordinates(self.regressor_, self._queries(X))
        return self.reference_.neighbors(queries, self.n_neighbors_, thread_count(self.n_threads))

    def _queries(self, X: Any) -> Any:
        matrix = self._matrix(X)
        return (
            sparse.csr_array(matrix, dtype=np.float64) if self.reference_.rare else as_dense(matrix)
        )


def _coordinates(regressor: DRORegressor, X: Any) -> tuple[Any, Array]:
    """One for each feature and each product, and the slope of the fit in each.

    A straight feature stays as it is, so that its differences lose no digits. A curve is summed row
    by row, so that equal rows stay tied.
    """
    basis, coef = regressor.basis_, regressor.coef_
    if basis is None:
        return X, coef
    wide, starts, curved = basis.expand(X), basis.starts, [curve.feature for curve in basis.curves]
    slopes = coef[starts[:-1]]
    slopes[curved] = 1
    if sparse.issparse(X):
        owner = np.repeat(np.arange(slopes.size), np.diff(starts))
        factors = np.where(np.isin(owner, curved), coef, 1)
        return wide @ sparse.csr_array((factors, (np.arange(owner.size), owner))), slopes
    points = wide[:, starts[:-1]]
    for j in curved:
        pieces = slice(starts[j], starts[j + 1])
        points[:, j] = (wide[:, pieces] * coef[pieces]).sum(axis=1)
    return points, slopes


def _trend_columns(X: Any, points: Any, slopes: Array, rare: IndexArray) -> Array:
    """The rare columns count as one: what they add to the robust fit."""
    common = common_part(X, rare)
    return np.column_stack([common, points[:, rare] @ slopes[rare]]) if rare.size else common


def _fit_trend(X: Array, y: Array, some: Any, neighbors_error: float) -> Trend:
    Z = (scaling := Scaling.of(X))(X)
    unit = float(y.std()) or 1.0
    found = fit_surfaces(Z[some], y[some] / unit, np.zeros(some.size, np.intp), 1)[-1]
    surface = Surface(found.terms, unit * found.coef, unit * found.intercept)
    at_rows = surface(Z)[:, 0]
    variance, share = (y - at_rows).var(), min((len(surface.terms) + 1) / some.size, 1)
    missed = MISSED_SHARE * max(variance - neighbors_error, 0)
    return Trend(scaling, surface, at_rows, float(np.sqrt(share * variance + missed)))
