"""Units in which a solver's absolute tolerances suit a program."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Cone, Cones, Program
from wdro_fw.data.arrays import Array

# A variable that is this many of its units from zero is measured from its value instead.
FAR_FROM_ZERO = 100


def _power_of_two(values: Array) -> Array:
    """Scaling by these is exact."""
    return np.exp2(np.round(np.log2(np.clip(values, 1e-120, 1e120))))


@dataclass(frozen=True)
class Units:
    """A solver sees (x - origin) / scale, and the objective over `objective`.

    Integers keep the scale 1 however large they are. `row_scale` then holds the changes of the
    variables by which rows are measured.
    """

    origin: Array
    scale: Array
    objective: float
    row_scale: Array | None = None
    row_size: float = 1.0

    def restated(self, program: Program) -> tuple[Program, Affine]:
        """The program for a solver, and the map from its given rows to its new ones.

        Each row's largest term becomes about `row_size`, as far as its cone's symmetries allow.
        """

        def substituted(given: Affine) -> Affine:
            return Affine(
                given.rows, given.cols, given.values * self.scale[given.cols], given(self.origin)
            )

        rows, risk = substituted(program.rows), program.risk
        largest = np.abs(rows.constant)
        changes = self.scale if self.row_scale is None else self.row_scale
        np.maximum.at(largest, rows.rows, np.abs(program.rows.values) * changes[rows.cols])
        mixing, cones = _balancing(program.cones, np.where(largest > 0, largest, 1) / self.row_size)
        rows = rows * mixing.values if program.cones.are_linear else mixing.after(rows).tidied()
        if risk:
            risk = replace(risk, outputs=substituted(risk.outputs) * (1 / self.objective))
        offset = float(program.offset + program.cost @ self.origin) / self.objective
        cost = program.cost * self.scale / self.objective
        return Program(cost, offset, rows, cones, program.integers, risk), mixing


def _balancing(cones: Cones, sizes: Array) -> tuple[Affine, Cones]:
    """A map that takes each cone to itself, or a rotated one to a plain second-order cone."""
    if cones.are_linear:
        return Affine.of_variables(np.arange(sizes.size), 1 / _power_of_two(sizes)), cones
    largest = np.maximum.reduceat(sizes, cones.starts)
    first = cones.starts[is_power := cones.kinds == Cone.POWER]
    a, b, power = sizes[first], sizes[first + 1], cones.powers[is_power]
    a, b, unit = _power_of_two(a), _power_of_two(b), _power_of_two(largest)
    unit[is_power] = a**power * b ** (1 - power)
    start = cones.starts[is_exponential := cones.kinds == Cone.EXPONENTIAL]
    unit[is_exponential] = y = _power_of_two(sizes[start + 1])
    unit, z = unit[cones.of_row], _power_of_two(sizes[start + 2])
    unit[first], unit[first + 1], unit[start + 2] = a, b, z
    unit[cones.row_kinds == Cone.SEMIDEFINITE] = _power_of_two(sizes[cones.diagonals] ** 0.5).prod(
        0
    )

    # y exp(x / y) <= z holds on for (x + y log c, y, c z), and a b >= |z|^2 is a second-order cone
    # in ((a + b) / 2, (a - b) / 2, z).
    turned, diagonal = first[power == 0.5], np.ones(sizes.size)
    diagonal[turned], diagonal[turned + 1] = 0.5, -0.5
    others = Affine(
        np.concatenate([start, turned, turned + 1]),
        np.concatenate([start + 1, turned + 1, turned]),
        np.concatenate([np.log(y / z), np.full(2 * turned.size, 0.5)]),
        np.zeros(sizes.size),
    )
    mixing = Affine.of_variables(np.arange(sizes.size), diagonal) + others
    kinds = np.where(is_power & (cones.powers == 0.5), int(Cone.SECOND_ORDER), cones.kinds)
    return replace(mixing, values=mixing.values / unit[mixing.cols]), replace(cones, kinds=kinds)


def first_units(program: Program) -> Units:
    """The units that bring the logarithms of all entries closest to zero (Curtis and Reid).

    They follow any change of the user's units, but know nothing of which rows will matter.
    """
    n, rows, cones = program.size, program.rows, program.cones
    # The unknowns are logarithms: of the scales, of one, of the objective's unit, and of the rows'.
    one, objective = n, n + 1
    place, kind, own = cones.places, cones.row_kinds, n + 2 + np.arange(len(rows))
    first = own - place
    shares_first = kind == Cone.SECOND_ORDER
    shares_first |= (kind == Cone.EXPONENTIAL) & (place == 1)
    is_mean = (kind == Cone.POWER) & (place >= 2)
    share = np.where(is_mean, cones.powers[cones.of_row], 1.0)
    leading, trailing = (
        np.where(shares_first | is_mean, first, own),
        np.where(is_mean, first + 1, own),
    )
    is_matrix = kind == Cone.SEMIDEFINITE
    (leading[is_matrix], trailing[is_matrix]), share[is_matrix] = n + 2 + cones.diagonals, 0.5

    costs = [(np.arange(n), program.cost)]
    if risk := program.risk:
        outputs = risk.outputs * np.broadcast_to(risk.sizes, risk.shape).ravel()
        costs += [(outputs.cols, outputs.values), (np.full(len(outputs), one), outputs.constant)]
    cost_cols, cost_values = map(np.concatenate, zip(*costs, strict=True))
    row = np.concatenate([rows.rows, np.arange(len(rows))])
    cols = np.concatenate([rows.cols, np.full(len(rows), one), cost_cols])
    values = np.concatenate([rows.values, rows.constant, cost_values])
    in_cost = np.full(cost_cols.size, objective)
    is_used = values != 0
    cols, logs = cols[is_used], np.log2(np.abs(values[is_used]))
    leading, trailing = (np.append(each[row], in_cost)[is_used] for each in (leading, trailing))
    share = np.append(share[row], np.ones(cost_cols.size))[is_used]
    size = n + 2 + len(rows)

    def gathered(errors: Array) -> Array:
        total = np.bincount(cols, errors, size) - np.bincount(leading, share * errors, size)
        return np.asarray(total - np.bincount(trailing, (1 - share) * errors, size))

    def normal(u: Array) -> Array:
        return gathered(u[cols] - share * u[leading] - (1 - share) * u[trailing]) + 1e-9 * u

    degree = 1.0 + np.bincount(cols, minlength=size) + np.bincount(leading, minlength=size)
    operator, jacobi = (
        LinearOperator((size, size), f, dtype=float) for f in (normal, lambda u: u / degree)
    )
    u = cg(operator, -gathered(logs), rtol=0, atol=0.05, maxiter=300, M=jacobi)[0]
    units = _power_of_two(np.exp2(np.clip(u[: n + 2] - u[one], -390, 390)))
    return Units(np.zeros(n), units[:n], float(units[objective]))


def units_at(x: Array, terms: Array, objective: float, before: Units) -> Units:
    """The units of an answer, whose multipliers give each variable the price `terms`.

    A variable's unit is the change that is worth the objective, unless it is never that large. So a
    penalty that is idle at the answer, and has no multiplier, sets no unit.
    """
    objective = max(objective, 1e-9 * before.objective)
    with np.errstate(divide="ignore", over="ignore"):
        scale = _power_of_two(np.minimum(objective / terms, np.maximum(np.abs(x), before.scale)))
    if not (np.isfinite(scale).all() and np.isfinite(objective)):
        return before  # the answer was a ray
    origin = np.where(np.abs(x) > FAR_FROM_ZERO * scale, x, 0.0)
    return Units(origin, scale, float(_power_of_two(np.array(objective))))
