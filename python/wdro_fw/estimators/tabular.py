"""Reads X for every estimator: an array, a sparse matrix or a raw table."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.data.cases import responses_in_memory
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.dates import in_days, is_temporal
from wdro_fw.data.features import Features, encode_new_rows, learn_features, weight_or_none
from wdro_fw.data.filter_lock import FILTER_LOCK
from wdro_fw.data.frames import as_table
from wdro_fw.data.iterators import ReusableParameters
from wdro_fw.data.matrix import as_dense, as_matrix
from wdro_fw.data.rounding import with_constants
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.rows import fetch_together, is_single_row, require_in_memory
from wdro_fw.data.tables.columns import NumberColumn
from wdro_fw.data.tables.masked import encode_array, has_masked_cells, is_masked
from wdro_fw.data.tables.one_row import encode_row, encode_rows, is_typeless, plain_row, records_in
from wdro_fw.data.vectors import check_responses
from wdro_fw.plugins.workers import with_plugins


class TabularEstimator(ReusableParameters, BaseEstimator):
    categorical: Any
    _takes_dask = False
    n_threads: int | None

    def _read_features(self, X: Any, sample_weight: Any = None) -> Features:
        """For a fit. It changes nothing until `_remember`, so a failed fit leaves no trace."""
        if not self._takes_dask:
            require_in_memory(X)
        return learn_features(X, self.categorical, sample_weight)

    def _read_cases(self, X: Any, y: Any) -> tuple[Features, Array]:
        """The same with responses, all checked here so that errors name the table's columns.

        A column that is constant apart from rounding comes back constant. A large Dask collection
        gives a sample.
        """
        check_rows(X=X, y=y)
        features = self._read_features(X)
        matrix, y = responses_in_memory(features.matrix, y, features.names)
        data = Dataset(matrix, y, n_threads=self.n_threads, feature_names=features.names)
        return replace(features, matrix=with_constants(matrix, data.rounded)), y

    def _remember(self, features: Features) -> None:
        self.encoding_ = encoding = features.encoding
        self.n_features_in_ = len(encoding.columns) if encoding else features.matrix.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if encoding and not features.is_masked and _are_texts(encoding.names):
            self.feature_names_in_ = np.array(encoding.names, object)

    @property
    def _fitted_on_table(self) -> bool:
        """The columns of a masked array have names too, but not as `feature_names_in_`."""
        if self.encoding_ is None:
            return False
        return hasattr(self, "feature_names_in_") or not _are_texts(self.encoding_.names)

    def __getstate__(self) -> dict[str, Any]:
        """A fitted estimator holds its parts. Any other may hold only their names."""
        state: dict[str, Any] = super().__getstate__()
        return state if "n_features_in_" in state else with_plugins(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "_plugins"})

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def _one_row(self, X: Any) -> Array | None:
        """A single new row or some mappings, without a table's fixed costs. Otherwise None."""
        encoding = self.encoding_
        if isinstance(X, list) and not X:
            raise ValueError("X is an empty list, and has no row to predict.")
        if records := records_in(X):
            if not (encoding and self._fitted_on_table):
                raise ValueError("The fit was on an array, so X cannot name its columns.")
            return encode_rows(encoding, records)
        if not is_single_row(X):
            return None
        if type(X) is np.ndarray:
            is_plain = encoding is None and X.shape[1:] == (self.n_features_in_,)
            return X if is_plain and X.dtype == float and np.isfinite(X).all() else None
        row = plain_row(X) if encoding and self._fitted_on_table else None
        return (
            encode_row(encoding, row) if encoding and row and is_typeless(encoding, row) else None
        )

    def _matrix(self, X: Any, unknown: dict[int, Mask] | None = None) -> Any:
        """New rows, encoded as in the fit. `unknown` is that of `Encoding.apply`."""
        check_is_fitted(self)
        if (row := self._one_row(X)) is not None:
            return row
        require_in_memory(X)
        if is_temporal(X):
            # A fit on dates has an encoding, except in format 1, where they counted as ticks.
            X = np.ma.masked_invalid(in_days(X)) if self.encoding_ else X.astype(float)
        encoding, has_gaps = self.encoding_, has_masked_cells(X)
        if encoding and self._fitted_on_table:
            with FILTER_LOCK:
                if (table := as_table(X)) is not None:
                    return encoding.apply(table, unknown)
            is_numeric = all(isinstance(column, NumberColumn) for column in encoding.columns)
            if not (encoding.is_identity or (is_numeric and is_masked(X))):
                raise ValueError(
                    "The fit encoded a table with dates, categories or empty cells, so X must be a "
                    "table too, or a dict for one row."
                )
        if has_gaps and not encoding:
            raise ValueError(
                "X has masked cells, but the fit was on a plain array and kept no medians to fill "
                "them with. Fit on a masked array, even with nothing masked, or on a table."
            )
        matrix = as_matrix(X, must_be_finite=not has_gaps)
        with FILTER_LOCK:
            validate_data(
                self, X if as_table(X) is not None else matrix, reset=False, skip_check_array=True
            )
        if encoding and (has_gaps or not encoding.is_identity):
            return encode_array(encoding, as_dense(matrix))
        return matrix

    def _rows(self, X: Any, unknown: dict[int, Mask] | None = None) -> Any:
        """As `_matrix`, but lazy rows are taken too, and stay lazy."""
        check_is_fitted(self)
        fit = self.encoding_, self._fitted_on_table, self.n_features_in_
        return encode_new_rows(X, partial(self._matrix, unknown=unknown), *fit)

    def _for_scoring(self, X: Any, y: Any, weight: Any) -> tuple[Any, Any, Any]:
        """The predictions, with the targets and weights of the same rows, in memory."""
        check_rows(X=X, y=y, sample_weight=weight)
        return fetch_together(self.predict(X), y, weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class TabularRegressor(RegressorMixin, TabularEstimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure how much of the variance of y the predictions explain.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.

        Returns
        -------
        float
            The coefficient of determination.
        """
        predicted, y, weight = self._for_scoring(X, y, sample_weight)
        y, weight = check_responses(y, len(predicted)), weight_or_none(weight, len(predicted))
        with FILTER_LOCK:
            return float(r2_score(y, predicted, sample_weight=weight))


def _are_texts(names: list[Any]) -> bool:
    return all(isinstance(name, str) for name in names)
