"""The parts from which a loss or a constraint is written as an ordinary cvxpy expression.

Each is a leaf that cvxpy takes for a parameter, so that all its operators and atoms apply. Their
meaning, and whether the whole is convex, is settled in `reformulate/expressions`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from wdro_fw.data.arrays import IndexArray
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
    """With the parameters that cvxpy keeps apart: in a variable's bounds, or in an atom's data."""
    if isinstance(item, list):  # the constraints of partial_optimize
        return item
    if isinstance(item, cp.Variable):
        return list(item.parameters())
    data = item.get_data() if isinstance(item, Atom) else None
    return [*item.args, *(part for part in data or () if isinstance(part, cp.Expression))]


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
    size : int, tuple of int or sequence of names, optional
        The number of entries; or a shape, which the columns fill row by row; or the names of the
        columns, by which a table of samples is then matched. With none of these it is a scalar.
    name : str, default="xi"
        How it is shown in expressions and errors.

    Examples
    --------
    A name, or a list of names, picks columns of a table of samples.

    >>> from wdro_fw import Uncertain
    >>> xi = Uncertain(["wind", "sun", "load"])
    >>> (xi["load"] - xi[["wind", "sun"]]).shape
    (2,)
    """

    def __init__(self, size: Any = None, name: str = "xi") -> None:
        given = [] if size is None else [*size] if np.iterable(size) else [size]
        is_named = _are_names(given) or hasattr(size, "get_loc")  # or else a pandas Index
        self.names = given if is_named else None
        if self.names and len(set(given)) < len(given):
            raise ValueError(f"The names of an Uncertain must differ; got {given}.")
        if isinstance(size, str):
            raise ValueError(f"size must be a count, a shape or a list of names; got {size!r}.")
        shape = [len(given)] if is_named else [check_count("size", count) for count in given]
        super().__init__(tuple(shape), name)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return Columns(self, [key], ())
        if np.iterable(key) and not isinstance(key, tuple) and _are_names(key):
            return Columns(self, keys := [*key], (len(keys),))
        return super().__getitem__(key)

    def positions_in(self, columns: list[Any] | None) -> IndexArray:
        """Find the column of the samples behind each entry.

        Parameters
        ----------
        columns : list or None
            The names of the columns of the samples, if they have any.

        Returns
        -------
        ndarray of shape (size,)
            The positions, row by row.
        """
        is_matched = self.names is not None and columns is not None
        return _positions(self.names or [], columns) if is_matched else np.arange(self.size)


class Columns(Node):
    """Some entries of xi, by name."""

    def __init__(self, xi: Uncertain, keys: list[Any], shape: tuple[int, ...]) -> None:
        self.xi, self.keys = xi, keys
        super().__init__(shape, f"{xi}[{keys if shape else keys[0]!r}]")
        if xi.names is not None:
            _positions(keys, xi.names)

    def parts(self) -> list[Any]:
        return [self.xi]

    def positions_in(self, columns: list[Any] | None) -> IndexArray:
        return _positions(self.keys, self.xi.names if columns is None else columns)


def _are_names(keys: Any) -> bool:
    return any(isinstance(key, str) for key in keys)


def _positions(keys: list[Any], columns: list[Any] | None) -> IndexArray:
    if columns is None:
        raise ValueError(
            f"The loss names the column {keys[0]!r}, but the samples have no names. Pass a "
            "table, or give the names to Uncertain."
        )
    places = {column: k for k, column in enumerate(columns)}
    if missing := [key for key in keys if key not in places]:
        raise ValueError(f"There is no column {missing[0]!r} among {quoted([*columns])}.")
    return np.array([places[key] for key in keys])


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
        risk = 1 - check_number("The least probability", level, 0, 1, "(]")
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
        Compare it with a number to get a constraint: `probability(xi <= x) >= 0.95`. With 1 it
        holds on the whole support, or at order inf within the radius of every sample.
    """
    given = flat_list(inequalities)
    if not given or not all(isinstance(item, cp.constraints.Inequality) for item in given):
        raise ValueError(
            f"probability takes inequalities with <= or >=; got {quoted(inequalities)}."
        )
    return Probability(given, check_flag("exact", exact))
