"""A decision whose loss is no maximum of pieces: a minimum, or one that is known only in cvxpy."""

from wdro_fw.cones.formulas import Formulas
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import Solution
from wdro_fw.losses.of_samples import MinAffine
from wdro_fw.reformulate.wasserstein.growth import check_growth_rate, growth_rate
from wdro_fw.reformulate.wasserstein.rows import of_minimum
from wdro_fw.reformulate.wasserstein.space import Space
from wdro_fw.solvers.backends.runners import Runner
from wdro_fw.solvers.reweighting import solve_reweighting
from wdro_fw.solvers.transport import solve_transport


class SampleLossRoute:
    """For the forms of one task, of which it is given the first."""

    def __init__(self, form: DecisionRisk) -> None:
        task, parts = form.task, []
        if not (form.norm and isinstance(task.loss, MinAffine)):
            parts = [task.loss.to_cvxpy(task.samples), *([growth_rate(form)] if form.norm else [])]
        flat = [part.flatten(order="C") for part in parts]
        self.formulas = Formulas(flat, task.constraints, task.variables)

    def solve(self, form: DecisionRisk, runner: Runner) -> Solution:
        task = form.task
        if form.norm and isinstance(task.loss, MinAffine):
            space = Space.of_form(form)
            judge = solve_transport(self.formulas, space, of_minimum(space, task.loss), runner)
        else:
            judge = solve_reweighting(
                self.formulas, task.weight, form.divergence, form.radius, runner
            )
        y = judge.multipliers.y if judge.multipliers else None
        solution = judge.solution(decisions=self.formulas.decisions(judge.best.x, y))
        check_growth_rate(form)
        return solution
