"""Random awkward decisions, each checked against an oracle in units near one.

Run it as `python benchmarks/decision_soak.py [count] [first seed]`. It fails on a false claim or a
crash, or if under 99% are certified.
"""

import faulthandler
import math
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the oracles

import model_soak
import textbook_soak
import wdro_fw as wdro
from decision_oracle import DUALS, MOST_OUTPUT, Case

SECONDS_TO_HANG = 300
EPSILON = np.finfo(float).eps


def dispatch(rng: np.random.Generator, n: int, rows: int) -> Case:
    """Sources meet the demand of up to three zones. The largest shortage is penalised."""
    zones, has_switches = int(rng.integers(1, min(n, 3) + 1)), n < 20 and rng.random() < 0.3
    size = n * (1 + has_switches)
    serves = np.zeros((zones, size))
    serves[np.arange(n) % zones, np.arange(n)] = zones / n
    linear, upper = np.zeros(size), np.ones(size)
    linear[:n], upper[:n] = rng.uniform(0.5, 3, n) / n, rng.uniform(2, 4, n)
    if rng.random() < 0.15:  # too little capacity
        upper[:n] /= 3
    case = Case(
        rng.uniform(0.5, 1.5, (rows, zones)),
        np.ones(rows),
        np.zeros((zones + 1, zones, size)),
        np.eye(zones + 1, zones),
        -np.vstack([serves, np.zeros(size)]),
        np.zeros(zones + 1),
        np.append(np.full(zones, 10 ** rng.uniform(0.5, 9 if rng.random() < 0.6 else 2)), 1),
        linear,
        np.zeros(size),
        np.zeros(size),
        upper,
    )
    if has_switches:
        case.integers, case.switches = list(range(n, size)), [(j, n + j) for j in range(n)]
        linear[n:] = rng.uniform(0.1, 2, n) / n
        upper[:n] = np.inf if n % 2 else upper[:n]  # only the big-M rows then bound the sources
    elif rng.random() < 0.6:
        case.quadratic[:] = rng.uniform(0.1, 2, n) / n
        upper[rng.random(n) < 0.5] = np.inf
    return case


def portfolio(rng: np.random.Generator, n: int, rows: int) -> Case:
    """Mean-CVaR with a budget. The last entry is the threshold."""
    returns = rng.normal(rng.uniform(0, 0.1, n), rng.uniform(0.02, 0.2, n), (rows, n))
    tail, aversion = rng.choice([0.01, 0.05, 0.2, 0.5]), rng.choice([0.1, 1, 10])
    held, level = np.eye(n, n + 1), np.eye(n + 1)[-1]
    case = Case(
        returns,
        np.ones(rows),
        np.array([-held, -(1 + aversion / tail) * held]),
        np.zeros((2, n)),
        np.array([aversion * level, aversion * (1 - 1 / tail) * level]),
        np.zeros(2),
        np.ones(2),
        np.zeros(n + 1),
        np.zeros(n + 1),
        np.append(np.full(n, rng.choice([0, 0, -0.5])), -np.inf),
        np.append(np.full(n, rng.choice([np.inf, 1, 2 / n])), np.inf),
    )
    (case.equations if rng.random() < 0.7 else case.inequalities).append((1 - level, 1))
    if rng.random() < 0.25:
        case.cones.append((held, 1.3 / math.sqrt(n)))
    return case


