"""Losses as diagrams of sums and maxima, through which the adversary's move can be passed.

A node is the largest of its rows, and a row is an affine part plus some later nodes. One row for
each node that is reached makes a piece of the loss. The best move passes through any maximum, and
through a sum whose terms have no block of coordinates in common. So terms that share a block are
kept together, and one of their maxima is opened. Equal sums become one node: a chain such as
Lindley's recursion then has a square number of rows, though its pieces are exponentially many.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from wdro_fw.cones.affine import Affine
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.reformulate.expressions.naming import distinct
from wdro_fw.reformulate.expressions.pieces import opened
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind, at_entries

# Beyond the size of the tree itself: the rows of a diagram, and the terms that its making may read.
MOST_ROWS, MOST_TERMS = 40_000, 20_000_000
PAIRS_AT_ONCE = 2_000_000


class Layer(NamedTuple):
    """Nodes that depend only on those of later layers. `starts` are their first rows within it."""

    nodes: slice
    rows: slice
    starts: IndexArray
    children: sparse.csr_array
    parents: sparse.csr_array


class Walk(NamedTuple):
    """For some samples, the values of the rows and of the nodes."""

    samples: slice
    values: Array
    tops: Array


@dataclass(frozen=True)
class Diagram:
    """`known` are the rows' affine parts in symbols, and `children` their weights on the nodes.

    `owners` are the rows' nodes, in rising order, and `cuts` the first node of each layer. The
    first layer has a node and a row for each loss. With moves, a row serves only the loss `roots`.
    """

    known: Affine
    width: int
    children: sparse.csr_array
    owners: IndexArray
    cuts: IndexArray
    roots: IndexArray

    @property
    def n_roots(self) -> int:
        return int(self.cuts[1])

    @cached_property
    def n_slopes(self) -> int:
        return np.unique(self.known.rows * self.width + self.known.cols % self.width).size

    @cached_property
    def layers(self) -> list[Layer]:
        starts = np.searchsorted(self.owners, np.arange(self.cuts[-1] + 1))
        parents, layers = sparse.csr_array(self.children.T), []
        for first, last in zip(self.cuts[:-1], self.cuts[1:], strict=True):
            nodes, rows = slice(first, last), slice(starts[first], starts[last])
            own = starts[nodes] - rows.start
            layers.append(Layer(nodes, rows, own, self.children[rows], parents[nodes]))
        return layers

    def walks(
        self, entries: Array, samples: Array, gains: Callable[[slice], Array] | None = None
    ) -> Iterator[Walk]:
        """`gains` gives what the adversary adds to each row, for some of the samples."""
        matrix = at_entries(self.known, self.width, entries)
        step = PAIRS_AT_ONCE // max(matrix.shape[0], self.n_slopes) + 1
        matrix = matrix.toarray() if math.prod(matrix.shape) < 30 * matrix.nnz else matrix
        slopes, levels = matrix[:, :-1], matrix @ np.eye(self.width, 1, 1 - self.width)
        for some in (slice(start, start + step) for start in range(0, len(samples), step)):
            values = slopes @ samples[some].T + (levels + gains(some) if gains else levels)
            tops = np.empty((self.cuts[-1], values.shape[1]))
            for layer in reversed(self.layers):
                if layer.children.nnz:
                    values[layer.rows] += layer.children @ tops
                tops[layer.nodes] = np.maximum.reduceat(values[layer.rows], layer.starts)
            yield Walk(some, values, tops)

    def best_rows(self, values: Array, tops: Array) -> Mask:
        """Whether a row is the first of its node's largest."""
        starts, rows = np.searchsorted(self.owners, np.arange(len(tops))), np.arange(len(values))
        places = np.where(values < tops[self.owners], rows.size, rows[:, None])
        return np.asarray(np.minimum.reduceat(places, starts)[self.owners] == rows[:, None])

    def flows(self, is_best: Mask) -> Array:
        """Each row's weight in the largest piece."""
        flows = is_best.astype(float)
        for layer in self.layers[1:]:
            flows[layer.rows] *= (layer.parents @ flows)[
                self.owners[layer.rows] - layer.nodes.start
            ]
        return flows

    def totals(self, parts: Array, mass: Array) -> Array:
        """For each loss, the mean sum of `parts` over its pieces, given the rows' mean flows."""
        totals = np.empty(self.cuts[-1])
        for nodes, rows, starts, children, _ in reversed(self.layers):
            sums = np.add.reduceat(mass[rows] * (parts[rows] + children @ totals), starts)
            totals[nodes] = sums / np.add.reduceat(mass[rows], starts).clip(1e-300)
        return totals[: self.n_roots]

    def regrets(self, leads: Array) -> Array:
        """How far the best piece with each row trails, given how far that row does in its node."""
        for layer in self.layers[1:]:
            above = np.minimum.reduceat(leads[layer.parents.indices], layer.parents.indptr[:-1])
            leads[layer.rows] += above[self.owners[layer.rows] - layer.nodes.start]
        return leads

    def completed(self, is_wanted: Mask, regrets: Array, is_best: Mask) -> Mask:
        """These rows, with the others of the best piece that has each."""
        for _, rows, starts, _, parents in reversed(self.layers[1:]):
            links, counts = regrets[parents.indices], np.diff(parents.indptr)
            least = np.minimum.reduceat(links, parents.indptr[:-1])
            least[~np.logical_or.reduceat(is_wanted[rows], starts)] = np.nan
            link, sample = np.nonzero(links == least.repeat(counts, axis=0))
            is_wanted[parents.indices[link], sample] = True
        for nodes, rows, _, _, parents in self.layers[1:]:
            is_reached = np.logical_or.reduceat(is_wanted[parents.indices], parents.indptr[:-1])
            is_wanted[rows] |= is_best[rows] & is_reached[self.owners[rows] - nodes.start]
        return is_wanted


