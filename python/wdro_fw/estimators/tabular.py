"""Reads X for every estimator: an array, a sparse matrix or a raw table."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from wdro_fw._checks import Array
from wdro_fw.data import Dataset, check_sample_weight
from wdro_fw.partitioned.blocks import check_collection, is_dask
from wdro_fw.tables.columns import NumberColumn
from wdro_fw.tables.encoding import Encoding, as_table, check_columns, learn_encoding
from wdro_fw.targets import MATRIX_FORMAT, check_responses

NO_DASK = (
    "A Dask collection can be used only to fit and predict with a linear estimator, on numeric "
    'columns, and without radius="cv" or groups="cluster". For this, compute() a sample of it.'
)


@dataclass(frozen=True)
class Features:
    """X as a matrix or a Dask collection. `encoding` is None unless it came from a table."""

    matrix: Any
    encoding: Encoding | None

    @property
    def names(self) -> list[str] | None:
        return self.encoding.encoded_names if self.encoding else None


class TabularEstimator(BaseEstimator):
    categorical: Any
    _takes_dask = False
    n_threads: int | None

    def _read_features(self, X: Any, sample_weight: Any = None) -> Features:
        """For a fit. It changes nothing until `_remember`, so a failed fit leaves no trace."""
        if is_dask(X):
            if not self._takes_dask or self.categorical is not None:
                raise ValueError(NO_DASK)
            check_collection(X)
            columns = [NumberColumn(name, math.nan, 0) for name in getattr(X, "columns", [])]
            return Features(X, Encoding(list(columns)) if columns else None)
        if (table := as_table(X)) is not None:
            weight = sample_weight
            if weight is not None:
                weight = check_sample_weight(weight, len(table))
            encoding, matrix = learn_encoding(table, self.categorical, weight)
            return Features(matrix, encoding)
        if self.categorical is not None:
            raise ValueError("categorical names columns, so X must be a pandas or Polars table.")
        return Features(check_array(X, input_name="X", estimator=self, **MATRIX_FORMAT), None)

    def _read_cases(self, X: Any, y: Any) -> tuple[Features, Array]:
        """The same with responses, all checked here so that errors name the table's columns."""
        features = self._read_features(X)
        y = check_responses(y, features.matrix.shape[0])
        Dataset(features.matrix, y, n_threads=self.n_threads, feature_names=features.names)
        return features, y

    def _remember(self, features: Features) -> None:
        self.encoding_ = encoding = features.encoding
        self.n_features_in_ = len(encoding.columns) if encoding else features.matrix.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if encoding and all(isinstance(name, str) for name in encoding.names):
            self.feature_names_in_ = np.array(encoding.names, object)

    def _matrix(self, X: Any) -> Any:
        """New rows, encoded as in the fit."""
        check_is_fitted(self)
        if is_dask(X):
            raise ValueError(NO_DASK)
        if self.encoding_ and (table := as_table(X)) is not None:
            return self.encoding_.apply(table)
        if self.encoding_ and not self.encoding_.is_identity:
            raise ValueError(
                "The fit encoded a table with categories or empty cells, so X must be a table too."
            )
        return validate_data(self, X, reset=False, **MATRIX_FORMAT | {"ensure_all_finite": True})

    def _blocks(self, X: Any) -> Any:
        """New rows in a Dask collection, with the columns of the fit."""
        check_is_fitted(self)
        if self.encoding_ and not self.encoding_.is_identity:
            raise ValueError("The fit encoded a table: use X.map_partitions(model.predict).")
        if self.encoding_ and hasattr(X, "columns"):
            check_columns(X.columns, self.encoding_.names)
            X = X[self.encoding_.names]
        check_collection(X)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {X.shape[1]} columns, but the fit had {self.n_features_in_}.")
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
