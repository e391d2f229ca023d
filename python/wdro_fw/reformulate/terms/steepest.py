"""At order 1 with no support, the adversary adds the radius times the loss's steepest slope."""

import math

import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import require_dual_norms, require_semidefinite
from wdro_fw.cones.program import Builder
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.norms.lp import Lp
from wdro_fw.reformulate.expressions.pieces import flattened, table
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind, at_entries
from wdro_fw.reformulate.terms.base import Setting, Term, Values
from wdro_fw.reformulate.terms.listed import MOST_PIECES
from wdro_fw.reformulate.wasserstein.gains import Gains
from wdro_fw.reformulate.wasserstein.pricing import lp_prices

SLOPES_AT_ONCE = 20
# The rows and columns of a matrix that holds variables.
LARGEST_SIDE = 80


class SteepestTerm(Term):
    """For losses with a diagram. Only slopes that prove steep are stated."""

    def __init__(self, setting: Setting, gains: Gains) -> None:
        self.setting, self.gains = setting, gains
        self.is_stated = np.bincount(gains.roots)[gains.roots] <= SLOPES_AT_ONCE

    @property
    def is_partial(self) -> bool:
        return not self.is_stated.all()

    def _state_above(self, entries: Array, prices: Array) -> bool:
        roots, steepness = self.gains.roots, self.gains.steepness(entries)[0]
        new = np.flatnonzero((steepness > prices[roots]) & ~self.is_stated)
        new = new[np.lexsort([-steepness[new], roots[new]])]
        rank = np.arange(new.size) - np.searchsorted(roots[new], roots[new])
        self.is_stated[
            new[rank < SLOPES_AT_ONCE + np.bincount(roots, self.is_stated)[roots[new]]]
        ] = True
        return bool(new.size)

    def start(self, entries: Array) -> None:
        self._state_above(entries, np.full(self.gains.diagram.n_roots, -1.0))

    def widen(self) -> bool:
        was_partial, self.is_stated[:] = self.is_partial, True
        return was_partial

    def add(self, builder: Builder) -> Affine:
        stated = np.flatnonzero(self.is_stated)
        self._prices = self.gains.stated_steepness(builder, self.setting.outputs, stated)
        return self._prices * self.setting.form.radius

    def settled(self, x: Array, entries: Array) -> Array:
        return self.gains.largest(self.gains.steepness(entries)[0]) * self.setting.form.radius

    def relaxed(self, x: Array, entries: Array) -> tuple[Array, Array]:
        return (values := self.settled(x, entries)), values

    def tighten(self, x: Array, entries: Array, slack: Values) -> tuple[Array, bool]:
        allowed = self._prices(x) + slack / self.setting.form.radius
        return self.settled(x, entries), self._state_above(entries, allowed)


class SpectralTerm(Term):
    """With the l2 norm, for pieces that add Euclidean lengths of affine parts.

    The steepest slope of a length is its matrix's largest singular value. The terms of a piece must
    have no coordinate in common, and their slopes then add as the entries of a vector do.
    """

    def __init__(
        self, setting: Setting, slopes: Affine, weights: Array, matrices: list[Affine]
    ) -> None:
        self.setting, self.slopes, self.weights, self.matrices = setting, slopes, weights, matrices

    @classmethod
    def of(cls, setting: Setting, tree: ExpressionTree, root: Affine) -> "SpectralTerm | None":
        assert setting.norm is not None
        size, prices = tree.width - 1, lp_prices(setting.norm, 2, tree.width - 1)
        found = flattened(tree, root, MOST_PIECES, stops_at=Kind.CURVE)
        if prices is None or found is None:
            return None
        pieces, entries = found[0], tree.entries_of(found[0])
        is_length = tree.kinds[entries] == Kind.CURVE
        lengths, which = np.unique(entries[is_length], return_inverse=True)
        places = pieces.rows[is_length], which
        weights = sparse.coo_array(
            (pieces.values[is_length], places), (len(pieces), lengths.size)
        ).toarray()
        parts = [tree.rows_of(entry) for entry in lengths]
        is_plain = all((tree.kinds[tree.entries_of(part)] == Kind.AFFINE).all() for part in parts)
        if not (is_plain and all(tree.curve_of(entry).p == 2 for entry in lengths)):
            return None
        pieces = pieces.where(~is_length)

        def touched(part: Affine) -> Array:
            return at_entries(part, tree.width, np.ones(tree.kinds.size), sizes=True).toarray()[
                :, :-1
            ]

        def slopes(part: Affine, columns: IndexArray) -> Affine:
            chosen = np.arange(len(part))[:, None] * tree.width + columns
            return table(tree, part)[chosen] * np.tile(1 / prices[columns], len(part))

        uses = np.array([touched(part).any(axis=0) for part in parts]).reshape(-1, size)
        if ((weights > 0) @ (1 * uses) + (touched(pieces) > 0) > 1).any():
            return None
        term = cls(setting, slopes(pieces, np.arange(size)), weights, [])
        term.matrices = [
            slopes(part, np.flatnonzero(own)) for part, own in zip(parts, uses, strict=True)
        ]
        term.shapes = [(len(part), int(own.sum())) for part, own in zip(parts, uses, strict=True)]
        is_small = (
            sum(shape) <= LARGEST_SIDE or not matrix.values.size
            for matrix, shape in zip(term.matrices, term.shapes, strict=True)
        )
        return term if all(is_small) else None

    shapes: list[tuple[int, int]]

    def _singular_value(self, builder: Builder, matrix: Affine, shape: tuple[int, int]) -> Affine:
        if not matrix.values.size:
            return Affine.of_numbers(_largest_singular_value(matrix.constant.reshape(shape)))
        value, places = builder.variables(1), np.eye(sum(shape), dtype=np.intp) - 1
        places[: shape[0], shape[0] :] = 1 + np.arange(math.prod(shape)).reshape(shape)
        require_semidefinite(
            builder, Affine.stacked([value, matrix.after(self.setting.outputs)]), places
        )
        return value

    def add(self, builder: Builder) -> Affine:
        pairs, (count, n_lengths) = zip(self.matrices, self.shapes, strict=True), self.weights.shape
        values = Affine.stacked(
            [Affine.of_numbers([]), *(self._singular_value(builder, *pair) for pair in pairs)]
        )
        weighted = values[np.tile(np.arange(n_lengths), count)] * self.weights.ravel()
        both = Affine.stacked([self.slopes.after(self.setting.outputs), weighted])
        places = np.hstack(
            [part.reshape(count, -1) for part in np.split(np.arange(len(both)), [len(self.slopes)])]
        )
        price = builder.variables(1)
        require_dual_norms(builder, Lp(2), both[places].tidied(), price[np.zeros(count, np.intp)])
        return price * self.setting.form.radius

    def settled(self, x: Array, entries: Array) -> float:
        pairs = zip(self.matrices, self.shapes, strict=True)
        values = np.array(
            [_largest_singular_value(matrix(entries).reshape(shape)) for matrix, shape in pairs]
        )
        vectors = np.hstack(
            [self.slopes(entries).reshape(len(self.weights), -1), self.weights * values]
        )
        return float(np.linalg.norm(vectors, axis=1).max()) * self.setting.form.radius

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        return (value := self.settled(x, entries)), value


def _largest_singular_value(matrix: Array) -> float:
    return float(np.linalg.svd(matrix, compute_uv=False).max(initial=0))
