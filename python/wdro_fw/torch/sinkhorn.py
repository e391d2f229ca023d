"""The Sinkhorn-smoothed worst-case loss, as a torch module."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from wdro_fw._checks import check_count, check_flag, check_number
from wdro_fw.contracts.norm import Norm
from wdro_fw.norms.lp import Lp
from wdro_fw.registry import registry
from wdro_fw.supports import Box
from wdro_fw.torch.dual import minimise_dual
from wdro_fw.torch.model_calls import input_gradient, per_sample, probing
from wdro_fw.torch.proposal import Ball, propose


class Adversary(NamedTuple):
    """`x[i, j]` and `y[i, j]` are draw j for sample i. Each row of `weights` sums to one.

    `value` is the smoothed worst-case loss, and `price` is the dual's lambda.
    """

    x: Tensor
    y: Tensor
    weights: Tensor
    value: Tensor
    price: Tensor


class SinkhornLoss(nn.Module):
    """`robust(x, y)` is the smoothed worst mean loss within a Wasserstein distance of the batch.

    At the temperature T it is the minimum over lambda >= 0 of
    lambda radius^order + T mean_i log E exp((loss(z) - lambda norm(z - x_i)^order) / T),
    where z is normal about x_i with the deviation `width`.

    Parameters
    ----------
    model : a module that maps a batch of floating-point inputs, of any shape, to outputs.
    loss : a torch loss, or a function of (outputs, targets) that gives one value per sample.
    radius : a distance in the units of x.
    norm, order : "l1", "l2", "linf" or an `Lp`; and a finite order of at least 1.
    support : a `Box` for the entries of x, in flattened order. Draws are clamped to it.
    target_cost : lets a real-valued y move too, at this price. By default it stays fixed.
    temperature, width : by default they follow from the radius, the dimension and the loss's slope.
    n_samples : the draws for each sample.
    importance : draw about the adversary's move, found by `steps` gradient steps, and not about x.
    seed : of the module's own random numbers. The global generator is not used.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., Tensor],
        radius: float,
        *,
        norm: Any = "l2",
        order: float = 2,
        support: Box | None = None,
        target_cost: float | None = None,
        temperature: float | None = None,
        width: float | None = None,
        n_samples: int = 4,
        importance: bool = True,
        steps: int = 3,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module) or not callable(loss) or isinstance(loss, type):
            raise ValueError("model must be a torch module, and loss such as nn.MSELoss().")
        if not isinstance(found := registry().find(Norm, norm), Lp):
            raise ValueError(f"norm must be an lp norm here; got {norm!r}.")
        if not isinstance(support, Box | None):
            raise ValueError(f"support must be a Box or None; got {support!r}.")

        def optional(name: str, value: float | None) -> float | None:
            return None if value is None else check_number(name, value, closed="()")

        self.model, self.loss, self.support = model, loss, support
        self.radius, self.order = check_number("radius", radius), check_number("order", order, 1)
        self.p, self.target_cost = found.p, optional("target_cost", target_cost)
        self.temperature, self.width = (
            optional("temperature", temperature),
            optional("width", width),
        )
        self.n_samples = check_count("n_samples", n_samples)
        self.steps = check_count("steps", steps) if check_flag("importance", importance) else 0
        self.seed, self.calls = int(check_number("seed", seed)), 0

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.seed, self.calls])

    def set_extra_state(self, state: Tensor) -> None:
        self.seed, self.calls = state.tolist()

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        found = self.adversary(x, y)
        self.calls += 1
        if not (torch.is_grad_enabled() or self.model.training):
            return found.value
        # By Danskin's theorem the gradient is that of the loss on the adversary's distribution.
        # This is the only call in the model's own mode.
        inputs = found.x + (x - x.detach())[:, None] if x.requires_grad else found.x
        losses = self._losses(inputs.flatten(0, 1), found.y.flatten(0, 1))
        expected = (found.weights.flatten() * losses).sum() / len(x)
        return found.value + (expected - expected.detach()).to(found.value)

    def evaluate(self, x: Tensor, y: Tensor, radii: Sequence[float]) -> Tensor:
        """The worst-case loss at each radius. It changes nothing and records no gradient."""
        return torch.stack([self.adversary(x, y, float(radius)).value for radius in radii])

    def adversary(self, x: Tensor, y: Tensor, radius: float | None = None) -> Adversary:
        """The samples and weights that the next call will train on. It changes nothing."""
        radius = check_number("radius", self.radius if radius is None else radius)
        _check_batch(x, y, self.target_cost is not None)
        # Cloned, because the search needs gradients even within inference mode.
        with probing(self.model), torch.inference_mode(False), torch.no_grad():
            x, y = x.detach().clone(), y.detach().clone()
            if radius > 0:
                return self._search(x, y, radius)
            value = self._losses(x, y).mean()
            return Adversary(x[:, None], y[:, None], x.new_ones(len(x), 1), value, value + math.inf)

    def _losses(self, x: Tensor, y: Tensor) -> Tensor:
        return per_sample(self.loss, self.model(x), y)

    def _moved(self, x: Tensor, y: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        """`moves` has the axes draw, sample and coordinate. The results start with sample, draw."""
        moves, n_inputs = moves.transpose(0, 1), x[0].numel()
        lead = moves.shape[:2]
        x = (x[:, None] + moves[..., :n_inputs].reshape(lead + x.shape[1:])).to(x.dtype)
        if self.support is not None:  # again, for the rounding in that sum
            x = x.clamp(*(bound.view(x.shape[2:]).to(x) for bound in self._limits(n_inputs)))
        y = y[:, None].expand(lead + y.shape[1:])
        if self.target_cost is not None:
            y = (y + moves[..., n_inputs:].reshape(y.shape) / self.target_cost).to(y.dtype)
        return x, y

    def _limits(self, n_inputs: int) -> list[Tensor]:
        assert self.support is not None
        return [torch.tensor(bound) for bound in self.support.bounds(n_inputs)]

    def _ball(self, x: Tensor, size: int, radius: float, dtype: torch.dtype) -> Ball:
        if self.support is None:
            return Ball(self.p, self.order, None)
        flat = x.reshape(len(x), -1)
        low, high = (
            (bound.to(x) - flat).to(dtype) / radius for bound in self._limits(flat.shape[1])
        )
        if (low > 0).any() or (high < 0).any():
            raise ValueError(
                "x has entries outside the support. Check its units, or widen the Box."
            )
        free = (0, size - flat.shape[1])
        pad = nn.functional.pad
        return Ball(
            self.p, self.order, (pad(low, free, value=-math.inf), pad(high, free, value=math.inf))
        )

    def _search(self, x: Tensor, y: Tensor, radius: float) -> Adversary:
        size = x[0].numel() + (y[0].numel() if self.target_cost is not None else 0)
        dtype, draws = torch.promote_types(x.dtype, torch.float32), self.n_samples
        ball = self._ball(x, size, radius, dtype)
        stream = int(np.random.SeedSequence([self.seed, self.calls]).generate_state(1)[0])
        generator = torch.Generator(x.device).manual_seed(stream)
        shape = ((draws + 1) // 2, len(x), size)
        noise = torch.randn(shape, generator=generator, dtype=dtype, device=x.device)
        noise = torch.cat([noise, -noise])[:draws]  # opposite pairs cancel the linear part

        def losses_at(moves: Tensor) -> Tensor:
            inputs, targets = self._moved(x, y, radius * moves)
            return (
                self._losses(inputs.flatten(0, 1), targets.flatten(0, 1)).to(dtype).view(len(x), -1)
            )

        def probe(moves: Tensor) -> tuple[Tensor, Tensor]:
            with torch.enable_grad():
                moves = moves.detach().requires_grad_()
                total = losses_at(moves[None]).sum()
                return total.detach(), input_gradient(total, moves)

        width = ball.natural_width(size) if self.width is None else self.width / radius
        plan = propose(probe, ball, noise[0], width, self.temperature, self.steps)
        unclamped = plan.center + plan.spread * noise
        log_weights = ((noise**2).sum(dim=2) - ((unclamped / width) ** 2).sum(dim=2)) / 2
        log_weights += size * torch.log(plan.spread / width) - math.log(draws)
        moves = ball.inside(unclamped)
        value, price, weights = minimise_dual(
            losses_at(moves),
            ball.length(moves).T ** self.order,
            log_weights.T,
            plan.temperature,
            (plan.gain + size * plan.temperature) / self.order,
        )
        return Adversary(
            *self._moved(x, y, radius * moves),
            weights,
            value.to(x.dtype),
            price / radius**self.order,
        )


def _check_batch(x: Any, y: Any, moves_y: bool) -> None:
    if not (isinstance(x, Tensor) and isinstance(y, Tensor) and x.ndim and y.ndim):
        raise ValueError("x and y must be tensors whose first axis runs over the samples.")
    if len(x) != len(y) or x.numel() == 0:
        raise ValueError(f"x and y must hold the same samples; got {len(x)} and {len(y)}.")
    if not x.is_floating_point() or (moves_y and not y.is_floating_point()):
        raise ValueError(
            "What moves must be floating-point. For tokens, pass their embeddings as x; for "
            "labels, leave target_cost=None."
        )
