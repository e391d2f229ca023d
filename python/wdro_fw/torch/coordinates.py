"""Maps the adversary's moves, on which transport costs a plain lp norm, to moved samples."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array


class Coordinates:
    """A move has an entry for each entry of x that can move, times its price, and then for y's.

    There is a move for each of `rows`, or for every row if that is None.
    """

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        rows: Tensor | None,
        prices: Array | None,
        target_cost: float | None,
        support: Box | None,
    ) -> None:
        self.dtype = torch.promote_types(x.dtype, torch.float32)
        self._batch, self._rows, self._target_cost = (x[:, None], y[:, None]), rows, target_cost
        self._x, self._y = (x, y) if rows is None else (x[rows], y[rows])
        self._n_inputs = self._n_movable = x[0].numel()
        self._columns: Tensor | None = None
        if prices is not None:
            if prices.size != self._n_inputs:
                raise ValueError(
                    f"The norm has {prices.size} weights, but a sample of x has {self._n_inputs} "
                    "entries. Give one weight for each, in flattened order."
                )
            columns = np.flatnonzero(np.isfinite(prices))
            self._columns, self._n_movable = torch.tensor(columns, device=x.device), columns.size
            self._prices = torch.tensor(prices[columns], dtype=self.dtype, device=x.device)
        self.size = self._n_movable + (y[0].numel() if target_cost is not None else 0)
        limits = [] if support is None else support._flat_for(tuple(x.shape[1:]))
        self._limits = [torch.tensor(limit).to(x) for limit in limits]

    def bounds(self, radius: float) -> tuple[Tensor, Tensor] | None:
        """The least and greatest moves within the support, in units of the radius."""
        if not self._limits:
            return None
        flat = self._x.reshape(len(self._x), -1)
        # Normalised pixels and their bounds may have been rounded in different ways.
        slack = 8 * torch.finfo(flat.dtype).eps * flat.abs().clamp(min=flat.abs().mean())
        low, high = (limit - flat for limit in self._limits)
        if (low > slack).any() or (high < -slack).any():
            raise ValueError(
                f"x has entries outside the support, by up to {torch.maximum(low, -high).max():.3g}"
                ". Check its units, or widen the Box."
            )
        low, high = (own.to(self.dtype) / radius for own in (low.clamp(max=0), high.clamp(min=0)))
        if self._columns is not None:
            low, high = (bound[:, self._columns] * self._prices for bound in (low, high))
        free, pad = (0, self.size - self._n_movable), nn.functional.pad
        return pad(low, free, value=-math.inf), pad(high, free, value=math.inf)

    def moved(self, moves: Tensor) -> tuple[Tensor, Tensor]:
        """`moves` has the axes draw, sample and coordinate. The results start with sample, draw."""
        x, y, moves = self._x, self._y, moves.transpose(0, 1)
        lead = moves.shape[:2]
        shifts = moves if self._target_cost is None else moves[..., : self._n_movable]
        if self._columns is not None:
            still = shifts.new_zeros(*lead, self._n_inputs)
            shifts = still.index_copy(2, self._columns, shifts / self._prices)
        x = (x[:, None] + shifts.reshape(lead + x.shape[1:])).to(x.dtype)
        if self._limits:  # again, for the rounding in that sum
            x = x.clamp(*(limit.view(x.shape[2:]) for limit in self._limits))
        y = y[:, None].expand(lead + y.shape[1:])
        if self._target_cost is not None:
            y = (y + moves[..., self._n_movable :].reshape(y.shape) / self._target_cost).to(y.dtype)
        # torch.compile would compile again for other strides.
        x, y = (own.contiguous() for own in map(self.among, (x, y), self._batch))
        return x, y

    def among(self, draws: Tensor, others: Tensor) -> Tensor:
        """Puts back the rows that do not count, since a batch norm sees them."""
        if self._rows is None:
            return draws
        others = others.expand(len(self._batch[0]), *draws.shape[1:])
        return others.index_copy(0, self._rows, draws)
