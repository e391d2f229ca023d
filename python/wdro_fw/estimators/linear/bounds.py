"""The method with which a linear estimator bounds its loss on new rows."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from wdro_fw.contracts.solver import Settings
from wdro_fw.contracts.task import Task
from wdro_fw.data.rows import require_in_memory
from wdro_fw.estimators.linear.fitted import FittedLinear
from wdro_fw.modelling.prediction import held_out_groups, held_out_losses, known_groups
from wdro_fw.radius.fits import row_losses
from wdro_fw.radius.parameter import check_confidence
from wdro_fw.radius.splits import held_out_rows, splits_with_weight

# A model that lacks fewer groups is more like the fitted one.
FOLDS_OF_GROUPS = 10
LARGEST_RADIUS = 1e12


class LossBound(NamedTuple):
    """An upper confidence limit on a fitted model's mean loss.

    Attributes
    ----------
    bound : float
        The limit, in the units of the loss.
    radius : float
        The radius at which the model's worst case on the given rows equals it. It is infinite if
        the ball holds no distribution that bad.
    estimate : float
        The mean held-out loss: with `WorstGroup`, that of the worst group.
    """

    bound: float
    radius: float
    estimate: float


class BoundMixin(FittedLinear):
    cv: Any

    def loss_bound(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        confidence: float = 0.9,
    ) -> LossBound:
        """Bound the mean loss on new rows like these, or on one new group, with a confidence.

        Each row is predicted by a refit at `radius_` that has not seen it. Pass the training rows:
        on fewer, the refits are worse than the model, and the bound is loose. The folds are those
        of `cv`. The model itself stays as it is.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        groups : array-like of shape (n_rows,), optional
            Each row's site. The bound is then on the mean loss of a new site. With `WorstGroup` and
            a number as `cv`, it is on that of the worst of these sites, however small it is.
        confidence : float, default=0.9
            The probability with which the bound holds.

        Returns
        -------
        LossBound
            The bound, and the radius that it stands for.
        """
        confidence = check_confidence(confidence)
        require_in_memory(X)
        task, cv = self._task(X, y, sample_weight, groups=groups), self.cv
        groups = held_out_groups(self.ambiguity_, cv, groups)
        cv = (
            max(int(cv), FOLDS_OF_GROUPS) if isinstance(cv, Integral) and groups is not None else cv
        )
        weight, labels = task.data.weight, task.data.y if task.target.has_labels else None
        splits = splits_with_weight(cv, weight, groups, labels)
        rows = held_out_rows(
            weight, splits, cv, groups, known_groups(self.ambiguity_, task, groups)
        )
        rows.require_enough(confidence, confidence)
        totals, counts = np.zeros((2, weight.size))
        for split in splits:
            totals[split[1]] += held_out_losses(
                task, self.ambiguity_, self.radius_, split, "auto", Settings()
            )[1]
            counts[split[1]] += 1
        # On rows that it has not seen, the model itself may do worse than refits on them.
        both = totals / counts.clip(1), row_losses(task, self.solution_)
        bound, losses = max(
            ((rows.limit(own, confidence), own) for own in both), key=lambda pair: pair[0]
        )
        return LossBound(bound, self._radius_of(task, bound), rows.estimate(losses))

    def _radius_of(self, task: Task, loss: float) -> float:
        model = self.solution_.linear_model

        def excess(radius: float) -> float:
            form: Any = self.ambiguity_.form(task, radius)
            if hasattr(form, "objective"):
                return float(form.objective(*model)) - loss
            return self.ambiguity_.worst_case(task, radius, *model).expected_loss - loss

        if excess(0.0) >= 0:
            return 0.0
        low, high = 0.0, self.radius_ or 1e-3
        largest = min(self.ambiguity_.largest_radius, LARGEST_RADIUS)
        while excess(high) < 0:
            if (low := high) >= largest:
                return math.inf
            high = min(10 * high, largest)
        return float(brentq(excess, low, high, xtol=1e-300, rtol=1e-9))
