"""What each of cvxpy's atoms makes of arguments that are in symbols."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.violation import dense, value_of
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.losses.expressions import quoted
from wdro_fw.reformulate.expressions.curves import Curve, asymptote_of
from wdro_fw.reformulate.expressions.tree import MOST_DERIVED_NUMBERS, ExpressionTree, Kind

# Atoms whose every entry is one entry of an argument.
SELECTIONS = {
    *("index", "special_index", "reshape", "transpose", "Promote", "broadcast_to"),
    *("Hstack", "Vstack", "Concatenate"),
}


def is_fixed_factor(node: Any, argument: Any) -> bool:
    """A real matrix in a matrix product is not read into symbols, so a sparse one stays sparse."""
    is_product = type(node).__name__ == "MulExpression" and max(a.ndim for a in node.args) <= 2
    return is_product and not argument.variables() and not argument.is_complex()


@dataclass(frozen=True)
class AtomRules:
    """`maximum` takes pieces, the result that each belongs to, and the atom to blame.

    `convex` refuses a value that is not, and `curve` enters an atom with its inputs.
    """

    tree: ExpressionTree
    maximum: Callable[[Affine, IndexArray, Any], Affine]
    convex: Callable[[Affine, Any], Affine]
    curve: Callable[[Any, Affine], Affine]

    def read(self, node: Any, args: list[Any]) -> Affine:
        """An argument that `is_fixed_factor` is None."""
        name, every = type(node).__name__, np.arange(node.size)
        if name in SELECTIONS:
            starts = np.cumsum([0, *map(len, args)])
            places = [_places(a) + start for a, start in zip(node.args, starts, strict=False)]
            return Affine.stacked(args)[np.ravel(node.numeric(places)).astype(np.intp)]
        if name in ("AddExpression", "multiply", "DivExpression", "maximum", "minimum"):
            pairs = zip(args, node.args, strict=True)
            args = [value[np.broadcast_to(_places(a), node.shape)] for value, a in pairs]
        match name:
            case "AddExpression":
                return Affine.stacked(args).summed(np.tile(every, len(args)), node.size)
            case "NegExpression":
                return args[0] * -1.0
            case "Sum":
                return args[0].summed(_along_axis(node), node.size)
            case "multiply":
                return self.product(args[0], args[1], node)
            case "DivExpression" if not args[1].values.size:
                return args[0] * (1 / args[1].constant)
            case "MulExpression" if max(a.ndim for a in node.args) <= 2:
                return self._matrix_product(node, *args)
            case "maximum" | "minimum":
                return self._extreme(node, Affine.stacked(args), np.tile(every, len(args)))
            case "max" | "min":
                return self._extreme(node, args[0], _along_axis(node))
            case "abs":
                return self._largest_sizes(node, args[0], every)
            case "norm_inf":
                return self._largest_sizes(node, args[0], _along_axis(node))
            case "norm1":
                sizes = self._largest_sizes(node, args[0], np.arange(len(args[0])))
                return sizes.summed(_along_axis(node), node.size)
            case "sum_largest":
                return self._sum_of_largest(node, args[0])
        varying = [k for k, value in enumerate(args) if value.values.size]
        if isinstance(node, AffAtom) and name != "DivExpression" and len(varying) <= 1:
            return _linear_map(node, args, varying[0] if varying else 0)
        return self._curved(node, args)

    def _curved(self, node: Any, args: list[Affine]) -> Affine:
        """Each entry of the atom becomes a curve of its own inputs."""
        is_curve = node.is_atom_convex() != node.is_atom_concave() and not isinstance(node, AffAtom)
        if not is_curve or (layout := _inputs_by_entry(node, args)) is None:
            raise ValueError(
                f"{quoted(node)} is not a convex function of parts that are affine in the "
                "uncertain vector. Combine those by maximum, abs, sums and multiples, or by "
                "cvxpy's convex atoms. For another convex loss, see ConvexLoss."
            )
        sign, (shapes, places) = 1.0 if node.is_atom_convex() else -1.0, layout
        for k, value in enumerate(args):  # the rules of composition
            if not node.is_decr(k):
                self.convex(value * sign, node)
            if not node.is_incr(k):
                self.convex(value * -sign, node)
        asymptote = None
        if found := asymptote_of(node):
            zero = Affine.of_numbers([0])
            asymptote = self.read(found[0], [*args, zero][: len(found[0].args)]) * found[1]
        value = self.curve(node, Affine.stacked(args)[places])
        self.tree.curves.append(Curve(node, sign, shapes, self.tree.entries_of(value), asymptote))
        return value * sign

    def product(self, left: Affine, right: Affine, node: Any) -> Affine:
        """Entry by entry."""
        width = self.tree.width
        terms = Affine(np.arange(left.rows.size), left.rows, left.values, np.zeros(left.rows.size))
        crossed = terms.after(right)
        pure, other = np.sort([left.cols[crossed.rows], crossed.cols], axis=0)
        is_decision = (other % width == width - 1) & (other >= width)
        if not (
            (pure < width) & is_decision & (self.tree.kinds[other // width] == Kind.AFFINE)
        ).all():
            raise ValueError(
                f"{quoted(node)} is a product that is not affine. The uncertain vector may be "
                "multiplied only by numbers, or by what is affine in the first stage's variables."
            )
        symbols = other - (width - 1) + pure
        products = Affine(
            left.rows[crossed.rows], symbols, crossed.values, -left.constant * right.constant
        )
        return left * right.constant + right * left.constant + products

    def _matrix_product(self, node: Any, left: Any, right: Any) -> Affine:
        inner = node.args[1].shape[0]
        rows, columns = (argument.size // inner for argument in node.args)
        if left is None:
            factor = sparse.coo_array(value_of(node.args[0]).reshape(rows, inner))
            matrix = sparse.kron(factor, sparse.eye_array(columns), "coo")
            return Affine.of_matrix(matrix, np.zeros(node.size)).after(right)
        if right is None:
            factor = sparse.coo_array(value_of(node.args[1]).reshape(inner, columns))
            matrix = sparse.kron(sparse.eye_array(rows), factor.T, "coo")
            return Affine.of_matrix(matrix, np.zeros(node.size)).after(left)
        i, k, j = np.indices((rows, inner, columns)).reshape(3, -1)
        products = self.product(left[i * inner + k], right[k * columns + j], node)
        return products.summed(i * columns + j, node.size)

    def _extreme(self, node: Any, pieces: Affine, owners: IndexArray) -> Affine:
        sign = -1.0 if type(node).__name__.startswith("min") else 1.0
        return self.maximum(pieces * sign, owners, node) * sign

    def _largest_sizes(self, node: Any, value: Affine, owners: IndexArray) -> Affine:
        """An argument of known sign needs only one side, so it may be a maximum itself."""
        (argument,) = node.args
        signs = [1.0] if argument.is_nonneg() else [-1.0] if argument.is_nonpos() else [1.0, -1.0]
        pieces = Affine.stacked([value * sign for sign in signs])
        return self.maximum(pieces, np.tile(owners, len(signs)), node)

    def _sum_of_largest(self, node: Any, value: Affine) -> Affine:
        """With one more value v, the best sum of c values is max(best[c], best[c - 1] + v)."""
        members = np.argsort(_along_axis(node), kind="stable").reshape(node.size, -1)
        count = min(node.k, members.shape[1])
        best, owners = [Affine.of_numbers(np.zeros(node.size))], np.tile(np.arange(node.size), 2)
        for column in members.T:
            added = [total + value[column] for total in best[: math.ceil(count)]]
            pairs = zip(best[1:], added, strict=False)
            larger = [self.maximum(Affine.stacked(pair), owners, node) for pair in pairs]
            best = [best[0], *larger, *added[len(larger) :]]
        whole, part = divmod(count, 1)
        return best[int(whole)] * (1 - part) + best[-1] * part


def _inputs_by_entry(
    node: Any, args: list[Affine]
) -> tuple[list[tuple[int, ...] | None], IndexArray] | None:
    """The shapes of one entry's arguments, as in `Curve`, and each entry's places in all `args`."""
    axis, shapes, runs, start = getattr(node, "axis", None), [], [], 0
    is_reduction = axis is not None and node.size * node.args[0].shape[axis] == node.args[0].size
    if not (isinstance(node, Elementwise) or node.size == 1 or is_reduction):
        return None
    for k, (value, given) in enumerate(zip(args, node.args, strict=True)):
        shape, places = given.shape, np.broadcast_to(np.arange(given.size), (node.size, given.size))
        if isinstance(node, Elementwise):
            shape, places = (), np.broadcast_to(_places(given), node.shape).reshape(-1, 1)
        elif is_reduction and k == 0:
            shape = tuple(n if j == axis % given.ndim else 1 for j, n in enumerate(given.shape))
            places = np.argsort(_along_axis(node), kind="stable").reshape(node.size, -1)
        elif k > 0 and not value.values.size:
            shape, places = None, places[:, :0]
        shapes.append(shape)
        runs.append(start + places)
        start += len(value)
    return shapes, np.hstack(runs)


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

    size, columns, count = len(args[varying]), [], 0
    offset = at(np.zeros(size))
    for k in range(size):
        columns.append(sparse.csr_array((at(np.eye(1, size, k)[0]) - offset)[None]))
        if (count := count + columns[-1].nnz) > MOST_DERIVED_NUMBERS:
            raise ValueError(
                f"{quoted(node)} has over {MOST_DERIVED_NUMBERS:,} coefficients in the uncertain "
                "vector, which is the limit. Apply it to the samples instead, or to fewer entries."
            )
    return Affine.of_matrix(sparse.vstack(columns).T, offset).after(args[varying])