def diagram_of(
    tree: ExpressionTree, roots: Affine, blocks: IndexArray | None, most_rows: int = MOST_ROWS
) -> Diagram | None:
    """`blocks` has each coordinate's block, or is None if no sample moves.

    The result is None if the losses hold more than maxima, or if the diagram is too large.
    """
    parts = roots.rows, roots.cols, roots.values, roots.constant, blocks
    key = most_rows, *(part if part is None else part.tobytes() for part in parts)
    if key not in tree.derived:
        is_needed = tree.needed_by(roots)
        if (tree.kinds[is_needed] > Kind.MAXIMUM).any():
            return None
        maxima = np.flatnonzero(is_needed & (tree.kinds == Kind.MAXIMUM))
        tree.derived[key] = (
            _as_it_is(tree, roots, maxima)
            if blocks is None
            else _split(tree, roots, blocks, most_rows)
        )
    diagram: Diagram | None = tree.derived[key]
    return diagram


def _as_it_is(tree: ExpressionTree, roots: Affine, maxima: IndexArray) -> Diagram:
    maxima, count = maxima[np.argsort(-tree.depths[maxima], kind="stable")], len(roots)
    node = np.full(tree.kinds.size, -1)
    node[maxima] = count + np.arange(maxima.size)
    rows = np.flatnonzero(node[tree.owners] >= 0)
    rows = rows[np.argsort(node[tree.owners[rows]], kind="stable")]
    whole = Affine.stacked([roots, tree.rows[rows]]).tidied()
    child = node[tree.entries_of(whole)]
    links = whole.values[child >= 0], (whole.rows[child >= 0], child[child >= 0])
    children = sparse.csr_array(links, (len(whole), count + maxima.size))
    cuts = np.r_[0, count + np.flatnonzero(np.diff(tree.depths[maxima], prepend=0, append=0))]
    owners = np.r_[np.arange(count), node[tree.owners[rows]]]
    cuts = np.unique(np.r_[cuts, count])
    return Diagram(whole.where(child < 0), tree.width, children, owners, cuts, 0 * owners)


