"""The criterion of a portfolio: its mean loss + aversion * CVaR."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Program
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.matrices import MatrixPieces
from wdro_fw.reformulate.expressions.model import best_thresholds


@dataclass(frozen=True)
class MeanCVaR:
    """Its methods take losses by portfolio and row, and weights of the rows that sum to one."""

    tail: float
    aversion: float

    def pieces(
        self, weights: Affine, threshold: Affine, cost: Affine, limits: Program
    ) -> MatrixPieces:
        """A sure cost raises both the mean and the CVaR. The threshold is that before costs."""
        aversion, paid = self.aversion, cost * (1 + self.aversion)
        # The loss is below the threshold, or above it.
        below = [weights * -1.0, threshold * aversion + paid]
        above = [
            weights * -(1 + aversion / self.tail),
            threshold * (aversion * (1 - 1 / self.tail)) + paid,
        ]
        outputs = Affine.stacked(below + above).tidied()
        suited = partial(self._with_best_threshold, weights, threshold)
        return MatrixPieces(outputs, (1, 2, len(weights) + 1), limits, with_best_threshold=suited)

    def _with_best_threshold(
        self, weights: Affine, threshold: Affine, x: Array, samples: Array, weight: Array
    ) -> Array:
        x, losses = x.copy(), -samples @ weights(x)
        x[threshold.cols] = best_thresholds(losses[None], weight, self.tail) / threshold.values
        return x

    def tail_shares(self, losses: Array, weight: Array) -> Array:
        """Each row's share in the CVaR."""
        order, shares = np.argsort(-losses, axis=1), np.empty_like(losses)
        before = weight[order].cumsum(axis=1) - weight[order]
        np.put_along_axis(shares, order, np.clip(self.tail - before, 0, weight[order]), axis=1)
        return shares / self.tail

    def value(self, losses: Array, weight: Array) -> Array:
        shares = weight + self.aversion * self.tail_shares(losses, weight)
        return np.asarray((shares * losses).sum(axis=1))

    def held_out(self, losses: Array, weight: Array, trained: Array, train_weight: Array) -> Array:
        """Rows too few to have a tail of their own take its threshold from the training rows."""
        if self.tail * np.count_nonzero(weight) >= 1:
            return self.value(losses, weight)
        return np.asarray(self.by_row(losses, trained, train_weight) @ weight)

    def by_row(self, losses: Array, known: Array, known_weight: Array) -> Array:
        """Each row's part in the criterion, with the threshold that suits the `known` losses."""
        is_tail = self.tail_shares(known, known_weight) > 1e-9 * known_weight
        threshold = np.where(is_tail, known, np.inf).min(axis=1, keepdims=True)
        return np.asarray(
            losses + self.aversion * (threshold + (losses - threshold).clip(0) / self.tail)
        )

    def equalising_radius(self, samples: Array, weight: Array, order: float) -> float:
        """The radius of an l1 ball from which equal weights are optimal, limits and support aside.

        The ball adds radius * steepness * max(weights). Raising all weights but the worst asset's
        by d gains d * sum(max(gradient) - gradient), and the ball charges d * radius * steepness.
        """
        shares = self.tail_shares(-samples.mean(axis=1)[None], weight)[0]
        gradient = -np.einsum("i,ij", weight + self.aversion * shares, samples)
        in_tail = 1 + self.aversion / self.tail
        # The norm of the pieces' factors, in the power that is conjugate to the order.
        steepness = {1.0: in_tail, 2.0: np.sqrt(self.tail * in_tail**2 + 1 - self.tail)}
        return float((gradient.max() - gradient).sum() / steepness.get(order, 1 + self.aversion))
