"""What the two GWGL estimators share."""

from typing import Any

import numpy as np

from wdro_fw.estimators.base import LinearDRO
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.problem import Problem


class Grouped(LinearDRO):
    groups: Any
    group_weights: Any

    def _group_norm(self, n_features: int) -> GroupNorm:
        groups = np.arange(n_features) if self.groups is None else self.groups
        return GroupNorm(groups, self.group_weights)

    def _publish(self, problem: Problem) -> None:
        super()._publish(problem)  # type: ignore[safe-super]
        self.groups_kept_ = self._group_norm(self.n_features_in_).groups_in_use(self.coef_)
