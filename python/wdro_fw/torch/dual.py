"""The Sinkhorn dual on a finite set of draws, minimised over the price of transport."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

GRID, ROUNDS = 32, 3


def minimise_dual(
    losses: Tensor,
    costs: Tensor,
    log_weights: Tensor,
    temperature: Tensor,
    guess: Tensor,
    mean: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """The least of price + T mean_i log sum_j w_ij exp((loss - price cost) / T), at temperature T.

    The matrices have a row of draws for each sample, and the budget is one. `mean` averages over
    the samples, on the last axis. It returns the value, the price, and the adversary's weights.
    The search uses grids, so it never waits for the device.
    """
    # Differences within a row keep their digits when they are divided by a small temperature.
    level, cheapest = losses.amax(dim=1, keepdim=True), costs.amin(dim=1, keepdim=True)
    scores, extra = (losses - level) / temperature + log_weights, costs - cheapest
    unspent = 1 - mean(cheapest[:, 0])

    def logits(prices: Tensor) -> Tensor:
        return scores - (prices / temperature)[..., None, None] * extra

    steps = torch.linspace(0, 1, GRID, dtype=losses.dtype, device=losses.device)
    low, span = guess.log() - math.log(1e4), math.log(1e7)
    for _ in range(ROUNDS):
        used = (logits(torch.exp(low + span * steps)).softmax(dim=-1) * extra).sum(dim=-1)
        too_cheap = (mean(used) > unspent).sum().clamp(1, GRID - 1)
        span /= GRID - 1
        low = low + (too_cheap - 1) * span

    # If even the cheapest draws overspend, the estimate falls without end though the true dual
    # does not. The price then stays at its first-order value.
    price = torch.where(unspent > 0, torch.exp(low + span / 2), guess)
    final = logits(price)
    value = price * unspent + mean(level[:, 0]) + temperature * mean(final.logsumexp(dim=1))
    return value, price, final.softmax(dim=1)


def smoothed_largest(
    losses: Tensor, log_weights: Tensor, temperature: Tensor, mean: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The value and the weights where every draw is allowed, so that transport has no price."""
    level = losses.amax(dim=1, keepdim=True)
    scores = (losses - level) / temperature + log_weights
    return mean(level[:, 0]) + temperature * mean(scores.logsumexp(dim=1)), scores.softmax(dim=1)
