"""A joint chance constraint: every row g_p(x, xi) <= 0, but for a share `risk` of the mass.

With fixed slopes, each row is divided by its dual norm. Then room_p(x) - reach_ip is sample i's
signed distance to the boundary of row p. For a margin t, the safe form is

    risk * t >= budget + mean r_i,    r_i >= t - distance_ip,    r_i >= 0,

and the exact form lets a failing sample count as being at the distance 0.
"""

import math
from functools import cached_property

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.epigraphs import row_duals
from wdro_fw.cones.program import Builder
from wdro_fw.contracts.divergences import compiled_ball
from wdro_fw.contracts.forms import take_in_order
from wdro_fw.contracts.supports import Box
from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.reformulate.expressions.model import Event
from wdro_fw.reformulate.expressions.stage import with_ones
from wdro_fw.reformulate.terms.base import Setting, Term, telling_size

# A row holds if it is breached by less than this share of its size, as a solver's answer may be.
TOLERANCE = 1e-6
# The first program has about this many pairs of a sample and a row for each sample in the tail.
FIRST_PAIRS = 5


def _excesses(
    event: Event, entries: Array, samples: Array, deviations: Array, tolerance: Array | float
) -> Array:
    coefficients = event.table(entries).reshape(-1, event.width)
    terms = with_ones(np.abs(samples)) @ event.table.terms(entries).reshape(-1, event.width).T
    sizes = telling_size(terms, np.abs(coefficients[:, :-1]) @ deviations)
    return with_ones(samples) @ coefficients.T - tolerance * sizes


def failures(event: Event, entries: Array, samples: Array, deviations: Array) -> Mask:
    """`deviations` are those of the problem's own samples."""
    return np.asarray((_excesses(event, entries, samples, deviations, TOLERANCE) > 0).any(axis=1))


def ceilings(setting: Setting, slopes: Array) -> Array:
    """The largest slope @ xi in a box. For any other support it is taken as infinite."""
    if not isinstance(support := setting.form.support, Box):
        return np.full(len(slopes), np.inf)
    lower, upper = support.bounds(slopes.shape[1])
    return np.asarray(
        (np.where(slopes > 0, upper, np.where(slopes < 0, lower, 0)) * slopes).sum(axis=1)
    )


def worst_failure(event: Event, entries: Array, setting: Setting) -> float:
    """At least the largest probability of a failure. The budget moves the nearest samples first."""
    form, weight = setting.form, setting.weight
    if setting.norm is None:
        fails = failures(event, entries, setting.samples, setting.deviations).astype(float)
        if form.divergence and form.radius:
            weight = compiled_ball(form.divergence, form.radius).worst_weights(fails, weight)
        return float(weight @ fails)
    steepness = row_duals(setting.norm, event.table(entries).reshape(-1, event.width)[:, :-1])
    tolerance = TOLERANCE * ((steepness == 0) | (form.order == math.inf))
    room = -_excesses(event, entries, setting.samples, setting.deviations, tolerance)
    fixed = np.where(room < 0, 0, np.inf)
    distance = np.where(steepness > 0, room / steepness.clip(1e-200), fixed)
    coefficients = event.table(entries).reshape(-1, event.width)
    highest = ceilings(setting, coefficients[:, :-1]) + coefficients[:, -1]
    terms = event.table.terms(entries).reshape(-1, event.width) @ np.append(setting.sizes, 1)
    sizes = telling_size(terms, np.abs(coefficients[:, :-1]) @ setting.deviations)
    distance = np.where(highest > TOLERANCE * sizes, distance, np.inf).min(axis=1).clip(0)
    if form.order == math.inf:
        return float(weight @ (distance < form.radius))
    price = ((distance / form.radius).clip(1e-100, 1e100)) ** form.order
    return min(float((take_in_order(np.argsort(price), weight * price, 1) / price).sum()), 1)


def sample_risk(setting: Setting, risk: float) -> float:
    """The largest mass of failing samples that no reweighting in the ball takes above `risk`."""
    form, low, high = setting.form, 0.0, risk
    if not (form.divergence and form.radius):
        return risk
    ball = compiled_ball(form.divergence, form.radius)
    for _ in range(60):
        mass = (low + high) / 2
        worst = ball.worst_weights(np.array([1.0, 0]), np.array([mass, 1 - mass]))[0]
        low, high = (mass, high) if worst <= risk else (low, mass)
    return low


