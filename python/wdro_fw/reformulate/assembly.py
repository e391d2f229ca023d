"""A model at one radius: its program, and what a decision is worth."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wdro_fw.cones.affine import Affine
from wdro_fw.cones.judge import CLOSE_FIT, Candidate
from wdro_fw.cones.program import Builder, Program
from wdro_fw.contracts.forms import DecisionRisk
from wdro_fw.contracts.solver import ConstraintReport
from wdro_fw.data.arrays import Array
from wdro_fw.reformulate.expressions.model import Compiled
from wdro_fw.reformulate.terms.base import Setting, Term
from wdro_fw.reformulate.terms.chance import worst_failure
from wdro_fw.reformulate.terms.choice import mean_term, mean_terms
from wdro_fw.reformulate.terms.events import event_term
from wdro_fw.reformulate.terms.generated import FEW_SAMPLES

# The share of the tolerance that a relaxation may fall short by.
SLACK = 0.05


class Verdict(NamedTuple):
    """A decision under the true worst cases. `excesses` are those of its uncertain constraints."""

    candidate: Candidate
    excesses: Array
    has_tightened: bool


class Assembly:
    """The rows of the `constraints` are the `requirements` in turn, and stand at `price_rows`.

    `merges` says whether the solver can merge the samples of a `Risk` itself. `passed` are some
    answers that were not judged.
    """

    def __init__(
        self, compiled: Compiled, form: DecisionRisk, deadline: float, merges: bool
    ) -> None:
        model, root, tree = compiled.model, compiled.model.objective, compiled.model.tree
        events = [item for item in model.requirements if item.event]
        means = [item for item in model.requirements if not item.event]
        has_integers = compiled.certain.limits.integers.size or any(e.is_exact for e in events)
        setting = Setting.of(form, compiled.outputs, deadline, bool(has_integers))
        self.compiled, self.setting, self.requirements = compiled, setting, means + events
        roots = Affine.stacked([Affine.of_numbers([]), *(item.root for item in means)])
        self.constraints = mean_terms(setting, tree, roots)
        self.constraints += [event_term(setting, tree, item) for item in events]
        gains_little = has_integers or form.divergence or len(setting.weight) <= FEW_SAMPLES
        self.objective = mean_term(setting, tree, root, may_list=bool(merges or gains_little))
        self.passed: list[Array] = []
        self.price_rows = slice(0)

    @property
    def terms(self) -> list[Term]:
        return [*self.constraints, self.objective]

    def start(self, entries: Array) -> None:
        """Each term states the rows that matter near these entries."""
        setting = self.setting
        entries = self.compiled.model.with_best_thresholds(entries, setting.samples, setting.weight)
        for term in self.terms:
            term.start(entries)

    def widen(self) -> bool:
        return any([term.widen() for term in self.terms])  # noqa: C419

    def learn_from(self, x: Array) -> bool:
        """Whether the worst cases of this safe decision have improved a relaxation."""
        entries = self.compiled.read(x)[0]
        return any([term.learn_from(entries) for term in self.terms])  # noqa: C419

    def _constrained(self, is_safe: bool, is_elastic: bool = False) -> Builder:
        compiled, builder = self.compiled, Builder(self.compiled.certain.limits)
        builder.require(compiled.model.hard.after(compiled.outputs) * -1.0)
        limit = builder.variables(1) if is_elastic else Affine.of_numbers([0])
        if is_elastic:
            builder.require(limit)
            builder.pay(limit)
        rows = [t.add_safe(builder) if is_safe else t.add(builder) for t in self.constraints]
        excesses = Affine.stacked([Affine.of_numbers([]), *rows])
        self.price_rows = builder.require(limit[np.zeros(len(excesses), np.intp)] - excesses)
        return builder

    def program(self, is_safe: bool) -> Program:
        """A relaxation, or with `is_safe` a program whose decisions all meet the model."""
        builder, objective = self._constrained(is_safe), self.objective
        builder.pay(objective.add_safe(builder) if is_safe else objective.add(builder))
        return objective.as_objective(builder.program())

    def evaluate(self, is_safe: bool, x: Array) -> tuple[float, float]:
        """The objective and the violation in that program."""
        entries, violation = self.compiled.read(x)
        if not np.isfinite(entries).all():
            return math.inf, violation
        found = [(term.safe if is_safe else term.relaxed)(x, entries) for term in self.terms]
        objective = float(np.sum(found.pop()[0]))
        return objective, max([violation, *(_breach(*own) for own in found)])

    def elastic_program(self) -> Program:
        """Its optimum is the least excess of the uncertain constraints, even with real integers."""
        program = self._constrained(False, is_elastic=True).program()
        return replace(program, integers=program.integers[:0])

    @np.errstate(all="ignore")
    def completes(self, x: Array, tol: float) -> bool:
        """States rows that are left out and matter at x, and says whether there were any."""
        entries, is_new = self.compiled.read(x)[0], False
        for term in self.terms if np.isfinite(entries).all() else ():
            if term.is_partial:
                values, sizes = term.relaxed(x, entries)
                if term is self.objective:
                    sizes = np.maximum(np.abs(values), CLOSE_FIT * sizes)
                if term is self.objective or _breach(values, sizes) > SLACK * tol:
                    is_new |= term.tighten(x, entries, SLACK * tol * sizes)[1]
        return is_new

    def verdict(self, found: Candidate, is_safe: bool, tol: float) -> Verdict:
        x, (entries, violation) = found.x, self.compiled.read(found.x)
        objective, excesses, has_tightened = found.objective, [np.zeros(0)], False
        for term in self.terms:
            values, sizes = (term.safe if is_safe else term.relaxed)(x, entries)
            is_objective, is_new = term is self.objective, False
            if not (is_safe and term.is_approximate):
                own = np.maximum(np.abs(values), found.close_fit) if is_objective else sizes
                values, is_new = term.tighten(x, entries, SLACK * tol * own)
            has_tightened |= is_new and (is_objective or np.max(values) > 0)
            if is_objective:
                objective = np.sum(values)
            else:
                excesses.append(values)
                violation = max(violation, _breach(values, sizes))
        candidate = Candidate(x, float(objective), float(violation), found.close_fit)
        return Verdict(candidate, np.hstack(excesses), bool(has_tightened))

    @np.errstate(all="ignore")
    def late_verdict(self, x: Array) -> Verdict | None:
        """On an answer to an earlier program, if it surely meets the uncertain constraints."""
        entries, violation = self.compiled.read(x)
        *excesses, objective = (np.ravel(term.settled(x, entries)) for term in self.terms)
        excess = np.hstack([np.zeros(0), *excesses])
        if not (np.isfinite(objective).all() and (excess <= 0).all()):
            return None
        return Verdict(Candidate(x, float(objective[0]), violation, 1e-300), excess, False)

    def reports(self, verdict: Verdict, prices: Array, tol: float) -> tuple[ConstraintReport, ...]:
        if not self.requirements:
            return ()
        model, setting, x = self.compiled.model, self.setting, verdict.candidate.x
        entries, excesses, reports = self.compiled.read(x)[0], verdict.excesses.copy(), []
        # A CVaR that does not bind may have any threshold that meets the limit.
        settled, start = model.with_best_thresholds(entries, setting.samples, setting.weight), 0
        for term in self.constraints:
            if self.requirements[start].event:
                break
            values = np.ravel(term.settled(x, settled))
            own = excesses[start : (start := start + values.size)]
            np.minimum(own, values, out=own)
        for item, excess, price in zip(
            self.requirements, excesses.tolist(), prices.tolist(), strict=True
        ):
            probability = None
            if event := item.event:
                failure = worst_failure(event, entries, setting)
                # That figure makes little use of a support, which the constraint itself may have.
                if verdict.candidate.violation <= tol and (setting.form.support or not event.risk):
                    failure = min(failure, event.risk)
                excess, probability = failure - event.risk, 1 - failure
                # The row holds risk * t.
                price *= float(event.margin_entry(entries)[0]) if event.risk else math.nan
            reports.append(ConstraintReport(item.position, 0.0 - excess, price, probability))
        return tuple(sorted(reports, key=lambda report: report.position))


def _breach(values: Array, sizes: Array) -> float:
    return float(
        np.max(np.nan_to_num(values / np.maximum(sizes, 1e-300), nan=np.inf, posinf=np.inf))
    )
