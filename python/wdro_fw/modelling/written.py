"""What `Problem` does for a decision whose loss or constraints are expressions of xi."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.ambiguity.worst_cases.saddle import Decisions
from wdro_fw.cones.affine import Affine
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.decision import Compilation, SampleLoss
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import InfeasibleError, SolverError, UnboundedError
from wdro_fw.losses.expressions import Chance, MaxAffineNode, flat_list, nodes_in, quoted
from wdro_fw.modelling.confidence import Claims
from wdro_fw.modelling.decision import Decision
from wdro_fw.modelling.infeasibility import explained
from wdro_fw.modelling.posed import Solve
from wdro_fw.reformulate.expressions import admission
from wdro_fw.reformulate.expressions.compilation import compiled
from wdro_fw.reformulate.expressions.scope import check_scope
from wdro_fw.reformulate.expressions.stage import Stage, with_ones
from wdro_fw.reformulate.expressions.written import WrittenLoss, split_constraints
from wdro_fw.reformulate.terms.chance import failures

# The largest radius that is tried moves a chance constraint's tail by this many spreads.
TAIL_SPREADS = 3


def as_written(
    loss: Any, constraints: Sequence[Any], columns: list[Any] | None
) -> tuple[SampleLoss, Sequence[Any]]:
    """The loss, which holds any uncertain constraints, and the certain ones."""
    certain, uncertain = split_constraints(flat_list(constraints))
    is_written = bool(uncertain) or not isinstance(loss, SampleLoss)
    if isinstance(loss, MaxAffineNode):
        loss = loss.in_column_order(columns)
        is_written |= any(map(nodes_in, loss.slopes + loss.intercepts))
    if not is_written:
        return loss, certain
    if isinstance(loss, cp.Maximize):
        raise ValueError("A Problem minimises a loss: pass minus the profit.")
    loss = loss.expr if isinstance(loss, cp.Minimize) else loss
    loss = cp.Constant(loss) if isinstance(loss, Real) else loss
    if not isinstance(loss, cp.Expression):
        raise ValueError(
            f"With uncertain constraints the loss must be an expression or a MaxAffine; got a "
            f"{type(loss).__name__}."
        )
    if not loss.is_scalar():
        raise ValueError(
            f"The loss must be a scalar, but {quoted(loss)} has the shape {loss.shape}."
        )
    admission.check_expressions([loss, *uncertain.values()])
    check_scope([loss, *uncertain.values(), *admission.check_constraints(certain)])
    return WrittenLoss(loss, uncertain, columns), certain


@dataclass
class WrittenDecision(Decision):
    @property
    def written(self) -> WrittenLoss:
        assert isinstance(self.task.loss, WrittenLoss)
        return self.task.loss

    def check(self) -> None:
        compiled(self.task)

    @property
    def claims(self) -> Claims:
        model = compiled(self.task).model
        risks = [item.event.risk for item in model.requirements if item.event]
        tails = [tails.share for tails in model.tree.tails]
        has_loss = not model.tree.is_certain(model.objective)
        return Claims(has_loss, risks, len(model.requirements) - len(risks), tails)

    def check_claims(self, ambiguity: AmbiguitySet) -> None:
        form = self._forms(ambiguity, np.array([min(1, ambiguity.largest_radius)]))[0]
        if 0 in self.claims.risks and not (form.norm and form.order < np.inf):
            raise ValueError(
                "No number of samples gives confidence in a probability of 1. A Wasserstein ball "
                "of order 1 or 2 makes it hold on the whole support."
            )

    def _forms(self, ambiguity: AmbiguitySet, radii: Array) -> list[Any]:
        forms = super()._forms(ambiguity, radii)
        if self.written.uncertain and not all(isinstance(form, DecisionRisk) for form in forms):
            raise ValueError("Uncertain constraints need a built-in ambiguity set.")
        return forms

    def solve_along(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution]:
        try:
            return super().solve_along(ambiguity, radii, solver, settings)
        except InfeasibleError as error:
            if not self.written.uncertain:
                raise self._blamed(error) from None

            @cache
            def only(positions: tuple[int, ...]) -> Decision:
                model = replace(self.written, objective=cp.Constant(0))
                model.uncertain = {k: self.written.uncertain[k] for k in positions}
                return Decision(replace(self.task, loss=model, compiled=Compilation()))

            def is_feasible(positions: tuple[int, ...], radius: float) -> bool:
                try:
                    found = only(positions).solve_along(
                        ambiguity, np.array([radius]), solver, settings
                    )
                except (InfeasibleError, SolverError):
                    return False
                return found[0].violation <= settings.tol

            if is_feasible(tuple(self.written.uncertain), float(radii.max())):
                raise self._blamed(error) from None
            names = {position: self.written.name(position) for position in self.written.uncertain}
            chances = {k: c for k, c in self.written.uncertain.items() if isinstance(c, Chance)}
            safe = {
                position
                for position, chance in chances.items()
                if chance.risk and not chance.is_exact
            }
            better = explained(is_feasible, names, safe, float(radii.max()))
            raise (better if better and settings.seconds_left() > 0 else error) from None

    def _blamed(self, error: InfeasibleError) -> InfeasibleError:
        if not self.written.second_stages:
            return error
        return InfeasibleError(
            f"{error} That may be because the second stage must have a solution for every xi in "
            "the ball. Then give it a slack at a price, or narrow the support."
        )

    def path_ends(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, float]:
        """A budget that moves only the tail takes it 1 / risk times as far."""
        top, bottom = super().path_ends(ambiguity, solve)
        order = getattr(self._forms(ambiguity, np.array([top]))[0], "order", 1)
        is_transport = getattr(ambiguity, "norm", None) is not None
        share = min(
            TAIL_SPREADS
            * min(filter(None, self.claims.risks), default=1) ** (is_transport / order),
            1,
        )
        return top * share, bottom * share

    def fold_solutions(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution | None]:
        if not self.written.uncertain:
            return super().fold_solutions(ambiguity, radii, solver, settings)
        solutions: list[Solution | None] = [None] * radii.size
        for k in np.argsort(radii):
            try:
                (solutions[k],) = Decision.solve_along(
                    self, ambiguity, radii[[k]], solver, settings
                )
            except UnboundedError:
                continue
            except InfeasibleError:
                break  # and so is every larger radius
        return solutions

    def publish(self, solution: Solution, radius: float, is_chosen: bool, solve: Solve) -> None:
        super().publish(solution, radius, is_chosen, solve)
        for position, given in self.written.uncertain.items():
            prices = [item.price for item in solution.constraints if item.position == position]
            if not isinstance(given, Chance):
                given.save_dual_value(np.reshape(prices, given.shape))

    def warn_of(self, ambiguity: AmbiguitySet, radius: float) -> None:
        if self.written.uncertain or not radius:
            return
        form, stage = self._forms(ambiguity, np.array([radius]))[0], compiled(self.task).model.stage
        is_free = getattr(form, "norm", None) and form.order == 1 and form.support is None
        if is_free and stage.has_second_stage and stage.has_fixed_slopes:
            warnings.warn(
                "At order 1 with no support, the radius only adds a constant to a second stage's "
                "cost, so the decision is the sample-average one. For a robust decision, bound xi: "
                'Wasserstein("l1", support=Box(lower, upper)).',
                stacklevel=3,
            )

    def _entries(self, decisions: Decisions | None) -> Array:
        with self.task.deciding(decisions or {}):
            return compiled(self.task).present_entries()

    @property
    def has_thresholds(self) -> bool:
        return any(tails.decided for tails in compiled(self.task).model.tree.tails)

    def with_best_thresholds(self, decisions: Decisions, points: Array, weight: Array) -> Decisions:
        model, best = compiled(self.task).model, dict(decisions)
        is_used = weight > 0
        entries = model.with_best_thresholds(
            self._entries(decisions), points[is_used], weight[is_used]
        )
        for tails in model.tree.tails:
            if tails.decided:
                key, places = tails.decided
                best[key] = np.array(best[key], float)
                best[key].flat[places] = entries[tails.thresholds]
        return best

    def loss_at(self, decisions: Decisions) -> Callable[[Array], Array]:
        model, entries = compiled(self.task).model, self._entries(decisions)
        return lambda points: model.values(model.objective, entries, points)[0]

    def by_row(self, solution: Solution, samples: Array, known: tuple[Array, Array]) -> Array:
        model, deviations = compiled(self.task).model, self.task.samples.std(axis=0)
        entries = model.with_best_thresholds(self._entries(solution.decisions), *known)
        events = [item.event for item in model.requirements if item.event]
        roots = [model.objective, *(item.root for item in model.requirements if not item.event)]
        losses, *excesses = model.values(Affine.stacked(roots), entries, samples)
        return np.array(
            [
                losses,
                *(failures(event, entries, samples, deviations) for event in events),
                *excesses,
            ]
        )

    def second_stage(self, solution: Solution, samples: Array) -> dict[Any, Array]:
        model, entries, actions = compiled(self.task).model, self._entries(solution.decisions), {}
        for recourse in self.written.second_stages:
            root, chosen = model.second_stages[recourse.id]
            stage = Stage.of(model.tree, root)
            found = stage.solve(entries, with_ones(samples))
            if (is_stuck := np.isinf(found.values)).any():
                raise InfeasibleError(
                    f"The second stage has no solution for row {is_stuck.argmax()}."
                )
            for variable in recourse.chosen:
                own = chosen[variable.id]
                places = np.searchsorted(stage.entries, own) % stage.entries.size
                values = np.where(np.isin(own, stage.entries), found.y[:, places], 0)
                actions[variable] = values.reshape(len(samples), *variable.shape) + 0.0
        return actions
