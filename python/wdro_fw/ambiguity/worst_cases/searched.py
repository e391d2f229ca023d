"""The worst case of a decision whose pieces can only be searched for."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from wdro_fw.contracts.ambiguity import WorstCase
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.stage import Stage, with_ones
from wdro_fw.reformulate.terms.base import Setting
from wdro_fw.reformulate.terms.scenarios import ScenarioTerm
from wdro_fw.reformulate.terms.search import Search
from wdro_fw.threads import on_own_thread

MOST_ROUNDS = 50
# The share of a sample's mass that stands for a move to infinity.
SLIVER = 1e-7


def worst_points(setting: Setting, stage: Stage, entries: Array) -> WorstCase:
    """The best mixture of the points that the search finds. It is exact where that search is."""
    term, form, weight = ScenarioTerm(setting, stage), setting.form, setting.weight
    mass, spare, slopes = weight, 0.0, np.zeros(0)
    for _ in range(MOST_ROUNDS):
        losses = stage.solve(entries, with_ones(term.points)).values
        if not np.isfinite(losses).all():
            raise ValueError("The second stage has no solution for some points in the ball.")
        if form.order == 1:
            term.add_ray(search := Search(setting, stage, entries), slopes.max(initial=0))
            slopes = search.far_slopes(term.rays)
        gains = np.append(losses - losses[term.origins], slopes.max(initial=0) * form.radius)
        unit, count = float(np.abs(gains).max() or 1), term.origins.size
        solve = partial(
            linprog,
            -gains / unit,
            np.append(term.costs / form.radius, 1)[None],
            [1],
            sparse.csr_array(
                (np.ones(count), (term.origins, np.arange(count))), (weight.size, count + 1)
            ),
            weight,
        )
        found = on_own_thread(solve)
        mass, spare = found.x[:-1].clip(0), found.x[-1] * (gains[-1] > 0)
        price = -found.ineqlin.marginals[0] * unit / form.radius
        if not term.tighten_at(price, entries, 1e-9 * unit)[1]:
            break
    points, origins = term.points[: mass.size], term.origins[: mass.size]
    if spare > 0:
        row = int(mass.argmax())
        far = points[row] + term.rays[slopes.argmax()] * spare * form.radius / (SLIVER * mass[row])
        points, origins = np.vstack([points, far]), np.append(origins, origins[row])
        mass = np.append(mass - SLIVER * mass * (np.arange(mass.size) == row), SLIVER * mass[row])
    is_attained = not (spare > 0 or term.is_approximate)
    return WorstCase(points[mass > 0], mass[mass > 0], origins[mass > 0], 0.0, is_attained)
