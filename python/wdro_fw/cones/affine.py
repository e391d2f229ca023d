"""Sparse affine maps. SciPy's matrices would cost a small program more time than its solution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray, Mask


@dataclass(frozen=True)
class Affine:
    """Output `rows[k]` gains `values[k] * x[cols[k]]`, on top of `constant`."""

    rows: IndexArray
    cols: IndexArray
    values: Array
    constant: Array

    @classmethod
    def of_variables(cls, positions: ArrayLike, factor: Array | float = 1.0) -> "Affine":
        cols = np.ravel(np.asarray(positions, np.intp))
        return cls(np.arange(cols.size), cols, np.ones(cols.size) * factor, np.zeros(cols.size))

    @classmethod
    def of_numbers(cls, values: ArrayLike) -> "Affine":
        none = np.zeros(0, np.intp)
        return cls(none, none, np.zeros(0), np.ravel(np.asarray(values, float)))

    @classmethod
    def of_matrix(cls, matrix: sparse.sparray, constant: Array) -> "Affine":
        entries = sparse.coo_array(matrix)
        rows, cols = entries.row.astype(np.intp), entries.col.astype(np.intp)
        return cls(rows, cols, entries.data.astype(float), constant).tidied()

    @classmethod
    def stacked(cls, parts: Sequence["Affine"]) -> "Affine":
        starts = np.cumsum([0, *map(len, parts)])
        return cls(
            np.concatenate([part.rows + at for part, at in zip(parts, starts, strict=False)]),
            np.concatenate([part.cols for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.constant for part in parts]),
        )

    def __len__(self) -> int:
        return self.constant.size

    def __call__(self, x: Array) -> Array:
        return self.constant + np.bincount(self.rows, self.values * x[self.cols], len(self))

    def terms(self, x: Array) -> Array:
        """The sum of the sizes of each output's terms."""
        sizes = np.abs(self.values * x[self.cols])
        return np.abs(self.constant) + np.bincount(self.rows, sizes, len(self))

    def transposed(self, y: Array, size: int) -> Array:
        """The gradient of y @ self(x), for `size` variables."""
        return np.zeros(size) + np.bincount(self.cols, self.values * y[self.rows], size)

    def transposed_terms(self, y: Array, size: int) -> Array:
        return np.zeros(size) + np.bincount(self.cols, np.abs(self.values * y[self.rows]), size)

    def counts(self) -> IndexArray:
        """The number of entries in each output."""
        return np.bincount(self.rows, minlength=len(self))

    def __add__(self, other: "Affine | Array | list[float] | float") -> "Affine":
        if not isinstance(other, Affine):
            return replace(self, constant=self.constant + other)
        return Affine(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.cols, other.cols]),
            np.concatenate([self.values, other.values]),
            self.constant + other.constant,
        )

    def __mul__(self, factor: Array | float) -> "Affine":
        """By a number, or by one for each output."""
        each = factor[self.rows] if isinstance(factor, np.ndarray) else factor
        return Affine(self.rows, self.cols, self.values * each, self.constant * factor)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1.0

    def __getitem__(self, outputs: ArrayLike) -> "Affine":
        return Affine.of_variables(outputs).after(self)

    def summed(self, into: IndexArray, size: int) -> "Affine":
        """Output k is added to the new output `into[k]`."""
        constant = np.zeros(size) + np.bincount(into, self.constant, size)
        return Affine(into[self.rows], self.cols, self.values, constant)

    def where(self, is_kept: Mask) -> "Affine":
        """With only these of its entries, and all of its constant."""
        return Affine(self.rows[is_kept], self.cols[is_kept], self.values[is_kept], self.constant)

    def total(self) -> "Affine":
        return self.summed(np.zeros(len(self), np.intp), 1)

    def after(self, inner: "Affine") -> "Affine":
        """x -> self(inner(x))"""
        order, counts = np.argsort(inner.rows, kind="stable"), inner.counts()
        each = counts[self.cols]
        first = (counts.cumsum() - counts)[self.cols] - (each.cumsum() - each)
        taken = order[np.repeat(first, each) + np.arange(each.sum())]
        values = np.repeat(self.values, each) * inner.values[taken]
        return Affine(np.repeat(self.rows, each), inner.cols[taken], values, self(inner.constant))

    def tidied(self) -> "Affine":
        """The same map with one entry per position, and none that is zero."""
        width = self.cols.max(initial=0) + 1
        places, which = np.unique(self.rows * width + self.cols, return_inverse=True)
        values = np.zeros(places.size) + np.bincount(which, self.values, places.size)
        rows, cols = np.divmod(places[values != 0], width)
        return Affine(rows, cols, values[values != 0], self.constant)

    def matrix(self, size: int) -> sparse.csc_array:
        return sparse.csc_array((self.values, (self.rows, self.cols)), (len(self), size))

    def dense(self, size: int) -> Array:
        """The matrix, with the constant as a last column."""
        matrix = np.column_stack([np.zeros((len(self), size)), self.constant])
        np.add.at(matrix, (self.rows, self.cols), self.values)
        return matrix
