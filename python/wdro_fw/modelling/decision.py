"""A decision, from what users pass to `Problem`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_cases.saddle import Decisions, saddle_point
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.decision import DecisionTask, SampleLoss
from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import thread_count
from wdro_fw.data.frames import column_names
from wdro_fw.data.rounding import levelled
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.samples import check_samples, in_columns
from wdro_fw.data.weights import check_shares
from wdro_fw.exceptions import UnboundedError
from wdro_fw.losses.of_samples import AffinePieces, Written
from wdro_fw.modelling.chain import solve_forms
from wdro_fw.modelling.confidence import Trial
from wdro_fw.modelling.posed import PosedTask, Solve
from wdro_fw.norms.lp import Lp
from wdro_fw.radius.search import Evaluation, Fold, RadiusSearch, with_a_fair_promise
from wdro_fw.radius.splits import Split
from wdro_fw.reformulate.expressions.matrices import VECTOR, MatrixPieces, needs_cvxpy

GRID_SIZE = 16
# A quantile's standard error is about half a slice of 1 / sqrt(N).
SLICES_PER_ROOT, FEWEST_SLICES = 2, 200


@dataclass
class Decision(PosedTask):
    task: DecisionTask
    columns: list[Any] | None = None
    advice = "Bounds on the variables, and costs of less extreme ratios, make a certificate easier."

    @classmethod
    def of(
        cls,
        loss: SampleLoss,
        data: object,
        sample_weight: object,
        constraints: Sequence[object],
        n_threads: int | None,
    ) -> Self:
        samples, shares = _read(data, sample_weight, loss)
        columns = column_names(data) or getattr(_xi_in(loss), "names", None)
        if isinstance(loss, AffinePieces):
            loss = loss.in_column_order(columns)
        task = DecisionTask(loss, samples, shares, tuple(constraints), thread_count(n_threads))
        posed = cls(task, columns)
        if needs_cvxpy(loss):
            from wdro_fw.reformulate.expressions import admission

            admission.check_constraints(constraints)
            admission.reserve_ids(task)
            admission.check_expressions(loss.expressions(samples))
            posed.check()
        return posed

    @property
    def named_columns(self) -> list[Any] | None:
        """The names that were given to the `Uncertain`."""
        return getattr(_xi_in(self.task.loss), "names", None)

    def check(self) -> None:
        """So that a mismatch is reported at once."""
        loss, samples = self.task.loss, self.task.samples
        loss.to_cvxpy(samples[:1] if isinstance(loss, AffinePieces) else samples)

    def read(self, data: object, sample_weight: object) -> tuple[Array, Array]:
        """Other samples, and their weights."""
        samples, weight = _read(in_columns(data, self.columns), sample_weight, self.task.loss)
        if samples.shape[1] != (size := self.task.samples.shape[1]):
            raise ValueError(
                f"The samples have {samples.shape[1]} columns, but the problem has {size}. Give a "
                "single sample as a row: [sample]."
            )
        return samples, weight

    def _on(self, samples: Array, weight: Array) -> Self:
        return replace(self, task=replace(self.task, samples=samples, weight=weight))

    def with_data(self, data: object, sample_weight: object) -> Self:
        return self._on(*self.read(data, sample_weight))

    def evaluate(self, solution: Solution, data: object, sample_weight: object) -> Evaluation:
        return self.assess(solution, *self.read(data, sample_weight))

    def assess(self, solution: Solution, samples: Array, weight: Array) -> Evaluation:
        samples, weight = samples[weight > 0], weight[weight > 0]
        return self.claims.evaluation(self.by_row(solution, samples, (samples, weight)) @ weight)

    def by_row(self, solution: Solution, samples: Array, known: tuple[Array, Array]) -> Array:
        """What an evaluation averages. A CVaR's threshold suits the `known` samples and weights."""
        loss, decisions = self.task.loss, solution.decisions or {}
        if isinstance(loss, MatrixPieces) and loss.variable is None:
            return loss.value_at(decisions[VECTOR], samples)[None]
        with self.task.deciding(decisions):
            return loss.value(samples)[None]

    @property
    def weight(self) -> Array:
        return self.task.weight

    def splits(self, ambiguity: AmbiguitySet, cv: object, groups: object) -> list[Split]:
        return self.row_splits(cv, groups)

    def settled(self, search: RadiusSearch) -> RadiusSearch:
        return with_a_fair_promise(search)

    def trial(
        self,
        ambiguity: AmbiguitySet,
        solver: str | Solver,
        settings: Settings,
        radius: float,
        split: Split,
    ) -> Trial | None:
        (train, test), samples, weight = split, self.task.samples, self.weight
        fold = self._on(samples[train], weight[train] / weight[train].sum())
        (solution,) = fold.fold_solutions(ambiguity, np.array([radius]), solver, settings)
        if solution is None:
            return None
        return Trial(solution, self.by_row(solution, samples[test], (samples, weight)))

    def radii_to_try(self, grid: Callable[[int], Array]) -> Array:
        return grid(GRID_SIZE)

    def fold(
        self,
        ambiguity: AmbiguitySet,
        radii: Array,
        split: Split,
        solver: str | Solver,
        settings: Settings,
    ) -> Fold:
        samples, weight = self.task.samples, self.task.weight
        train, test = ((samples[rows], weight[rows] / weight[rows].sum()) for rows in split)
        solutions = self._on(*train).fold_solutions(ambiguity, radii, solver, settings)
        return [(found, self.assess(found, *test)) if found else None for found in solutions]

    def fold_solutions(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution | None]:
        task = self.task
        fold = (
            self._on(*_merged_by_column(task.samples, task.weight))
            if _separates(task, ambiguity)
            else self
        )
        return bounded_solutions(
            lambda some: fold.solve_along(ambiguity, some, solver, settings), radii
        )

    def _forms(self, ambiguity: AmbiguitySet, radii: Array) -> list[Form]:
        return [ambiguity.decision_form(self.task, radius) for radius in radii]

    def __setstate__(self, state: dict[str, DecisionTask]) -> None:
        vars(self).update(state)
        if needs_cvxpy(self.task.loss):
            from wdro_fw.reformulate.expressions.admission import reserve_ids

            reserve_ids(self.task)

    def table_in(self, data: object) -> object:
        return data

    def reweighted(self, sample_weight: object) -> Self:
        shares = check_shares(sample_weight, self.task.weight.size)
        return replace(self, task=replace(self.task, weight=shares))

    def solve_along(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution]:
        return solve_forms(self._forms(ambiguity, radii), solver, settings)

    def choose_radius(
        self,
        ambiguity: AmbiguitySet,
        cv: object,
        groups: object,
        solver: str | Solver,
        settings: Settings,
    ) -> tuple[float, Solution | None]:
        raise ValueError('A decision has no automatic radius: pass a number or "cv".')

    def path_ends(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, float]:
        return ambiguity.decision_path_ends(self.task)

    def publish(self, solution: Solution, radius: float, is_chosen: bool, solve: Solve) -> None:
        for variable in self.task.variables:
            variable.save_value(solution.value(variable).copy())

    def worst_case(
        self, ambiguity: AmbiguitySet, solved: Callable[[], tuple[Solution, float]]
    ) -> WorstCase:
        solution, radius = solved()

        def worst_at(decisions: Decisions) -> WorstCase:
            with self.task.deciding(decisions):
                return ambiguity.decision_worst_case(self.task, radius)

        decisions = solution.decisions or {}
        if not self.has_thresholds:
            return worst_at(decisions)
        return saddle_point(
            decisions, worst_at, self.loss_at, partial(self.with_best_thresholds, decisions)
        )

    @property
    def has_thresholds(self) -> bool:
        """Whether the decisions include those of a CVaR in the objective."""
        return isinstance(loss := self.task.loss, MatrixPieces) and bool(loss.with_best_threshold)

    def with_best_thresholds(self, decisions: Decisions, points: Array, weight: Array) -> Decisions:
        loss, ((key, x),) = self.task.loss, decisions.items()
        assert isinstance(loss, MatrixPieces)
        assert loss.with_best_threshold
        return {key: loss.with_best_threshold(x, points, weight)}

    def loss_at(self, decisions: Decisions) -> Callable[[Array], Array]:
        """Of a loss with thresholds."""
        assert isinstance(self.task.loss, MatrixPieces)
        return partial(self.task.loss.value_at, *decisions.values())


