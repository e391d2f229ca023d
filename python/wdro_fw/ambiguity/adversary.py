"""The distribution in a Wasserstein ball on which a linear model does worst.

A move of unit cost changes a residual or margin by at most P, and one direction achieves that for
every row. What is left to choose is how much mass travels how far along it.
"""

import math
from dataclasses import dataclass

import numpy as np

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.forms import (
    LabelFlipRisk,
    PenalisedForm,
    RootRisk,
    ShiftedRisk,
    take_in_order,
)
from wdro_fw.contracts.loss import Loss
from wdro_fw.data.arrays import Array, IndexArray
from wdro_fw.data.matrix import as_dense

# Where the supremum is not attained, the result comes this close to it.
SHORTFALL = 1e-6


@dataclass
class _Atoms:
    """Each atom is the row `origin`, perhaps relabelled, moved by a signed `distance`."""

    origin: IndexArray
    mass: Array
    argument: Array
    label_sign: Array
    distance: Array

    def split(self, which: IndexArray, mass: Array) -> IndexArray:
        """Take `mass` from the chosen atoms into new ones, and return those."""
        count = self.mass.size
        self.mass[which] -= mass
        self.mass = np.concatenate([self.mass, mass])
        for name in ("origin", "argument", "label_sign", "distance"):
            values = getattr(self, name)
            setattr(self, name, np.concatenate([values, values[which]]))
        return np.arange(count, self.mass.size)


def worst_case(
    form: PenalisedForm, radius: float, coef: Array, intercept: Array | float
) -> WorstCase:
    task, data, loss = form.task, form.task.data, form.task.loss
    a, n = task.arguments(coef, intercept), data.n_rows
    atoms = _Atoms(np.arange(n), data.weight.copy(), a, np.ones(n), np.zeros(n))
    direction, rate, candidates = _direction(form, coef)
    attained = True
    if isinstance(form, LabelFlipRisk):
        flipped = form.flipped_mass(a, form.weight * float(rate))
        new = atoms.split(np.flatnonzero(flipped), flipped[flipped > 0])
        atoms.argument[new] *= -1
        atoms.label_sign[new] = -1
        unspent = 1 - flipped.sum() * form.flip_price / form.weight
        radius *= unspent if unspent > 1e-12 else 0

    if radius > 0 and rate.any():
        if isinstance(form, RootRisk):
            size = math.sqrt(data.mean_of(a**2))
            atoms.distance[:] = radius * a / size if size > 0 else radius
        elif isinstance(form, ShiftedRisk):
            up, down = task.losses(a + radius * rate), task.losses(a - radius * rate)
            atoms.distance[:] = np.where(up >= down, radius, -radius)
        else:
            attained = _spend_on_steepest_rows(atoms, loss, radius, rate, candidates)

    kept = atoms.mass > 0
    origin, mass, distance = atoms.origin[kept], atoms.mass[kept], atoms.distance[kept]
    X = data.X[origin]
    y = data.y[origin] * atoms.label_sign[kept]
    points = np.column_stack([as_dense(X), y])
    points += np.outer(distance * task.target.signs(y), direction)
    losses = task.losses(atoms.argument[kept] + np.multiply.outer(distance, rate), origin)
    return WorstCase(points, mass, origin, task.loss_unit * float(mass @ losses), attained)


def _direction(form: PenalisedForm, coef: Array) -> tuple[Array, Array, Array | None]:
    """A move of unit cost in (x, y), what it adds to the loss's argument, and the rows it suits."""
    data, penalty = form.task.data, form.penalty
    rising, candidates = coef if form.task.target.has_residuals else -coef, None
    if coef.ndim == 2:
        # Rows of one class move towards the class whose coefficients are furthest from its own.
        present = np.unique(data.y[data.weight > 0]).astype(int)
        pairs = [(own, other) for own in present for other in range(len(coef))]
        own, other = max(pairs, key=lambda pair: penalty(coef[pair[0]] - coef[pair[1]]))
        rising, candidates = coef[own] - coef[other], data.y == own
    vector = penalty.vector(rising)
    steepest = penalty.norm.steepest(vector)
    dx = steepest[: data.n_features] * data.feature_scale
    dy = steepest[-1] * penalty.fixed * data.target_scale
    rate = (coef - coef[own]) @ dx if coef.ndim == 2 else np.asarray(steepest @ vector)
    return np.append(dx, dy), rate, candidates


def _spend_on_steepest_rows(
    atoms: _Atoms, loss: Loss, radius: float, rate: Array, candidates: Array | None
) -> bool:
    """Order 1: only rows where the loss has its full slope repay the whole cost of a move."""
    before, full_gain = loss.value(atoms.argument), radius * loss.lipschitz * rate.max()
    usable = atoms.mass > 0 if candidates is None else (atoms.mass > 0) & (candidates > 0)
    signs = np.array([1.0, -1.0] if candidates is None else [1.0])

    def gains(distance: float) -> Array:
        moved = [loss.value(atoms.argument + sign * distance * rate) for sign in signs]
        return np.where(usable, np.array(moved) - before, -np.inf)

    # By convexity, a row with the full slope over a short move keeps it over any longer one.
    probe = 1e-3 * (np.abs(atoms.argument).mean() or 1) / rate.max()
    slopes = gains(probe) * radius / (probe * full_gain)
    is_steep = slopes.max(axis=0) >= 1 - 1e-9
    if loss.power == 1:
        is_steep = usable
    if is_steep.any():
        atoms.distance[:] = is_steep * signs[slopes.argmax(axis=0)] * radius
        atoms.distance /= atoms.mass[is_steep].sum()
        return True

    target = SHORTFALL * (atoms.mass @ np.abs(before) + full_gain)
    for share in 10.0 ** -np.arange(1, 17):
        gain = np.where(atoms.mass >= share, share * gains(radius / share), -np.inf)
        side, row = np.unravel_index(gain.argmax(), gain.shape)
        if gain[side, row] >= full_gain - target:
            break
    new = atoms.split(np.array([row]), np.array([share]))
    atoms.distance[new] = signs[side] * radius / share
    return False


def affordable_mass(cost: Array, mass: Array, radius: float, order: float) -> float:
    """The most mass that can travel, when row i must go cost[i] or not at all."""
    reachable = np.isfinite(cost) & (radius > 0)
    cost, mass = cost[reachable], mass[reachable]
    if order == math.inf or cost.size == 0:
        return float(mass[cost <= radius].sum())
    price = np.maximum((cost / radius) ** order, 1e-200)
    return float((take_in_order(np.argsort(price), mass * price, 1) / price).sum())
