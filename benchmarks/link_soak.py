"""Losses with a link and tabulated divergences: `python benchmarks/link_soak.py [count]`.

Each seeded problem is solved natively. Its objective is recomputed from the textbook formulas, and
its bound is compared with the objectives of rival models: a plain fit's, and nearby ones.
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import minimize_scalar
from sklearn.linear_model import TweedieRegressor

import wdro_fw as wdro


@dataclass
class Power(wdro.Divergence):
    """Cressie and Read's family, for any k but 0 and 1. Below 1 its conjugate has a pole."""

    k: float

    def phi(self, s: np.ndarray) -> np.ndarray:
        return (s**self.k - self.k * s + self.k - 1) / (self.k * (self.k - 1))

    def conjugate(self, t: np.ndarray) -> np.ndarray:
        return (np.maximum(1 + (self.k - 1) * t, 0) ** (self.k / (self.k - 1)) - 1) / self.k

    def worst_mean(self, losses: np.ndarray, weight: np.ndarray, radius: float) -> float:
        """By the dual in one variable: a level below the top loss for k > 1, and above it else."""
        k, top, power = self.k, losses.max(), self.k / (self.k - 1)
        gaps, side = (top - losses) / (np.ptp(losses) or 1), np.sign(k - 1)
        if (base := 1 + k * (k - 1) * radius) <= 0:
            return float(top)

        def dual(log_distance: float) -> float:
            heights = np.maximum(1 - side * gaps / np.exp(log_distance), 0)
            norm = (weight @ heights**power) ** (1 / power)
            return float(side * np.exp(log_distance) * (base ** (1 / k) * norm - 1))

        grid = np.linspace(-40, 12, 105)
        start = grid[np.argmin([dual(at) for at in grid])]
        least = minimize_scalar(
            dual, bounds=(start - 0.5, start + 0.5), options={"xatol": 1e-9}
        ).fun
        return float(top + min(least, 0) * np.ptp(losses))


def deviances(y: np.ndarray, mean: np.ndarray, p: float) -> np.ndarray:
    if p == 1:
        return 2 * (y * np.log(np.where(y > 0, y, 1) / mean) - y + mean)
    if p == 2:
        return 2 * (np.log(mean / y) + y / mean - 1)
    return 2 * (
        y ** (2 - p) / (1 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)
    )


def verdict(seed: int) -> str:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    n, size, p = rng.choice([30, 200, 3000]), rng.choice([1, 4, 12]), rng.choice([0, 1, 1, 1.3, 2])
    Z = rng.standard_t(rng.choice([3, 30]), (n, size)).clip(-8, 8)
    Z[:, size // 2 + 1 :] = Z[:, size // 2 + 1 :] > 0.5
    score = Z @ rng.standard_normal(size) * rng.choice([0.1, 1]) / size**0.5 + rng.choice(
        [-2, 0, 6]
    )
    y = rng.gamma(rng.choice([0.5, 20]), np.exp(score))
    y = (y if p == 2 else rng.poisson(y) + (np.arange(n) == 0)) * 10.0 ** rng.choice([-6, 0, 0, 8])
    scales = 10.0 ** rng.integers(-3, 4, size)
    X, weight = Z * scales, rng.lognormal(0, rng.choice([0, 1.5]), n)
    weight, radius = weight / weight.sum(), 10 ** rng.uniform(-4, 0.5)
    ball = Power(rng.choice([-1, 0.5, 1.5, 2, 4])) if p == 0 or rng.random() < 0.4 else None

    def objective(coef: np.ndarray, intercept: float | np.ndarray) -> float:
        a = X @ coef + intercept
        if ball:
            return ball.worst_mean(deviances(y, np.exp(a), p) if p else abs(y - a), weight, radius)
        shift = radius * np.linalg.norm(coef * model.feature_scale_)
        return float(
            weight @ np.maximum(*(deviances(y, np.exp(a + s), p) for s in (-shift, shift)))
        )

    loss = wdro.Tweedie(p) if p else wdro.Absolute()
    model = wdro.DRORegressor(loss, ball or "wasserstein", radius, solver="native", n_threads=1)
    found, kind = model.fit(X, y, weight).solution_, "divergence" if ball else "order inf"
    if found.status == "no_minimizer":
        return f"{kind}: no minimiser"
    rivals = [
        objective(*(v * (1 + step * rng.standard_normal(np.shape(v))) for v in found.linear_model))
        for step in (1e-5, 1e-4, 1e-3, 1e-2)
    ]
    plain = TweedieRegressor(power=p, alpha=1e-6).fit(Z, y / y.mean(), weight)
    if p:
        rivals.append(objective(plain.coef_ / scales, plain.intercept_ + np.log(y.mean())))
    true, slack = objective(*found.linear_model), 1e-8 * max(found.objective, found.close_fit)
    is_false = (
        true > found.objective + slack
        or (found.lower_bound or 0) > np.nanmin([true, *rivals]) + slack
    )
    return f"{kind}: {'FALSE' if is_false else found.status}"


def main(count: int = 2000) -> None:
    seeds = defaultdict(list)
    for seed, found in enumerate(Parallel(-1)(delayed(verdict)(seed) for seed in range(count))):
        seeds[found].append(seed)
    for found, own in sorted(seeds.items()):
        print(f"{len(own):6,} {found}" + f": seeds {own[:12]}" * (not found.endswith("optimal")))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
