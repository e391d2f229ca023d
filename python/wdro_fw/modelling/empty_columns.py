"""Leaves the columns of a sparse X that are all zero out of a solve, where they are most of it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from wdro_fw.ambiguity.reweighting import ReweightingBall
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.ambiguity.worst_group import ball_of, with_ball
from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.solver import Solution
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import IndexArray
from wdro_fw.modelling.posed import Solve
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.norms.lp import Lp

FEWEST_EMPTY = 1000


@dataclass(frozen=True)
class Narrowed:
    """The same problem on `columns` of its `width`.

    Another column's coefficient changes no prediction, and in these norms it can only raise the
    penalty. So it is zero at an optimum, and the certificate carries over.
    """

    task: Task
    ambiguity: AmbiguitySet
    columns: IndexArray | None = None
    width: int = 0

    @classmethod
    def of(cls, task: Task, ambiguity: AmbiguitySet) -> Self:
        data, whole = task.data, cls(task, ambiguity)
        # Rows that are drawn to stand for others are dense, so sparse ones are all there are.
        if not sparse.issparse(data.subsample.X) or task.constraints:
            return whole
        if data.n_features <= FEWEST_EMPTY:
            return whole
        is_used = np.zeros(data.n_features, bool)
        is_used[data.X.indices] = True
        columns = np.flatnonzero(is_used)
        if not 0 < columns.size <= min(data.n_features / 2, data.n_features - FEWEST_EMPTY):
            return whole
        if isinstance(ball := ball_of(ambiguity), Wasserstein) and ball.support is None:
            if isinstance(ball.norm, GroupNorm):
                ball.norm.sized(data.n_features, False)
                ball = replace(ball, norm=ball.norm._on_columns(columns))
            elif not isinstance(ball.norm, Lp):
                return whole
        elif not isinstance(ball, ReweightingBall):
            return whole
        fewer = replace(task, data=data.with_columns(columns), feature_names=None)
        return cls(fewer, with_ball(ambiguity, ball), columns, data.n_features)

    def widened(self, solution: Solution) -> Solution:
        if self.columns is None:
            return solution
        coef = np.zeros((*solution.linear_model.coef.shape[:-1], self.width))
        coef[..., self.columns] = solution.coef
        return replace(solution, coef=coef)

    def narrowing(self, solve: Solve) -> Solve:
        """From a function that solves the whole problem."""

        def narrowed(radius: float) -> Solution:
            solution = solve(radius)
            return replace(solution, coef=solution.linear_model.coef[..., self.columns])

        return solve if self.columns is None else narrowed
