"""The worst case of a linear model, from the multipliers of its transport dual."""

import numpy as np

from wdro_fw.ambiguity.worst_cases.atoms import Atoms, worst_distribution
from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.contracts.forms import SupportedRisk
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.wasserstein.predictions import rows_of, space_of


def worst_case(form: SupportedRisk, coef: Array, intercept: Array | float) -> WorstCase:
    task, data, space = form.task, form.task.data, space_of(form)

    def as_case(atoms: Atoms) -> WorstCase:
        points = atoms.points(space)
        points[atoms.toll > 0, -1] *= -1
        score, y = points[:, :-1] @ coef + intercept, points[:, -1]
        a = task.target.arguments(y, score, data.target_scale)
        expected = task.loss_unit * float(atoms.mass @ task.loss.value(a))
        return WorstCase(points, atoms.mass, atoms.origin, expected, True)

    a = task.arguments(coef, intercept)
    unit, entries = data.mean_of(np.abs(a)) or 1, np.append(a, form.penalty.vector(coef))
    rows = rows_of(form, space, unit)
    return worst_distribution(space, lambda _: rows, unit * task.loss_unit, as_case, entries)
