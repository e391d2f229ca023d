"""The trades that lead from a portfolio's previous weights to its new ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_floats, check_number, some_of
from wdro_fw.estimators.decisions.items import Items, looked_up
from wdro_fw.exceptions import InfeasibleError

# Weights that sum to more are percentages, or amounts of money.
MOST_INVESTED = 1.5
# A smaller trade is the solver's rounding.
LEAST_TRADE = 1e-9


@dataclass(frozen=True)
class Trading:
    """`previous` and `rates` cover the columns of X. Assets that are gone are sold in any case."""

    previous: Array
    rates: Array
    limit: float | None
    gone_turnover: float
    gone_cost: float

    @classmethod
    def of(cls, items: Items, previous: Any, cost: Any, limit: Any) -> Self | None:
        limit = None if limit is None else check_number("max_turnover", limit)
        held, gone = _holdings(items, 0.0 if previous is None else previous)
        rates, gone_rates = np.split(_rates(items, cost, list(gone)), [held.size])
        if previous is not None:
            sold = np.abs(list(gone.values()))
            return cls(held, rates, limit, float(sold.sum()), float(gone_rates @ sold))
        if limit is not None or rates.any():
            raise ValueError(
                "transaction_cost and max_turnover need previous_weights. To start from cash, "
                "pass previous_weights=0."
            )
        return None

    def turnover(self, weights: Array) -> float:
        return float(np.abs(weights - self.previous).sum()) + self.gone_turnover

    def cost(self, weights: Array) -> float:
        return float(self.rates @ np.abs(weights - self.previous)) + self.gone_cost

    def without_dust(self, weights: Array) -> Array:
        return np.where(np.abs(weights - self.previous) < LEAST_TRADE, self.previous, weights)

    def check_reach(self, low: Array, high: Array) -> None:
        nearest = np.clip(self.previous, low, high)
        least = self.turnover(nearest) + abs(1 - nearest.sum())
        if self.limit is not None and least > self.limit + 1e-12:
            raise InfeasibleError(
                f"max_turnover is {self.limit:g}, but it takes {least:.6g} to get from "
                "previous_weights to weights that sum to one within min_weight and max_weight. "
                "Purchases and sales both count."
            )

    def add_to(self, builder: Builder, weights: Affine) -> Affine:
        """Requires the limit, and returns the cost. A trade's size is 2 bought - change."""
        # A free trade needs no variable, and nothing would bound one.
        counted = np.flatnonzero((self.rates > 0) | (self.limit is not None))
        change, bought = (weights + -self.previous)[counted], builder.variables(counted.size)
        builder.require(Affine.stacked([bought, bought - change]))
        traded = bought * 2.0 - change
        if self.limit is not None:
            builder.require(traded.total() * -1.0 + (self.limit - self.gone_turnover))
        return (traded * self.rates[counted]).total() + self.gone_cost


def _holdings(items: Items, given: Any) -> tuple[Array, dict[Any, float]]:
    """The weights of the columns, and of the assets that X lacks. A new asset has none."""
    name, names, gone = "previous_weights", items.names or [], {}
    if (named := items.by_name(name, given)) is None:
        held = items.each(name, given)
    else:
        weights = dict(zip(named, check_floats(name, list(named.values())), strict=True))
        if weights and weights.keys().isdisjoint(names):
            raise ValueError(f"{name} names {some_of(list(named))}, but X has {some_of(names)}.")
        held = np.array([weights.pop(column, 0.0) for column in names])
        gone = {asset: weight for asset, weight in weights.items() if weight}
    if abs(total := held.sum() + sum(gone.values())) > MOST_INVESTED:
        raise ValueError(f"{name} must be fractions of the wealth, but they sum to {total:g}.")
    return held, gone


def _rates(items: Items, given: Any, gone: list[Any]) -> Array:
    """For the columns, and then for the assets that are gone."""
    name = "transaction_cost"
    if (named := items.by_name(name, given)) is not None:
        rates = check_floats(name, looked_up(name, named, [*(items.names or []), *gone]))
    else:
        rates = items.each(name, given)
        if gone and np.ptp(rates) > 0:
            raise ValueError(
                f"previous_weights holds {some_of(gone)}, which X lacks and so must be sold. "
                f"Give {name} as one number, or by name."
            )
        rates = np.append(rates, np.full(len(gone), rates[0]))
    if ((rates < 0) | (rates >= 1)).any():
        raise ValueError(
            f"{name} must be a fraction of the amount traded, in [0, 1): 0.001 is ten basis points."
        )
    return rates
