"""The Sinkhorn-smoothed worst-case loss, as a torch module."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from wdro_fw.contracts.norm import Norm
from wdro_fw.contracts.supports import Box
from wdro_fw.data.checks import check_count, check_flag, check_floats, check_number
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Weighted
from wdro_fw.plugins.registry import registry
from wdro_fw.torch.batch_loss import BatchLoss
from wdro_fw.torch.coordinates import Coordinates
from wdro_fw.torch.dual import minimise_dual, smoothed_largest
from wdro_fw.torch.model_calls import Further, Probe, outputs
from wdro_fw.torch.model_state import probing, scratch_state
from wdro_fw.torch.proposal import ProposalBall, propose

Inputs: TypeAlias = Tensor | Sequence[Any]


class Adversary(NamedTuple):
    """The draws and the weights that make up the smoothed worst case of a batch.

    Attributes
    ----------
    x : torch.Tensor
        The inputs: `x[i, j]` is draw j for sample i.
    y : torch.Tensor
        The targets, in the same arrangement.
    weights : torch.Tensor
        The weight of each draw. Each row sums to one.
    value : torch.Tensor
        The smoothed worst-case loss.
    price : torch.Tensor
        The dual's lambda. At order inf, the slope of the value in the radius.
    """

    x: Tensor
    y: Tensor
    weights: Tensor
    value: Tensor
    price: Tensor


class SinkhornLoss(nn.Module):
    """The smoothed worst mean loss of a network within a Wasserstein distance of the batch.

    Call it as `robust(x, y)` in place of the plain loss. At the temperature T it is the minimum
    over lambda >= 0 of::

        lambda radius^order + T mean_i log E exp((loss(z) - lambda norm(z - x_i)^order) / T)

    where z is normal about `x_i` with the deviation `width`. At radius 0 it is the loss's own
    value.

    Parameters
    ----------
    model : torch.nn.Module
        It maps a batch of floating-point inputs, of any shape, to outputs.
    loss : callable
        A torch loss, or a function of (outputs, targets) that gives one value per sample.
    radius : float
        The size of the ball, as a distance in the units of x.
    norm : str, Lp or Weighted, default="l2"
        "l1", "l2", "linf", an `Lp`, or `Weighted` with a weight for each entry of x in flattened
        order.
    order : float, default=2
        The order of the Wasserstein distance, at least 1. At inf, the radius bounds the move of
        each sample, and lambda drops out.
    support : Box, optional
        Bounds on the entries of x, which broadcast to a sample's shape or come in flattened
        order. Draws are clamped to it.
    target_cost : float, optional
        It lets a real-valued y move too, at this price. By default y stays fixed.
    temperature, width : float, optional
        The smoothing T, and the deviation of the draws. By default they follow from the radius, the
        dimension and the loss's slope.
    n_samples : int, default=4
        The number of draws for each sample.
    importance : bool, default=True
        Draw about the adversary's move, and not about x.
    steps : int, default=3
        The number of gradient steps that find that move.
    seed : int, default=0
        The seed of the module's own random numbers. The global generator is not used.

    Examples
    --------
    >>> import torch
    >>> from wdro_fw.torch import SinkhornLoss
    >>> model = torch.nn.Linear(3, 1)
    >>> robust = SinkhornLoss(model, torch.nn.MSELoss(), radius=0.1)
    >>> x, y = torch.randn(32, 3), torch.randn(32, 1)
    >>> robust(x, y).backward()
    >>> model.weight.grad.shape
    torch.Size([1, 3])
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
        found, self.prices = registry().find(Norm, norm), None
        if isinstance(found, Weighted):
            self.prices = check_floats("weights", found.weights, allow_infinite=True).copy()
            found = found.norm
        if not isinstance(found, Lp):
            raise ValueError(f"norm must be an lp norm, or Weighted with one, here; got {norm!r}.")
        if not isinstance(support, Box | None):
            raise ValueError(f"support must be a Box or None; got {support!r}.")

        def optional(name: str, value: float | None) -> float | None:
            return None if value is None else check_number(name, value, closed="()")

        self.model, self.loss, self.support = model, loss, support
        self.radius, self.order = (
            check_number("radius", radius),
            check_number("order", order, 1, math.inf, "[]"),
        )
        self.p, self.target_cost = found.p, optional("target_cost", target_cost)
        self.temperature, self.width = (
            optional("temperature", temperature),
            optional("width", width),
        )
        self.n_samples = check_count("n_samples", n_samples)
        self.steps = check_count("steps", steps) if check_flag("importance", importance) else 0
        self.seed, self.calls = int(check_number("seed", seed)), 0

    def get_extra_state(self) -> Tensor:
        """Give the state of the random numbers, for `state_dict`.

        Returns
        -------
        torch.Tensor
            The seed, and the number of calls so far.
        """
        return torch.tensor([self.seed, self.calls])

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the state of the random numbers, for `load_state_dict`.

        Parameters
        ----------
        state : torch.Tensor
            What `get_extra_state` returned.
        """
        self.seed, self.calls = state.tolist()

    def forward(self, x: Inputs, y: Tensor, sample_weight: Any = None, **inputs: Any) -> Tensor:
        """Compute the smoothed worst mean loss of a batch.

        Parameters
        ----------
        x : torch.Tensor or tuple
            A batch of floating-point inputs, whose first axis runs over the samples. Of a tuple,
            the first moves, and the others follow it as arguments of the model.
        y : torch.Tensor
            Their targets.
        sample_weight : torch.Tensor, optional
            A weight for each sample, which counts as if it were repeated that often.
        **inputs : dict
            Further arguments of the model, such as a mask. A tensor has an entry for each sample.

        Returns
        -------
        torch.Tensor
            A scalar, whose gradient is that of the loss on the adversary's distribution.
        """
        data, further = _split(x, y, inputs, self.target_cost is not None)
        found, batch_loss = self._worst_case(data, y, further, self.radius, sample_weight, True)
        if not (torch.is_grad_enabled() or self.model.training):
            return found.value
        # By Danskin's theorem the gradient is that of the loss on the adversary's distribution.
        # This is the only call in the model's own mode, and the only one that is compiled.
        moved = found.x + (data - data.detach())[:, None] if data.requires_grad else found.x
        return _with_gradient(found, batch_loss, outputs(self.model, moved, further))

    def evaluate(
        self, x: Inputs, y: Tensor, radii: Sequence[float], sample_weight: Any = None, **inputs: Any
    ) -> Tensor:
        """Compute the worst-case loss at several radii. It changes nothing and records no gradient.

        Parameters
        ----------
        x : torch.Tensor or tuple
            A batch of floating-point inputs, whose first axis runs over the samples. Of a tuple,
            the first moves, and the others follow it as arguments of the model.
        y : torch.Tensor
            Their targets.
        radii : sequence of float
            The radii.
        sample_weight : torch.Tensor, optional
            A weight for each sample, which counts as if it were repeated that often.
        **inputs : dict
            Further arguments of the model, such as a mask. A tensor has an entry for each sample.

        Returns
        -------
        torch.Tensor
            The loss at each radius.
        """
        found = [self.adversary(x, y, float(r), sample_weight, **inputs) for r in radii]
        return torch.stack([own.value for own in found])

    def adversary(
        self,
        x: Inputs,
        y: Tensor,
        radius: float | None = None,
        sample_weight: Any = None,
        **inputs: Any,
    ) -> Adversary:
        """Find the samples and weights that the next call will train on. It changes nothing.

        Parameters
        ----------
        x : torch.Tensor or tuple
            A batch of floating-point inputs, whose first axis runs over the samples. Of a tuple,
            the first moves, and the others follow it as arguments of the model.
        y : torch.Tensor
            Their targets.
        radius : float, optional
            The size of the ball. By default it is the module's own.
        sample_weight : torch.Tensor, optional
            A weight for each sample, which counts as if it were repeated that often.
        **inputs : dict
            Further arguments of the model, such as a mask. A tensor has an entry for each sample.

        Returns
        -------
        Adversary
            The draws, their weights and the worst-case loss.
        """
        data, further = _split(x, y, inputs, self.target_cost is not None)
        radius = self.radius if radius is None else radius
        found: Adversary = self._worst_case(data, y, further, radius, sample_weight, False)[0]
        return found

    @torch.compiler.disable
    def _worst_case(
        self,
        x: Tensor,
        y: Tensor,
        further: Further,
        radius: float,
        sample_weight: Any,
        counts: bool,
    ) -> tuple[Adversary, BatchLoss]:
        """If the call `counts`, the next one gets other random numbers."""
        radius = check_number("radius", radius)
        # Cloned, because the search needs gradients even within inference mode.
        with torch.inference_mode(False), torch.no_grad():
            x, y = x.detach().clone(), y.detach().clone()
            further = further.map(lambda own: own.detach().clone())
            batch_loss = BatchLoss(self.loss, y, sample_weight)
            loss_modules = list(self.loss.modules()) if isinstance(self.loss, nn.Module) else []
            call = partial(further.call, self.model, x)
            with probing(self.model, call), scratch_state(loss_modules):
                if batch_loss.is_foreign and batch_loss.is_plain_mean(call(), y):
                    batch_loss = BatchLoss(self.loss, y, sample_weight, is_plain=True)
                rows = batch_loss.rows
                space = Coordinates(x, y, rows, self.prices, self.target_cost, self.support)
                if radius > 0 and batch_loss.n_rows and space.size:
                    found = self._search(x, further, batch_loss, space, radius)
                else:
                    value = batch_loss.value(call(), y[:, None])
                    price = torch.full_like(value, 0 if radius else math.inf)
                    found = Adversary(x[:, None], y[:, None], x.new_ones(len(x), 1), value, price)
        self.calls += counts
        return found, batch_loss

    def _search(
        self, x: Tensor, further: Further, batch_loss: BatchLoss, space: Coordinates, radius: float
    ) -> Adversary:
        size, dtype, draws = space.size, space.dtype, self.n_samples
        shares = None if batch_loss.shares is None else batch_loss.shares.to(x.device, dtype)
        ball = ProposalBall(self.p, self.order, space.bounds(radius), shares)
        stream = int(np.random.SeedSequence([self.seed, self.calls]).generate_state(1)[0])
        generator = torch.Generator(x.device).manual_seed(stream)
        shape = ((draws + 1) // 2, batch_loss.n_rows, size)
        noise = torch.randn(shape, generator=generator, dtype=dtype, device=x.device)
        noise = torch.cat([noise, -noise])[:draws]  # opposite pairs cancel the linear part

        def losses_at(moves: Tensor) -> Tensor:
            inputs, targets = space.moved(radius * moves)
            return batch_loss(outputs(self.model, inputs, further), targets).to(dtype)

        probe = Probe(self, losses_at)

        def slopes_at(moves: Tensor) -> tuple[Tensor, Tensor]:
            losses, gradient = probe.with_gradient(moves[None])
            return losses[:, 0], gradient[0]

        width = ball.natural_width(size) if self.width is None else self.width / radius
        plan = propose(slopes_at, ball, noise[0], width, self.temperature, self.steps)
        unclamped = plan.center + plan.spread * noise
        log_weights = ((noise**2).sum(dim=2) - ((unclamped / width) ** 2).sum(dim=2)) / 2
        log_weights += size * torch.log(plan.spread / width) - math.log(draws)
        moves, heat = ball.inside(unclamped), plan.temperature
        if self.order == math.inf:
            moves = moves / ball.used(moves).clamp(min=1)
            value, weights = smoothed_largest(probe.values(moves), log_weights.T, heat, ball.mean)
            price = plan.gain / radius
        else:
            costs, guess = (
                ball.length(moves).T ** self.order,
                (plan.gain + size * heat) / self.order,
            )
            value, price, weights = minimise_dual(
                probe.values(moves), costs, log_weights.T, heat, guess, ball.mean
            )
            price = price / radius**self.order
        return Adversary(
            *space.moved(radius * moves),
            space.among(weights, weights.new_full((), 1 / draws)),
            value.to(x.dtype),
            price,
        )


@torch.compiler.disable
def _with_gradient(found: Adversary, batch_loss: BatchLoss, output: Any) -> Tensor:
    expected = batch_loss.mean(batch_loss.counted(found.weights) * batch_loss(output, found.y))
    return found.value + (expected - expected.detach()).to(found.value)


def _split(given: Any, y: Any, inputs: dict[str, Any], moves_y: bool) -> tuple[Tensor, Further]:
    """What moves, and the model's other inputs."""
    x, *args = given if isinstance(given, tuple | list) and given else [given]
    if not (isinstance(x, Tensor) and isinstance(y, Tensor) and x.ndim and y.ndim):
        raise ValueError("x and y must be tensors whose first axis runs over the samples.")
    if len(x) != len(y) or x.numel() == 0:
        raise ValueError(f"x and y must hold the same samples; got {len(x)} and {len(y)}.")
    if not x.is_floating_point() or (moves_y and not y.is_floating_point()):
        raise ValueError(
            "What moves must be floating-point. For tokens, pass their embeddings as x; for "
            "labels, leave target_cost=None."
        )
    return x, Further.checked(args, inputs, len(x))