class TailTerm(Term):
    """The safe form. Only samples beyond a row's quantile can matter to it, and few of those do, so
    pairs of a sample and a row are added as they are breached.
    """

    def __init__(
        self, setting: Setting, event: Event, scales: Array, risk: float, shifts: Array | None
    ) -> None:
        """Above order 1 the tail moves as one, unless `shifts` says by row and sample how far."""
        form, self.weight = setting.form, setting.weight
        self.setting, self.risk, self.margin = setting, risk, event.margin_entry
        places = np.arange(len(event.table)).reshape(-1, event.width)
        self.room = event.table[places[:, -1]] * (-1 / scales)
        self.slopes = slopes = event.table.constant[places[:, :-1]] / scales[:, None]
        radius = form.radius if setting.norm else 0.0
        self.budget = radius * (form.order == 1)
        shift = (radius - self.budget) / event.risk ** (1 / form.order)
        self.reach = slopes @ setting.samples.T + (shift if shifts is None else shifts)
        self.spreads = np.abs(slopes) @ setting.deviations
        order = np.argsort(-self.reach, axis=1)
        depth = (self.weight[order].cumsum(axis=1) <= risk * (1 + 1e-9)).sum(axis=1)
        depth, rows = depth.clip(max=self.weight.size - 1), np.arange(len(order))
        self.quantiles = self.reach[rows, order[rows, depth]]
        self.is_beyond = self.reach > self.quantiles[:, None]
        first = order[:, : max(FIRST_PAIRS * int(depth.max()) // rows.size, 5)]
        self.is_kept = np.zeros(self.reach.shape, bool)
        self.is_kept[rows[:, None], first] = True
        self.is_kept &= self.is_beyond

    def _pairs(self, builder: Builder) -> tuple[Affine, Affine, IndexArray, IndexArray, Affine]:
        """t; each pair's distance, row and sample; and each row's distance at its quantile."""
        room = builder.variables(len(self.room))
        builder.require(self.room.after(self.setting.outputs) - room)
        row, sample = np.nonzero(self.is_kept)
        margin = self.margin.after(self.setting.outputs)
        builder.require(margin)
        return margin, room[row] + -self.reach[row, sample], row, sample, room + -self.quantiles

    def add(self, builder: Builder) -> Affine:
        margin, distances, row, sample, least = self._pairs(builder)
        used, which = np.unique(sample, return_inverse=True)
        shortfalls = builder.variables(used.size)
        builder.require(Affine.stacked([shortfalls, least - margin[np.zeros(len(least), np.intp)]]))
        builder.require(distances + shortfalls[which] - margin[0 * row])
        return (shortfalls * self.weight[used]).total() - margin * self.risk + self.budget

    def _tail(self, entries: Array, distances: Array) -> tuple[Array, Array, Array]:
        """Each sample's least distance, its mass in the tail, and the size of its terms."""
        row, sample = distances.argmin(axis=0), np.arange(self.weight.size)
        least = distances[row, sample]
        terms = self.room.terms(entries)[row] + np.abs(self.reach[row, sample])
        terms = telling_size(terms, self.spreads[row])
        return least, take_in_order(np.argsort(least), self.weight, self.risk), terms

    def _value(self, entries: Array, reach: Array) -> tuple[float, float]:
        least, mass, terms = self._tail(entries, self.room(entries)[:, None] - reach)
        return self.budget - float(mass @ least), self.budget + float(mass @ terms)

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        # In the relaxation, a pair that was left out is as near as its row's quantile at most.
        room = self.room(entries)
        nearest = np.flatnonzero(np.arange(room.size) == (room - self.quantiles).argmin())
        reach = np.where(self.is_kept, self.reach, -np.inf)
        reach[nearest] = np.maximum(reach[nearest], self.quantiles[nearest])
        return self._value(entries, reach)

    def tighten(self, x: Array, entries: Array, slack: float) -> tuple[float, bool]:
        value, distances = (
            self._value(entries, self.reach)[0],
            self.room(entries)[:, None] - self.reach,
        )
        least, mass, _ = self._tail(entries, distances)
        is_missing = self.is_beyond & ~self.is_kept
        if value <= slack or not (is_missing & (distances < least[mass > 0].max())).any():
            return value, False
        # The next decision will differ a little, so the pairs that nearly count come along.
        count = min(max(FIRST_PAIRS * int((mass > 0).sum()), 50), distances.size - 1)
        self.is_kept |= is_missing & (distances <= np.partition(distances, count, axis=None)[count])
        self.is_kept |= is_missing & (distances == least) & (mass > 0)
        return value, True

    def settled(self, x: Array, entries: Array) -> float:
        return self._value(entries, self.reach)[0]

    def add_safe(self, builder: Builder) -> Affine:
        self.is_kept = self.is_beyond
        return self.add(builder)


class ExactTerm(TailTerm):
    """The mixed-integer form of Ho-Nguyen, Kilinc-Karzan, Kucukyavuz and Lee.

    A binary lets a sample fail. No row can be breached beyond its quantile, which gives small
    constants in place of a big M.
    """

    #: For each row, the room at which it holds on the whole support. None if that is not used.
    ceilings: Array | None = None

    def use_support(self) -> None:
        """A binary then lets a row that holds on the whole support need no margin."""
        self.ceilings = ceilings(self.setting, self.slopes) if self.budget else None

    @cached_property
    def widest_margin(self) -> float:
        """If a sample fails a row, no margin is above that row's largest excess. If none fails, the
        least margin that pays for the budget is at most budget / risk further.
        """
        excess = float((self.reach - self.quantiles[:, None]).max())
        return excess + (self.budget and self.budget / self.risk)

    def add(self, builder: Builder) -> Affine:
        self.is_kept, most = self.is_beyond, self.widest_margin
        margin, distances, row, sample, least = self._pairs(builder)
        if self.ceilings is not None:
            closed = np.flatnonzero(np.isfinite(self.ceilings))
            holds = builder.binaries(closed.size)
            builder.require(least[closed] - holds * (self.ceilings - self.quantiles)[closed])
            excused = holds.summed(closed, len(least)) * most
            distances, least = distances + excused[row], least + excused
        used, which = np.unique(sample, return_inverse=True)
        fails = builder.binaries(used.size)
        count = self.weight.size
        builder.require(
            (fails * (-count * self.weight[used])).total() + count * self.risk * (1 + 1e-9)
        )
        excess = self.reach[row, sample] - self.quantiles[row]
        distances += fails[which] * excess
        builder.require(least - margin[np.zeros(len(least), np.intp)])
        if self.budget == 0:
            builder.require(distances)
            return margin
        shortfalls = builder.variables(used.size)
        builder.require(shortfalls)
        builder.require(distances + shortfalls[which] - margin[0 * row])
        builder.require((fails * -1.0 + 1.0) * most + shortfalls - margin[0 * used])
        return (shortfalls * self.weight[used]).total() - margin * self.risk + self.budget

    def relaxed(self, x: Array, entries: Array) -> tuple[float, float]:
        room = self.room(entries)
        if self.ceilings is not None:
            sizes = telling_size(self.room.terms(entries), self.spreads)
            room = room + 2 * self.widest_margin * (room >= self.ceilings - TOLERANCE * sizes)
        least, mass, terms = self._tail(entries, room[:, None] - self.reach)
        if self.budget:
            return self.budget - float(mass @ least.clip(0)), self.budget + float(mass @ terms)
        order = np.argsort(least / terms.clip(1e-300))
        allowed = (self.weight[order].cumsum() <= self.risk * (1 + 1e-9)).sum()
        first = order[min(allowed, order.size - 1)]
        return -float(least[first]), float(terms[first])

    def tighten(self, x: Array, entries: Array, slack: float) -> tuple[float, bool]:
        return self.settled(x, entries), False

    def settled(self, x: Array, entries: Array) -> float:
        return self.relaxed(x, entries)[0]

    def add_safe(self, builder: Builder) -> Affine:
        return self.add(builder)
