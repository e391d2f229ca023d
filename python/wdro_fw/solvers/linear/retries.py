"""Which compiled solves a linear model gets, and why. Each is recorded in `attempts`.

nearly collinear columns    a careful solve, since an ordinary bound does not count
a warm start that stalls    a cold one
no minimiser                a second solve that confirms it
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from wdro_fw._native import core
from wdro_fw.contracts.divergences import compiled_ball
from wdro_fw.contracts.forms import PenalisedForm, ReweightedRisk, WorstGroupRisk
from wdro_fw.contracts.solver import Settings, Solution
from wdro_fw.data.dataset import Dataset
from wdro_fw.exceptions import NotInMemory
from wdro_fw.solvers.linear.compiled import Reweighter, by_gap, solve_compiled
from wdro_fw.solvers.linear.conditioning import (
    has_weak_levers,
    is_resolved,
    penalty_strength,
    unpenalised,
)
from wdro_fw.solvers.linear.constraints import LinearConstraints
from wdro_fw.solvers.linear.orthogonal import OrthogonalBasis

# A penalty that is weaker than this cannot take up the gradient's rounding error, 1e-16, within the
# tolerance.
NEGLIGIBLE_PENALTY = 1e-9

LinearForm = PenalisedForm | ReweightedRisk | WorstGroupRisk


def solve_linear(
    forms: Sequence[LinearForm], settings: Settings, in_turn: Callable[..., list[Solution]]
) -> list[Solution]:
    """`in_turn` makes the ordinary solves, as `solve_compiled` does."""
    plain, balls = split_off_balls(forms)
    constraints, data = LinearConstraints.of(plain[0].task), plain[0].task.data
    # A stronger penalty only helps, so the test goes from the weakest until it passes.
    order = sorted(range(len(forms)), key=lambda k: plain[k].weight)
    solved: dict[int, Solution] = {}
    if data.n_features >= data.subsample.n_rows:
        # The test is costly here, and the likely exact fit needs no bound but the floor.
        solved = dict(enumerate(in_turn(plain, balls, constraints, settings)))
        order = [k for k in order if not _is_exact_fit(plain[k], solved[k], settings)]
    for k in takewhile(lambda k: not is_resolved(plain[k], constraints), order):
        careful = _with_care(forms[k], plain[k], balls[k], constraints, settings)
        solved[k] = _after(solved.get(k), "the columns are nearly collinear", careful)
    if rest := [k for k in range(len(forms)) if k not in solved]:
        found = in_turn([plain[k] for k in rest], [balls[k] for k in rest], constraints, settings)
        solved.update(zip(rest, found, strict=True))
    # A warm start can stall just short of the tolerance. A cold one costs far less than cvxpy.
    for k in [k for k in rest if len(rest) > 1 and solved[k].status == "inaccurate"]:
        (cold,) = solve_compiled([plain[k]], [balls[k]], constraints, settings)
        cold = _after(solved[k], "the warm start stalled", cold)
        solved[k] = cold if cold.status == "optimal" else replace(solved[k], attempts=cold.attempts)
    # The allowance can hide a penalty as small as an exact fit's, for which the floor is enough.
    for k in [k for k in solved if _is_exact_fit(plain[k], solved[k], settings)]:
        solved[k] = replace(solved[k], lower_bound=_floor(plain[k]))
    return [
        _confirmed(form, ball, constraints, solved[k], settings)
        for k, (form, ball) in enumerate(zip(plain, balls, strict=True))
    ]


def split_off_balls(forms: Sequence[LinearForm]) -> tuple[list[PenalisedForm], list[Any]]:
    """The forms on the rows' own weights, and each one's `Reweighter`, or None."""
    plain, reweighters, groups, shares = [], [], None, None
    for form in forms:
        if isinstance(form, WorstGroupRisk):
            if form.shares is not shares:  # the core keeps the rows' copies for the same groups
                shares = form.shares
                groups = core.RowGroups(shares.indptr, shares.indices, shares.data)
            form = form.pooled
        ball = None
        if isinstance(form, ReweightedRisk):
            ball = compiled_ball(form.divergence, form.radius)
            form = unpenalised(form)
        plain.append(form)
        reweighters.append(Reweighter(ball, groups) if ball or groups else None)
    return plain, reweighters


def _after(earlier: Solution | None, reason: str, retry: Solution) -> Solution:
    """The retry, whose attempts follow the earlier ones for this reason."""
    first, *rest = retry.attempts
    before = earlier.attempts if earlier else ()
    return replace(retry, attempts=(*before, first._replace(reason=reason), *rest))


def _with_care(
    given: LinearForm,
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

    found, bound = None, _floor(form)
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
    # Modest coefficients may still do better, if the penalty or the rounding of huge ones tells.
    brief = replace(settings, max_iter=min(settings.max_iter, 300))
    (plain,) = solve_compiled([form], [ball], constraints, brief)
    with suppress(NotInMemory):  # the core's centred columns round differently
        plain = replace(plain, objective=given.objective(*plain.linear_model))
    if found:
        plain = _after(found, "the orthonormal basis fell short", plain)
    best = replace(min(found or plain, plain, key=lambda s: s.objective), attempts=plain.attempts)
    return by_gap(replace(best, lower_bound=bound if bound > -math.inf else None), settings)


def _confirmed(
    form: PenalisedForm,
    ball: Any,
    constraints: LinearConstraints | None,
    solution: Solution,
    settings: Settings,
) -> Solution:
    """Asks again whether a minimiser exists, where the solve may have stopped short of it.

    Rows of tiny weight may be all that overlap, so it asks at equal weights, and of all groups
    together. A bound may lie far off, so it asks about the directions that no constraint blocks.
    """
    if solution.status != "no_minimizer":
        return solution
    data, task, floor = form.task.data, form.task, _floor(form)
    if solution.objective - floor <= solution.close_fit:  # it falls all the way to the floor
        solution = replace(solution, lower_bound=floor)
    if (evened := _at_equal_weights(data)) is not None:
        task, ball = replace(task, data=evened), None
    elif ball and ball.groups:
        ball = None
    elif constraints is None:
        return solution
    form, cone = replace(form, task=task), constraints and constraints.recession_cone()
    plain = Settings(deadline=settings.deadline)
    if is_resolved(form, cone):
        again = solve_compiled([form], [ball], cone, plain)[0]
    else:
        again = _with_care(form, form, ball, cone, plain)
    again = _after(solution, "it checks that there is no minimiser", again)
    solution = replace(solution, attempts=again.attempts)
    return solution if again.status == "no_minimizer" else by_gap(solution, settings)


def _at_equal_weights(data: Dataset) -> Dataset | None:
    """None if the weights are alike already, or not at hand."""
    with suppress(NotInMemory):
        if data.weight.max() > 100 * data.weight[data.weight > 0].min():
            return data.reweighted(1.0 * (data.weight > 0))
    return None


def _is_exact_fit(form: PenalisedForm, solution: Solution, settings: Settings) -> bool:
    return solution.objective - _floor(form) <= settings.tol * solution.close_fit


def _floor(form: PenalisedForm) -> float:
    floor = form.task.loss.lower_bound
    return -math.inf if floor is None else floor * form.task.loss_unit
