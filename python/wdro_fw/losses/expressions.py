"""The parts from which a loss or a constraint is written as an ordinary cvxpy expression.

Each is a leaf that cvxpy takes for a parameter, so that all its operators and atoms apply. Their
meaning, and whether the whole is convex, is settled in `solvers/models`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from wdro_fw.data.checks import check_count, check_flag, check_number
from wdro_fw.losses import of_samples

LONGEST_QUOTE = 120


class Node(cp.Parameter):
    """A leaf whose value depends on the sample."""

    def parts(self) -> list[Any]:
        """The expressions and constraints inside it."""
        return []


def nodes_in(expression: Any) -> list[Node]:
    """The outermost ones."""
    return [leaf for leaf in expression.parameters() if isinstance(leaf, Node)]


def quoted(expression: Any) -> str:
    text = " ".join(str(expression).split())
    return text if len(text) <= LONGEST_QUOTE else text[: LONGEST_QUOTE - 3] + "..."


class Uncertain(Node):
    """The uncertain vector xi, with one entry for each column of the samples.

    It behaves as a cvxpy expression. With no size it is a scalar.
    """

    def __init__(self, size: int | None = None, name: str = "xi") -> None:
        super().__init__(() if size is None else (check_count("size", size),), name)


class MaxAffine(of_samples.MaxAffine, Node):
    """What `wdro_fw.MaxAffine` makes, so that it adds to other terms."""

    def __init__(self, slopes: Any, intercepts: Any) -> None:
        cp.Parameter.__init__(self, (), "MaxAffine(...)")
        of_samples.MaxAffine.__init__(self, slopes, intercepts)

    def parts(self) -> list[Any]:
        return self.slopes + self.intercepts


class Mean(Node):
    """The mean of `inner` over the distribution. For a CVaR, `inner` holds the `threshold`."""

    def __init__(self, name: str, loss: Any, tail: float | None = None) -> None:
        self.loss, self.tail = cp.Expression.cast(loss), tail
        if any(isinstance(node, Mean) for node in nodes_in(self.loss)):
            raise ValueError(f"{name} takes a loss of one sample, and not another mean or CVaR.")
        self.inner = self.loss
        if tail is not None:
            self.threshold = cp.Variable(self.loss.shape, name="threshold")
            self.inner = self.threshold + cp.pos(self.loss - self.threshold) / tail
        super().__init__(self.loss.shape, name)

    def name(self) -> str:
        return f"{super().name()}({self.loss})"

    def parts(self) -> list[Any]:
        return [self.inner]


def expectation(loss: Any) -> cp.Expression:
    """The worst mean of a loss, for a constraint such as `expectation(loss) <= limit`.

    For a vector, each entry is a constraint with an adversary of its own.
    """
    return Mean("expectation", loss)


def cvar(loss: Any, tail: float = 0.05) -> cp.Expression:
    """The mean of the loss over its worst `tail`: a term of the objective, or a constraint's."""
    return Mean("cvar", loss, check_number("tail", tail, 0, 1, "(]"))


class Recourse(Node):
    """The least `cost` of a second stage, whose `variables` are chosen once xi is known.

    The cost and the constraints are linear or piecewise linear in those variables, with certain
    coefficients. The first stage's variables and xi may appear on the right-hand side.
    """

    def __init__(self, cost: Any, constraints: Any, variables: Any) -> None:
        super().__init__((), "Recourse(...)")
        self.cost, self.limits = cp.Expression.cast(cost), flat_list(constraints)
        self.chosen = flat_list(variables)
        if not self.chosen or not all(isinstance(v, cp.Variable) for v in self.chosen):
            raise ValueError("variables must list the cvxpy variables of the second stage.")
        if not self.cost.is_scalar():
            raise ValueError(f"The cost of a Recourse must be a scalar; got {self.cost.shape}.")
        for variable in self.chosen:
            given = {name for name, value in variable.attributes.items() if _is_set(value)}
            if refused := given - {"nonneg", "nonpos", "pos", "neg", "bounds"}:
                raise ValueError(
                    f"A second stage must be a linear program, but {variable} is {min(refused)}."
                )
            self.limits += variable.domain
        for limit in self.limits:
            if not isinstance(limit, cp.constraints.Inequality | cp.constraints.Equality):
                raise ValueError(f"A second stage takes only <=, >= and ==; got {quoted(limit)}.")

    def parts(self) -> list[Any]:
        return [self.cost, *self.limits]


def _is_set(attribute: Any) -> bool:
    return attribute is not None and attribute is not False


def flat_list(given: Any) -> list[Any]:
    """One item, or lists and generators of them to any depth."""
    if isinstance(given, cp.Expression | str) or not isinstance(given, Iterable):
        return [given]
    return [item for part in given for item in flat_list(part)]


@dataclass(frozen=True, eq=False)
class Chance:
    """The inequalities may fail with at most the probability `risk`. `margin` is a helper."""

    inequalities: list[Any]
    risk: float
    is_exact: bool
    margin: cp.Variable

    def parts(self) -> list[Any]:
        return [*self.inequalities, self.margin]

    def __str__(self) -> str:
        return f"probability({', '.join(map(str, self.inequalities))}) >= {1 - self.risk:.12g}"


@dataclass(frozen=True, eq=False)
class Probability:
    inequalities: list[Any]
    is_exact: bool

    def __ge__(self, level: Any) -> Chance:
        risk = 1 - check_number("The least probability", level, 0, 1, "()")
        return Chance(self.inequalities, risk, self.is_exact, cp.Variable(name="margin"))

    def __le__(self, level: Any) -> Chance:
        raise ValueError(
            "State the event that must hold, and its least probability: "
            "probability(demand <= stock) >= 0.95."
        )


def probability(inequalities: Any, *, exact: bool = False) -> Probability:
    """The least probability that an inequality, or a list of them, holds in all entries at once.

    Compare it with a number: `probability(xi <= x) >= 0.95`. By default the constraint is met
    through its CVaR, which is convex and safe. `exact` solves the mixed-integer form.
    """
    given = flat_list(inequalities)
    if not given or not all(isinstance(item, cp.constraints.Inequality) for item in given):
        raise ValueError(
            f"probability takes inequalities with <= or >=; got {quoted(inequalities)}."
        )
    if any(isinstance(node, Mean) for item in given for node in nodes_in(item)):
        raise ValueError("probability takes an event of one sample, and no mean or CVaR.")
    return Probability(given, check_flag("exact", exact))
