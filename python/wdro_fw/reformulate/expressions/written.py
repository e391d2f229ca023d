"""A loss and its uncertain constraints, as the user wrote them in cvxpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from wdro_fw.cones.formulas import values_of
from wdro_fw.data.arrays import Array
from wdro_fw.losses.expressions import (
    Chance,
    Columns,
    MaxAffineNode,
    Mean,
    Node,
    Probability,
    Recourse,
    Uncertain,
    bottom_up,
    inner_parts,
    nodes_in,
    quoted,
)
from wdro_fw.losses.of_samples import Written
from wdro_fw.reformulate.expressions.reader import Reading, read_model


@dataclass(eq=False)
class WrittenLoss(Written):
    """`uncertain` maps positions in the user's list to the constraints that hold a node.

    `columns` are the labels of the samples, to which labelled slopes are matched.
    """

    objective: cp.Expression
    uncertain: dict[int, Any]
    columns: list[Any] | None

    def __post_init__(self) -> None:
        self.xi = next((item for item in self.walk() if isinstance(item, Uncertain)), None)
        self.columns = self.columns or getattr(self.xi, "names", None)

    def walk(self) -> list[Any]:
        """Everything in it, also inside the nodes."""
        return [*bottom_up([self.objective, *self.uncertain.values()], inner_parts)]

    @property
    def second_stages(self) -> list[Recourse]:
        return [item for item in self.walk() if isinstance(item, Recourse)]

    def read(self, n_coordinates: int, made: dict[Any, Any]) -> Reading:
        return read_model(self.objective, self.uncertain, n_coordinates, self.columns, made)

    def expressions(self, samples: Array) -> list[Any]:
        """The first stage's variables, and the parameters."""
        own = {item.id for item in self.identified()}
        leaves = [item for item in self.walk() if isinstance(item, cp.Variable | cp.Parameter)]
        cvars = [node for node in nodes_in(self.objective) if isinstance(node, Mean) and node.tail]
        return [leaf for leaf in leaves if leaf.id not in own] + [node.threshold for node in cvars]

    def identified(self) -> list[Any]:
        nodes = [item for item in self.walk() if isinstance(item, Node)]
        return nodes + [v for node in nodes if isinstance(node, Recourse) for v in node.chosen]

    def to_cvxpy(self, samples: Array) -> Any:
        if self.uncertain or self.second_stages:
            raise ValueError(
                "Uncertain constraints and second stages need a built-in ambiguity set."
            )
        return cp.hstack(
            [self._at_sample(self.objective, row).flatten(order="C") for row in samples]
        )

    def value(self, samples: Array) -> Array:
        model, parts, _ = self.read(samples.shape[1], {})
        return model.values(model.objective, model.entries(values_of(parts)), samples)[0]

    def name(self, position: int) -> str:
        return f"constraints[{position}], {quoted(self.uncertain[position])}"

    def _at_sample(self, node: Any, sample: Array) -> Any:
        if isinstance(node, Uncertain | Columns):
            return cp.Constant(sample[node.positions_in(self.columns)].reshape(node.shape))
        if isinstance(node, MaxAffineNode):
            return self._at_sample(node.to_cvxpy(sample[None])[0], sample)
        if isinstance(node, Mean):
            loss = self._at_sample(node.loss, sample)
            return node.threshold + cp.pos(loss - node.threshold) / node.tail if node.tail else loss
        return (
            node.copy([self._at_sample(a, sample) for a in node.args]) if nodes_in(node) else node
        )


def split_constraints(constraints: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
    """The certain ones, and the others by their position."""
    certain, uncertain = [], {}
    for position, given in enumerate(constraints):
        if isinstance(given, Probability):
            raise ValueError(
                f"constraints[{position}] is a probability: compare it with a number, as in "
                "probability(...) >= 0.95."
            )
        nodes = nodes_in(given) if isinstance(given, cp.Constraint) else []
        if not all(isinstance(node, Mean) for node in nodes):
            raise ValueError(
                f"constraints[{position}], {quoted(given)}, depends on the sample. Say how it must "
                "hold: put it in probability(...) >= 0.95, or bound an expectation or a cvar."
            )
        if nodes and not isinstance(given, cp.constraints.Inequality):
            raise ValueError(f"A worst case can only be bounded, by <= or >=; got {quoted(given)}.")
        if nodes or isinstance(given, Chance):
            uncertain[position] = given
        else:
            certain.append(given)
    return certain, uncertain
