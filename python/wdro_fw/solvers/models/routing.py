"""Which decisions can be stated in plain numbers, without importing cvxpy to find out."""

from typing import Protocol

from wdro_fw.contracts.decision import DecisionTask
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.losses.of_samples import MaxAffine, Written
from wdro_fw.solvers.programs.matrix_pieces import MatrixPieces
from wdro_fw.solvers.programs.pieces import PieceSolver, Run
from wdro_fw.solvers.programs.program import Program


class Route(Protocol):
    @property
    def limits(self) -> Program:
        """The certain constraints."""

    def solve(self, form: DecisionRisk, run: Run) -> tuple[Solution | None, bool]:
        """A solution, and whether it is one of the true problem."""


def has_pieces(task: DecisionTask) -> bool:
    return isinstance(task.loss, MaxAffine | MatrixPieces | Written)


def route_of(form: DecisionRisk, deadline: float) -> Route:
    """It serves every radius of the form's task."""
    if isinstance(form.task.loss, Written):
        from wdro_fw.solvers.models.solver import ModelSolver

        return ModelSolver(form, deadline)
    return PieceSolver.of(form)
