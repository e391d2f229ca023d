"""Each action's expected outcome as a sum of terms, most of which all actions share."""

from dataclasses import dataclass

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.estimators.prescription.learning.terms import (
    Candidates,
    PooledTerms,
    Regression,
    select,
)

# Ridge penalties, in rows: the last leaves only enough of a slope to break ties.
PENALTIES = np.geomspace(1e-2, 1e7, 28)
# What a smaller penalty must gain over the last, in twice the log-likelihood.
LEAST_GAIN = 2.0
# An action's own slopes are drawn to the shared ones as if by this many rows.
PRIOR_ROWS = 2.0
BLOCK_ROWS = 20_000


@dataclass(frozen=True)
class Surface:
    """`coef` has a row for each term and a column for each action."""

    terms: PooledTerms
    coef: Array
    intercept: Array

    @classmethod
    def flat(cls, intercept: Array) -> "Surface":
        return cls(
            PooledTerms.lines(np.empty(0, np.intp)), np.empty((0, intercept.size)), intercept
        )

    def __call__(self, Z: Array) -> Array:
        blocks = np.array_split(Z, len(Z) // BLOCK_ROWS + 1)
        return np.concatenate([self.terms(rows).T @ self.coef for rows in blocks]) + self.intercept

    def differences(self) -> "Surface":
        """Without what the actions share."""
        coef = self.coef - self.coef.mean(axis=1, keepdims=True)
        return Surface(self.terms, coef, self.intercept - self.intercept.mean())

    def towards(self, other: "Surface", step: float) -> "Surface":
        if step in (0, 1):
            return other if step else self
        return Surface(
            PooledTerms.joined(self.terms, other.terms),
            np.vstack([(1 - step) * self.coef, step * other.coef]),
            (1 - step) * self.intercept + step * other.intercept,
        )


def fit_surfaces(Z: Array, y: Array, action: IndexArray, n_actions: int) -> list[Surface]:
    """Three of rising freedom: a mean for each action, shared terms, and terms for each action.

    The rows must come in a random order, and y in standard units.
    """
    arms = [np.flatnonzero(action == a) for a in range(n_actions)]
    means = np.array([y[rows].mean() if rows.size else y.mean() for rows in arms])
    centered = y - means[action]
    by_action = centered[:, None] * (action[:, None] == np.arange(min(n_actions, 10)))
    candidates = Candidates.of(Z, np.column_stack([centered, by_action]))
    values = candidates.values(Z)
    read = values.shape[1]
    searched = [own for rows in arms if (own := rows[rows < read]).size]

    within = values.copy()
    for rows in searched:
        within[:, rows] -= values[:, rows].mean(axis=1, keepdims=True)
    shared = select([Regression(within, centered[:read, None])], candidates.tests, 1)
    terms = PooledTerms.joined(candidates.terms[shared], PooledTerms.lines(candidates.straight))
    design = terms(Z).T
    slopes, own = _fit(design, shared.size, design[:, :0], y, arms, 0)
    common = Surface(terms, np.repeat(slopes[:, None], n_actions, axis=1), own[0])
    if n_actions == 1:
        return [Surface.flat(means), common, common]

    # The effect often grows with the patient's risk, so the shared prediction is a candidate too.
    risk = design @ slopes
    residuals = y - risk - own[0, action]
    values = np.vstack([values, risk[:read].astype(values.dtype)])
    tests = np.append(candidates.tests, max(candidates.straight.size, 1))
    regressions = [Regression(values[:, rows], residuals[rows, None]) for rows in searched]
    # A line has a shared slope already, which takes one degree of freedom from the actions'.
    varying = select(regressions, tests, max(len(regressions) - 1, 1))
    has_risk = len(candidates.terms) in varying
    effects = candidates.terms[varying[varying < len(candidates.terms)]]
    modifiers = np.column_stack([effects(Z).T, *[risk] * has_risk])
    prior = PRIOR_ROWS * float(residuals.var())
    pooled, own = _fit(design, shared.size, modifiers, y, arms, prior)
    coef = pooled[:, None] + (np.outer(slopes, own[-1]) if has_risk else np.zeros(n_actions))
    coef, intercept = np.vstack([coef, own[1 : 1 + len(effects)]]), own[0]

    # Many small effects pass no test alone, but a ridge finds their sum.
    residuals = y - design @ pooled - own[0, action] - (modifiers * own[1:].T[action]).sum(axis=1)
    lines = design[:, shared.size :]
    filled = [a for a, rows in enumerate(arms) if rows.size]
    centers = [lines[arms[a]].mean(axis=0) for a in filled]
    blocks = [
        (lines[arms[a]] - c, residuals[arms[a]]) for a, c in zip(filled, centers, strict=True)
    ]
    for a, center, small in zip(filled, centers, _ridge(blocks), strict=True):
        coef[shared.size : len(terms), a] += small
        intercept[a] -= center @ small
    return [
        Surface.flat(means),
        common,
        Surface(PooledTerms.joined(terms, effects), coef, intercept),
    ]


def _fit(
    design: Array, n_free: int, modifiers: Array, y: Array, arms: list[IndexArray], prior: float
) -> tuple[Array, Array]:
    """The shared slopes of `design`, and each action's intercept and slopes of `modifiers`.

    The design's columns after the first `n_free` get a ridge. Each action's own columns are
    projected out of the rest first, as in the theorem of Frisch, Waugh and Lovell.
    """
    rest = np.column_stack([design, y])
    own = np.column_stack([np.ones(y.size), modifiers])
    penalty = np.diag(np.r_[0, (prior + 1e-8) * modifiers.var(axis=0) + 1e-12])
    shares = np.zeros((len(arms), own.shape[1], rest.shape[1]))
    shares[:, 0] = rest.mean(axis=0)  # for an action that these rows lack
    for a, rows in enumerate(arms):
        if rows.size:
            columns, block = own[rows], rest[rows]
            shares[a] = np.linalg.solve(columns.T @ columns + penalty, columns.T @ block)
            rest[rows] = block - columns @ shares[a]
    free, rest = rest[:, :n_free], rest[:, n_free:]
    # A shared term that is also a modifier has next to nothing left, and needs no slope.
    of_free = np.linalg.solve(free.T @ free + 1e-4 * np.eye(n_free), free.T @ rest)
    rest = rest - free @ of_free
    (small,) = _ridge([(rest[:, :-1], rest[:, -1])])
    slopes = np.r_[of_free[:, -1] - of_free[:, :-1] @ small, small]
    return slopes, (shares[..., -1] - shares[..., :-1] @ slopes).T


def _ridge(blocks: list[tuple[Array, Array]]) -> list[Array]:
    """Ridge regressions of centred blocks, with the one penalty of best marginal likelihood."""
    squares, volumes = np.zeros(PENALTIES.size), np.zeros(PENALTIES.size)
    solved = []
    for X, y in blocks:
        sizes, axes = np.linalg.eigh(X.T @ X)
        sizes, along = sizes.clip(0)[:, None], (axes.T @ (X.T @ y))[:, None]
        squares += y @ y - (along**2 / (sizes + PENALTIES)).sum(axis=0)
        volumes += np.log1p(sizes / PENALTIES).sum(axis=0)
        solved.append(axes @ (along / (sizes + PENALTIES)))
    freedom = sum(y.size - 1 for _, y in blocks)
    deviances = freedom * np.log(squares.clip(1e-12 * (freedom + 1))) + volumes
    deviances[-1] -= LEAST_GAIN
    return [slopes[:, deviances.argmin()] for slopes in solved]
