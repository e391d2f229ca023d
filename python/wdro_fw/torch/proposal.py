"""Where to draw samples: a narrow normal distribution about the adversary's best move.

Moves are rows of a matrix, in units of the radius. Plain draws about the data would need a number
that grows exponentially with the dimension to come near that move.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# By default the temperature lets the noise take this share of the budget.
NOISE_SHARE = 0.001


@dataclass(frozen=True)
class ProposalBall:
    """The moves with a mean lp norm to the power `order` of at most one, within the bounds.

    At order inf, that is the norm of each move.

    `shares` weights the rows in every mean, and has a mean of one.
    """

    p: float
    order: float
    bounds: tuple[Tensor, Tensor] | None
    shares: Tensor | None

    def mean(self, values: Tensor) -> Tensor:
        """Over the rows, which are the last axis."""
        return (values if self.shares is None else values * self.shares).mean(dim=-1)

    def length(self, moves: Tensor) -> Tensor:
        return torch.linalg.vector_norm(moves, self.p, dim=-1)

    def inside(self, moves: Tensor) -> Tensor:
        return moves if self.bounds is None else moves.clamp(*self.bounds)

    def used(self, moves: Tensor) -> Tensor:
        """The distance that the moves make up, or at order inf each one's own."""
        if self.order == math.inf:
            return self.length(moves)[..., None]
        return self.mean(self.length(moves) ** self.order) ** (1 / self.order)

    def noise_length(self, size: int) -> float:
        """The length of a standard normal vector, near enough."""
        return float(size ** (1 / self.p) * math.sqrt(min(self.p / 2, 1 + 2 * math.log(size))))

    def natural_width(self, size: int) -> float:
        """Normal noise of this deviation reaches the furthest corner of the unit ball."""
        return float(size ** -min(1 / self.p, 0.5))

    def lengths(self, slope: Tensor) -> Tensor:
        """The best lengths go as slope^(1 / (order - 1)). At order 1 a few rows share them."""
        if self.order == math.inf:
            return torch.ones_like(slope)
        lengths = (slope / _positive(slope.max())) ** (1 / max(self.order - 1, 0.25))
        return lengths / _positive(self.mean(lengths**self.order) ** (1 / self.order))

    def steepest(self, gradient: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        """Directions of unit length, and the slope along each."""
        if self.bounds is not None:
            # A coordinate that the data already hold at a bound is of no use to the adversary.
            low, high = self.bounds
            is_stuck = torch.where(gradient > 0, high, -low) <= 0
            if self.p == 1:  # the whole move takes one coordinate, so prefer those with room
                is_stuck |= torch.where(gradient > 0, high, -low) < self.length(moves)[:, None] / 2
            gradient = gradient.masked_fill(is_stuck, 0)
        size = gradient.abs() / _positive(gradient.abs().amax(dim=1, keepdim=True))
        shape = (size == 1).to(size) if self.p == 1 else size ** (1 / (self.p - 1))
        direction = gradient.sign() * shape
        direction = direction / _positive(self.length(direction))[:, None]
        return direction, (direction * gradient).sum(dim=1)


@dataclass(frozen=True)
class Proposal:
    """`gain` is what the whole budget adds to the mean loss, to first order."""

    center: Tensor
    spread: Tensor
    temperature: Tensor
    gain: Tensor


def _positive(values: Tensor) -> Tensor:
    return values.clamp(min=torch.finfo(values.dtype).tiny ** 0.5)


def propose(
    probe: Callable[[Tensor], tuple[Tensor, Tensor]],
    ball: ProposalBall,
    noise: Tensor,
    width: float,
    temperature: float | None,
    steps: int,
) -> Proposal:
    """With no steps the draws stay about the data.

    `probe` gives each row's loss after some moves, and its gradient. `noise` is one standard
    normal draw per row.
    """
    size = noise.shape[1]
    moves = ball.inside(
        0.01 / ball.noise_length(size) * noise
    )  # off the data, where the slope may be zero
    gradient = probe(moves)[1]
    if steps:
        # Lengths by slope are exact for a quadratic loss. Equal lengths find where a flat loss
        # rises steeply within reach. The search goes on from the better of the two.
        direction, slope = ball.steepest(gradient, moves)
        starts = [ball.inside(direction * ball.lengths(slope)[:, None]), ball.inside(direction)]
        (first, by_slope), (second, by_equal) = map(probe, starts)
        is_first = ball.mean(first) > ball.mean(second)
        moves, gradient = torch.where(is_first, *starts), torch.where(is_first, by_slope, by_equal)
    for step in range(max(steps, 1)):
        if step:  # averaging damps the swings of a loss with kinks
            gradient = torch.lerp(gradient, probe(moves)[1], 0.7)
        direction, slope = ball.steepest(gradient, moves)
        lengths = ball.lengths(slope)
        gain = _positive(ball.mean(lengths * slope))
        heat = NOISE_SHARE * gain / size if temperature is None else gain.new_tensor(temperature)
        pull = (gain / (heat * size)).clamp(max=1e15) * bool(steps)
        spread, reach = _split_budget(ball, pull, size, width)
        moves = ball.inside(reach * lengths[:, None] * direction)
    for _ in range(3 if ball.bounds is not None else 0):  # spend what the bounds cut off
        moves = ball.inside(moves * reach / _positive(ball.used(moves)))
    return Proposal(moves, spread, heat, gain)


def _split_budget(
    ball: ProposalBall, pull: Tensor, size: int, width: float
) -> tuple[Tensor, Tensor]:
    """The deviation of the noise, and the typical length of the move that it surrounds."""
    if ball.p == ball.order == 2:
        # For a linear loss the adversary's distribution is normal. If its variance takes the share
        # u of the budget, its mean has the length pull * u, and (pull * u)^2 + u = 1.
        share = (2 / (1 + torch.sqrt(1 + 4 * pull**2))).clamp(max=width**2 * size)
        return torch.sqrt(share / size), pull * share
    noise_length = ball.noise_length(size)
    spread = (1 / (noise_length * (1 + pull))).clamp(max=width)
    free = pull * (width / ball.natural_width(size)) ** 2  # the move if transport cost nothing
    return spread, torch.minimum(1 - spread * noise_length, free)
