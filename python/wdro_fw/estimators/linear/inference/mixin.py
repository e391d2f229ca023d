"""The methods with which a linear estimator gives intervals and selection frequencies."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from wdro_fw.ambiguity.worst_group import ball_of
from wdro_fw.contracts.loss import LinkedLoss
from wdro_fw.data.checks import check_number
from wdro_fw.data.labels import check_labels
from wdro_fw.data.rows import require_in_memory
from wdro_fw.estimators.linear.fitted import FittedLinear
from wdro_fw.estimators.linear.inference.analysis import analyse, terms_of
from wdro_fw.estimators.linear.inference.design import Design
from wdro_fw.estimators.linear.inference.partitioned import design_on
from wdro_fw.estimators.linear.inference.references import (
    check_baselines,
    preferred_levels,
    with_references_first,
)
from wdro_fw.estimators.linear.inference.result import Inference
from wdro_fw.estimators.linear.inference.selection import selection_frequency
from wdro_fw.norms.groups import GroupNorm, members_by_label


class InferenceMixin(FittedLinear):
    def inference(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        confidence: float = 0.95,
        reference: Mapping[Any, Any] | None = None,
    ) -> Inference:
        """Estimate the coefficients free of the radius's bias, with intervals and tests.

        The model holds no rows, so it is given them. The estimates are those of its loss and its
        terms with no penalty, no constraint and no reweighting.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features. For a Dask collection, only the sandwich method is available.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            Whole numbers count as repeated rows. Other weights count as sampling weights, and so do
            the exposures of a loss with a link.
        groups : array-like of shape (n_rows,), optional
            Labels for rows that are not independent, such as their patient or site. They need the
            rows in memory.
        confidence : float, default=0.95
            The level of the intervals.
        reference : dict, optional
            For some categories, the level to state the others against, as in `{"arm": "placebo"}`.
            By default it is the first in a declared order, or else the commonest, or the first of
            two. The empty level is never the default.

        Returns
        -------
        Inference
            The estimates, their standard errors and intervals, and the tests.
        """
        confidence = check_number("confidence", confidence, 0, 1, "()")
        preferences, stated = preferred_levels(self._layout, X, reference), copy(self)
        if not self.fit_intercept:
            check_baselines(self._layout, preferences, reference)
        elif self.encoding_:
            stated.encoding_ = with_references_first(self.encoding_, preferences)
        return analyse(
            stated._design(X, y, sample_weight, groups),
            stated._layout,
            stated._matrix,
            self._groups(),
            self._class_list(),
            preferences,
            confidence,
        )

    def selection_frequency(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> dict[Any, float]:
        """Count how often each group of columns is kept in refits on half of the rows.

        It needs a penalty that drops columns, as GWGL's does.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_columns)
            The features.
        y : array-like of shape (n_rows,)
            The responses or labels.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        groups : array-like of shape (n_rows,), optional
            Labels for rows that stay together, or for a `WorstGroup` its groups.

        Returns
        -------
        dict
            For each group of columns, the share of refits that keep it. The commonest come first.
        """
        check_is_fitted(self)
        if not getattr(getattr(ball_of(self.ambiguity_), "norm", None), "selects_features", False):
            raise ValueError(
                "This model's penalty never drops a column. Use GWGLRegressor or GWGLClassifier, "
                'or Wasserstein(norm="linf").'
            )
        require_in_memory(X)
        design = self._design(X, y, sample_weight, groups)
        if self.ambiguity_.takes_groups:
            design = replace(design, clusters=None)
        return selection_frequency(design, self.ambiguity_, self.radius_, self._groups())

    def _groups(self) -> dict[Any, list[int]]:
        """The coefficients of each group of the penalty, or else of each term."""
        norm = getattr(ball_of(self.ambiguity_), "norm", None)
        if isinstance(norm, GroupNorm):
            return members_by_label(norm.groups)
        return terms_of(self._layout)

    def _design(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Design:
        has_both = sample_weight is not None and getattr(self, "class_weight", None) is not None
        if groups is not None or has_both:
            needs = "Inference with groups, or with both class_weight and sample_weight, needs"
            require_in_memory(X, needs)
        data = (task := self._task(X, y, sample_weight, groups=groups)).data
        labels = None if groups is None else check_labels(groups, data.n_rows, role="groups")
        # With a link the weights are exposures, which say nothing of repeated rows.
        if isinstance(task.loss, LinkedLoss):
            data.effective_rows, sample_weight = float(data.rows_used), None
        if sample_weight is None:
            return design_on(task, None, labels)
        return design_on(task, data.reweighted(sample_weight) if has_both else data, labels)
