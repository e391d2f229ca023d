"""The exact worst means of a diagram's losses, from those pairs of a sample and a row that matter.

Leaving out a row can only lower a loss. A node that has one row left for a sample needs no
variable, so most samples merge into sums. Pairs are added until each sample has its largest piece.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.factoring import substituted
from wdro_fw.cones.program import Builder, Program
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.reformulate.divergences import WorstMeans
from wdro_fw.reformulate.terms.base import Term, Values
from wdro_fw.reformulate.terms.valuation import Valuation
from wdro_fw.reformulate.wasserstein.gains import mixed

# This many pairs of this many samples are all stated. With integers each round is a search.
FEW_PAIRS, FEW_SAMPLES, FEW_PAIRS_WITH_INTEGERS = 8000, 150, 30_000
MOST_PAIRS = 5_000_000
ROUGH_STEPS, FINE_STEPS = 6, 35
# A subsample of n^(2/3) gets about n^(-1/3) of the choices wrong. This multiple of that stays open.
NEAR = 3.0


class GeneratedTerm(Term):
    """`pairs` are those that are stated."""

    def __init__(self, valuation: Valuation) -> None:
        self.valuation, self.setting, self.diagram = valuation, valuation.setting, valuation.diagram
        self.n_pairs = len(self.setting.weight) * len(self.diagram.known)
        n_samples, n_terms = len(self.setting.weight), self.diagram.known.values.size
        few = FEW_PAIRS * (n_samples <= FEW_SAMPLES or n_samples * n_terms <= FEW_PAIRS)
        few = FEW_PAIRS_WITH_INTEGERS if self.setting.has_integers else few
        has_no_choice = len(self.diagram.known) == self.diagram.cuts[-1]
        self.pairs: IndexArray = np.arange(self.n_pairs * (self.n_pairs <= few or has_no_choice))
        self._valued: tuple[bytes, tuple[Array, Array]] | None = None
        self._means = WorstMeans(
            valuation.ball, self.diagram.n_roots, not self.setting.has_integers
        )

    @property
    def _lacks_pairs(self) -> bool:
        return self.pairs.size < self.n_pairs

    @property
    def is_partial(self) -> bool:
        return self._lacks_pairs or self._means.is_partial

    def _cut(self, entries: Array, is_short: Mask) -> bool:
        if not (
            self._means.is_partial and self._means.cut(self.valuation.losses(entries), is_short)
        ):
            return False
        # No sample merges in exponential cones, and each round with them may stall.
        if not self._means.is_partial and self.n_pairs <= MOST_PAIRS // 10:
            self.pairs = np.arange(self.n_pairs)
        return True

    def start(self, entries: Array) -> None:
        self._cut(entries, np.ones(self.diagram.n_roots, bool))
        if not self._lacks_pairs:
            return
        prices, n_samples = (
            self.valuation.best_prices(entries, ROUGH_STEPS),
            len(self.setting.weight),
        )
        self._centre = entries, prices
        self._count = (
            int(NEAR * self.valuation.open_choices(entries, prices) / n_samples ** (1 / 3)) + 20
        )
        self._per_row = self._count // len(self.diagram.known) + 10
        self._extend(self.valuation.near_pairs(entries, prices, self._count))

    def _extend(self, pairs: IndexArray) -> bool:
        before, self.pairs = self.pairs.size, np.union1d(self.pairs, pairs)
        return self.pairs.size > before

    def widen(self) -> bool:
        if not self._lacks_pairs or 4 * self._count > MOST_PAIRS:
            return False
        self._count *= 2
        return self._extend(self.valuation.near_pairs(*self._centre, self._count)) or self.widen()

    def add(self, builder: Builder) -> Affine:
        diagram, ball, n_roots = self.diagram, self.valuation.ball, self.diagram.n_roots
        sample, row = np.divmod(self.pairs, len(diagram.known))
        # A slot is a node for one sample. It is free if it has several rows.
        keys = sample * diagram.cuts[-1] + diagram.owners[row]
        first = np.flatnonzero(np.diff(keys, prepend=-1))
        counts = np.diff(first, append=keys.size)
        is_free, links = counts > 1, diagram.children[row].tocoo()
        slot = np.searchsorted(keys[first], sample[links.row] * diagram.cuts[-1] + links.col)
        onward, to_free = (
            sparse.csr_array(
                (links.data[own], (links.row[own], target[slot[own]])), (row.size, size)
            )
            for own, target, size in [
                (~is_free[slot], first, row.size),
                (is_free[slot], is_free.cumsum() - 1, is_free.sum()),
            ]
        )
        # The program gets the losses and the free slots' rows, each with the pairs that it holds.
        tops, free = np.flatnonzero(row < n_roots), np.flatnonzero(is_free.repeat(counts))
        if ball.divergence:
            n_losses, loss, mass = (
                tops.size,
                row[tops] * ball.weight.size + sample[tops],
                np.ones(tops.size),
            )
        else:
            n_losses, loss, mass = n_roots, row[tops], ball.weight[sample[tops]]
        places = np.r_[loss, n_losses + np.arange(free.size)], np.r_[tops, free]
        weights = np.r_[mass, np.ones(free.size)]
        held = step = sparse.csr_array((weights, places), (n_losses + free.size, row.size))
        while (step := step @ onward).nnz:
            held = held + step

        nodes = builder.variables(int(is_free.sum()))
        rows = self._affine_parts(builder, held.tocoo(), sample, row)
        rows += Affine.of_matrix(frees := held @ to_free, np.zeros(len(rows))).after(nodes)
        own = nodes[np.repeat(np.arange(len(nodes)), counts[is_free])]
        self._choices = builder.require(own - rows[n_losses + np.arange(free.size)])
        losses = rows[np.arange(n_losses)]
        if ball.divergence:
            # The dual needs losses that it can raise, as it can those with a free slot.
            is_rigid = (np.diff(frees.indptr)[:n_losses] == 0) & (
                ball.divergence != "kullback_leibler"
            )
            builder.require(extra := builder.variables(int(is_rigid.sum())))
            losses += extra.summed(np.flatnonzero(is_rigid), n_losses)
            losses = self._means.stated(builder, losses)
        self._stated = losses + self._prices * self.setting.form.radius
        return self._stated

    def _affine_parts(
        self, builder: Builder, held: sparse.coo_array, sample: IndexArray, row: IndexArray
    ) -> Affine:
        """Of these sums of pairs, with their gains. The samples of one row in a sum are merged."""
        diagram, setting, size = self.diagram, self.setting, len(self.diagram.known)
        groups, which = np.unique(
            held.row.astype(np.intp) * size + row[held.col], return_inverse=True
        )
        sums, rows = np.divmod(groups, size)
        mix = sparse.csr_array(
            (held.data, (which, sample[held.col])), (rows.size, len(setting.weight))
        )
        known, mass = diagram.known[rows], mix.sum(axis=1)
        entries, coordinates = np.divmod(known.cols, diagram.width)
        factors, is_slope = mass[known.rows], coordinates < diagram.width - 1
        factors[is_slope] = mixed(mix, setting.samples, known.rows[is_slope], coordinates[is_slope])
        parts = Affine(known.rows, entries, known.values * factors, known.constant * mass)
        parts = parts.summed(sums, held.shape[0]).tidied()
        parts, outputs = substituted(builder, parts, setting.outputs), setting.outputs
        self._prices = Affine.of_numbers(np.zeros(diagram.n_roots))
        if gains := self.valuation.gains:
            self._prices, gained = gains.stated(builder, outputs, mix, rows)
            parts += gained.summed(sums, len(parts))
        return parts

    def relaxed(self, x: Array, entries: Array) -> tuple[Array, Array]:
        """The true value at the program's prices: only a program with enough rows is judged."""
        prices = self.valuation.admissible(entries, self._prices(x))
        key = np.r_[entries, prices].tobytes()
        if self._valued is None or self._valued[0] != key:
            self._valued = key, self.valuation.means_and_sizes(entries, prices)
        return self._valued[1]

    def tighten(self, x: Array, entries: Array, slack: Values) -> tuple[Array, bool]:
        values = self.relaxed(x, entries)[0]
        if not (is_short := values > self._stated(x) + slack).any():
            return values, False
        is_cut = self._cut(entries, is_short)
        if not (self._lacks_pairs and self.setting.seconds_left()):
            return values, is_cut
        prices = self.valuation.admissible(entries, self._prices(x))
        missed = self.valuation.missed_pairs(entries, prices, self.pairs, is_short, self._per_row)
        if 0 < missed.size < 4 * self._count:  # the next decision will differ only a little
            missed = np.r_[missed, self.valuation.near_pairs(entries, prices, self._count // 2)]
        self._per_row += self._per_row // 2 + 1
        return values, self._extend(missed) or is_cut

    def as_objective(self, program: Program) -> Program:
        """The judge measures an objective that cancels to zero by the terms of its pieces."""
        return replace(program, piece_rows=np.r_[self._choices].reshape(1, 1, -1))

    def settled(self, x: Array, entries: Array) -> Array:
        steps = FINE_STEPS if self.setting.seconds_left() else ROUGH_STEPS
        return self.valuation.means(entries, self.valuation.best_prices(entries, steps))
