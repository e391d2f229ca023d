"""Solves one task at one radius after another, each from the solution before."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from wdro_fw.contracts.ambiguity import AmbiguitySet
from wdro_fw.contracts.forms import Form
from wdro_fw.contracts.solver import Settings, Solution, Solver
from wdro_fw.contracts.task import Task
from wdro_fw.data.arrays import Array
from wdro_fw.exceptions import Refusal
from wdro_fw.modelling.chain import solve_forms
from wdro_fw.solvers.native_solver import WarmSolver


@dataclass
class WarmFits:
    """The `Fits` of a prediction.

    Trials are native wherever they can be, so that no radius depends on the solver or its limits.
    """

    ambiguity: AmbiguitySet
    solver: str | Solver
    settings: Settings
    task: Task
    native: WarmSolver = field(default_factory=WarmSolver)

    def form(self, radius: float) -> Form:
        return self.ambiguity.form(self.task, radius)

    def in_full(self, radius: float) -> Solution:
        return solve_forms([self.form(radius)], self.solver, self.settings, self.native)[0]

    def trials(self, radii: Array) -> list[Solution]:
        forms = [*map(self.form, radii)]
        if not any(map(self.native.refusal, forms)):
            with suppress(Refusal):
                return self.native.trials(forms, self.settings)
        return solve_forms(forms, self.solver, Settings(deadline=self.settings.deadline))

    def trial(self, radius: float) -> Solution:
        return self.trials(np.array([radius]))[0]