def _split(
    tree: ExpressionTree, sums: Affine, blocks: IndexArray, most_rows: int
) -> Diagram | None:
    reach, roots = _reach(tree, blocks), [np.arange(len(sums))]
    # The widest maximum is opened first, and an outer one before any within it.
    by_rank = np.lexsort([tree.depths, np.diff(reach.indptr)[: tree.kinds.size]])
    rank, known, links = np.argsort(by_rank), [], []
    owners, cuts, n_rows, work = [roots[0]], [0, len(sums)], 0, 0
    spare_rows, spare_work = (
        2 * len(tree.rows) + len(sums) + most_rows,
        4 * tree.rows.cols.size + MOST_TERMS,
    )
    while True:
        entries, coordinates = np.divmod(sums.cols, tree.width)
        is_maximum = tree.kinds[entries] == Kind.MAXIMUM
        touched = reach[np.where(is_maximum, entries, tree.kinds.size + coordinates)]
        work += touched.nnz
        if not is_maximum.any():
            known.append(sums)
            break
        group = _groups(sums.rows, touched, is_maximum)
        known.append(sums.where(group < 0))
        row = np.zeros(group.max() + 1, np.intp)
        row[group[group >= 0]] = sums.rows[group >= 0]
        groups = (
            Affine(group, sums.cols, sums.values, np.zeros(row.size)).where(group >= 0).tidied()
        )
        first, node = distinct(groups, roots[-1][row])
        links.append((n_rows + row, cuts[-1] + node))
        n_rows, groups = n_rows + len(sums), groups[first]

        entries, best = tree.entries_of(groups), np.zeros(first.size, np.intp)
        np.maximum.at(best, groups.rows, rank[entries] * (tree.kinds[entries] == Kind.MAXIMUM))
        counts = np.bincount(tree.owners)[by_rank[best]]
        if n_rows + counts.sum() > spare_rows or work + counts @ groups.counts() > spare_work:
            return None
        sums, source = opened(tree, groups, by_rank[best])
        roots.append(roots[-1][row[first]][source])
        owners.append(cuts[-1] + source)
        cuts.append(cuts[-1] + first.size)
    whole = Affine.stacked(known)
    rows, nodes = np.hstack([np.zeros((2, 0), np.intp), *links])
    children = sparse.csr_array((np.ones(rows.size), (rows, nodes)), (len(whole), cuts[-1]))
    return Diagram(whole, tree.width, children, np.hstack(owners), np.array(cuts), np.hstack(roots))


def _reach(tree: ExpressionTree, blocks: IndexArray) -> sparse.csr_array:
    """The blocks that each maximum depends on; and after all entries, those of each coordinate."""
    count, (entries, coordinates) = tree.kinds.size, np.divmod(tree.rows.cols, tree.width)
    size, owners = count + tree.width, tree.owners[tree.rows.rows]
    parts = np.where(tree.kinds[entries] == Kind.MAXIMUM, entries, count + coordinates)
    within = sparse.csr_array((np.ones(parts.size, bool), (owners, parts)), (size, size))
    places = count + np.arange(blocks.size), blocks
    found = step = sparse.csr_array((np.ones(blocks.size, bool), places), (size, blocks.max() + 1))
    while (step := within @ step).nnz:
        found = found + step
    return found


def _groups(rows: IndexArray, touched: sparse.csr_array, is_maximum: Mask) -> IndexArray:
    """A row's terms that shared blocks tie to a maximum form a group. Others get -1."""
    term = np.repeat(np.arange(rows.size), np.diff(touched.indptr))
    shared, which = np.unique(rows[term] * touched.shape[1] + touched.indices, return_inverse=True)
    size = rows.size + shared.size
    ties = sparse.csr_array((np.ones(term.size, bool), (term, rows.size + which)), (size, size))
    label = connected_components(ties, directed=False)[1][: rows.size]
    group, used = np.full(size, -1), np.unique(label[is_maximum])
    group[used] = np.arange(used.size)
    return np.asarray(group[label])
