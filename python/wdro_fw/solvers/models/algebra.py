"""Reads cvxpy expressions of xi as sparse linear combinations of symbols.

A symbol is an entry times a coordinate, and has the number entry * width + coordinate. The last
coordinate is the number 1 and the others are those of xi. Entry 0 is the number 1 too. Any other
entry is a function of the decision alone, or something that is settled once xi is known.
"""

from enum import IntEnum
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from scipy import sparse

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.losses.expressions import MaxAffine, Mean, Node, Recourse, Uncertain, nodes_in, quoted
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.violation import dense

# Atoms whose every entry is one entry of an argument.
SELECTIONS = {
    *("index", "special_index", "reshape", "transpose", "Promote", "broadcast_to"),
    *("Hstack", "Vstack", "Concatenate"),
}


class Entry(IntEnum):
    AFFINE = 0
    CONVEX = 1
    MAXIMUM = 2
    CHOSEN = 3  # a variable of a second stage
    STAGE = 4  # a second stage's cost, which is its one piece; it owns that stage's constraints


class Row(IntEnum):
    PIECE = 0  # its owner is the largest of these
    LIMIT = 1  # at least 0
    EQUATION = 2


class Algebra:
    """`parts` are the cvxpy vectors behind the entries at `places`. Matrices go row by row."""

    def __init__(self, n_coordinates: int, columns: list[Any] | None) -> None:
        self.width, self.columns = n_coordinates + 1, columns
        #: By the ids of a second stage and of its variable.
        self.chosen_entries: dict[tuple[int, int], IndexArray] = {}
        self.kinds, self.depths = np.array([Entry.AFFINE]), np.zeros(1, np.intp)
        self.parts: list[cp.Expression] = []
        self.places = np.zeros(0, np.intp)
        self.rows = Affine.of_numbers([])
        # A row's stage is the entry of the outermost second stage that it is inside, or 0.
        self.owners, self.row_kinds, self.stages = np.zeros((3, 0), np.intp)
        self._stage = 0
        self.read_nodes: list[Node] = []
        self._origins: list[Any] = [None]
        # An expression is kept with its result, so that its id is not given to another.
        self._known: dict[int, tuple[Any, Affine]] = {}
        # The ids of variables that keep entries of their own: thresholds, and a second stage's.
        self._own: set[int] = set()

    def entries_of(self, value: Affine) -> IndexArray:
        return value.cols // self.width

    def read(self, node: Any) -> Affine:
        if id(node) not in self._known:
            self._known[id(node)] = node, self._read(node).tidied()
        return self._known[id(node)][1]

    def convex(self, value: Affine, whole: Any) -> Affine:
        """Refuses a maximum, a convex cost or a second stage with a negative weight."""
        kinds = self.kinds[entries := self.entries_of(value)]
        is_concave = (kinds != Entry.AFFINE) & (kinds != Entry.CHOSEN) & (value.values < 0)
        if is_concave.any():
            culprit = self._origins[entries[is_concave][0]]
            place = "" if culprit is whole else f" in {quoted(whole)}"
            raise ValueError(
                f"{quoted(culprit)} has the wrong sign{place}, which makes the problem not convex. "
                "A loss, or the left side of <=, may add a maximum, pos, abs, a convex cost, a "
                "CVaR or a second stage, and may subtract a minimum."
            )
        return value

    def maximum(self, pieces: Affine, owners: IndexArray, origin: Any) -> Affine:
        """For each owner from 0 up, the largest of its pieces."""
        self.convex(pieces := pieces.tidied(), origin)
        first, value = self._new(int(owners.max()) + 1, Entry.MAXIMUM, origin)
        self.depths[first:] = self.depths[self.entries_of(pieces)].max(initial=0) + 1
        self._define(pieces, first + owners, Row.PIECE)
        return value

    def _new(self, count: int, kind: Entry, origin: Any) -> tuple[int, Affine]:
        first = self.kinds.size
        self.kinds = np.append(self.kinds, np.full(count, kind))
        self.depths = np.append(self.depths, np.zeros(count, np.intp))
        self._origins += [origin] * count
        return first, Affine.of_variables((first + np.arange(count) + 1) * self.width - 1)

    def _define(self, rows: Affine, owners: IndexArray, kind: Row) -> None:
        self.rows, self.owners = Affine.stacked([self.rows, rows]), np.append(self.owners, owners)
        self.row_kinds = np.append(self.row_kinds, np.full(len(rows), kind))
        self.stages = np.append(self.stages, np.full(len(rows), self._stage))

    def _read(self, node: Any) -> Affine:
        if isinstance(node, Node):
            self.read_nodes.append(node)
            return self._leaf(node)
        if not (nodes_in(node) or any(v.id in self._own for v in node.variables())):
            return self._certain(node)
        name, args = type(node).__name__, [self.read(argument) for argument in node.args]
        if name in SELECTIONS:
            starts = np.cumsum([0, *map(len, args)])
            places = [_places(a) + start for a, start in zip(node.args, starts, strict=False)]
            return Affine.stacked(args)[np.ravel(node.numeric(places)).astype(np.intp)]
        if name in ("AddExpression", "multiply", "DivExpression", "maximum", "minimum"):
            pairs = zip(args, node.args, strict=True)
            args = [value[np.broadcast_to(_places(a), node.shape)] for value, a in pairs]
        every = np.arange(node.size)
        match name:
            case "AddExpression":
                return Affine.stacked(args).summed(np.tile(every, len(args)), node.size)
            case "NegExpression":
                return args[0] * -1.0
            case "Sum":
                return args[0].summed(_along_axis(node), node.size)
            case "multiply":
                return self._product(args[0], args[1], node)
            case "DivExpression" if not args[1].values.size:
                return args[0] * (1 / args[1].constant)
            case "MulExpression" if max(a.ndim for a in node.args) <= 2:
                return self._matrix_product(node, *args)
            case "maximum" | "minimum":
                return self._extreme(node, Affine.stacked(args), np.tile(every, len(args)))
            case "max" | "min":
                return self._extreme(node, args[0], _along_axis(node))
            case "abs":
                return self._sizes(node, args[0], every)
            case "norm_inf":
                return self._sizes(node, args[0], _along_axis(node))
            case "norm1":
                sizes = self._sizes(node, args[0], np.arange(len(args[0])))
                return sizes.summed(_along_axis(node), node.size)
        varying = [k for k, value in enumerate(args) if value.values.size]
        if isinstance(node, AffAtom) and name != "DivExpression" and len(varying) <= 1:
            return _linear_map(node, args, varying[0] if varying else 0)
        raise ValueError(
            f"{quoted(node)} is not piecewise linear in the uncertain vector or in a second "
            "stage's variables. Combine parts that are affine in them by maximum, minimum, pos, "
            "abs, sums and multiples. For another convex loss, see ConvexLoss."
        )

    def _leaf(self, node: Node) -> Affine:
        xi = Affine.of_variables(np.arange(self.width - 1))
        if isinstance(node, Mean):
            if node.tail is not None:
                self.read(node.threshold)
                self._own = self._own | {node.threshold.id}
            return self.read(node.inner)
        if isinstance(node, Recourse):
            return self._second_stage(node)
        size = node.slopes[0].size if isinstance(node, MaxAffine) else node.size
        if size != len(xi):
            raise ValueError(f"{node} has {size} entries, but the samples have {len(xi)} columns.")
        if isinstance(node, Uncertain):
            return xi
        assert isinstance(node, MaxAffine)
        pieces = [
            self._product(self.read(slope), xi, node).total() + self.read(intercept)
            for slope, intercept in zip(
                node.in_column_order(self.columns).slopes, node.intercepts, strict=True
            )
        ]
        return self.maximum(Affine.stacked(pieces), np.zeros(len(pieces), np.intp), node)

    def _certain(self, node: Any) -> Affine:
        if not node.variables():
            return Affine.of_numbers(np.ravel(dense(node.value)))
        if not node.is_dcp():
            raise ValueError(f"{quoted(node)} is neither convex nor concave by the DCP rules.")
        sign = 1.0 if node.is_convex() else -1.0
        first, value = self._new(
            node.size, Entry.AFFINE if node.is_affine() else Entry.CONVEX, node
        )
        self.parts.append((node if sign > 0 else -node).flatten(order="C"))
        self.places = np.append(self.places, first + np.arange(node.size))
        return value * sign

    def _second_stage(self, node: Recourse) -> Affine:
        """It shares no maximum with the outside, and its variables have a meaning only inside."""
        outside, known, stage = self._own, self._known, self._stage
        self._own = outside | {variable.id for variable in node.chosen}
        self._known = {key: item for key, item in known.items() if not nodes_in(item[0])}
        owner, least_cost = self._new(1, Entry.STAGE, node)
        self._stage, self.depths[owner] = stage or owner, 1
        for variable in node.chosen:
            value = self._new(variable.size, Entry.CHOSEN, node)[1]
            self._known[id(variable)] = variable, value
            self.chosen_entries[node.id, variable.id] = self.entries_of(value)
        for limit in node.limits:
            excess = self.convex(self.read(limit.expr), limit)
            if is_equation := isinstance(limit, cp.constraints.Equality):
                self.convex(excess * -1.0, limit)
            excess = excess[np.flatnonzero(excess.constant > -np.inf)]
            kind = Row.EQUATION if is_equation else Row.LIMIT
            self._define(excess * -1.0, np.full(len(excess), owner), kind)
        cost = self.convex(self.read(node.cost), node.cost)
        self._own, self._known, self._stage = outside, known, stage
        self._define(cost, np.array([owner]), Row.PIECE)
        return least_cost

    def _extreme(self, node: Any, pieces: Affine, owners: IndexArray) -> Affine:
        if any(isinstance(leaf, Mean) for leaf in nodes_in(node)):
            raise ValueError(
                f"{quoted(node)} holds a mean or a CVaR, which may only be added and multiplied by "
                "numbers. Bound it by a variable in a constraint of its own."
            )
        sign = -1.0 if type(node).__name__.startswith("min") else 1.0
        return self.maximum(pieces * sign, owners, node) * sign

    def _sizes(self, node: Any, value: Affine, owners: IndexArray) -> Affine:
        return self._extreme(node, Affine.stacked([value, value * -1.0]), np.tile(owners, 2))

    def _product(self, left: Affine, right: Affine, node: Any) -> Affine:
        """Entry by entry."""
        terms = Affine(np.arange(left.rows.size), left.rows, left.values, np.zeros(left.rows.size))
        crossed = terms.after(right)
        pure, other = np.sort([left.cols[crossed.rows], crossed.cols], axis=0)
        is_decision = (other % self.width == self.width - 1) & (other >= self.width)
        if not ((pure < self.width) & is_decision & (self.kinds[other // self.width] == 0)).all():
            raise ValueError(
                f"{quoted(node)} is a product that is not affine. The uncertain vector may be "
                "multiplied only by numbers, or by what is affine in the first stage's variables."
            )
        symbols = other - (self.width - 1) + pure
        products = Affine(
            left.rows[crossed.rows], symbols, crossed.values, -left.constant * right.constant
        )
        return left * right.constant + right * left.constant + products

    def _matrix_product(self, node: Any, left: Affine, right: Affine) -> Affine:
        inner = node.args[1].shape[0]
        rows, columns = len(left) // inner, len(right) // inner
        if not left.values.size:
            matrix = sparse.kron(left.constant.reshape(rows, -1), sparse.eye_array(columns))
            return Affine.of_matrix(matrix, np.zeros(node.size)).after(right)
        if not right.values.size:
            matrix = sparse.kron(sparse.eye_array(rows), right.constant.reshape(inner, -1).T)
            return Affine.of_matrix(matrix, np.zeros(node.size)).after(left)
        i, k, j = np.indices((rows, inner, columns)).reshape(3, -1)
        products = self._product(left[i * inner + k], right[k * columns + j], node)
        return products.summed(i * columns + j, node.size)


def _places(node: Any) -> IndexArray:
    return np.arange(node.size).reshape(node.shape)


def _along_axis(node: Any) -> IndexArray:
    """The entry of the result to which each entry of the argument goes."""
    shape = node.args[0].shape
    kept = np.zeros(shape).sum(node.axis, keepdims=True).shape
    return np.broadcast_to(np.arange(node.size).reshape(kept), shape).ravel()


def _linear_map(node: Any, args: list[Affine], varying: int) -> Affine:
    """Any other affine atom, from its value at each unit vector."""

    def at(values: Array) -> Array:
        given = [values if k == varying else value.constant for k, value in enumerate(args)]
        shaped = [v.reshape(a.shape) for v, a in zip(given, node.args, strict=True)]
        return np.ravel(dense(node.numeric(shaped)))

    size = len(args[varying])
    offset = at(np.zeros(size))
    matrix = np.column_stack([at(np.eye(1, size, k)[0]) - offset for k in range(size)])
    return Affine.of_matrix(sparse.coo_array(matrix), offset).after(args[varying])
