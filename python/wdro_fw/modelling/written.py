"""What `Problem` does for a decision whose loss or constraints are expressions of xi."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np

from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import Compilation, DecisionTask, SampleLoss
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import InfeasibleError, SolverError, UnboundedError
from wdro_fw.losses.expressions import Chance, MaxAffine, Uncertain, flat_list, quoted
from wdro_fw.modelling.decision import Decision
from wdro_fw.modelling.infeasibility import explained
from wdro_fw.modelling.posed import Solve
from wdro_fw.radius.search import Evaluation
from wdro_fw.solvers.conic.decisions import decision_worst_case
from wdro_fw.solvers.conic.transport import Space
from wdro_fw.solvers.models.distribution import as_listed, worst_points
from wdro_fw.solvers.models.model import Compiled, Model, split_constraints
from wdro_fw.solvers.models.stage import Stage, with_ones
from wdro_fw.solvers.programs import admission
from wdro_fw.solvers.programs.affine import Affine

# The largest radius that is tried moves a chance constraint's tail by this many spreads.
TAIL_SPREADS = 3


def as_written(
    loss: Any, constraints: Sequence[Any], columns: list[Any] | None
) -> tuple[SampleLoss, Sequence[Any]]:
    """The loss, which holds any uncertain constraints, and the certain ones."""
    certain, uncertain = split_constraints(flat_list(constraints))
    if isinstance(loss, MaxAffine):
        loss = loss.in_column_order(columns)
    if isinstance(loss, SampleLoss) and not uncertain:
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
    model = Model(loss, uncertain, columns)
    items = [item for item in model.walk() if not isinstance(item, Chance)]
    if len({item.id for item in items if isinstance(item, Uncertain)}) > 1:
        raise ValueError(
            "A problem has one Uncertain, with an entry for each column of the samples. Take "
            "slices of it for the several quantities."
        )
    admission.check_expressions(items)
    owned = [variable.id for stage in model.second_stages for variable in stage.chosen]
    if len(chosen := set(owned)) < len(owned):
        raise ValueError("Two second stages share a variable. Give each Recourse its own.")
    for item in (model.objective, *admission.check_constraints(certain)):
        if stray := [variable for variable in item.variables() if variable.id in chosen]:
            raise ValueError(
                f"{stray[0]} belongs to a second stage, so it may appear only inside its Recourse, "
                f"and not in {quoted(item)}."
            )
    return model, certain


@dataclass
class WrittenDecision(Decision):
    @property
    def model(self) -> Model:
        assert isinstance(self.task.loss, Model)
        return self.task.loss

    def check(self) -> None:
        Compiled.of(self.task)

    @property
    def risks(self) -> list[float]:
        return [given.risk for given in self.model.uncertain.values() if isinstance(given, Chance)]

    def _forms(self, ambiguity: AmbiguitySet, radii: Array) -> list[Any]:
        forms = super()._forms(ambiguity, radii)
        if self.model.uncertain and not all(isinstance(form, DecisionRisk) for form in forms):
            raise ValueError("Uncertain constraints need a built-in ambiguity set.")
        return forms

    def solve_along(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution]:
        try:
            return super().solve_along(ambiguity, radii, solver, settings)
        except InfeasibleError as error:
            if not self.model.uncertain:
                raise self._blamed(error) from None

            @cache
            def only(positions: tuple[int, ...]) -> Decision:
                model = replace(self.model, objective=cp.Constant(0))
                model.uncertain = {k: self.model.uncertain[k] for k in positions}
                return Decision(replace(self.task, loss=model, compiled=Compilation()))

            def is_feasible(positions: tuple[int, ...], radius: float) -> bool:
                try:
                    found = only(positions).solve_along(
                        ambiguity, np.array([radius]), solver, settings
                    )
                except (InfeasibleError, SolverError):
                    return False
                return found[0].violation <= settings.tol

            if is_feasible(tuple(self.model.uncertain), float(radii.max())):
                raise self._blamed(error) from None
            names = {position: self.model.name(position) for position in self.model.uncertain}
            better = explained(is_feasible, names, float(radii.max()))
            raise (better if better and settings.seconds_left() > 0 else error) from None

    def _blamed(self, error: InfeasibleError) -> InfeasibleError:
        if not self.model.second_stages:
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
        share = min(TAIL_SPREADS * min(self.risks, default=1) ** (is_transport / order), 1)
        return top * share, bottom * share

    def fold_solutions(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution | None]:
        if not self.model.uncertain:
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
        for position, given in self.model.uncertain.items():
            prices = [item.price for item in solution.constraints if item.position == position]
            if not isinstance(given, Chance):
                given.save_dual_value(np.reshape(prices, given.shape))

    def warn_of(self, ambiguity: AmbiguitySet, radius: float) -> None:
        form, stage = (
            self._forms(ambiguity, np.array([radius]))[0],
            Compiled.of(self.task).reading.stage,
        )
        is_free = getattr(form, "norm", None) and form.order == 1 and form.support is None
        if (
            radius
            and is_free
            and stage.has_second_stage
            and stage.has_fixed_slopes
            and not self.model.uncertain
        ):
            warnings.warn(
                "At order 1 with no support, the radius only adds a constant to a second stage's "
                "cost, so the decision is the sample-average one. For a robust decision, bound xi: "
                'Wasserstein("l1", support=Box(lower, upper)).',
                stacklevel=3,
            )

    def _entries(self, solution: Solution) -> Array:
        with self.task.deciding(solution.decisions or {}):
            return Compiled.of(self.task).reading.entries()

    def assess(self, solution: Solution, samples: Array, weight: Array) -> Evaluation:
        reading = Compiled.of(self.task).reading
        entries = reading.with_best_thresholds(self._entries(solution), samples, weight)

        deviations = self.task.samples.std(axis=0)

        def mean(root: Affine) -> float:
            values = Stage.of(reading.algebra, root).solve(entries, with_ones(samples)).values
            return float(weight[weight > 0] @ values[weight > 0])

        return Evaluation(
            mean(reading.objective),
            [
                float(weight @ r.event.fails(entries, samples, deviations))
                for r in reading.requirements
                if r.event
            ],
            [mean(item.root) for item in reading.requirements if not item.event],
        )

    def second_stage(self, solution: Solution, samples: Array) -> dict[Any, Array]:
        algebra, entries, actions = (
            Compiled.of(self.task).reading.algebra,
            self._entries(solution),
            {},
        )
        for recourse in self.model.second_stages:
            stage = Stage.of(algebra, algebra.read(recourse))
            found = stage.solve(entries, with_ones(samples))
            if (is_stuck := np.isinf(found.values)).any():
                raise InfeasibleError(
                    f"The second stage has no solution for row {is_stuck.argmax()}."
                )
            for variable in recourse.chosen:
                own = algebra.chosen_entries[recourse.id, variable.id]
                values = np.where(
                    np.isin(own, stage.entries),
                    found.y[:, np.searchsorted(stage.entries, own) % stage.entries.size],
                    0,
                )
                actions[variable] = values.reshape(len(samples), *variable.shape) + 0.0
        return actions

    def worst_case(
        self, ambiguity: AmbiguitySet, solved: Callable[[], tuple[Solution, float]]
    ) -> WorstCase:
        solution, radius = solved()
        form, reading = (
            self._forms(ambiguity, np.array([radius]))[0],
            Compiled.of(self.task).reading,
        )
        if not (isinstance(form, DecisionRisk) and form.norm):
            return super().worst_case(ambiguity, lambda: (solution, radius))
        entries, task = self._entries(solution), self.task
        if radius and (loss := as_listed(reading, entries, form)):
            space = Space.of(task.samples, task.weight, form.norm, form.order, form.support, radius)
            listed = DecisionTask(loss, task.samples, task.weight)
            return decision_worst_case(listed, form.norm, space, radius)
        return worst_points(reading.stage, entries, form)
