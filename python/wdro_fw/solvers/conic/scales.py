"""Finds the size of the user's variables, by trying values in the loss and the constraints."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wdro_fw.contracts.decision import DecisionTask, keeping_values
from wdro_fw.data.arrays import Array

MOST_SEPARATE_VARIABLES, MOST_SEPARATE_ENTRIES = 20, 300
# The solver copes with a value that is within this factor of its scale.
FAR = 1000
SCALES = [10.0**power for power in range(-30, 31)]

Values = dict[int, Array]


def can_be_scaled(variable: Any) -> bool:
    given = {name for name, is_on in variable.attributes.items() if is_on}
    return given <= {"nonneg", "nonpos", "bounds", "integer"}


def variable_scales(task: DecisionTask, loss_unit: float) -> dict[int, Any]:
    """By id, the size at which each variable matters.

    That is to the loss; or else to a constraint, beside the variables whose size is known.
    """
    probe = task.samples[:: len(task.samples) // 50 + 1]
    expression = task.loss.to_cvxpy(probe)
    losses = partial(evaluate, task.variables, lambda: expression.value)
    free = list(filter(can_be_scaled, task.variables))
    in_loss = {v.id for part in task.loss.expressions(probe) for v in part.variables()}
    scales: dict[int, Any] = {
        v.id: 1.0 for v in task.variables if v.id in in_loss or not can_be_scaled(v)
    }
    for group in _groups([v for v in free if v.id in in_loss]):
        scale = _least_that_matters(losses, group, loss_unit / 30) or 1.0
        scales |= {v.id: scale for v in group}

    scales = _through_constraints(task, scales)
    for v in free:
        if v.id in in_loss and 1 < v.size <= MOST_SEPARATE_ENTRIES:
            scales[v.id] = _entry_scales(losses, v, scales[v.id], loss_unit / 30)
    return {v.id: _at_least_whole(v, scales.get(v.id, 1.0)) for v in free}


def revised_scales(task: DecisionTask, scales: dict[int, Any]) -> dict[int, Any]:
    """New scales for the variables with an entry that is now far from its own.

    A scale comes from the loss first, so a tiny cost makes it too large for the constraints.
    """
    variables = [v for v in task.variables if v.value is not None]
    old = {v.id: np.asarray(scales.get(v.id, 1.0)) for v in variables}
    fitting = [v.id for v in variables if FAR * np.abs(v.value).max() >= old[v.id].min()]
    floors = _through_constraints(task, {key: old[key].min() for key in fitting})
    revised = {}
    for v in variables:
        scale, size = old[v.id], np.abs(v.value)
        lower = _at_least_whole(v, np.maximum(size, floors.get(v.id, scale.min())))
        new = np.where(can_be_scaled(v) & (FAR * lower < scale), lower, scale)
        if (size > FAR * scale).any():
            new = np.maximum(new, size)
        if (new != scale).any():
            revised[v.id] = new
    return revised


def _at_least_whole(variable: Any, scale: Any) -> Any:
    return np.maximum(scale, 1.0) if variable.attributes["integer"] else scale


def _entry_scales(losses: Callable[[Values], Array], v: Any, scale: float, change: float) -> Array:
    """The variable's scale, or a larger one for an entry that matters far less than the others."""
    base, found = losses({}), []
    for entry in np.eye(v.size):
        matters = partial(_matters, losses, base, {v.id: entry.reshape(v.shape)}, change)
        found.append(scale if matters(100 * FAR * scale) else _first_power(matters) or scale)
    return np.reshape(found, v.shape)


def _through_constraints(task: DecisionTask, known: dict[int, Any]) -> dict[int, Any]:
    pending = [(constraint, constraint.variables()) for constraint in task.constraints]
    while found := _beside_known(pending, known):
        known = known | found
        pending = [pair for pair in pending if any(v.id not in known for v in pair[1])]
    return known


def _beside_known(constraints: list[Any], scales: dict[int, float]) -> dict[int, float]:
    found: dict[int, float] = {}
    for constraint, variables in constraints:
        unknown = [v for v in variables if v.id not in scales]
        if not 0 < len(unknown) < len(variables):
            continue
        sides = partial(_sides, constraint)
        known = {v.id: scales[v.id] * uneven(v) for v in variables if v.id in scales}
        if (reach := np.abs(sides(known) - sides({})).max()) > 0:
            for group in _groups(unknown):
                scale = _least_that_matters(sides, group, reach / 3) or 1.0
                found |= {v.id: min(scale, found.get(v.id, scale)) for v in group}
    return found


def ordinary_values(task: DecisionTask, forced: bool) -> Values | None:
    """Values as large as the constraints suggest, or None if they suggest nothing large.

    `forced` takes only constraints that zero violates, since a mere limit may be far out of reach.
    """
    sizes: dict[int, float] = {}
    for constraint in [*task.constraints, *(c for v in task.variables for c in v.domain)]:
        sides, variables = partial(_sides, constraint), constraint.variables()
        limit = np.abs(sides({}))
        limit = limit[np.isfinite(limit)].max(initial=0)
        if limit > 0 and (not forced or evaluate(variables, constraint.violation, {}).any()):
            free = list(filter(can_be_scaled, variables))
            size = _least_that_matters(sides, free, limit / 3) or 1
            sizes |= {v.id: max(size, sizes.get(v.id, 1)) for v in free}
    if max(sizes.values(), default=1) == 1:
        return None
    return {v.id: np.full(v.shape, sizes.get(v.id, 1) / v.size) for v in task.variables}


def uneven(variable: Any, seed: int = 0) -> Array:
    """Entries near one that do not cancel in a difference."""
    sign = -1 if variable.is_nonpos() else 1
    return sign * np.random.default_rng([seed, variable.size]).uniform(0.5, 2, variable.shape)


def _groups(variables: list[Any]) -> list[list[Any]]:
    return [[v] for v in variables] if len(variables) <= MOST_SEPARATE_VARIABLES else [variables]


def _sides(constraint: Any, values: Values) -> Array:
    def sides() -> Array:
        return np.concatenate([np.ravel(side.value) for side in constraint.args])

    return evaluate(constraint.variables(), sides, values)


def evaluate(variables: list[Any], function: Callable[[], Any], values: Values) -> Array:
    """With the variables at these values, or else at zero. They then get their own back."""
    with keeping_values(variables), np.errstate(all="ignore"):
        for variable in variables:
            variable.save_value(values.get(variable.id, np.zeros(variable.shape)))
        return np.asarray(function(), np.float64)


def _least_that_matters(
    function: Callable[[Values], Array], group: list[Any], change: float
) -> float | None:
    """The power of ten at which the group first changes the function that much; 1 if near 1."""
    direction = {v.id: uneven(v) / v.size for v in group}
    matters = partial(_matters, function, function({}), direction, change)
    return 1.0 if matters(10) and not matters(1e-3) else _first_power(matters)


def _matters(
    function: Callable[[Values], Array], base: Array, direction: Values, change: float, scale: float
) -> bool:
    is_finite = np.isfinite(base)
    for step in (scale, -scale):
        reached = function({key: step * values for key, values in direction.items()})
        moved = np.abs(reached[is_finite] - base[is_finite])
        if (moved[np.isfinite(moved)] >= change).any():
            return True
    return False


def _first_power(matters: Callable[[float], bool]) -> float | None:
    return [*SCALES, None][bisect_left(SCALES, True, key=matters)]
