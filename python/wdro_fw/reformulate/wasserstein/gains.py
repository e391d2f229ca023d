"""What the adversary gains on the rows of a diagram, at a price for each loss.

The slopes of the rows are cut into vectors that are priced apart: whole slopes, or single entries
where the transport cost separates. Only then may there be a support, which must be a box. Lengths
are in the units of the cost.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.cones.factoring import substituted
from wdro_fw.cones.program import Builder
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.norms.lp import Lp
from wdro_fw.reformulate.expressions.diagram import MOST_ROWS, Diagram, diagram_of
from wdro_fw.reformulate.expressions.naming import distinct
from wdro_fw.reformulate.expressions.pieces import table
from wdro_fw.reformulate.expressions.tree import ExpressionTree
from wdro_fw.reformulate.wasserstein.pricing import (
    axis_prices,
    gains_at,
    lp_prices,
    new_prices,
    priced,
)

MOST_DENSE_SUMS = 10_000_000


@dataclass(frozen=True)
class Gains:
    """`slopes` maps the entries to the vectors, and `rows` are the rows that those belong to.

    If they are single entries, `columns` are their coordinates, and `prices` each coordinate's.
    """

    form: DecisionRisk
    diagram: Diagram
    norm: Norm
    slopes: Affine
    rows: IndexArray
    columns: IndexArray | None = None
    prices: Array | None = None

    @classmethod
    def of(
        cls, form: DecisionRisk, tree: ExpressionTree, roots: Affine, most_rows: int = MOST_ROWS
    ) -> "Gains | None":
        """None if the losses have no diagram, or if the support ties the coordinates together."""
        assert form.norm is not None
        size, support = tree.width - 1, form.support
        prices = lp_prices(form.norm, form.order, size)
        along_axes = axis_prices(form.norm, size) if prices is None else prices
        if support is not None and not (isinstance(support, Box) and along_axes is not None):
            return None
        blocks = np.arange(size) * (prices is not None)
        if (diagram := diagram_of(tree, roots, blocks, most_rows)) is None:
            return None
        known = diagram.known
        entries, coordinates = np.divmod(known.cols, tree.width)
        is_slope = coordinates < size
        if prices is None and support is None:
            rows = np.unique(known.rows[is_slope])
            places = np.arange(rows.size * tree.width).reshape(-1, tree.width)[:, :-1]
            return cls(form, diagram, form.norm, table(tree, known[rows])[places], rows)
        assert along_axes is not None
        is_slope &= np.append(np.isfinite(along_axes), False)[coordinates]
        cells, which = np.unique((known.rows * size + coordinates)[is_slope], return_inverse=True)
        rows, columns = np.divmod(cells, size)
        # A piece that lies along one axis is moved along it, whatever the norm.
        if prices is None and np.unique(rows).size < rows.size:
            return None
        values = known.values[is_slope] / along_axes[coordinates[is_slope]]
        slopes = Affine(which, entries[is_slope], values, np.zeros(cells.size))
        return cls(form, diagram, Lp(1), slopes, rows, columns, along_axes)

    @property
    def size(self) -> int:
        """Of a vector."""
        return self.diagram.width - 1 if self.columns is None else 1

    @cached_property
    def roots(self) -> IndexArray:
        return self.diagram.roots[self.rows]

    @cached_property
    def by_row(self) -> sparse.csr_array:
        places = self.rows, np.arange(count := self.rows.size)
        return sparse.csr_array((np.ones(count), places), (len(self.diagram.known), count))

    @cached_property
    def rooms(self) -> Array | None:
        """In a box: how far each sample can go, by side, coordinate and sample."""
        if not isinstance(support := self.form.support, Box):
            return None
        assert self.prices is not None
        return rooms_in(support, self.form.task.samples, self.prices, self.form)

    def steepness(self, entries: Array) -> tuple[Array, Mask]:
        """Of each vector, and whether that points to where the support has no end."""
        slopes = self.slopes(entries).reshape(-1, self.size)
        if self.rooms is None:
            return row_duals(self.norm, slopes), np.ones(len(slopes), bool)
        return np.abs(slopes[:, 0]), np.isinf(self.rooms[_sides(slopes[:, 0]), self.columns, 0])

    def largest(self, values: Array) -> Array:
        """For each loss, the largest of its vectors' values, or 0."""
        largest = np.zeros(self.diagram.n_roots)
        np.maximum.at(largest, self.roots, values)
        return largest

    def at(self, entries: Array, prices: Array, samples: slice) -> Array:
        """By row and sample. At order 1 a price must be at least the steepness of an open way."""
        form, price = self.form, prices[self.roots, None]
        if self.rooms is None:
            gains = gains_at(price, form.order, form.radius, self.steepness(entries)[0][:, None])
            return np.asarray(self.by_row @ gains)
        slopes = self.slopes(entries)
        rooms, steepness = self.rooms[_sides(slopes), self.columns, samples], abs(slopes)[:, None]
        moves = best_lengths(form, steepness, price, rooms)
        fees = price * moves / form.radius if form.order == 2 else price
        return np.asarray(self.by_row @ (moves * (steepness - fees)))

    def _slopes_of(self, builder: Builder, vectors: IndexArray, outputs: Affine) -> Affine:
        places = vectors[:, None] * self.size + np.arange(self.size)
        return substituted(builder, self.slopes[places], outputs)

    def stated_steepness(self, builder: Builder, outputs: Affine, vectors: IndexArray) -> Affine:
        """The prices at order 1 with no support, which these vectors bound from below."""
        builder.require(prices := builder.variables(self.diagram.n_roots))
        self._priced(builder, self._slopes_of(builder, vectors, outputs), prices, vectors)
        return prices

    def _priced(
        self, builder: Builder, slopes: Affine, prices: Affine, vectors: IndexArray
    ) -> Affine:
        """The vectors' gains."""
        form, roots, count = self.form, self.roots[vectors], vectors.size
        if not count:
            return slopes
        if (
            form.order == 2 and not slopes.values.size
        ):  # the gains are multiples of one for each loss
            count = self.diagram.n_roots
            steepness = row_duals(self.norm, slopes.constant.reshape(-1, self.size))
            units = np.zeros(count)
            np.maximum.at(units, roots, steepness)
            faced = prices, np.arange(count)
            gains = priced(
                builder,
                Lp(1),
                2,
                form.radius,
                Affine.of_numbers(units),
                np.ones(count, bool),
                None,
                faced,
            ).gains
            return gains[roots] * np.square(steepness / units[roots].clip(1e-300))
        every = np.ones(count, bool)
        return priced(
            builder, self.norm, form.order, form.radius, slopes, every, None, (prices, roots)
        ).gains

    @cached_property
    def _alike(self) -> IndexArray:
        """For each vector, the first with the same loss, formula and open ways."""
        slopes, labels = self.slopes, 4 * self.roots
        if self.rooms is not None:
            labels += np.array([1, 2]) @ np.isinf(self.rooms[:, self.columns, 0])
        (vectors, places), size = np.divmod(np.r_[slopes.rows, : len(slopes)], self.size), self.size
        columns, values = (
            np.r_[slopes.cols, np.zeros(len(slopes), np.intp)],
            np.r_[slopes.values, slopes.constant],
        )
        first, kind = distinct(
            Affine(vectors, columns * size + places, values, np.zeros(labels.size)).tidied(), labels
        )
        return first[kind]

    def stated(
        self, builder: Builder, outputs: Affine, mix: sparse.csr_array, rows: IndexArray
    ) -> tuple[Affine, Affine]:
        """The prices, and the gain of each mixture of samples on its one of `rows`."""
        form, prices = self.form, new_prices(builder, self.form.order, self.diagram.n_roots)
        if form.order < math.inf:
            builder.require(prices)
        uses = self.by_row[rows].tocoo()
        group, vector, mass = uses.row, uses.col, mix.sum(axis=1)[uses.row]
        # At order 2 the pushes on the faces differ from sample to sample.
        if is_apart := self.rooms is not None and form.order == 2:
            each = mix[group].tocoo()
            group, vector, mass = group[each.row], vector[each.row], each.data
            chosen, place = vector, np.arange(vector.size)
        else:
            # At order 1 an open way bounds the price, even if no sample takes it.
            is_open = np.full(self.rows.size, form.order == 1)
            if self.rooms is not None:
                is_open &= np.isinf(self.rooms[:, self.columns, 0]).any(axis=0)
            chosen = np.union1d(self._alike[vector], self._alike[is_open])
            place = np.searchsorted(chosen, self._alike[vector])
        slopes, total = (
            self._slopes_of(builder, chosen, outputs),
            Affine.of_numbers(np.zeros(group.size)),
        )
        varies, fixed = slopes.counts() > 0, slopes.constant
        for sign, rooms in zip((-1, 1), () if self.rooms is None else self.rooms, strict=False):
            assert self.columns is not None
            has_face = np.isfinite(rooms[self.columns[chosen], 0])
            pushed = np.flatnonzero(has_face & (varies | (sign * fixed > 0)))
            builder.require(pushes := builder.variables(pushed.size))
            pushes, columns = pushes.summed(pushed, chosen.size), self.columns[vector]
            rooms = np.nan_to_num(rooms, posinf=0)
            slack = (
                mass * rooms[columns, each.col] if is_apart else mixed(mix, rooms.T, group, columns)
            )
            slopes, total = slopes - pushes * sign, total + pushes[place] * slack
        gains = self._priced(builder, slopes, prices, chosen)
        return prices, (total + gains[place] * mass).summed(group, rows.size)


