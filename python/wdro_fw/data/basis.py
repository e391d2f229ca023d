"""Curves and products of a matrix's columns, as the columns of a wider matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.matrix import as_dense

# Rows are expanded in blocks that stay in the cache.
BLOCK_ENTRIES = 32_768


@dataclass(frozen=True)
class Curve:
    """A continuous function of one feature, straight between its knots and beyond them.

    The piece from a to b has the column clip(x, a, b) - clip(0, a, b), so its coefficient is the
    slope there. The pieces add up to x, and a zero of a sparse matrix stays zero.
    """

    feature: int
    knots: Array


@dataclass(frozen=True)
class Product:
    """The interaction of the user's two `columns`.

    Its column k is (x[left[k]] - centers[0]) * (x[right[k]] - centers[1]). Only a number, which
    has a single feature, has a centre other than 0.
    """

    columns: IndexArray
    left: IndexArray
    right: IndexArray
    centers: Array

    def expand(self, X: Any) -> Any:
        if self.left.size == 0:
            return X[:, :0]
        a, b = _factor(X, self.left, self.centers[0]), _factor(X, self.right, self.centers[1])
        return sparse.csc_array(a).multiply(b) if sparse.issparse(X) else a * b


def _factor(X: Any, features: IndexArray, center: float) -> Any:
    return as_dense(X[:, features[:1]]) - center if center else X[:, features]


@dataclass(frozen=True)
class Basis:
    """Each feature in its place, a curve as its pieces, and then the products."""

    n_features: int
    curves: list[Curve]
    products: list[Product]

    @property
    def source(self) -> IndexArray:
        """The feature behind each column that comes before the products."""
        widths = np.ones(self.n_features, np.intp)
        for curve in self.curves:
            widths[curve.feature] += curve.knots.size
        return np.repeat(np.arange(self.n_features), widths)

    @property
    def starts(self) -> IndexArray:
        """The first column of each feature, then of each product, and then the width."""
        widths = [*np.bincount(self.source), *(product.left.size for product in self.products)]
        return np.cumsum([0, *widths])

    def expand(self, X: Any) -> Any:
        """Dense or CSR, like X."""
        if not (self.curves or self.products):
            return X
        source, starts = self.source, self.starts
        low, high = np.full(source.size, -np.inf), np.full(source.size, np.inf)
        for curve in self.curves:
            start, end = starts[curve.feature : curve.feature + 2]
            low[start + 1 : end] = high[start : end - 1] = curve.knots
        low, high, at_zero = np.array([low, high, np.clip(0, low, high)], X.dtype)
        if sparse.issparse(X):
            X = sparse.csc_array(X)
            pieces = X[:, source]
            k = np.repeat(np.arange(source.size), np.diff(pieces.indptr))
            pieces.data = pieces.data.clip(low[k], high[k]) - at_zero[k]
            blocks = [pieces, *(product.expand(X) for product in self.products)]
            wide = sparse.hstack(blocks, "csr")
            wide.eliminate_zeros()
            return wide
        wide, step = np.empty((len(X), starts[-1]), X.dtype), BLOCK_ENTRIES // source.size + 1
        for first in range(0, len(X), step):
            pieces = X[first : first + step].take(source, axis=1)
            np.minimum(np.maximum(pieces, low, out=pieces), high, out=pieces)
            np.subtract(pieces, at_zero, out=wide[first : first + step, : source.size])
        for product, start in zip(self.products, starts[self.n_features :], strict=False):
            wide[:, start : start + product.left.size] = product.expand(X)
        return wide
