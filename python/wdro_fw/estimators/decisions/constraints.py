"""The user's own constraints on a portfolio. Only these need cvxpy."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.program import Builder
from wdro_fw.reformulate.expressions.matrices import MatrixPieces

Function = Callable[[Any], Any]


def check_functions(given: Any) -> tuple[Function, ...]:
    if given is None:
        return ()
    functions = tuple(given) if isinstance(given, Sequence) else (given,)
    if not all(map(callable, functions)):
        raise ValueError(
            "constraints must be a function of the weights or a list of them, such as "
            "lambda w: w[0] >= w[1]."
        )
    return functions


def constraints_on(weights: Any, functions: Iterable[Function]) -> list[Any]:
    """Each function gives a cvxpy constraint, or a list of them."""
    from wdro_fw.losses.expressions import flat_list
    from wdro_fw.reformulate.expressions.admission import check_constraints

    return check_constraints(flat_list(make(weights) for make in functions))


def with_rows_of(functions: Iterable[Function], loss: MatrixPieces, count: int) -> MatrixPieces:
    """The loss whose first `count` variables also obey these. Its cones may be of any kind."""
    import cvxpy as cp

    from wdro_fw.cones.canonical import Marked

    weights, builder = cp.Variable(count), Builder(loss.limits)
    if not (constraints := constraints_on(weights, functions)):
        return loss
    own, columns = Marked(weights, constraints).program_and_columns()
    places = np.full(own.size, -1)
    places[columns] = np.arange(count)
    places[places < 0] = builder.variables(own.size - count).cols
    builder.require(own.rows.after(Affine.of_variables(places)), own.cones)
    return replace(loss, limits=replace(builder.program(), integers=places[own.integers]))
