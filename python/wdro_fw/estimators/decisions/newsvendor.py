"""The newsvendor, who orders before demand is known."""

from typing import Any

import numpy as np

from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_number
from wdro_fw.estimators.decisions.base import DecisionEstimator
from wdro_fw.estimators.decisions.items import Items
from wdro_fw.estimators.docstrings import with_shared_text
from wdro_fw.estimators.parameters import (
    AmbiguityLike,
    Amounts,
    Folds,
    SolverLike,
)
from wdro_fw.radius.parameter import SearchedRadius
from wdro_fw.reformulate.expressions.matrices import MatrixPieces


@with_shared_text
class Newsvendor(DecisionEstimator):
    """Order quantities that maximise the worst expected profit.

    X has a column of demand per item. Each price or cost is one number for all items, or one for
    each by position or by name.

    Parameters
    ----------
    price : float, array-like or mapping
        What a unit sells for.
    cost : float, array-like or mapping
        What a unit costs to order.
    radius : float, "cv" or list of float, default="cv"
        The size of the ball, in the units of demand. "cv" or a list chooses it on held-out rows.
    salvage : float, array-like or mapping, default=0.0
        What an unsold unit brings. It is negative if disposal costs money.
    shortage_cost : float, array-like or mapping, default=0.0
        The penalty per unit of unmet demand.
    capacity : float, optional
        A limit on the total quantity.
    ambiguity : str or AmbiguitySet, optional
        By default the l1 Wasserstein ball, with no demand below 0.
    $cv
    $confidence
    $decision_solver
    $n_threads
    $n_jobs

    Attributes
    ----------
    quantity_ : ndarray of shape (n_items,)
        The order for each item.
    $fitted_radius
    solution_ : Solution
        The certificate. Its objective is minus the worst expected profit.
    n_features_in_ : int
        The number of items.

    Examples
    --------
    >>> from wdro_fw import Newsvendor
    >>> demand = [[80], [90], [100], [110], [120]]
    >>> model = Newsvendor(price=3, cost=1, radius=2).fit(demand)
    >>> model.quantity_.round()
    array([110.])
    >>> model.predict([[100]]).round()
    array([190.])
    """

    def __init__(
        self,
        price: Amounts,
        cost: Amounts,
        radius: SearchedRadius = "cv",
        *,
        salvage: Amounts = 0.0,
        shortage_cost: Amounts = 0.0,
        capacity: float | None = None,
        ambiguity: AmbiguityLike | None = None,
        cv: Folds = 5,
        confidence: float | None = None,
        solver: SolverLike = "auto",
        tol: float = 1e-6,
        n_threads: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.price = price
        self.cost = cost
        self.radius = radius
        self.salvage = salvage
        self.shortage_cost = shortage_cost
        self.capacity = capacity
        self.ambiguity = ambiguity
        self.cv = cv
        self.confidence = confidence
        self.solver = solver
        self.tol = tol
        self.n_threads = n_threads
        self.n_jobs = n_jobs

    def _check_no_target(self, y: Any) -> None:
        if y is not None:
            raise ValueError(
                "Newsvendor takes no y and uses no features: pass the demand as X. For an order "
                "that follows features, fit DRORegressor(Pinball(q)) with q = (price - cost + "
                "shortage_cost) / (price - salvage + shortage_cost)."
            )

    def _default_ambiguity(self, samples: Array) -> Any:
        return Wasserstein("l1", support=Box(lower=0))

    def _prices(self, items: Items) -> list[Array]:
        names = ("price", "cost", "salvage", "shortage_cost")
        return [items.each(name, getattr(self, name)) for name in names]

    def _model(self, items: Items) -> MatrixPieces:
        price, cost, salvage, shortage = self._prices(items)
        if (salvage > np.minimum(price, cost)).any() or (shortage < 0).any():
            raise ValueError(
                "salvage must not exceed price or cost, nor shortage_cost be negative."
            )
        builder, count = Builder(), price.size
        order = builder.variables(count) * items.sizes
        builder.require(order)
        if self.capacity is not None:
            builder.require(order.total() * -1.0 + check_number("capacity", self.capacity))
        # Each item is either left over or sold out.
        left_over = [Affine.of_numbers(salvage - price), order * (cost - salvage)]
        sold_out = [Affine.of_numbers(shortage), order * (cost - price - shortage)]
        outputs = Affine.stacked(left_over + sold_out)[np.arange(4 * count).reshape(4, count).T]
        return MatrixPieces(outputs.tidied(), (count, 2, 2), builder.program())

    def _publish(self, decision: Array) -> Array:
        self.quantity_ = np.maximum(self.items_.sizes * decision, 0)
        return decision

    def predict(self, X: Any) -> Array:
        """Compute the profit of the order for each row of demand.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_items)
            The demand. A table's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            The profit, over all items.
        """
        demand = self._samples(X)
        price, cost, salvage, shortage = self._prices(self.items_)
        sold = np.minimum(demand, self.quantity_)
        left, unmet = self.quantity_ - sold, demand - sold
        return np.asarray(sold @ price + left @ salvage - unmet @ shortage - cost @ self.quantity_)

    def score(self, X: Any, y: None = None) -> float:
        """Compute the mean profit of the order.

        Parameters
        ----------
        X : array-like or table of shape (n_rows, n_items)
            The demand.
        y : None
            Must be None.

        Returns
        -------
        float
            The mean of `predict`.
        """
        self._check_no_target(y)
        return float(self.predict(X).mean())
