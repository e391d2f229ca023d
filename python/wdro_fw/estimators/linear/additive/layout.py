"""Which of the user's columns lies behind each coefficient, and what to call it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.basis import Basis, Product
from wdro_fw.data.dates import Unit, show_values
from wdro_fw.data.rows import map_rows
from wdro_fw.data.tables.columns import CategoryColumn, NumberColumn
from wdro_fw.data.tables.encoding import Encoding


@dataclass(frozen=True)
class Layout:
    """The user's columns are encoded as features, and the basis expands those.

    A term is all that one column, or one pair of `interactions`, adds to a prediction.
    """

    n_columns: int
    encoding: Encoding | None
    basis: Basis | None = None

    @cached_property
    def column_names(self) -> list[Any]:
        return self.encoding.names if self.encoding else [f"x{j}" for j in range(self.n_columns)]

    @cached_property
    def feature_names(self) -> list[str]:
        return self.encoding.encoded_names if self.encoding else self.column_names

    @cached_property
    def feature_starts(self) -> IndexArray:
        """The first feature of each column, and then their number."""
        columns = np.arange(self.n_columns + 1)
        return np.searchsorted(self.encoding.source, columns) if self.encoding else columns

    def category(self, column: int) -> CategoryColumn | None:
        found = self.encoding.columns[column] if self.encoding else None
        return found if isinstance(found, CategoryColumn) else None

    def unit(self, column: int) -> Unit:
        found = self.encoding.columns[column] if self.encoding else None
        return found.unit if isinstance(found, NumberColumn) else "number"

    def value_features(self, column: int) -> IndexArray:
        """A category's indicators, or a number without its indicator of empty cells."""
        start, end = self.feature_starts[column : column + 2]
        return np.arange(start, end if self.category(column) else start + 1)

    @property
    def products(self) -> list[Product]:
        return self.basis.products if self.basis else []

    @cached_property
    def starts(self) -> IndexArray:
        """The first coefficient of each feature, then of each product, and then their number."""
        return self.basis.starts if self.basis else np.arange(self.feature_starts[-1] + 1)

    @property
    def term_starts(self) -> IndexArray:
        """The same for each column, and then for each product."""
        return np.append(
            self.starts[self.feature_starts[:-1]], self.starts[self.feature_starts[-1] :]
        )

    @property
    def term_names(self) -> list[Any]:
        names = self.column_names
        pairs = [":".join(str(names[j]) for j in product.columns) for product in self.products]
        return [*names, *_distinct(pairs, set(names))]

    @property
    def coef_names(self) -> list[str]:
        """A straight feature keeps its name. Others get a count where theirs is taken."""
        if self.basis is None:
            return self.feature_names
        own = self.feature_names
        taken, names = set(own), [[name] for name in own]
        for curve in self.basis.curves:
            column = int(np.searchsorted(self.feature_starts, curve.feature))
            knots = show_values(curve.knots, self.unit(column))
            spans = [f"up to {knots[0]}", *map(" to ".join, pairwise(knots)), f"from {knots[-1]}"]
            pieces = [f"{own[curve.feature]} ({span})" for span in spans]
            names[curve.feature] = _distinct(pieces, taken)
        for product in self.products:
            pairs = zip(product.left, product.right, strict=True)
            names.append(_distinct([f"{own[a]}:{own[b]}" for a, b in pairs], taken))
        return [name for some in names for name in some]

    @property
    def centers(self) -> dict[Any, str]:
        """The value from which the interactions measure each number."""
        return {
            self.column_names[j]: show_values(np.array([center]), self.unit(j))[0]
            for product in self.products
            for j, center in zip(product.columns, product.centers, strict=True)
            if center
        }

    def expand(self, features: Any) -> Any:
        return map_rows(self.basis.expand, features) if self.basis else features

    def contributions(self, features: Any, coef: Array) -> Array:
        """What each term adds to each row: (rows, terms), then classes if `coef` has them."""
        wide = self.expand(features)
        terms = [wide[:, a:b] @ coef.T[a:b] for a, b in pairwise(self.term_starts)]
        return np.stack(terms, axis=1)


def _distinct(names: list[str], taken: set[Any]) -> list[str]:
    """Adds the names that it returns to `taken`."""
    result = []
    for name in names:
        if name in taken:
            name = next(new for n in count(2) if (new := f"{name} #{n}") not in taken)
        taken.add(name)
        result.append(name)
    return result