def generic(rng: np.random.Generator, n: int, rows: int) -> Case:
    """Dense pieces and constraints that a random point meets."""
    pieces, width = int(rng.integers(2, 6)), int(rng.integers(1, 5))
    has_integers, point = n < 12 and rng.random() < 0.25, rng.integers(-1, 2, n).astype(float)
    case = Case(
        rng.standard_t(5, (rows, width)).round(rng.choice([0, 8, 8])),
        np.ones(rows),
        rng.standard_normal((pieces, width, n)) * (rng.random((pieces, 1, 1)) < 0.6) / n**0.5,
        rng.standard_normal((pieces, width)),
        rng.standard_normal((pieces, n)) / n**0.5,
        rng.standard_normal(pieces),
        np.ones(pieces),
        rng.standard_normal(n) / n,
        rng.random(n) / n * (not has_integers and rng.random() < 0.5),
        point - rng.uniform(0, 3, n),
        point + rng.uniform(0, 3, n),
    )
    if case.quadratic.any() and rng.random() < 0.5:
        case.lower[:], case.upper[:] = -np.inf, np.inf
    for row in rng.standard_normal((rng.integers(4), n)):
        case.inequalities.append((row, row @ point + rng.random()))
    if has_integers:
        case.integers = list(range(0, n, 2))
    elif rng.random() < 0.3:
        matrix = rng.standard_normal((3, n))
        case.cones.append((matrix, np.linalg.norm(matrix @ point) + rng.random()))
    for row in rng.standard_normal((rng.integers(n // 3 + 1) % 3, n)):
        case.equations.append((row, row @ point))
    return case


def random_case(rng: np.random.Generator) -> Case:
    is_large, is_long = rng.random(2) < 0.03
    n = int(rng.integers(301, 340) if is_large else rng.integers(2, 10))
    rows = int(rng.integers(800, 1500) if is_long and not is_large else rng.integers(2, 40))
    case = [dispatch, portfolio, generic][rng.choice(3, p=[0.45, 0.25, 0.3])](rng, n, rows)
    case.weight *= 10 ** rng.uniform(-2, 2, rows) if rng.random() < 0.2 else 1
    case.weight /= case.weight.sum()
    is_linear = bool(case.integers)
    balls = ["l1", "linf", "tv"] if is_linear else ["l1", "l1", "l2", "linf", "kl", "chi2", "tv"]
    case.ball = str(rng.choice(balls))
    case.order = rng.choice([1, 1, math.inf] if is_linear else [1, 1, 2, math.inf])
    case.radius = 0 if rng.random() < 0.15 else 10 ** rng.uniform(-3, -0.3)
    if case.ball in DUALS and case.order == 2:
        case.ball = "l2"
    if case.ball in DUALS and rows * case.samples.shape[1] < 200 and rng.random() < 0.25:
        case.ball = {1: "l1", 2: "l2", math.inf: "linf"}[case.order]
        margins = rng.choice([0.01, 1, np.inf], 2) * case.samples.std()
        case.box = case.samples.min(axis=0) - margins[0], case.samples.max(axis=0) + margins[1]
    return case


@dataclass
class Units:
    """The user sees scale * (z + shift), samples * sample, and money * (loss + fixed)."""

    scale: np.ndarray
    shift: np.ndarray
    samples: float
    money: float
    fixed: float
    big_m: float

    @classmethod
    def random(cls, rng: np.random.Generator, case: Case) -> "Units":
        def unit(size: Any = None) -> Any:
            return 10 ** rng.uniform(-6, 9, size) if rng.random() < 0.75 else np.ones(size or ())

        n = case.lower.size
        scale = np.ones(n) * unit(n if rng.random() < 0.4 else None)
        # A larger shift under a steep penalty would leave the stated numbers too few digits.
        shift = np.full(n, 10 ** rng.uniform(0, 6) * (rng.random() < 0.2) / case.steep.max())
        scale[case.integers], shift[case.integers] = 1, 0
        fixed = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 4) * (rng.random() < 0.2)
        return cls(scale, shift, float(unit()), float(unit()), fixed, 10 ** rng.uniform(0, 9))


def stated(case: Case, units: Units, rng: np.random.Generator) -> tuple[wdro.Problem, cp.Variable]:
    x = cp.Variable(case.lower.size, integer=(case.integers,) if case.integers else False)
    z, money = cp.multiply(1 / units.scale, x) - units.shift, units.money
    cost = money * (case.linear @ z + units.fixed)
    if case.quadratic.any():
        cost += (money * case.quadratic / units.scale**2) @ cp.square(x - units.scale * units.shift)
    pieces = list(zip(money * case.steep, case.A, case.a, case.B, case.b, strict=True))
    loss = wdro.MaxAffine(
        [p / units.samples * (A @ z + a if A.any() else a) for p, A, a, _, _ in pieces],
        [cost + p * (B @ z + b) for p, _, _, B, b in pieces],
    )
    low, high = (units.scale * (limit + units.shift) for limit in (case.lower, case.upper))
    limits = [x[j] >= low[j] for j in [np.isfinite(low)] if j.any()]
    limits += [x[j] <= high[j] for j in [np.isfinite(high)] if j.any()]
    factors = iter(10 ** rng.uniform(-6, 9, 20))
    limits += [(f := next(factors)) * row @ z <= f * limit for row, limit in case.inequalities]
    limits += [(f := next(factors)) * row @ z == f * limit for row, limit in case.equations]
    for matrix, limit in case.cones:
        moved = (f := next(factors)) * matrix @ z
        squared = cp.sum_squares(moved) <= (f * limit) ** 2
        limits.append(squared if rng.random() < 0.5 else cp.norm2(moved) <= f * limit)
    limits += [
        z[j] <= units.big_m * min(case.upper[j], MOST_OUTPUT) * x[k] for j, k in case.switches
    ]

    ball: Any = case.ball
    radius = case.radius * (units.samples if ball in DUALS else 1)
    if ball in DUALS:
        box = case.box and wdro.Box(*(units.samples * face for face in case.box))
        ball = wdro.Wasserstein(ball, case.order, support=box)
    options: dict[str, Any] = {"constraints": limits, "sample_weight": case.weight, "n_threads": 1}
    return wdro.Problem(
        loss, units.samples * case.samples, ambiguity=ball, radius=radius, **options
    ), x


def drawn(seed: int) -> tuple[Case, Units, wdro.Problem, cp.Variable]:
    rng = np.random.default_rng(seed)
    units = Units.random(rng, case := random_case(rng))
    return case, units, *stated(case, units, rng)


def verdict(seed: int, solver: str = "auto") -> str:
    """The status and the solver, unless a claim is false."""
    case, units, problem, x = drawn(seed)
    try:
        solution = problem.solve(solver)
    except wdro.SolverError:
        return "no answer"
    except (wdro.InfeasibleError, wdro.UnboundedError) as error:
        return f"FALSE {type(error).__name__}"
    z = solution.value(x) / units.scale - units.shift
    objective = solution.objective / units.money - units.fixed
    size = max(abs(solution.objective), solution.close_fit) / units.money
    # The rounding of one piece, as the user stated it.
    terms = np.abs(case.A).sum(axis=1) * np.abs(case.samples).max() + np.abs(case.B)
    rounding = 4 * EPSILON * ((case.steep * (terms @ (np.abs(z) + units.shift))).max() + size)

    if solution.status == "optimal":
        if case.violation(z) > 1e-6 * (1 + 2 * (np.abs(z) + units.shift).sum()):
            return "FALSE violation"
        if abs(case.worst_case(z) - objective) > 1e-6 * size + rounding:
            return "FALSE objective"
    if (rival := case.rival()) is None:
        return f"{solution.status} by {solution.solver}, with no rival"
    if solution.lower_bound is not None:
        bound = solution.lower_bound / units.money - units.fixed
        # The rival may itself breach a constraint by 1e-9.
        if case.worst_case(rival) < bound - 1e-7 * size - 1e-8 - rounding * (
            not case.steep.max() > 1
        ):
            return "FALSE bound"
    return f"{solution.status} by {solution.solver}"


def watched(seed: int) -> str:
    warnings.simplefilter("ignore")
    faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
    try:
        return verdict(seed)
    except Exception as error:
        return f"FALSE crash: {error!r:.80}"
    finally:
        faulthandler.cancel_dump_traceback_later()


def main() -> None:
    count, first = (int(text) for text in [*sys.argv[1:], *["5000", "0"][len(sys.argv) - 1 :]])
    seeds = range(first, first + count)
    verdicts = Parallel(-1)(delayed(watched)(seed) for seed in seeds)
    for kind, number in Counter(verdicts).most_common():
        which = [seed for seed, found in zip(seeds, verdicts, strict=True) if found == kind][:30]
        print(f"{number:7,} {kind}" + ("" if kind.startswith("optimal") else f": seeds {which}"))
    share = sum(kind.startswith("optimal") for kind in verdicts) / count
    print(f"{share:.2%} were certified.")
    are_models_sound = model_soak.run_both(first, count // 5)
    are_models_sound &= textbook_soak.run_all(first, count // 25)
    sys.exit(
        not are_models_sound or share < 0.99 or any(kind.startswith("FALSE") for kind in verdicts)
    )


if __name__ == "__main__":
    main()
