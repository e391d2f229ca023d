"""The mean-CVaR portfolio."""

from typing import Any

import numpy as np

from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.contracts.forms import take_in_order
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number
from wdro_fw.estimators.decisions.base import DecisionEstimator, Items
from wdro_fw.exceptions import InfeasibleError
from wdro_fw.solvers.programs.affine import Affine
from wdro_fw.solvers.programs.matrix_pieces import MatrixPieces
from wdro_fw.solvers.programs.program import Builder, Cone

CRASH_SHARE = 1e-4


class Portfolio(DecisionEstimator):
    """Weights that sum to one and minimise the worst mean loss + risk_aversion * CVaR.

    X has one column of returns per asset, as fractions: 0.01 is one percent.

    Parameters
    ----------
    radius : in the units of the returns, or "cv".
    tail : the share of worst outcomes whose mean loss is the CVaR.
    min_weight, max_weight : limits for all assets, or for each by position or name. Negative
        weights are short sales, and None is no limit.
    ambiguity : by default the l1 Wasserstein ball, with no return below -1. If at most one
        return in 10,000 is below that, as log returns can be, the lowest is the limit.
    cv, n_jobs : as for `DRORegressor`.

    Attributes
    ----------
    weights_, radius_, radius_search_, solution_
    """

    def __init__(
        self,
        radius: float | str = "cv",
        *,
        tail: float = 0.2,
        risk_aversion: float = 10.0,
        min_weight: Any = 0.0,
        max_weight: Any = 1.0,
        ambiguity: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.tail = tail
        self.risk_aversion = risk_aversion
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.ambiguity = ambiguity
        self.cv = cv
        self.n_jobs = n_jobs

    def _default_ambiguity(self, samples: Array) -> Any:
        # Many returns below -1 are percentages, which the support then refuses.
        lowest = float(samples.min())
        is_crash = lowest < -1 and np.count_nonzero(samples < -1) <= CRASH_SHARE * samples.size
        return Wasserstein("l1", support=Box(lower=lowest if is_crash else -1))

    def _model(self, items: Items) -> MatrixPieces:
        tail = check_number("tail", self.tail, 0, 1, "(]")
        aversion = check_number("risk_aversion", self.risk_aversion)
        low, high = self._limits(items)
        if (low > high).any() or low.sum() > 1 + 1e-12 or high.sum() < 1 - 1e-12:
            raise InfeasibleError("No weights between min_weight and max_weight sum to one.")
        builder = Builder()
        weights, threshold = builder.variables(low.size), builder.variables(1) * items.sizes.mean()
        builder.require(weights.total() + -1.0, Cone.ZERO)
        builder.require((weights + -low)[np.flatnonzero(low > -np.inf)])
        builder.require((weights * -1.0 + high)[np.flatnonzero(high < np.inf)])
        # The loss is below the threshold, or above it.
        below = [weights * -1.0, threshold * aversion]
        above = [weights * -(1 + aversion / tail), threshold * (aversion * (1 - 1 / tail))]
        return MatrixPieces(Affine.stacked(below + above), (1, 2, low.size + 1), builder.program())

    def _limits(self, items: Items) -> list[Array]:
        low = -np.inf if self.min_weight is None else self.min_weight
        high = np.inf if self.max_weight is None else self.max_weight
        return [items.each("min_weight", low, True), items.each("max_weight", high, True)]

    def _publish(self) -> None:
        self.weights_ = np.clip(self._decision[:-1], *self._limits(self.items_))

    def predict(self, X: Any) -> Array:
        """The portfolio's return in each row."""
        return self._samples(X) @ self.weights_

    def score(self, X: Any, y: None = None) -> float:
        """Minus (mean loss + risk_aversion * CVaR) on these rows, so that higher is better."""
        losses = -self.predict(X)
        worst = take_in_order(np.argsort(-losses), np.full(losses.size, 1 / losses.size), self.tail)
        return -float(losses.mean() + self.risk_aversion * (worst @ losses) / self.tail)
