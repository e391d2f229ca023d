"""Keeps multipliers inside the dual cones, and says how they may move there.

In each curved cone one entry, the head, must be at least a function of the others. Raising it
restores membership, and moves along the tangent plane lose it only to second order.
"""

from collections.abc import Iterator

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Cone, Cones
from wdro_fw.data.arrays import Array, IndexArray, Mask


def heads(cones: Cones) -> IndexArray:
    """The second entry of a power or exponential cone is usually that of a constant row."""
    return cones.starts + np.isin(cones.kinds, [Cone.POWER, Cone.EXPONENTIAL])


def _least_heads(cones: Cones, y: Array) -> Array:
    least = np.where(cones.kinds == Cone.NONNEGATIVE, 0.0, -np.inf)
    if cones.are_linear:
        return least
    least = np.where(cones.kinds == Cone.SECOND_ORDER, cones.lengths(y, 1), least)
    is_power, is_exponential = cones.kinds == Cone.POWER, cones.kinds == Cone.EXPONENTIAL
    # (u / p)^p (v / (1 - p))^(1 - p) >= |w|
    u, w, p = y[cones.starts[is_power]], cones.lengths(y, 2)[is_power], cones.powers[is_power]
    least[is_power] = (1 - p) * w * (w * p / np.where(u > 0, u, 1)) ** (p / (1 - p))
    # v >= u (1 + log(w / -u)), with u <= 0 <= w
    u, w = y[cones.starts[is_exponential]], y[cones.starts[is_exponential] + 2]
    least[is_exponential] = u * (1 + np.log(np.where(u < 0, w, 1) / np.where(u < 0, -u, 1)))
    return least


def _matrices(cones: Cones, y: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Each semidefinite cone's rows, its matrix with a unit diagonal, and each row's factor."""
    for k in np.flatnonzero(cones.kinds == Cone.SEMIDEFINITE):
        rows = slice(cones.starts[k], cones.starts[k] + cones.sizes[k])
        i, j = np.tril_indices(order := int(np.sqrt(2 * cones.sizes[k])))
        roots, matrix = np.sqrt(y[rows][i == j].clip(0)), np.zeros((order, order))
        factors = roots[i] * roots[j] * np.where(i == j, 1, 2**0.5)
        matrix[i, j] = matrix[j, i] = y[rows].clip(-factors, factors) / factors.clip(1e-300)
        yield rows, matrix, factors


def sizes(cones: Cones, y: Array) -> Array:
    """An entry of a semidefinite matrix has the rounding of its two diagonal entries."""
    found = np.abs(y)
    for k in np.flatnonzero(cones.kinds == Cone.SEMIDEFINITE):
        own = found[cones.starts[k] : cones.starts[k] + cones.sizes[k]]
        i, j = np.tril_indices(int(np.sqrt(2 * own.size)))
        own[:] = np.maximum(own, np.sqrt(own[i == j][i] * own[i == j][j]))
    return found


def pulled_inside(cones: Cones, y: Array) -> Array:
    y, kind, place = y.copy(), cones.row_kinds, cones.places
    if not cones.are_linear:
        first, last = y[cones.starts][cones.of_row], y[cones.starts + cones.sizes - 1][cones.of_row]
        y[(kind == Cone.POWER) & (place != 1) & (first <= 0)] = 0
        is_edge = (kind == Cone.EXPONENTIAL) & ((first >= 0) | (last <= 0))
        y[is_edge] = np.where(place == 0, 0, y.clip(0))[is_edge]
        for rows, matrix, factors in _matrices(cones, y):
            values, axes = np.linalg.eigh(matrix)
            y[rows] = factors * ((axes * values.clip(0)) @ axes.T)[np.tril_indices(len(matrix))]
    head = heads(cones)
    y[head] = np.maximum(y[head], _least_heads(cones, y))
    return y


def without(cones: Cones, y: Array, is_dropped: Mask) -> Array:
    """Zeroes these entries, and each whole cone that cannot do without one of them."""
    is_vital = (cones.row_kinds > Cone.POWER) | (cones.places <= (cones.row_kinds == Cone.POWER))
    is_lost = np.bincount(cones.of_row, is_dropped & is_vital, cones.sizes.size) > 0
    return np.where(is_dropped | is_lost[cones.of_row], 0, y)


def moves(cones: Cones, y: Array, free_sizes: Array) -> Affine:
    """Maps relative changes to changes of y. An equation's multiplier moves by `free_sizes`."""
    kind, place, cone, head = cones.row_kinds, cones.places, cones.of_row, heads(cones)
    least = np.nan_to_num(_least_heads(cones, y), neginf=0)
    own, lift = np.where(kind == Cone.ZERO, free_sizes, y), np.zeros(y.size)
    if not cones.are_linear:
        first, p, least_here = y[cones.starts][cone], cones.powers[cone], least[cone]
        for which, start, degree in ((Cone.SECOND_ORDER, 1, 1), (Cone.POWER, 2, 1 / (1 - p))):
            length, is_tail = cones.lengths(y, start)[cone], (kind == which) & (place >= start)
            own = np.where(is_tail, length, own)
            lift += is_tail * degree * least_here * y / np.where(length > 0, length, 1)
        lift += ((kind == Cone.POWER) & (place == 0)) * least_here * -p / (1 - p)
        lift += (kind == Cone.EXPONENTIAL) * np.where(
            place == 0, least_here - first, (place == 2) * first
        )
    own[head] -= least
    every = np.arange(y.size)
    parts = [(every, every, own * (kind != Cone.SEMIDEFINITE)), (head[cone], every, lift)]
    count = y.size
    for rows, matrix, factors in _matrices(cones, y):
        order = len(matrix)  # Y + E Y + Y E', for each entry of E
        for i, j in (np.tril_indices(order), np.tril_indices(order)[::-1]):
            columns = count + i[:, None] * order + np.arange(order)
            changes = factors[:, None] * matrix[j]
            parts.append(
                (np.arange(rows.start, rows.stop).repeat(order), columns.ravel(), changes.ravel())
            )
        count += order**2
    row, col, value = map(np.concatenate, zip(*parts, strict=True))
    return Affine(row, col, value, np.zeros(y.size))
