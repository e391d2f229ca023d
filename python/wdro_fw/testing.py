"""Checks with which a plugin's author finds wrong maths.

Each raises an AssertionError that names the method at fault and a point where it fails. The part
that a certificate rests on also runs by itself, when a loss, norm or divergence is first used.
"""

import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np

from wdro_fw.ambiguity.divergence import Divergence
from wdro_fw.checks import losses, norms
from wdro_fw.checks.base import is_close, require
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.loss import Loss, target_of
from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.solver import Solution, Solver
from wdro_fw.data.dataset import Dataset
from wdro_fw.exceptions import ConstantModelWarning
from wdro_fw.modelling.problem import Problem, linear_task
from wdro_fw.plugins.registry import registry

__all__ = ["check_ambiguity", "check_loss", "check_norm"]


def check_loss(loss: Loss | str) -> None:
    """Check convexity, the constants, and every optional method that a loss provides.

    A failure raises an AssertionError that names the method at fault and a point where it fails.

    Parameters
    ----------
    loss : Loss or str
        The loss, or its registered name.
    """
    part: Loss = registry().find(Loss, loss)
    with np.errstate(all="ignore"):
        losses.check_truth(part)
        losses.check_fitness(part)
        if part.provides("to_cvxpy"):
            losses.check_cvxpy_form(part)


def check_norm(norm: Norm | str, size: int = 7) -> None:
    """Check the axioms, duality, and every optional method that a norm provides.

    A failure raises an AssertionError that names the method at fault and a point where it fails.

    Parameters
    ----------
    norm : Norm or str
        The norm, or its registered name.
    size : int, default=7
        The number of entries in the vectors that are tried.
    """
    part: Norm = registry().find(Norm, norm).sized(size, False)
    norms.check_truth(part, size, 30)
    norms.check_fitness(part, size)
    if part.provides("dual_to_cvxpy"):
        norms.check_cvxpy_form(part, size)


def check_ambiguity(
    ambiguity: AmbiguitySet | str,
    loss: Loss | str = "absolute",
    data: tuple[object, object] | None = None,
    radii: tuple[float, ...] = (0.01, 0.1, 0.5),
) -> None:
    """Solve small problems over an ambiguity set, and check what must hold of any.

    The objective is at least the mean loss and rises with the radius, every solver finds the same
    one, and the worst case is a distribution that attains it. A failure raises an AssertionError.

    Parameters
    ----------
    ambiguity : AmbiguitySet or str
        The set, or its registered name.
    loss : Loss or str, default="absolute"
        The loss of the problems.
    data : tuple, optional
        A pair (X, y), for a set that needs rows of its own. By default 60 rows are generated.
    radii : tuple of float, default=(0.01, 0.1, 0.5)
        The radii to try.
    """
    if data is None:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((60, 3))
        y = X @ [1, -0.5, 0] + rng.standard_t(4, 60)
        target = target_of(registry().find(Loss, loss))
        data = X, y > 0 if target.has_labels else y if target.has_residuals else np.exp(y / 2)
    objectives = []
    for radius in sorted(radii):
        problem = Problem(loss, data, ambiguity=ambiguity, radius=radius)
        with warnings.catch_warnings(action="ignore", category=ConstantModelWarning):
            solution = problem.solve()
            _check_solution(problem, solution, f"At radius {radius:g}, ")
        objectives.append(solution.objective)
    rises = [before <= after + 1e-5 * abs(after) for before, after in pairwise(objectives)]
    require(all(rises), f"The objective must rise with the radius, but is {objectives}")

    part, task = problem.ambiguity, linear_task(problem)
    if part.provides("auto_radius"):
        require(
            0 <= part.auto_radius(task) < np.inf, "auto_radius must be finite, and not negative"
        )
    if part.provides("path_ends"):
        top, bottom = problem.radii(3)[:2]
        require(0 < bottom <= top < np.inf, "path_ends must give a top and then a bottom above 0")
    if isinstance(part, Divergence):
        _check_divergence(part)


def _check_solution(problem: Problem, solution: Solution, where: str) -> None:
    task, part, found = linear_task(problem), problem.ambiguity, solution.objective
    mean = task.loss_unit * task.data.mean_of(task.losses(task.arguments(*solution.linear_model)))
    require(
        found >= mean - 1e-6 * abs(mean),
        f"{where}form gives {found:.6g}, which is below the mean loss of the data, {mean:.6g}",
    )
    form = part.form(task, problem.radius)
    for name in registry().entries[Solver].keys() - {solution.solver}:
        if registry().find(Solver, name).refusal(form) is None:
            other = problem.solve(name).objective
            message = f"the {name} solver finds {other:.6g}, and the {solution.solver} {found:.6g}"
            require(is_close(other, found, 1e-5), where + message)
    if not part.provides("worst_case"):
        return
    case = problem.worst_case(solution)
    is_distribution = case.weights.min() >= -1e-9 and is_close(case.weights.sum(), 1, 1e-7)
    require(is_distribution, f"{where}the weights of worst_case are no distribution")
    moved = replace(task, data=Dataset(case.X, case.points[:, -1].copy()))
    reached = case.weights @ moved.losses(moved.arguments(*solution.linear_model))
    require(
        is_close(reached, found, 1e-4) and is_close(case.expected_loss, found, 1e-4),
        f"{where}the objective is {found:.6g}, but worst_case has the mean loss {reached:.6g} and "
        f"states {case.expected_loss:.6g}",
    )


def _check_divergence(part: Divergence) -> None:
    """By a search, which also suits a phi that the native solver never sees."""
    s, t = np.geomspace(1e-9, 50, 200_001), np.linspace(-2, 0.4, 25)
    t = t + np.diff(part.phi(np.array([1 - 1e-6, 1 + 1e-6])))[0] / 2e-6
    gains = np.outer(t, s) - part.phi(s)
    is_right = is_close(part.conjugate(t.copy()), gains.max(axis=1), 1e-3)
    is_right |= gains.argmax(axis=1) == s.size - 1
    require(is_right, "conjugate is not the largest s * t - phi(s)", t, "t")
