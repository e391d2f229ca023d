"""From `smooth`, `interactions` and `monotonic` to a basis and its constraints."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wdro_fw.contracts.loss import Loss
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.data.basis import Basis, Curve
from wdro_fw.data.features import Features
from wdro_fw.data.rows import require_in_memory
from wdro_fw.estimators.linear.additive.knots import find_curves
from wdro_fw.estimators.linear.additive.layout import Layout
from wdro_fw.estimators.linear.additive.monotone import Rising, monotone
from wdro_fw.estimators.linear.additive.products import learn_product
from wdro_fw.estimators.linear.additive.request import (
    column_signs,
    interacting_columns,
    smooth_columns,
)


@dataclass(frozen=True)
class Terms:
    """What was asked for, by the positions of the user's columns."""

    straight: Layout
    smooth: list[int]
    pairs: list[tuple[int, int]]
    signs: dict[int, int]

    @classmethod
    def of(cls, features: Features, smooth: Any, interactions: Any, monotonic: Any) -> Self:
        encoding = features.encoding
        layout = Layout(len(encoding.columns) if encoding else features.matrix.shape[1], encoding)
        curved, pairs = smooth_columns(smooth, layout), interacting_columns(interactions, layout)
        if pairs:
            advice = "That model can predict on the whole collection."
            require_in_memory(features.matrix, "interactions need", advice)
        return cls(layout, curved, pairs, column_signs(monotonic, layout))

    def learn(
        self,
        straight_task: Callable[[], Task],
        other_losses: list[Loss],
        curves: list[Curve] | None,
    ) -> tuple[Layout, list[Rising]]:
        """Only curves and interactions call for the task, which takes a pass over X.

        A curve gets the knots that its own loss or any of the others supports, unless `curves`
        are given.
        """
        layout, data = self.straight, None
        if self.smooth or self.pairs:
            data = (task := straight_task()).data
            products = [learn_product(task, layout, pair) for pair in self.pairs]
            knots: dict[int, Array] = {}
            for loss in (task.loss, *other_losses) if curves is None else ():
                features = layout.feature_starts[self.smooth]
                for curve in find_curves(replace(task, loss=loss), features, products):
                    knots[curve.feature] = np.union1d(knots.get(curve.feature, []), curve.knots)
            curves = curves or [Curve(feature, knots[feature]) for feature in sorted(knots)]
            layout = replace(layout, basis=Basis(data.n_features, curves, products))
        return layout, monotone(self.signs, layout, data)

    def check_scores(self, task: Task) -> None:
        if self.signs and task.target.scores_each_class:
            raise ValueError(
                "monotonic needs one score that can rise or fall, and this model has one for each "
                "class. Use it with two classes."
            )
