"""Compiles a task's cvxpy expressions once, and redoes only what a changed parameter touches."""

from typing import Any

from wdro_fw.cones.formulas import Formulas
from wdro_fw.cones.violation import dense
from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.losses.expressions import parameters_in
from wdro_fw.losses.of_samples import MaxAffine
from wdro_fw.reformulate.expressions.admission import check_expressions
from wdro_fw.reformulate.expressions.matrices import MatrixPieces
from wdro_fw.reformulate.expressions.model import Compiled
from wdro_fw.reformulate.expressions.reader import Reading, read_model


def _values(parameters: list[Any]) -> list[bytes]:
    check_expressions(parameters)
    return [dense(parameter.value).tobytes() for parameter in parameters]


class Refillable:
    """It keeps no samples. A call gives the task at the parameters' present values."""

    def __init__(self, task: DecisionTask) -> None:
        self._loss: Any = task.loss
        self._made: dict[Any, Any] = {}
        self._size, self._certain = task.samples.shape[1], (task.constraints, task.variables)
        self._parameters = parameters_in(*task.loss.expressions(task.samples), *task.constraints)
        self._reading = self._read()
        self._formulas = Formulas(self._reading.parts, *self._certain)
        self._note()

    def _read(self) -> Reading:
        if isinstance(loss := self._loss, MatrixPieces):
            return Reading(loss.model(), [loss.variable], [])
        if isinstance(loss, MaxAffine):
            return read_model(loss, {}, self._size, None, self._made)
        reading: Reading = loss.read(self._size, self._made)
        return reading

    def _note(self) -> None:
        self._values, self._in_model = _values(self._parameters), _values(self._reading.parameters)
        self._compiled = Compiled(
            self._reading.model, self._formulas, self._formulas.present_values
        )

    def __call__(self) -> Compiled:
        if _values(self._parameters) != self._values:
            reading = self._reading
            if _values(reading.parameters) != self._in_model:
                reading = self._read()
            if [*map(id, reading.parts)] == [*map(id, self._reading.parts)]:
                self._formulas = self._formulas.refilled()
            else:
                self._formulas = Formulas(reading.parts, *self._certain)
            self._reading = reading
            self._note()
        return self._compiled
