"""Terms that are made of other terms."""

from dataclasses import dataclass

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder, Program
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.terms.base import Term, Values


@dataclass(eq=False)
class Paired(Term):
    first: Term
    second: Term

    @property
    def is_partial(self) -> bool:
        return self.first.is_partial or self.second.is_partial

    def start(self, entries: Array) -> None:
        self.first.start(entries)
        self.second.start(entries)

    def widen(self) -> bool:
        return self.first.widen() | self.second.widen()


class SumTerm(Paired):
    """The plain mean of a loss, and what the adversary adds to it at order 1 with no support."""

    def __init__(self, first: Term, second: Term) -> None:
        super().__init__(first, second)
        self.has_true_rays = first.has_true_rays and second.has_true_rays

    @property
    def is_approximate(self) -> bool:
        return self.second.is_approximate

    def add(self, builder: Builder) -> Affine:
        return self.first.add(builder) + self.second.add(builder)

    def add_safe(self, builder: Builder) -> Affine:
        return self.first.add_safe(builder) + self.second.add_safe(builder)

    def as_objective(self, program: Program) -> Program:
        return self.first.as_objective(program)

    def relaxed(self, x: Array, entries: Array) -> tuple[Values, Values]:
        return _added(self.first.relaxed(x, entries), self.second.relaxed(x, entries))

    def safe(self, x: Array, entries: Array) -> tuple[Values, Values]:
        return _added(self.first.safe(x, entries), self.second.safe(x, entries))

    def tighten(self, x: Array, entries: Array, slack: Values) -> tuple[Values, bool]:
        value, changes = _added(
            *(t.tighten(x, entries, slack / 2) for t in (self.first, self.second))
        )
        return value, bool(changes)

    def settled(self, x: Array, entries: Array) -> Values:
        return self.first.settled(x, entries) + self.second.settled(x, entries)


def _added(one: tuple[Values, Values], other: tuple[Values, Values]) -> tuple[Values, Values]:
    return one[0] + other[0], one[1] + other[1]


class BoundedTerm(Paired):
    """A worst case that has no exact form, between a `first` below it and a `second` above it."""

    def __init__(self, first: Term, second: Term) -> None:
        super().__init__(first, second)
        self.has_true_rays = False

    @property
    def is_approximate(self) -> bool:
        return True

    def add(self, builder: Builder) -> Affine:
        self._stated = self.first
        return self.first.add(builder)

    def add_safe(self, builder: Builder) -> Affine:
        self._stated = self.second
        return self.second.add_safe(builder)

    def relaxed(self, x: Array, entries: Array) -> tuple[Values, Values]:
        return self._stated.relaxed(x, entries)

    def safe(self, x: Array, entries: Array) -> tuple[Values, Values]:
        return self.second.safe(x, entries)

    def tighten(self, x: Array, entries: Array, slack: Values) -> tuple[Values, bool]:
        value, is_new = self._stated.tighten(x, entries, slack)
        return value if self._stated is self.second else self.second.settled(x, entries), is_new
