"""
A backtest of a portfolio
=========================

Does a robust portfolio do better on real prices? This trades 20 stocks monthly from 2003 to 2022.
Each month, :class:`~wdro_fw.Portfolio` sees only the 250 daily returns before it, and pays 0.1% of
each trade.

It minimises the mean loss plus ten times the mean of the worst fifth of the losses. On that
criterion the cross-validated radius **ties** with the plain sample average. Both swing less than
equal weights, and both earn less. :doc:`/portfolio` explains the parameters.

The prices ship with skfolio. Install it with ``pip install --no-deps skfolio``, because its
dependencies would overwrite cvxpy. The stocks were picked in hindsight, which flatters every
strategy's return.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import wdro_fw as wdro

WINDOW, HOLDING_PERIOD, COST = 250, 21, 0.001
TAIL, AVERSION = 0.2, 10
FIRST_MONTH = "2003-01"

# From the past returns and the weights that are held, to the new weights.
Strategy = Callable[[pd.DataFrame, np.ndarray], np.ndarray]


def load_returns() -> pd.DataFrame:
    """The file is found without importing skfolio, whose dependencies may be missing."""
    if (spec := find_spec("skfolio")) is None or spec.origin is None:
        raise SystemExit("This example needs skfolio's prices: pip install --no-deps skfolio")
    file = Path(spec.origin).parent / "datasets" / "data" / "sp500_dataset.csv.gz"
    return pd.read_csv(file, index_col=0, parse_dates=True).pct_change().iloc[1:]


def fit(past: pd.DataFrame, held: np.ndarray, **options: Any) -> wdro.Portfolio:
    return wdro.Portfolio(
        tail=TAIL,
        risk_aversion=AVERSION,
        previous_weights=held,
        transaction_cost=COST,
        holding_period=HOLDING_PERIOD,
        **options,
    ).fit(past)


def walk_forward(returns: pd.DataFrame, strategy: Strategy) -> tuple[np.ndarray, np.ndarray]:
    """The daily returns after costs, and each month's turnover. It starts from cash."""
    months, values = returns.index.to_period("M"), returns.to_numpy()
    held, daily, turnover = np.zeros(returns.shape[1]), [], []
    for month in months[months >= FIRST_MONTH].unique():
        days = np.flatnonzero(months == month)
        weights = strategy(returns.iloc[days[0] - WINDOW : days[0]], held)
        turnover.append(np.abs(weights - held).sum())
        # Nothing is traded within the month, so the weights drift with the prices.
        positions = weights * np.cumprod(1 + values[days], axis=0)
        wealth = (1 - COST * turnover[-1]) * positions.sum(axis=1)
        daily.append(wealth / np.append(1, wealth[:-1]) - 1)
        held = positions[-1] / positions[-1].sum()
    return np.concatenate(daily), np.array(turnover)


def criterion(daily: np.ndarray) -> float:
    """What `Portfolio` minimises: the mean loss + AVERSION * the mean of the worst losses."""
    return -float(daily.mean() + AVERSION * np.sort(daily)[: round(TAIL * daily.size)].mean())


def draw(days: pd.Index, daily: dict[str, np.ndarray]) -> None:
    _, (top, bottom) = plt.subplots(2, figsize=(8, 6), sharex=True, layout="constrained")
    for name, returns in daily.items():
        wealth = np.cumprod(1 + returns)
        top.semilogy(days, wealth, linewidth=1, label=name)
        bottom.plot(days, 100 * (wealth / np.maximum.accumulate(wealth) - 1), linewidth=0.7)
    top.set_yticks([1, 2, 5, 10], ["1", "2", "5", "10"])
    top.set_ylabel("Wealth after costs")
    top.legend()
    bottom.set_ylabel("Fall from the peak (%)")


def main() -> None:
    returns = load_returns()
    strategies: dict[str, Strategy] = {
        "Sample average": lambda past, held: fit(past, held, radius=0).weights_,
        "Cross-validated": lambda past, held: fit(past, held).weights_,
        "Equal weights": lambda past, held: np.full(held.size, 1 / held.size),
    }
    results = {name: walk_forward(returns, strategy) for name, strategy in strategies.items()}
    print(f"{'':16}{'criterion':>10}{'return':>8}{'volatility':>12}{'turnover':>10}")
    for name, (daily, turnover) in results.items():
        growth, volatility = np.expm1(252 * np.log1p(daily).mean()), np.sqrt(252) * daily.std()
        row = f"{criterion(daily):10.2%}{growth:8.1%}{volatility:12.1%}{turnover[1:].mean():10.1%}"
        print(f"{name:16}{row}")
    print("A lower criterion is better. Return and volatility are yearly, and turnover monthly.")

    # Whole years are resampled, because calm and wild days come in runs.
    plain, robust = results["Sample average"][0], results["Cross-validated"][0]
    years, rng = np.array_split(np.arange(plain.size), 20), np.random.default_rng(0)
    draws = (np.concatenate([years[k] for k in rng.integers(20, size=20)]) for _ in range(1000))
    ratios = [criterion(robust[days]) / criterion(plain[days]) for days in draws]
    ratio, (low, high) = criterion(robust) / criterion(plain), np.quantile(ratios, [0.025, 0.975])
    print(f"Cross-validated over sample average: {ratio:.3f} (95%: {low:.3f} to {high:.3f}).")
    draw(returns.index[-plain.size :], {name: daily for name, (daily, _) in results.items()})
    plt.show()


if __name__ == "__main__":
    main()
