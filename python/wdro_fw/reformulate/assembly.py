"""A model at one radius: its program, and what a decision is worth."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.judge import Candidate
from wdro_fw.cones.program import Builder, Program
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import ConstraintReport
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.model import Compiled
from wdro_fw.reformulate.expressions.tree import Kind
from wdro_fw.reformulate.terms.base import Setting, Term
from wdro_fw.reformulate.terms.chance import ExactTerm, worst_failure
from wdro_fw.reformulate.terms.choice import mean_term, required_term
from wdro_fw.reformulate.terms.listed import ListedTerm


class Verdict(NamedTuple):
    """A decision under the true worst cases. `excesses` are those of its uncertain constraints."""

    candidate: Candidate
    excesses: list[float]
    has_tightened: bool


class Assembly:
    """`objective` is None if it is certain. `price_rows` are those of the uncertain constraints."""

    def __init__(self, compiled: Compiled, form: DecisionRisk, deadline: float) -> None:
        self.compiled, self.setting = compiled, Setting.of(form, compiled.outputs, deadline)
        model, root = compiled.model, compiled.model.objective
        tree = model.tree
        self.constraints = [required_term(self.setting, tree, r) for r in model.requirements]
        is_certain = (tree.kinds[tree.entries_of(root)] <= Kind.CONVEX).all()
        is_certain &= ((root.cols + 1) % tree.width == 0).all()
        self.objective = None if is_certain else mean_term(self.setting, tree, root)
        self.cost = replace(root, cols=tree.entries_of(root))
        self.price_rows: list[int] = []

    @property
    def terms(self) -> list[Term]:
        return [*self.constraints, *filter(None, [self.objective])]

    def _constrained(self, is_safe: bool, is_elastic: bool = False) -> Builder:
        compiled, builder = self.compiled, Builder(self.compiled.certain.limits)
        builder.require(compiled.model.hard.after(compiled.outputs) * -1.0)
        limit = builder.variables(1) if is_elastic else Affine.of_numbers([0])
        if is_elastic:
            builder.require(limit)
            builder.pay(limit)
        excesses = [t.add_safe(builder) if is_safe else t.add(builder) for t in self.constraints]
        self.price_rows = [builder.require(limit - excess).start for excess in excesses]
        return builder

    def program(self, is_safe: bool) -> Program:
        """A relaxation, or with `is_safe` a program whose decisions all meet the model."""
        builder, objective = self._constrained(is_safe), self.objective
        if objective is None:
            builder.pay(self.cost.after(self.compiled.outputs))
        elif not isinstance(objective, ListedTerm):
            builder.pay(objective.add_safe(builder) if is_safe else objective.add(builder))
        program = builder.program()
        binaries = [term.integers for term in self.constraints if isinstance(term, ExactTerm)]
        program = replace(program, integers=np.concatenate([program.integers, *binaries]))
        return objective.as_objective(program) if objective else program

    def evaluate(self, is_safe: bool, x: Array) -> tuple[float, float]:
        """The objective and the violation in that program."""
        entries, violation = self.compiled.read(x)
        if not np.isfinite(entries).all():
            return math.inf, violation
        found = [(term.safe if is_safe else term.relaxed)(x, entries) for term in self.terms]
        objective = found.pop()[0] if self.objective else float(self.cost(entries)[0])
        return objective, max([violation, *(value / max(size, 1e-300) for value, size in found)])

    def elastic_program(self) -> Program:
        """Its optimum is the least excess of the uncertain constraints, even with real integers."""
        program = self._constrained(False, is_elastic=True).program()
        return replace(program, integers=program.integers[:0])

    def verdict(self, found: Candidate, is_safe: bool, tol: float) -> Verdict:
        x, (entries, violation) = found.x, self.compiled.read(found.x)
        objective, excesses, has_tightened = found.objective, [], False
        for term in self.terms:
            value, size = (term.safe if is_safe else term.relaxed)(x, entries)
            is_objective, is_new = term is self.objective, False
            if not (is_safe and term.is_approximate):
                own = max(abs(value), found.close_fit) if is_objective else size
                value, is_new = term.tighten(x, entries, 0.05 * tol * own)
            has_tightened |= is_new and (is_objective or value > 0)
            if is_objective:
                objective = value
            else:
                excesses.append(float(value))
                violation = max(violation, value / max(size, 1e-300))
        candidate = Candidate(x, float(objective), float(violation), found.close_fit)
        return Verdict(candidate, excesses, has_tightened)

    def reports(self, verdict: Verdict, prices: Array) -> tuple[ConstraintReport, ...]:
        model, setting, x = self.compiled.model, self.setting, verdict.candidate.x
        entries, reports = self.compiled.read(x)[0], []
        # A CVaR that does not bind may have any threshold that meets the limit.
        settled = entries
        if any(isinstance(term, ListedTerm) for term in self.constraints):
            settled = model.with_best_thresholds(entries, setting.samples, setting.weight)
        for k, item in enumerate(model.requirements):
            term, excess, price = self.constraints[k], verdict.excesses[k], float(prices[k])
            probability = None
            if event := item.event:
                failure = worst_failure(event, entries, setting)
                excess, probability = failure - event.risk, 1 - failure
                price *= float(event.margin(entries)[0])  # the row holds risk * t
            elif isinstance(term, ListedTerm):
                excess = min(excess, term.relaxed(x, settled)[0])
            reports.append(ConstraintReport(item.position, -excess, price, probability))
        return tuple(reports)