def _separates(task: DecisionTask, ambiguity: AmbiguitySet) -> bool:
    """Whether the worst case depends only on each column's own distribution."""
    loss, size = task.loss, task.samples.shape[1]
    return (
        isinstance(loss, MatrixPieces)
        and loss.shape[0] == size
        and isinstance(ambiguity, Wasserstein)
        and ambiguity.norm == Lp(1 if ambiguity.order == "auto" else ambiguity.order)
        and isinstance(ambiguity.support, Box | None)
    )


def _merged_by_column(samples: Array, weight: Array) -> tuple[Array, Array]:
    """Each column's means over slices of equal weight, which are finer than its sampling noise."""
    count = max(int(SLICES_PER_ROOT * np.sqrt(len(samples))), FEWEST_SLICES)
    if 2 * count > len(samples):
        return samples, weight
    edges, means = np.linspace(0, 1, count + 1), []
    for column in samples.T:
        values, shares = column[order := column.argsort()], weight[order]
        mass, sums = (np.append(0, own.cumsum()) for own in (shares, shares * (values - values[0])))
        slices = np.diff(np.interp(edges * mass[-1], mass, sums)) * count / mass[-1]
        means.append((values[0] + slices).clip(values[0], values[-1]))
    return np.column_stack(means), np.full(count, 1 / count)


def bounded_solutions(
    path: Callable[[Array], list[Solution]], radii: Array
) -> list[Solution | None]:
    """None for the radii that are too small to keep the loss bounded, as with few samples."""
    with suppress(UnboundedError):
        return [*path(radii)]
    solutions: list[Solution | None] = [None] * radii.size
    with suppress(UnboundedError):
        for k in np.argsort(-radii):
            (solutions[k],) = path(radii[[k]])
    return solutions


def _xi_in(loss: SampleLoss) -> Any:
    return loss.xi if isinstance(loss, Written) else None


def _read(data: Any, sample_weight: object, loss: SampleLoss) -> tuple[Array, Array]:
    check_rows(samples=data, sample_weight=sample_weight)
    shape = getattr(xi := _xi_in(loss), "shape", ())
    if len(shape) > 1 and np.ndim(data) > 2 and np.shape(data)[1:] != shape:
        raise ValueError(f"Each sample has the shape {np.shape(data)[1:]}, but {xi} has {shape}.")
    samples = levelled(check_samples(data, has_shape=len(shape) > 1))
    shares = check_shares(sample_weight, len(samples))
    return samples if samples.flags.forc else np.ascontiguousarray(samples), shares
