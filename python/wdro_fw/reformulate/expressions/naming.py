"""Finds sums that are alike, so that a long one is stated once."""

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.data.arrays import IndexArray
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind

# Sums are alike if their coefficients agree in this many bits.
BITS = 44
LONGEST_UNNAMED = 12


def distinct(sums: Affine, labels: IndexArray) -> tuple[IndexArray, IndexArray]:
    """The first of each kind of sum, and each one's kind. A kind has one label.

    The terms must be in order.
    """
    mantissas, exponents = np.frexp(sums.values)
    rounded = np.ldexp(np.round(mantissas * 2.0**BITS), exponents)
    terms, ends = np.column_stack([sums.cols, rounded.view(np.int64)]), sums.counts().cumsum()
    kinds: dict[tuple[int, bytes], int] = {}
    kind = [
        kinds.setdefault((label, terms[start:end].tobytes()), len(kinds))
        for label, start, end in zip(labels.tolist(), ends - sums.counts(), ends, strict=True)
    ]
    return np.unique(kind, return_index=True)[1], np.array(kind, np.intp)


class NamedFormulas:
    """A matrix times a decision gives many slopes and intercepts the same long formula."""

    def __init__(self, tree: ExpressionTree) -> None:
        self.tree, self._formulas, self._entries = tree, Affine.of_numbers([]), np.zeros(0, np.intp)

    def shortened(self, rows: Affine) -> Affine:
        """These tidy rows, with a new entry for each long formula, up to a factor."""
        tree, (entries, coordinates) = self.tree, np.divmod(rows.cols, self.tree.width)
        is_plain = (
            (entries > 0) & (tree.kinds[entries] == Kind.AFFINE) & ~np.isin(entries, self._entries)
        )
        keys = np.where(is_plain, rows.rows * tree.width + coordinates, -1)
        _, cell, counts = np.unique(keys, return_inverse=True, return_counts=True)
        if not (is_long := is_plain & (counts[cell] > LONGEST_UNNAMED)).any():
            return rows
        cells, cell = np.unique(keys[is_long], return_inverse=True)
        formulas = Affine(
            cell, entries[is_long], rows.values[is_long], np.zeros(cells.size)
        ).tidied()
        signs = np.sign(formulas.values[formulas.counts().cumsum() - 1])
        factors = signs * np.sqrt(np.bincount(formulas.rows, formulas.values**2))
        first, kind = distinct(formulas := formulas * (1 / factors), 0 * cells)
        named = tree.entries_of(tree.new(first.size, Kind.AFFINE))
        self._formulas, self._entries = (
            Affine.stacked([self._formulas, formulas[first]]),
            np.r_[self._entries, named],
        )
        row, coordinate = np.divmod(cells, tree.width)
        return rows.where(~is_long) + Affine(
            row, named[kind] * tree.width + coordinate, factors, np.zeros(len(rows))
        )

    def by_entry(self) -> Affine | None:
        return (
            self._formulas.summed(self._entries, self.tree.kinds.size)
            if self._entries.size
            else None
        )
