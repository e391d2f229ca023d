"""The careful solve, for columns that are nearly collinear."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from wdro_fw.contracts.forms import (
    PenalisedForm,
    ReweightedRisk,
)
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.exceptions import NotInMemory
from wdro_fw.solvers.linear.compiled import by_gap, solve_compiled
from wdro_fw.solvers.linear.conditioning import has_weak_levers, penalty_strength
from wdro_fw.solvers.linear.constraints import LinearConstraints
from wdro_fw.solvers.linear.orthogonal import OrthogonalBasis

# A penalty that is weaker than this cannot take up the gradient's rounding error, 1e-16, within the
# tolerance.
NEGLIGIBLE_PENALTY = 1e-9


def objective_floor(form: PenalisedForm) -> float:
    floor = form.task.loss.lower_bound
    return -math.inf if floor is None else floor * form.task.loss_unit


def solve_with_care(
    given: PenalisedForm | ReweightedRisk,
    form: PenalisedForm,
    ball: Any,
    constraints: LinearConstraints | None,
    settings: Settings,
) -> Solution:
    """For nearly collinear columns, on which the bound of an ordinary solve does not count.

    A penalty that is above rounding takes up its columns' whole gradient. The other columns are
    replaced by an orthonormal basis, whose model is then evaluated on X itself. Constraints do not
    carry over to that basis, so with them only the floor is claimed.
    """
    data, strength = form.task.data, penalty_strength(form)
    free, settings = np.flatnonzero(strength < NEGLIGIBLE_PENALTY), replace(settings, report=None)
    if free.size == 0 and not has_weak_levers(form, constraints, NEGLIGIBLE_PENALTY):
        return solve_compiled([form], [ball], constraints, settings, strict=True)[0]

    candidates, bound = [], objective_floor(form)
    if (
        not constraints
        and settings.seconds_left() > 0
        and OrthogonalBasis.is_affordable(data, free.size)
    ):
        basis = OrthogonalBasis.of(form.task, free, settings)
        relaxed = solve_compiled([basis.relaxed(form)], [ball], None, settings, strict=True)[0]
        coef, intercept = basis.model(*relaxed.linear_model)
        objective = given.objective(coef, intercept)
        if basis.is_complete and relaxed.lower_bound is not None:
            # Predictions in floating point may come out lucky.
            proved = relaxed.lower_bound - form.task.rounding_error(coef, intercept)
            bound = (
                max(bound, min(proved, objective)) if proved <= objective * (1 + 1e-9) else bound
            )
        found = replace(relaxed, coef=coef, intercept=intercept, objective=objective)
        found = replace(found, lower_bound=bound if bound > -math.inf else None)
        if found.status == "no_minimizer" and strength[free].min() == 0:
            return found
        if (found := by_gap(found, settings)).status == "optimal":
            return found
        candidates.append(found)
    # Modest coefficients may still do better, if the penalty or the rounding of huge ones tells.
    brief = replace(settings, max_iter=min(settings.max_iter, 300))
    (plain,) = solve_compiled([form], [ball], constraints, brief)
    with suppress(NotInMemory):  # the core's centred columns round differently
        plain = replace(plain, objective=given.objective(*plain.linear_model))
    candidates.append(plain)
    attempts = tuple(attempt for candidate in candidates for attempt in candidate.attempts)
    best = replace(min(candidates, key=lambda s: s.objective), attempts=attempts)
    return by_gap(replace(best, lower_bound=bound if bound > -math.inf else None), settings)
