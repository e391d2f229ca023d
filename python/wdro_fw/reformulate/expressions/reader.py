"""Reads the user's cvxpy objective and uncertain constraints into a `Model`."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.violation import dense, value_of
from wdro_fw.data.arrays import IndexArray
from wdro_fw.losses.expressions import (
    Chance,
    Columns,
    Mean,
    Node,
    Recourse,
    Uncertain,
    bottom_up,
    inner_parts,
    quoted,
)
from wdro_fw.losses.of_samples import MaxAffine
from wdro_fw.reformulate.expressions.atoms import AtomRules, is_fixed_factor
from wdro_fw.reformulate.expressions.model import Event, Model, Requirement, SecondStage
from wdro_fw.reformulate.expressions.naming import NamedFormulas
from wdro_fw.reformulate.expressions.pieces import flattened, table
from wdro_fw.reformulate.expressions.tree import ExpressionTree, Kind, Row, Tails

# The pieces of one entry of an inequality inside a probability.
MOST_EVENT_PIECES = 4096


class Reading(NamedTuple):
    """`parts` are the cvxpy vectors behind the model's `places`.

    The model holds the present values of `parameters`, and of no others.
    """

    model: Model
    parts: list[Any]
    parameters: list[Any]


def read_model(
    objective: Any,
    uncertain: dict[int, Any],
    n_coordinates: int,
    columns: list[Any] | None,
    made: dict[Any, Any],
) -> Reading:
    """The scope must have been checked. `made` keeps the parts for the next reading."""
    reader = _Reader(ExpressionTree(n_coordinates), columns, made)
    root, requirements = reader.means(objective, objective, is_objective=True), []
    for position, given in uncertain.items():
        if isinstance(given, Chance):
            requirements.append(reader.chance(position, given))
        else:
            roots = reader.means(given.expr, given, is_objective=False)
            requirements += [Requirement(position, roots[[k]]) for k in range(len(roots))]
    tree = reader.tree
    if not np.isfinite(np.r_[tree.rows.values, tree.rows.constant]).all():
        raise ValueError("The loss or the constraints hold NaN, or an infinite coefficient.")
    model = Model(
        tree,
        root,
        reader.places,
        requirements,
        reader.hard,
        reader.second_stages,
        reader.formulas.by_entry(),
    )
    items = bottom_up(
        [objective, *uncertain.values()],
        lambda item: () if id(item) in reader.sources else inner_parts(item),
    )
    parameters = [
        item for item in items if isinstance(item, cp.Parameter) and not isinstance(item, Node)
    ]
    return Reading(model, reader.parts, parameters)


class _Reader:
    """Matrices go row by row."""

    def __init__(
        self, tree: ExpressionTree, columns: list[Any] | None, made: dict[Any, Any]
    ) -> None:
        self.tree, self.columns, self._made = tree, columns, made
        self.sources: set[int] = set()
        self.parts: list[cp.Expression] = []
        self.places, self.hard = np.zeros(0, np.intp), Affine.of_numbers([])
        self.formulas = NamedFormulas(tree)
        self.second_stages: dict[int, SecondStage] = {}
        self._atoms, self._stage = AtomRules(tree, self._maximum, self._convex, self._curve), 0
        self._origins: dict[int, Any] = {}
        # Each CVaR, the first of the entries that stand for it, and its losses.
        self._cvars: list[tuple[Mean, int, Affine]] = []
        # An expression is kept with its result, so that its id is not given to another.
        self._known: dict[int, tuple[Any, Affine]] = {}
        # The ids of whatever may differ from one sample to the next, and all that was looked at.
        self._varying: set[int] = set()
        self._seen: dict[int, Any] = {}

    def means(self, expression: Any, whole: Any, is_objective: bool) -> Affine:
        """Each entry has an adversary of its own, so each of its CVaRs has its own threshold t.

        That CVaR is the least mean of t + max(loss - t, 0) / tail.
        """
        value, tree = self._convex(self._read(expression), whole), self.tree
        for node, first, all_losses in self._cvars:
            within = tree.entries_of(value) - first
            if not (is_used := (within >= 0) & (within < node.size)).any():
                continue
            within = within[is_used]
            if is_objective:  # whose threshold is part of the decision
                threshold = self._read(node.threshold)[within]
            else:
                own = cp.Variable(within.size, value=np.zeros(within.size))
                threshold = self._read(
                    self._made.setdefault((id(whole), len(tree.tails), own.size), own)
                )
            losses, level = all_losses[within], Affine.of_numbers(np.zeros(within.size))
            # What all samples share comes out of a CVaR. That may leave it no decision.
            is_level = ((losses.cols + 1) % tree.width == 0) & (
                tree.kinds[tree.entries_of(losses)] <= Kind.CONVEX
            )
            needs = tree.kinds[1:][tree.needed_by(losses.where(~is_level))[1:]]
            if is_fixed := not is_objective and bool((needs == Kind.MAXIMUM).all()):
                level, losses = losses.where(is_level), losses.where(~is_level) + -losses.constant
            pieces = Affine.stacked([losses - threshold, Affine.of_numbers(0 * within)])
            excess = self._maximum(pieces, np.tile(np.arange(within.size), 2), node)
            assert node.tail is not None
            terms = (level + threshold + excess * (1 / node.tail)) * value.values[is_used]
            value = (value.where(~is_used) + terms.summed(value.rows[is_used], len(value))).tidied()
            thresholds, excesses = tree.entries_of(threshold), tree.entries_of(excess)
            decided = (node.threshold.id, within) if is_objective else None
            tree.tails.append(Tails(thresholds, excesses, losses, node.tail, is_fixed, decided))
        return value

    def chance(self, position: int, chance: Chance) -> Requirement:
        tree, width = self.tree, self.tree.width
        rows = Affine.stacked([self._convex(self._read(i.expr), i) for i in chance.inequalities])
        found = flattened(tree, rows[np.flatnonzero(rows.constant > -np.inf)], MOST_EVENT_PIECES)
        if found is None:
            raise ValueError(
                f"{quoted(chance)} holds a second stage, a curved atom, or a sum of maxima with "
                f"over {MOST_EVENT_PIECES:,} pieces. Bound its cvar instead, which is safe."
            )
        pieces, margin = found[0], self._read(chance.margin)
        whole = table(tree, pieces)
        is_slope = pieces.cols % width < width - 1
        # A row's scale matters to the safe form. With varying slopes, it is that of their formulas.
        scales = np.sqrt(np.bincount(pieces.rows, pieces.values**2 * is_slope, len(pieces)))
        certain, moving = np.flatnonzero(scales == 0), np.flatnonzero(scales > 0)
        self.hard = Affine.stacked([self.hard, whole[certain * width + width - 1]])
        if moving.size == 0:
            raise ValueError(f"{quoted(chance)} does not depend on xi: state it as it is.")
        own = whole[moving[:, None] * width + np.arange(width)]
        event = Event(own, width, chance.risk, margin)
        return Requirement(
            position,
            self.formulas.shortened(pieces[moving] * (1 / scales[moving])),
            event,
            chance.is_exact,
        )

    def _read(self, expression: Any) -> Affine:
        for node in bottom_up([expression], self._unseen_arguments):
            parts, self._seen[id(node)] = self._unseen_arguments(node), node
            if isinstance(node, Node | MaxAffine) or not self._varying.isdisjoint(map(id, parts)):
                self._varying.add(id(node))
        for node in bottom_up([expression], self._unread_arguments):
            if id(node) not in self._known:
                self._known[id(node)] = node, self._symbols_of(node).tidied()
        return self._known[id(expression)][1]

    def _unseen_arguments(self, node: Any) -> list[Any]:
        return [] if id(node) in self._seen else getattr(node, "args", [])

    def _unread_arguments(self, node: Any) -> list[Any]:
        if id(node) in self._known or id(node) not in self._varying:
            return []
        apart = {*map(id, self._certain_addends(node))}
        return [
            a for a in getattr(node, "args", []) if not (self._is_factor(node, a) or id(a) in apart)
        ]

    def _certain_addends(self, node: Any) -> list[Any]:
        """They are read as one function of the decision, which a parameter can change in place."""
        if not isinstance(node, AddExpression) or len({a.shape for a in node.args}) > 1:
            return []
        found = [a for a in node.args if id(a) not in self._varying]
        is_affine = len(found) > 1 and all(a.is_affine() for a in found)
        return (
            found
            if is_affine
            and any(a.variables() for a in found)
            and any(a.parameters() for a in found)
            else []
        )

    def _is_factor(self, node: Any, argument: Any) -> bool:
        return id(argument) not in self._varying and is_fixed_factor(node, argument)

    def _symbols_of(self, node: Any) -> Affine:
        if id(node) not in self._varying:
            return self._certain(node)
        if isinstance(node, Mean):
            return self._mean(node)
        if isinstance(node, Recourse):
            return self._second_stage(node)
        if isinstance(node, Uncertain):
            return self._xi(node, node.size)[node.positions_in(self.columns)]
        if isinstance(node, Columns):
            return self._xi(node.xi, node.xi.size)[node.positions_in(self.columns)]
        if isinstance(node, MaxAffine):
            return self._max_affine(node)
        if addends := self._certain_addends(node):
            self.sources |= {*map(id, addends)}
            total = self._certain(self._made.setdefault(id(node), AddExpression(addends)))
            return sum((self._known[id(a)][1] for a in node.args if id(a) in self._varying), total)
        args = [None if self._is_factor(node, a) else self._known[id(a)][1] for a in node.args]
        return self._atoms.read(node, args)

    def _certain(self, node: Any) -> Affine:
        if node.is_complex():
            raise ValueError(f"{quoted(node)} is complex, but a loss and its terms must be real.")
        if not node.variables():
            return Affine.of_numbers(np.ravel(dense(value_of(node))))
        if not node.is_dcp():
            raise ValueError(f"{quoted(node)} is neither convex nor concave by the DCP rules.")
        sign = 1.0 if node.is_convex() else -1.0
        value = self.tree.new(node.size, Kind.AFFINE if node.is_affine() else Kind.CONVEX)
        part = node if sign > 0 else -node
        part = part if part.ndim == 1 else part.flatten(order="C")
        self.parts.append(self._made.setdefault((id(node), sign), part))
        self.sources.add(id(node))
        self.places = np.append(self.places, self.tree.entries_of(value))
        return self._from(node, value) * sign

    def _from(self, origin: Any, value: Affine) -> Affine:
        """Notes where new entries come from, for an error to quote."""
        self._origins |= dict.fromkeys(self.tree.entries_of(value).tolist(), origin)
        return value

    def _convex(self, value: Affine, whole: Any) -> Affine:
        """Refuses a maximum, a convex cost or a second stage with a negative weight."""
        kinds = self.tree.kinds[entries := self.tree.entries_of(value)]
        is_concave = (kinds != Kind.AFFINE) & (kinds != Kind.CHOSEN) & (value.values < 0)
        if is_concave.any():
            culprit = self._origins[entries[is_concave][0]]
            place = "" if culprit is whole else f" in {quoted(whole)}"
            raise ValueError(
                f"{quoted(culprit)} has the wrong sign{place}, which makes the problem not convex. "
                "A loss, or the left side of <=, may add a maximum, pos, abs, a convex cost, a "
                "CVaR or a second stage, and may subtract a minimum."
            )
        return value

    def _maximum(self, pieces: Affine, owners: IndexArray, origin: Any) -> Affine:
        pieces = self.formulas.shortened(self._convex(pieces.tidied(), origin))
        return self._from(origin, self.tree.maximum(pieces, owners, self._stage))

    def _curve(self, origin: Any, inputs: Affine) -> Affine:
        if self._stage:
            raise ValueError(
                f"A second stage must be a linear program, but {quoted(origin)} is not piecewise "
                "linear."
            )
        tree = self.tree
        value = tree.new(
            origin.size, Kind.CURVE, tree.depths[tree.entries_of(inputs)].max(initial=0) + 1
        )
        tree.define(
            inputs.tidied(),
            tree.entries_of(value).repeat(len(inputs) // origin.size),
            Row.ARGUMENT,
            0,
        )
        return self._from(origin, value)

    def _xi(self, node: Any, size: int) -> Affine:
        if size != (count := self.tree.width - 1):
            raise ValueError(f"{node} has {size} entries, but the samples have {count} columns.")
        return Affine.of_variables(np.arange(count))

    def _mean(self, node: Mean) -> Affine:
        losses = self._read(node.loss)
        if node.tail is None:
            return losses
        self._cvars.append((node, self.tree.kinds.size, self._convex(losses, node)))
        return self._from(node, self.tree.new(node.size, Kind.CONVEX))

    def _max_affine(self, node: MaxAffine) -> Affine:
        size, count = node.slopes[0].size, len(node.slopes)
        xi = self._xi(node, size)[np.tile(np.arange(size), count)]
        slopes, intercepts = (
            Affine.stacked([*map(self._read, parts)])
            for parts in (node.in_column_order(self.columns).slopes, node.intercepts)
        )
        terms = self._atoms.product(slopes, xi, node).summed(np.arange(count).repeat(size), count)
        return self._maximum(terms + intercepts, np.zeros(count, np.intp), node)

    def _second_stage(self, node: Recourse) -> Affine:
        """It shares no maximum with the outside."""
        tree, known, stage = self.tree, self._known, self._stage
        self._known = {
            key: (item, value)
            for key, (item, value) in known.items()
            if key not in self._varying or isinstance(item, cp.Variable)
        }
        least_cost = self._from(node, tree.new(1, Kind.STAGE, depth=1))
        owner = tree.entries_of(least_cost)
        self._stage, chosen = stage or int(owner[0]), {}
        for variable in node.chosen:
            value = tree.new(variable.size, Kind.CHOSEN)
            self._varying.add(id(variable))
            self._known[id(variable)], chosen[variable.id] = (
                (variable, value),
                tree.entries_of(value),
            )
        outermost = Affine.of_variables([(self._stage + 1) * tree.width - 1])
        self.second_stages[node.id] = SecondStage(outermost, chosen)
        for limit in node.limits:
            excess = self._convex(self._read(limit.expr), limit)
            if is_equation := isinstance(limit, cp.constraints.Equality):
                self._convex(excess * -1.0, limit)
            excess = excess[np.flatnonzero(excess.constant > -np.inf)]
            kind = Row.EQUATION if is_equation else Row.LIMIT
            tree.define(excess * -1.0, owner.repeat(len(excess)), kind, self._stage)
        cost = self._convex(self._read(node.cost), node.cost)
        self._known, self._stage = known, stage
        tree.define(cost, owner, Row.PIECE, stage)
        return least_cost
