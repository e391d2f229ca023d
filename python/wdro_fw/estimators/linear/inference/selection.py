"""How often a model keeps each group, where its columns are too many for intervals."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.solver import Settings
from wdro_fw.contracts.task import Task
from wdro_fw.estimators.linear.inference.design import Design
from wdro_fw.modelling.chain import solve_forms

HALVES = 100


def selection_frequency(
    design: Design,
    ambiguity: AmbiguitySet,
    radius: float,
    groups: dict[Hashable, list[int]],
) -> dict[Hashable, float]:
    """Over refits on random halves of the rows or clusters (Meinshausen and Bühlmann).

    Half the rows have sqrt(2) times the noise, so they get that much more radius.
    """
    task, rng, kept = design.task, np.random.default_rng(0), np.zeros(len(groups))
    for _ in range(HALVES):
        half = replace(task, data=task.data.reweighted(_half(design, task, rng)))
        form = ambiguity.form(half, math.sqrt(2) * radius)
        coef = solve_forms([form], "auto", Settings(1e-4))[0].linear_model.coef
        is_used = np.abs(np.atleast_2d(coef)).max(axis=0) > 0
        kept += [is_used[own].any() for own in groups.values()]
    by_frequency = sorted(zip(groups, kept.tolist(), strict=True), key=lambda pair: -pair[1])
    return {label: count / HALVES for label, count in by_frequency}


def _half(design: Design, task: Task, rng: np.random.Generator) -> np.ndarray:
    """Its weights. A class that the half lacks keeps one of its rows."""
    if design.clusters is None:
        taken = rng.binomial(design.counts.astype(np.int64), 0.5)
    else:
        is_taken = rng.permutation(design.n_clusters) % 2 == 0
        taken = design.counts * is_taken[design.clusters]
    labels = task.data.y if task.target.has_labels else np.zeros(taken.size)
    for label in np.setdiff1d(labels, labels[taken > 0]):
        taken[rng.choice(np.flatnonzero(labels == label))] = 1
    return np.asarray(taken * design.unit_weight)
