"""A linear prediction, from what users pass to `Problem`."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from wdro_fw.ambiguity.constant_model import why_constant
from wdro_fw.ambiguity.reweighting import ReweightingBall
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import WorstGroup, ball_of, with_ball
from wdro_fw.checks.first_use import admit_loss
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.forms import PenalisedForm
from wdro_fw.contracts.loss import Loss, target_of
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array, IndexArray, LabelArray
from wdro_fw.data.cases import read_dataset
from wdro_fw.data.checks import check_flag
from wdro_fw.data.dataset import Dataset
from wdro_fw.data.frames import column_names
from wdro_fw.data.groups import RowLabels
from wdro_fw.data.labels import check_known_labels
from wdro_fw.data.matrix import as_matrix
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.rows import require_in_memory
from wdro_fw.data.samples import in_columns
from wdro_fw.exceptions import ConstantModelWarning, SolverError
from wdro_fw.modelling.chain import solve_forms
from wdro_fw.modelling.confidence import Trial
from wdro_fw.modelling.empty_columns import Narrowed
from wdro_fw.modelling.posed import PosedTask, Solve
from wdro_fw.modelling.warm_fits import WarmFits
from wdro_fw.plugins.registry import registry
from wdro_fw.radius import automatic
from wdro_fw.radius.fits import mean_losses, row_losses
from wdro_fw.radius.folds import WeightedFold, weighted_folds
from wdro_fw.radius.search import Evaluation, Fold
from wdro_fw.radius.splits import Split, splits_with_weight

GRID_SIZE = 30


@dataclass
class Prediction(PosedTask):
    task: Task
    #: What `of` took after the constraints, and the columns' labels.
    options: tuple[bool, bool, int | None, Sequence[str] | None]
    columns: list[Any] | None
    classes: LabelArray | None
    #: Solutions that are at hand, by radius.
    known: dict[float, Solution] = field(default_factory=dict)
    advice = "Check for nearly collinear columns."
    usual_in_folds = ("uncertified",)

    @classmethod
    def of(
        cls,
        loss: Loss,
        data: object,
        sample_weight: object,
        constraints: Sequence[object],
        fit_intercept: bool,
        standardize: bool,
        n_threads: int | None,
        names: Sequence[str] | None,
    ) -> Self:
        fit_intercept = check_flag("fit_intercept", fit_intercept)
        functions = tuple(filter(callable, constraints))
        if len(functions) < len(constraints):
            raise ValueError(
                "constraints must be functions of the coefficients, such as lambda coef: coef >= 0."
            )
        loss, rows, classes = _read_rows(loss, data, sample_weight, fit_intercept, n_threads, names)
        admit_loss(loss)
        if check_flag("standardize", standardize):
            _use_standard_units(rows, loss, fit_intercept)
        options, X = (fit_intercept, standardize, n_threads, names), _as_pair(data)[0]
        task = Task(
            loss, rows, fit_intercept, functions, column_names(X) if names is None else names
        )
        return cls(task, options, column_names(X), classes)

    def take_groups(self, groups: object) -> None:
        require_in_memory(data := self.task.data, "An ambiguity set that takes groups needs")
        data.groups = None if groups is None else RowLabels.read(groups, data.n_rows)

    def adapted(self, ambiguity: AmbiguitySet) -> AmbiguitySet:
        if not isinstance(ball := ball_of(ambiguity), Wasserstein):
            return ambiguity
        norm = registry().find(Norm, ball.norm.for_task(self.task))
        found: AmbiguitySet = with_ball(ambiguity, replace(ball, norm=norm))
        return found

    def _in_order(self, data: object) -> tuple[Any, Any]:
        X, y = _as_pair(data)
        X = in_columns(X, self.columns)
        if len(np.shape(X)) == 2 and (width := np.shape(X)[1]) != self.task.data.n_features:
            raise ValueError(
                f"X has {width} columns, but the problem has {self.task.data.n_features}."
            )
        return X, y

    def with_data(self, data: object, sample_weight: object) -> Self:
        task = self.task
        return self.of(
            task.loss, self._in_order(data), sample_weight, task.constraints, *self.options
        )

    def evaluate(self, solution: Solution, data: object, sample_weight: object) -> Evaluation:
        (X, y), task = self._in_order(data), self.task
        check_rows(X=X, y=y, sample_weight=sample_weight)
        X = as_matrix(X)
        y = task.target.check(y, X.shape[0], self.classes)
        if self.classes is not None:
            check_known_labels(y, self.classes, sample_weight)
        rows = Dataset(X, task.target.encode(y, self.classes), sample_weight)
        rows.target_scale = task.data.target_scale
        task = replace(task, data=rows)
        losses = task.losses(task.arguments(*solution.linear_model))
        return Evaluation(task.loss_unit * rows.mean_of(losses), [], [])

    def splits(self, ambiguity: AmbiguitySet, cv: object, groups: object) -> list[WeightedFold]:
        groups = held_out_groups(ambiguity, cv, groups)
        return weighted_folds(self.task, cv, groups, _holds_no_rows(ambiguity))

    def radii_to_try(self, grid: Callable[[int], Array]) -> Array:
        """Radius 0 is left out: it may have no minimiser."""
        return grid(GRID_SIZE + 1)[:-1]

    def fold(
        self,
        ambiguity: AmbiguitySet,
        radii: Array,
        split: WeightedFold,
        solver: str | Solver,
        settings: Settings,
    ) -> Fold:
        narrow = Narrowed.of(split.training_task(), ambiguity)
        fits = WarmFits(narrow.ambiguity, solver, settings, narrow.task)
        solutions = [*map(narrow.widened, fits.trials(radii))]
        if isinstance(ambiguity, WorstGroup):
            test = split.test_task()
            test = replace(test, data=test.data.reweighted(test.data.weight))
            losses = np.array([ambiguity._worst_mean(test, row_losses(test, s)) for s in solutions])
        else:
            losses = mean_losses(split.task, solutions, split.test)
        pairs = zip(solutions, losses, strict=True)
        return [(solution, Evaluation(loss, [], [])) for solution, loss in pairs]

    @property
    def weight(self) -> Array:
        require_in_memory(self.task.data, "confidence needs")
        return self.task.data.weight

    def row_splits(self, cv: object, groups: object) -> list[Split]:
        weight, labels = self.weight, None if self.classes is None else self.task.data.y
        return splits_with_weight(cv, weight, groups, labels)

    def trial(
        self,
        ambiguity: AmbiguitySet,
        solver: str | Solver,
        settings: Settings,
        radius: float,
        split: Split,
    ) -> Trial:
        solution, losses = held_out_losses(self.task, ambiguity, radius, split, solver, settings)
        return Trial(solution, losses[None])

    def table_in(self, data: object) -> object:
        return _as_pair(data)[0]

    def reweighted(self, sample_weight: object) -> Self:
        data = self.task.data.reweighted(sample_weight)
        return replace(self, task=replace(self.task, data=data), known={})

    def with_loss(self, loss: Loss) -> Self:
        return replace(self, task=replace(self.task, loss=loss), known={})

    def for_losses(
        self,
        losses: Sequence[Loss],
        ambiguity: AmbiguitySet,
        radii: Sequence[float],
        solver: str | Solver,
        settings: Settings,
    ) -> list[Self]:
        """Each is solved at its own radius, if the native solver takes them all."""
        posed = [*map(self.with_loss, losses)]
        is_whole = Narrowed.of(self.task, ambiguity).columns is None
        if solver not in ("auto", "native") or not (
            is_whole and isinstance(ambiguity, Wasserstein)
        ):
            return posed
        forms = [ambiguity.form(p.task, own) for p, own in zip(posed, radii, strict=True)]
        if len(set(map(type, forms))) == 1:
            with suppress(ValueError, SolverError):  # each is then solved alone
                for p, own, found in zip(
                    posed, radii, solve_forms(forms, "native", settings), strict=True
                ):
                    p.known = {own: found} if found.status == "optimal" else {}
        return posed

    def solve_along(
        self, ambiguity: AmbiguitySet, radii: Array, solver: str | Solver, settings: Settings
    ) -> list[Solution]:
        if radii.size == 1 and radii[0] in self.known:
            return [self.known[radii[0]]]
        narrow = Narrowed.of(self.task, ambiguity)
        forms = [narrow.ambiguity.form(narrow.task, radius) for radius in radii]
        solutions = [*map(narrow.widened, solve_forms(forms, solver, settings))]
        if not isinstance(ambiguity, WorstGroup):
            return solutions
        return [
            replace(s, groups=ambiguity._reports(self.task, row_losses(self.task, s), s.mixture))
            for s in solutions
        ]

    def choose_radius(
        self,
        ambiguity: AmbiguitySet,
        cv: object,
        groups: object,
        solver: str | Solver,
        settings: Settings,
    ) -> tuple[float, Solution | None]:
        groups = held_out_groups(ambiguity, cv, groups)
        if isinstance(ambiguity, WorstGroup):  # it takes the radius of the fit to all rows
            ambiguity.form(self.task, 0.0)
            return self.choose_radius(ambiguity.within, cv, groups, solver, settings)[0], None
        narrow = Narrowed.of(self.task, ambiguity)
        task, ball = automatic.with_independent_rows(narrow.task), narrow.ambiguity
        start = ball.auto_radius(task)
        form = ball.form(task, start)
        # Only a penalty can lower the loss on rows like these. On new groups, any ball may.
        if start == 0 or not (isinstance(form, PenalisedForm) or groups is not None):
            return start, None
        fits_of = partial(WarmFits, ball, solver, settings)
        if folds := automatic.folds_if_needed(task, cv, groups, _holds_no_rows(ball)):
            by_row = automatic.are_rows_exchangeable(cv, groups)
            return automatic.by_folds(
                task, folds, start, fits_of, by_row, ball.largest_radius
            ), None
        # The noise level is often kept, so it is solved in full.
        first = (fits := fits_of(task)).in_full(start)
        radius = automatic.by_training_loss(task, start, fits, first)
        return radius, narrow.widened(first) if radius == start else None

    def path_ends(self, ambiguity: AmbiguitySet, solve: Solve) -> tuple[float, float]:
        narrow = Narrowed.of(self.task, ambiguity)
        return narrow.ambiguity.path_ends(narrow.task, narrow.narrowing(solve))

    def publish(self, solution: Solution, radius: float, is_chosen: bool, solve: Solve) -> None:
        if solution.status != "optimal":
            return
        if message := why_constant(self.task, radius, is_chosen, solution, solve):
            warnings.warn(message, ConstantModelWarning, stacklevel=4)

    def worst_case(
        self, ambiguity: AmbiguitySet, solved: Callable[[], tuple[Solution, float]]
    ) -> WorstCase:
        require_in_memory(self.task.data, "The worst case is as large as the data, and needs")
        solution, radius = solved()
        found = ambiguity.worst_case(self.task, radius, *solution.linear_model)
        return replace(found, classes=self.classes)


def held_out_losses(
    task: Task,
    ambiguity: AmbiguitySet,
    radius: float,
    split: Split,
    solver: str | Solver,
    settings: Settings,
) -> tuple[Solution, Array]:
    """A rough fit to the training rows, and its loss on each of the others."""
    narrow = Narrowed.of(WeightedFold.of(task, split).training_task(), ambiguity)
    solution = narrow.widened(
        WarmFits(narrow.ambiguity, solver, settings, narrow.task).trial(radius)
    )
    return solution, row_losses(task, solution)[split[1]]


def _holds_no_rows(ambiguity: AmbiguitySet) -> bool:
    """Any other set may hold something of its own for each row."""
    return isinstance(ball_of(ambiguity), Wasserstein | ReweightingBall)


def held_out_groups(ambiguity: AmbiguitySet, cv: object, groups: object) -> object:
    """A set that takes the groups is for those that are known. A splitter gets them anyway."""
    return None if ambiguity.takes_groups and isinstance(cv, Integral) else groups


def known_groups(
    ambiguity: AmbiguitySet, task: Any, held_out: object
) -> dict[object, IndexArray] | None:
    """Unless groups are `held_out`, the promise of a worst group is about the known ones."""
    if isinstance(ambiguity, WorstGroup) and held_out is None:
        return ambiguity._rows_by_label(task)
    return None


def _as_pair(data: object) -> tuple[Any, Any]:
    """X and y as they were given, of whatever library."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise ValueError(f"data must be a pair (X, y); got a {type(data).__name__}.")
    return data[0], data[1]


