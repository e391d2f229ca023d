"""The worst mean of |A xi + b|^2 + c @ xi + e at order 2 with no support, or its plain mean.

It depends on the samples only through their first two moments, so the program does not grow with
them. With the l2 norm, a sample gains g' (price I - A'A)^-1 g / 4, where g is the loss's gradient.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import require_dual_norms, require_semidefinite
from wdro_fw.cones.program import Builder, Cone, Cones
from wdro_fw.contracts.supports import Region, faces_and_slack
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.pieces import table
from wdro_fw.reformulate.expressions.tree import MOST_DERIVED_NUMBERS, ExpressionTree, Kind
from wdro_fw.reformulate.terms.base import Setting, Term
from wdro_fw.reformulate.terms.combined import BoundedTerm
from wdro_fw.reformulate.terms.steepest import LARGEST_SIDE
from wdro_fw.reformulate.wasserstein.pricing import least_over_prices, lp_prices


def squares_in(tree: ExpressionTree, root: Affine) -> tuple[Affine, Affine] | None:
    """The rows whose squares the root adds up, and its affine rest; in symbols."""
    entries = tree.entries_of(root)
    is_curve, parts = tree.kinds[entries] == Kind.CURVE, []
    for entry, weight in zip(entries[is_curve], root.values[is_curve], strict=True):
        if (factor := tree.curve_of(entry).factor) is None:
            return None
        rows = Affine.of_matrix(factor * weight**0.5, np.zeros(factor.shape[0])).after(
            tree.rows_of(entry)
        )
        inner = tree.entries_of(rows)[:1]
        if (
            len(rows) == rows.values.size == 1
            and not rows.constant[0]
            and tree.kinds[inner] == Kind.CURVE
            and tree.curve_of(inner[0]).p == 2
        ):
            rows = tree.rows_of(inner[0]) * float(rows.values[0])
        parts.append(rows)
    if not parts:
        return None
    rows, rest = Affine.stacked(parts).tidied(), root.where(~is_curve)
    if (
        tree.kinds[tree.entries_of(rows)].any()
        or (tree.kinds[tree.entries_of(rest)] > Kind.CONVEX).any()
    ):
        return None
    return _completed(rows, rest, tree.width) if len(rows) == 1 else (rows, rest)


def _completed(row: Affine, rest: Affine, width: int) -> tuple[Affine, Affine]:
    """u^2 + k u is (u + k / 2)^2 - k^2 / 4, as in a variance less a mean."""
    ours, theirs = (part.where((part.cols + 1) % width > 0) for part in (row, rest))
    if not (theirs.values.size and np.array_equal(ours.cols, theirs.cols)):
        return row, rest
    k = float(theirs.values[0] / ours.values[0])
    if not np.allclose(theirs.values, k * ours.values, 1e-14, 0):
        return row, rest
    rest = rest - row * k + -k * k / 4
    return row + k / 2, rest.where((rest.cols + 1) % width == 0).tidied()


@dataclass(eq=False)
class SquaresTerm(Term):
    """`rows` and `rest` are tables of slopes and an intercept, as functions of the entries."""

    setting: Setting
    rows: Affine
    rest: Affine

    @classmethod
    def of(cls, setting: Setting, tree: ExpressionTree, root: Affine) -> "SquaresTerm | None":
        if (setting.form.divergence and setting.form.radius) or not (
            found := squares_in(tree, root)
        ):
            return None
        term, (count, width) = (
            cls(setting, *(table(tree, part) for part in found)),
            (len(found[0]), tree.width),
        )
        if setting.norm is None:
            return term if term._is_fixed or count * width**2 <= MOST_DERIVED_NUMBERS else None
        if term._is_single:
            return term
        is_small = term._is_fixed or count + 2 * width <= LARGEST_SIDE
        return term if is_small and lp_prices(setting.norm, 2, width - 1) is not None else None

    @cached_property
    def _places(self) -> np.ndarray:
        return np.arange(len(self.rows)).reshape(-1, len(self.rest))

    @cached_property
    def _is_fixed(self) -> bool:
        return not self.rows.counts()[self._places[:, :-1]].any()

    @cached_property
    def _is_single(self) -> bool:
        """Then the worst mean is (the root mean square + radius * the slope's dual norm)^2."""
        return (
            len(self._places) == 1
            and not self.rest.terms(np.ones(len(self.setting.outputs)))[:-1].any()
        )

    @cached_property
    def _stretch(self) -> Array:
        """What a move of length one changes in each coordinate."""
        assert self.setting.norm is not None
        prices = lp_prices(self.setting.norm, 2, len(self.rest) - 1)
        assert prices is not None
        return 1 / prices

    @cached_property
    def _points(self) -> Array:
        """The mean, and then directions that give the same sums of squares as the samples do."""
        samples, weight = self.setting.samples, self.setting.weight
        spread = np.linalg.qr((samples - (mean := weight @ samples)) * weight[:, None] ** 0.5, "r")
        return np.vstack([np.append(mean, 1), np.pad(spread, [(0, 0), (0, 1)])])

    def _at_points(self, tables: Affine, points: Array) -> Affine:
        matrix = sparse.kron(sparse.eye_array(len(tables) // points.shape[1]), points)
        return (
            Affine.of_matrix(matrix, np.zeros(matrix.shape[0]))
            .after(tables)
            .after(self.setting.outputs)
            .tidied()
        )

    def add(self, builder: Builder) -> Affine:
        setting, points, total = self.setting, self._points, builder.variables(1)
        rest, one = self._at_points(self.rest, points[:1]), Affine.of_numbers([1])
        if self._is_fixed:
            spread = self.rows.constant[self._places] @ points[1:].T
            values = Affine.stacked(
                [self._at_points(self.rows, points[:1]), Affine.of_numbers(np.linalg.norm(spread))]
            )
        elif setting.norm and not self._is_single:
            return rest + self._by_schur(builder, total)
        else:
            values = self._at_points(self.rows, points)
        if setting.norm and self._is_single:
            root, steepness = builder.variables(1), builder.variables(1)
            builder.require(
                Affine.stacked([root, values]), Cones.alike(Cone.SECOND_ORDER, 1, len(values) + 1)
            )
            slope = self.rows[self._places[0, :-1]].after(setting.outputs).tidied()
            require_dual_norms(builder, setting.norm, slope, steepness)
            values = root + steepness * setting.form.radius
        elif setting.norm:
            rest += self._by_directions(builder, values, spread)
        builder.require(
            Affine.stacked([total, one, values]), Cones.alike(Cone.POWER, 1, len(values) + 2)
        )
        return total + rest

    def _by_directions(self, builder: Builder, at_mean: Affine, spread: Array) -> Affine:
        """With fixed slopes, the gain is a sum over the eigenvectors of A'A."""
        slopes, size = self.rows.constant[self._places[:, :-1]] * self._stretch, self._stretch.size
        curvatures, ways = np.linalg.eigh(slopes.T @ slopes)
        pull, price, gains = 2 * (slopes @ ways).T, builder.variables(1), builder.variables(size)
        gradient = Affine.of_matrix(
            sparse.coo_array(np.hstack([pull, ways.T * self._stretch])), np.zeros(size)
        )
        linear = self.rest[np.arange(size)].after(self.setting.outputs)
        means = gradient.after(Affine.stacked([at_mean[np.arange(len(slopes))], linear]))
        scatter = Affine.of_numbers(np.linalg.norm(pull @ spread, axis=1))
        parts = Affine.stacked(
            [gains, (price[np.zeros(size, np.intp)] + -curvatures) * 4.0, means, scatter]
        )
        builder.require(
            parts[np.arange(4 * size).reshape(4, size).T], Cones.alike(Cone.POWER, size, 4)
        )
        return gains.total() + price * self.setting.form.radius**2

    def _by_schur(self, builder: Builder, price: Affine) -> Affine:
        """|A v + R u|^2 + u_0 c @ v - price |v|^2 <= u' Z u, for moves v and mixtures u."""
        count, size, n_points = len(self._places), self._stretch.size, len(self._points)
        upper = np.triu_indices(n_points)
        slopes = self.rows[self._places[:, :-1]] * np.tile(self._stretch, count)
        linear, bounds = (
            self.rest[np.arange(size)] * (-self._stretch / 2),
            builder.variables(upper[0].size),
        )
        given = [part.after(self.setting.outputs) for part in (slopes, linear)]
        parts = [
            *given,
            self._at_points(self.rows, self._points),
            bounds,
            price,
            Affine.of_numbers([1]),
        ]
        at = np.split(np.arange(sum(map(len, parts))), np.cumsum([*map(len, parts)]))
        last = size + n_points
        places = np.diag(np.repeat([at[4][0], -1, at[5][0]], [size, n_points, count]) + 1) - 1
        places[:size, last:], places[:size, size] = at[0].reshape(count, size).T, at[1]
        places[size:last, last:], places[size + upper[0], size + upper[1]] = (
            at[2].reshape(count, -1).T,
            at[3],
        )
        require_semidefinite(builder, Affine.stacked(parts), places)
        return (
            bounds[np.flatnonzero(upper[0] == upper[1])].total()
            + price * self.setting.form.radius**2
        )

    def worst(self, entries: Array) -> tuple[float, float, Array, Array]:
        """The plain mean, what the adversary adds, and two factors of the samples' moves."""
        setting, rows, rest = self.setting, self.rows(entries)[self._places], self.rest(entries)
        samples, weight, radius = setting.samples, setting.weight, setting.form.radius
        values = samples @ rows[:, :-1].T + rows[:, -1]
        square = float(weight @ np.square(values).sum(axis=1))
        mean = square + float(weight @ samples @ rest[:-1] + rest[-1])
        if setting.norm is None or not math.isfinite(mean):
            return mean, 0.0, 0 * values[:, :1], 0 * rows[:1, :-1]
        if self._is_single:
            reach, lengths = (
                radius * setting.norm.dual(rows[0, :-1]),
                values / square**0.5 if square else values + 1,
            )
            return (
                mean,
                reach * (2 * square**0.5 + reach),
                radius * lengths,
                setting.norm.steepest(rows[0, :-1])[None],
            )
        slopes = rows[:, :-1] * self._stretch
        curvatures, ways = np.linalg.eigh(slopes.T @ slopes)
        gradients = (2 * values @ slopes + rest[:-1] * self._stretch) @ ways
        pulls, gaps = weight @ np.square(gradients) / 4, curvatures[-1] - curvatures

        def gain(excess: float) -> tuple[float, float]:
            shares = pulls / (excess + gaps)
            return radius**2 * (curvatures[-1] + excess) + shares.sum(), radius**2 - shares @ (
                1 / (excess + gaps)
            )

        most = float(pulls.sum()) ** 0.5 / radius or 1e-100
        added, excess = least_over_prices(gain, 1e-16 * most, most)
        lengths = gradients / (2 * (excess + gaps))
        # Any budget that is left goes along the steepest curvature.
        others = weight @ np.square(lengths[:, :-1]).sum(axis=1)
        last = lengths[:, -1] if lengths[:, -1].any() else np.ones(len(weight))
        lengths[:, -1] = last * (max(radius**2 - others, 0) / (weight @ np.square(last))) ** 0.5
        return (
            mean,
            added,
            lengths * min(radius / (others**0.5 or radius), 1),
            ways.T * self._stretch,
        )

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        mean, added, *_ = self.worst(entries)
        terms = self.rest.terms(entries) @ np.append(self.setting.sizes, 1)
        rest = self.rest(entries) @ self._points[0]
        return mean + added, abs(mean - rest) + terms + added

    def settled(self, x: Array, entries: Array) -> float:
        return self.relaxed(x, entries)[0]


class SquaresInSupport(BoundedTerm):
    """The free adversary's moves, cut short at the support, give a distribution in the true ball.

    Its mean bounds the worst case from below, and meets the upper bound if no move was cut.
    """

    def __init__(self, free: SquaresTerm, support: Region) -> None:
        super().__init__(replace(free, setting=free.setting.with_form(radius=0.0)), free)
        self._free, self._support = free, support

    def learn_from(self, entries: Array) -> bool:
        setting, (_, _, lengths, ways) = self._free.setting, self._free.worst(entries)
        moves, (faces, slack) = lengths @ ways, faces_and_slack(self._support, setting.samples)
        rates = moves @ faces.T
        shares = np.where(rates > slack, slack / rates.clip(1e-300), 1).min(axis=1, initial=1)
        task = replace(setting.form.task, samples=setting.samples + shares[:, None] * moves)
        self.first = replace(self._free, setting=setting.with_form(radius=0.0, task=task))
        return True
