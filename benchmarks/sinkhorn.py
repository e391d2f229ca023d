"""Training a linear model by Sinkhorn smoothing, where the exact optimum is known."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

import wdro_fw as wdro
from wdro_fw.torch import SinkhornLoss


class LinearTask:
    """The squared loss at order 2, with y fixed."""

    def __init__(self, features: int, scale: float = 1, radius: float = 0.3) -> None:
        rng = np.random.default_rng(0)
        self.X = rng.standard_normal((256, features))
        truth = 2 * rng.standard_normal(features) / math.sqrt(features)
        self.y = scale * (self.X @ truth + 1 + 0.5 * rng.standard_normal(256))
        self.scale, self.radius = scale, radius
        ball = wdro.Wasserstein(target_cost=math.inf)
        problem = wdro.Problem("squared", (self.X, self.y), ambiguity=ball, radius=radius)
        self.optimum = problem.solve().objective
        self.tensors = [torch.tensor(v, dtype=torch.float32) for v in (self.X, self.y[:, None])]

    def excess(self, model: Any) -> float:
        """How far the model's exact worst-case loss is above the optimum."""
        coef, intercept = model.weight.detach().numpy()[0], model.bias.item()
        error = np.sqrt(np.mean((self.y - self.X @ coef - intercept) ** 2))
        return float((error + self.radius * np.linalg.norm(coef)) ** 2 / self.optimum - 1)

    def training(
        self, robustify: Callable[..., Any], rate: float | None
    ) -> Iterator[tuple[float, float]]:
        """The time so far and the excess, after each step of Adam or else of its own optimiser."""
        torch.manual_seed(0)
        model = nn.Linear(self.X.shape[1], 1)
        robust, elapsed = robustify(model, self), 0.0
        optimiser = (
            torch.optim.Adam(robust.parameters(), rate * self.scale) if rate else robust.optimizer
        )
        while True:
            start = time.perf_counter()
            optimiser.zero_grad()
            robust(*self.tensors).backward()
            try:
                optimiser.step()
            except RuntimeError:  # a self-tuning optimiser overflows when it diverges
                return
            elapsed += time.perf_counter() - start
            yield elapsed, self.excess(model)

    def time_to_optimum(self, robustify: Callable[..., Any], limit: float) -> tuple[float, float]:
        """The time to within 2% (or inf) and the least excess, over several optimisers."""
        best, least = math.inf, math.inf
        for rate in (0.3, 0.1, 0.03, 0.01, *[None] * (robustify is skwdro)):
            for elapsed, excess in self.training(robustify, rate):
                least = min(least, excess)
                if excess <= 0.02:
                    best = min(best, elapsed)
                if not elapsed < min(best, limit) or math.isnan(excess):
                    break
        return best, least


def ours(model: nn.Module, task: LinearTask) -> Any:
    return SinkhornLoss(model, nn.MSELoss(), task.radius)


def skwdro(model: nn.Module, task: LinearTask) -> Any:
    from skwdro.torch import robustify

    loss, radius = nn.MSELoss(reduction="none"), torch.tensor(task.radius)
    return robustify(loss, model, radius, *task.tensors, cost_spec="t-NC-2-2", seed=0)