def _read_rows(
    loss: Loss,
    data: object,
    sample_weight: object,
    centered: bool,
    n_threads: int | None,
    names: Sequence[str] | None,
) -> tuple[Loss, Dataset, LabelArray | None]:
    """The loss that suits the number of classes, the rows, and the sorted labels or None."""
    X, y = _as_pair(data)
    check_rows(X=X, y=y, sample_weight=sample_weight)
    rows, classes = read_dataset(
        (X, y, sample_weight),
        lambda classes: target_of(_loss_for_classes(loss, classes)),
        centered,
        n_threads,
        column_names(X) or names,
    )
    return _loss_for_classes(loss, classes), rows, classes


def _use_standard_units(data: Dataset, loss: Loss, centered: bool) -> None:
    data.standardize(centered)
    if target_of(loss).has_residuals:
        # A loss with a width of its own, such as Huber's, must not let wrong responses widen it.
        probe = np.outer([-1, 1], np.geomspace(1e-4, 1e2, 7)).ravel()
        has_width = not np.allclose(loss.value(2 * probe), 2**loss.degree * loss.value(probe))
        spread = data.robust_target_spread if has_width else data.target_spread
        data.target_scale = spread(centered) or 1.0


def _loss_for_classes(loss: Loss, classes: LabelArray | None) -> Loss:
    if classes is None or len(classes) == 2 or target_of(loss).scores_each_class:
        return loss
    if not loss.provides("multiclass"):
        raise ValueError(
            f"Only binary classification is supported by the {type(loss).__name__} loss, and y has "
            f'{len(classes)} classes. Use loss="logistic", or '
            "sklearn.multiclass.OneVsRestClassifier."
        )
    return loss.multiclass()