def _sides(slopes: Array) -> IndexArray:
    return (slopes > 0).astype(np.intp)


def rooms_in(box: Box, samples: Array, prices: Array, form: DecisionRisk) -> Array:
    """By side, coordinate and sample, in the units of the cost. Order inf has a limit too."""
    lower, upper = box.bounds(prices.size)
    rooms = np.array([(samples - lower).T, (upper - samples).T]).clip(0)
    rooms *= np.where(np.isfinite(prices), prices, 1)[:, None]
    rooms[:, np.isinf(prices)] = 0
    return rooms.clip(max=form.radius) if form.order == math.inf else rooms


def best_lengths(form: DecisionRisk, steepness: Array, price: Array | float, rooms: Array) -> Array:
    """Of the moves along slopes of this steepness. At order 1, an open way gains nothing."""
    if form.order == 1:
        return np.where((steepness > price) & np.isfinite(rooms), rooms, 0)
    if form.order == 2:
        return np.minimum(form.radius * steepness / (2 * price + 1e-100), rooms)
    return np.minimum(form.radius * (steepness > 0), rooms)


def mixed(mix: sparse.csr_array, data: Array, rows: IndexArray, columns: IndexArray) -> Array:
    """These entries of mix @ data."""
    if mix.shape[0] * data.shape[1] <= max(MOST_DENSE_SUMS, 2 * rows.size):
        return np.asarray((mix @ data)[rows, columns])
    terms = mix[rows].tocoo()
    products = terms.data * data[terms.col, columns[terms.row]]
    return np.bincount(terms.row, products, rows.size).astype(float)
