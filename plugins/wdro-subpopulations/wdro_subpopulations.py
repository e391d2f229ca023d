"""The worst of subpopulations that overlap, such as each sex and each age band.

`WorstGroup` puts each row in one group. Here a row belongs to one for each of its labels.

The set states its problem twice: as a conic program for cvxpy, and as plain data for the solver
below, which needs only weighted fits by the native solver.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import linprog

import wdro_fw as wdro


@dataclass(frozen=True)
class WorstSiteRisk(wdro.ConicProgram):
    """The largest of `pooled` over the sites. Row s of `shares` holds site s's row weights."""

    pooled: wdro.RegularisedRisk
    shares: np.ndarray

    def mixed(self, mixture: np.ndarray) -> wdro.RegularisedRisk:
        """The pooled problem with the sites weighted by `mixture`."""
        data = self.task.data.reweighted(mixture @ self.shares)
        return replace(self.pooled, task=replace(self.task, data=data))

    def site_objectives(self, coef: np.ndarray, intercept: Any) -> np.ndarray:
        task, pooled = self.task, self.pooled
        risks = self.shares @ task.losses(task.arguments(coef, intercept))
        return task.loss_unit * (risks + pooled.weight * pooled.penalty(coef))


@dataclass(eq=False)
class Subpopulations(wdro.AmbiguitySet):
    """Every mixture of the subpopulations, each moved by up to the radius.

    `sites` has a column of labels for each way to divide the rows, and each label is a
    subpopulation. For a classifier, None takes the classes.
    """

    sites: Any = None
    within: Any = "wasserstein"

    def resolved(self, find: Any) -> Self:
        return replace(self, within=find(wdro.AmbiguitySet, self.within))

    def auto_radius(self, task: wdro.Task) -> float:
        return self.within.auto_radius(task)

    def path_ends(self, task: wdro.Task, solve: Any) -> tuple[float, float]:
        return self.within.path_ends(task, solve)

    def form(self, task: wdro.Task, radius: float) -> WorstSiteRisk:
        pooled, data = self.within.form(task, radius), task.data
        if not isinstance(pooled, wdro.RegularisedRisk):
            raise ValueError("Subpopulations needs a Lipschitz loss, order 1 and fixed labels.")
        sites = data.y if self.sites is None and task.loss.kind != "residual" else self.sites
        if np.shape(sites)[:1] != (data.n_rows,):
            raise ValueError(f"sites must hold labels for each of the {data.n_rows} rows.")
        columns = np.reshape(sites, (data.n_rows, -1)).T
        members = [np.unique(own[data.weight > 0])[:, None] == own for own in columns]
        shares = np.vstack(members) * data.weight
        shares /= shares.sum(axis=1, keepdims=True)

        def build(model: wdro.ConicModel) -> Any:
            return (shares @ model.losses()).max() + model.penalty(pooled.penalty, pooled.weight)

        return WorstSiteRisk(task, build, pooled, shares)


class SiteSolver(wdro.Solver):
    """Cutting planes on the mixture of sites.

    The optimum for any mixture is a lower bound. A linear program over the models found so far
    gives the next mixture, and its multipliers average those models into the answer.
    """

    priority = 50
    certifies = True

    def refusal(self, form: wdro.Form) -> str | None:
        if not isinstance(form, WorstSiteRisk):
            return "it takes only the worst of subpopulations"
        return wdro.NativeSolver().refusal(form.pooled)

    def solve(self, form: Any, settings: wdro.Settings) -> wdro.Solution:
        mixture = np.full(len(form.shares), 1 / len(form.shares))
        fits, cuts = [], []
        for _ in range(min(settings.max_iter, 300)):
            fits.append(
                wdro.NativeSolver().solve(form.mixed(mixture), wdro.Settings(settings.tol / 10))
            )
            cuts.append(form.site_objectives(fits[-1].coef, fits[-1].intercept))
            mixture, average = _solve_game(np.array(cuts))
            coef = np.average([fit.coef for fit in fits], axis=0, weights=average)
            intercept = np.average([fit.intercept for fit in fits], axis=0, weights=average)
            objective = float(form.site_objectives(coef, intercept).max())
            bounds = [fit.lower_bound for fit in fits if fit.lower_bound is not None]
            solution = replace(fits[0], coef=coef, intercept=intercept, objective=objective)
            solution = replace(
                solution, lower_bound=max(bounds, default=None), iterations=len(fits)
            )
            if solution.gap is not None and solution.gap <= settings.tol:
                return solution
        return replace(solution, status="iteration_limit")


def _solve_game(payoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mixture of columns that maximises the least row, and the opponent's mixture of rows."""
    rows, columns = payoff.shape
    scaled = 1e3 * payoff / (abs(payoff).min(axis=0).max() or 1)
    result = linprog(
        np.append(np.zeros(columns), -1),
        A_ub=np.column_stack([-scaled, np.ones(rows)]),
        b_ub=np.zeros(rows),
        A_eq=[np.append(np.ones(columns), 0)],
        b_eq=[1],
        bounds=[(0, None)] * columns + [(None, None)],
    )
    if not result.success:
        raise wdro.SolverError(f"The linear program over sites failed: {result.message}")
    return result.x[:-1].clip(0), -result.ineqlin.marginals


@wdro.hookimpl
def wdro_ambiguity_sets() -> dict[str, type[wdro.AmbiguitySet]]:
    return {"subpopulations": Subpopulations}


@wdro.hookimpl
def wdro_solvers() -> dict[str, type[wdro.Solver]]:
    return {"sites": SiteSolver}
