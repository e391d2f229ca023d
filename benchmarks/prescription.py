"""Prescription against a known truth: `python benchmarks/prescription.py [part ...]`.

The parts are regret, errors, tables, sharp, sites and coverage. The last takes half an hour of one
core.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from joblib import Parallel, delayed

import wdro_fw as wdro
from outlier_tables import tuning_and_reporting_tables
from policy_studies import (
    EFFECTS,
    Study,
    by_guideline,
    by_severity,
    by_site,
    confounded,
    trial,
    visits,
)

SEEDS, RUNS, NEW_ROWS = range(10, 18), 200, 4000
STUDIES: dict[str, Callable[..., Study]] = {
    "trial": partial(trial, "linear"),
    "visits": visits,
    "confounded": confounded,
    "by severity": by_severity,
}


def regret() -> None:
    """Of the default on new patients, and how often its standard errors cover their outcomes."""
    print("| Effect | Best single arm | Default | With 20 noise columns | Covered |")
    for effect in EFFECTS:
        regrets, covered = np.zeros((2, len(SEEDS))), []
        for (k, noise), (s, seed) in ((a, b) for a in enumerate((0, 20)) for b in enumerate(SEEDS)):
            old, new = trial(effect, 2000, seed, noise), trial(effect, NEW_ROWS, 1000 + seed, noise)
            advice = wdro.Prescriber("maximize").fit(old.X, old.y, old.action).recommend(new.X)
            regrets[k, s] = new.regret(advice.action)
            covered.append(np.abs(advice.outcomes - new.means) <= 1.96 * advice.standard_errors)
        single = new.regret(np.full(NEW_ROWS, new.means.mean(axis=0).argmax()))
        plain, noisy = regrets.mean(axis=1)
        print(f"| {effect} | {single:.3f} | {plain:.3f} | {noisy:.3f} | {np.mean(covered):.0%} |")


def errors() -> None:
    """How often 1.96 standard errors of `DROKNNRegressor` cover the true mean."""
    for effect, (shape, *others) in EFFECTS.items():
        shares = []
        for n in () if others else (200, 1000, 8000):
            covered = []
            for seed in SEEDS:
                rng = np.random.default_rng(seed)
                X = rng.standard_normal((n + 500, 6))
                means = shape(X) + X[:, 1]
                model = wdro.DROKNNRegressor().fit(X[:n], means[:n] + rng.standard_normal(n))
                predicted, error = model.predict(X[n:], return_std=True)
                covered.append(np.abs(predicted - means[n:]) <= 1.96 * error)
            shares.append(f"{np.mean(covered):.0%} with {n:,} rows")
        if shares:
            print(f"{effect}: {', '.join(shares)}")


def tables() -> None:
    """Real features and outcomes, with a coin for the action and an effect added to the outcome.

    The effect is half a deviation of the outcome: up in one half of a column, down in the other.
    """
    found, moved, harm = [], [], []
    for k, table in enumerate(tuning_and_reporting_tables()[1][:60]):
        rng, X, y = np.random.default_rng(k), table.X, table.y.to_numpy()
        column = X.iloc[:, rng.integers(X.shape[1])]
        ranks = column.astype("category").cat.codes.to_numpy()
        is_helped = ranks >= max(np.median(ranks), ranks.min() + 1)
        effect, action = np.where(is_helped, 0.5, -0.5) * y.std(), rng.integers(2, size=y.size)
        chosen, constant = (
            wdro.Prescriber("maximize").fit(X, y + action * added, action).predict(X)
            for added in (effect, 0.2 * y.std())
        )
        single = max(effect.mean(), 0)
        if (possible := effect.clip(0).mean() - single) > 0.05 * y.std():
            found.append((y.size, ((effect * chosen).mean() - single) / possible))
        moved.append(np.ptp(constant) > 0 and min(constant.mean(), 1 - constant.mean()) > 0.05)
        harm.append(np.mean(constant == 0))
    sizes, shares = np.transpose(found)
    for name, own in (("under 500", sizes < 500), ("500 to 2,000", sizes >= 500)):
        print(f"{own.sum()} tables of {name} rows: the share of the possible gain that is found")
        print(f"    has the median {np.median(shares[own]):.0%}; least {shares[own].min():.0%}")
    print(f"With one effect for all, {sum(moved)} of {len(moved)} policies split the patients,")
    print(f"    and {np.mean(harm):.1%} of patients get the worse action.")


class Watched(wdro.Prescriber):
    """Notes what each fold's policy would do for new patients."""

    new_rows: ClassVar[np.ndarray]
    choices: ClassVar[list[np.ndarray]]

    def _fit(self, *arguments: Any) -> Any:
        super()._fit(*arguments)
        self.choices.append(self.predict(self.new_rows))
        return self


def one_run(name: str, seed: int, rows: int | None = None) -> list[bool]:
    """Whether the intervals cover: of the policy, of action 1, and of 1 less 0."""
    draw = STUDIES[name]
    old = draw(seed=seed) if rows is None else draw(rows, seed)
    new, means = draw(NEW_ROWS, 10_000 + seed), draw(400_000, 10**6).means.mean(axis=0)
    Watched.new_rows, Watched.choices = new.X, []
    with warnings.catch_warnings(action="ignore", category=wdro.OverlapWarning):
        policy = Watched("maximize", n_threads=1)
        result = wdro.evaluate_policy(policy, old.X, old.y, old.action, groups=old.patient)
    value = means[0] + np.mean([*map(new.value, Watched.choices)]) - new.means[:, 0].mean()
    estimates = result.policy, result.actions[1], result.contrast(1, 0)
    truths = value, means[1], means[1] - means[0]
    return [e.interval[0] <= t <= e.interval[1] for e, t in zip(estimates, truths, strict=True)]


def coverage() -> None:
    print(f"{RUNS} runs with estimated propensities. 95% intervals cover:")
    for name in ("trial", "visits", "confounded"):
        runs = Parallel(-1)(delayed(one_run)(name, seed) for seed in range(RUNS))
        policy, single, contrast = np.mean(runs, axis=0)
        print(f"{name}: policy {policy:.1%}, one action {single:.1%}, contrast {contrast:.1%}")


def sharp() -> None:
    """A confounder that no smooth term can fit."""
    found = []
    for data in (by_guideline(seed=seed) for seed in range(50)):
        found.append(wdro.evaluate_policy(0, data.X, data.y, data.action).contrast(1, 0))
    bias, error = np.mean([estimate[:2] for estimate in found], axis=0)
    covered = np.mean([np.prod(estimate.interval) <= 0 for estimate in found])
    print(f"By a guideline: bias {bias:.3f}, standard error {error:.3f}, {covered:.0%} covered")


def sites() -> None:
    """A trial randomised by site, in which the contrast rests on a few of the sites."""
    for treated in (2, 3, 5, 15):
        chances, missed = {0: 1 - treated / 30, 1: treated / 30}, []
        for data in (by_site(treated, seed) for seed in range(RUNS)):
            result = wdro.evaluate_policy(1, *data[:3], chances, groups=data.patient)
            missed.append(np.prod(result.contrast(1, 0).interval) > 0)
        print(f"{treated} treated sites of 30: the 95% interval misses in {np.mean(missed):.1%}")


def main() -> None:
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (regret, errors, tables, sharp, sites, coverage)}
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
