"""The parts from which a loss or a constraint is written as an ordinary cvxpy expression.

Each is a leaf that cvxpy takes for a parameter, so that all its operators and atoms apply. Their
meaning, and whether the whole is convex, is settled in `reformulate/expressions`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from wdro_fw.data.checks import check_count, check_flag, check_number
from wdro_fw.losses import of_samples

LONGEST_QUOTE = 120


class Node(cp.Parameter):
    """A leaf whose value depends on the sample."""

    def parts(self) -> list[Any]:
        """List what this term is made of.

        Returns
        -------
        list
            The cvxpy expressions and constraints inside it.
        """
        return []


def inner_parts(item: Any) -> list[Any]:
    """Of an expression or a constraint, and also of a node or a chance constraint."""
    if isinstance(item, of_samples.AffinePieces):
        return item.slopes + item.intercepts
    return item.parts() if isinstance(item, Node | Chance) else _arguments(item)


def _arguments(item: Any) -> list[Any]:
    """partial_optimize has a whole problem as its argument, and that has a list as one."""
    return list(item if isinstance(item, list) else item.args)


def bottom_up(roots: Iterable[Any], parts: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Each item once, after its parts. It has no recursion, so no nesting is too deep."""
    seen, pending = set(), [(root, False) for root in reversed([*roots])]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            yield item
        elif id(item) not in seen:
            seen.add(id(item))
            pending += [(item, True), *((part, False) for part in reversed([*parts(item)]))]


def parameters_in(*expressions: Any) -> list[Any]:
    """cvxpy's own method misses those inside a support function."""
    items = bottom_up(expressions, _arguments)
    return [item for item in items if isinstance(item, cp.Parameter)]


def nodes_in(expression: Any) -> list[Node]:
    """The outermost ones."""
    return [leaf for leaf in parameters_in(expression) if isinstance(leaf, Node)]


def quoted(expression: Any) -> str:
    try:
        text = " ".join(str(expression).split())
    except RecursionError:
        return "a deeply nested expression"
    return text if len(text) <= LONGEST_QUOTE else text[: LONGEST_QUOTE - 3] + "..."


class Uncertain(Node):
    """The uncertain vector xi, with one entry for each column of the samples.

    It behaves as a cvxpy expression.

    Parameters
    ----------
    size : int, optional
        The number of entries. With no size it is a scalar.
    name : str, default="xi"
        How it is shown in expressions and errors.
    """

    def __init__(self, size: int | None = None, name: str = "xi") -> None:
        super().__init__(() if size is None else (check_count("size", size),), name)


class MaxAffineNode(of_samples.MaxAffine, Node):
    """What `wdro_fw.MaxAffine` makes, so that it adds to other terms."""

    def __init__(self, slopes: Any, intercepts: Any) -> None:
        cp.Parameter.__init__(self, (), "MaxAffine(...)")
        of_samples.MaxAffine.__init__(self, slopes, intercepts)


class Mean(Node):
    """The mean of `loss` over the distribution, or over its worst share `tail`.

    In an objective, that share starts at the `threshold`.
    """

    def __init__(self, name: str, loss: Any, tail: float | None = None) -> None:
        self.loss, self.tail = cp.Expression.cast(loss), tail
        self.threshold = cp.Variable(self.loss.shape, name="threshold")
        super().__init__(self.loss.shape, name)

    def name(self) -> str:
        return f"{super().name()}({self.loss})"

    def parts(self) -> list[Any]:
        return [self.loss]


def expectation(loss: Any) -> cp.Expression:
    """State the worst mean of a loss, for a constraint such as `expectation(loss) <= limit`.

    Parameters
    ----------
    loss : cvxpy expression
        An expression of the variables and of an `Uncertain`. For a vector, each entry is a
        constraint with an adversary of its own.

    Returns
    -------
    cvxpy expression
        The worst mean, in the shape of `loss`.
    """
    return Mean("expectation", loss)


def cvar(loss: Any, tail: float = 0.05) -> cp.Expression:
    """State the conditional value at risk: the mean of a loss over its worst outcomes.

    Parameters
    ----------
    loss : cvxpy expression
        An expression of the variables and of an `Uncertain`.
    tail : float, default=0.05
        The share of the outcomes that count as the worst, above 0 and up to 1.

    Returns
    -------
    cvxpy expression
        A term for the objective or for a constraint, in the shape of `loss`.
    """
    return Mean("cvar", loss, check_number("tail", tail, 0, 1, "(]"))


class Recourse(Node):
    """The least `cost` of a second stage, whose `variables` are chosen once xi is known.

    The cost and the constraints are linear or piecewise linear in those variables, with certain
    coefficients. The first stage's variables and xi may appear on the right-hand side.

    Parameters
    ----------
    cost : cvxpy expression
        The cost of the second stage, a scalar.
    constraints : list of cvxpy constraints
        Its constraints, with `<=`, `>=` or `==`.
    variables : cvxpy.Variable or list of them
        Its variables, which must be continuous.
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
    """State the least probability that some inequalities hold, for a chance constraint.

    Parameters
    ----------
    inequalities : cvxpy inequality or list of them
        The event: that they hold in all entries at once.
    exact : bool, default=False
        Whether to solve the mixed-integer form. By default the constraint is met through its CVaR,
        which is convex and safe.

    Returns
    -------
    object
        Compare it with a number to get a constraint: `probability(xi <= x) >= 0.95`.
    """
    given = flat_list(inequalities)
    if not given or not all(isinstance(item, cp.constraints.Inequality) for item in given):
        raise ValueError(
            f"probability takes inequalities with <= or >=; got {quoted(inequalities)}."
        )
    return Probability(given, check_flag("exact", exact))
