"""The plot of a policy's evaluation."""

from dataclasses import dataclass
from typing import Any

from wdro_fw.estimators.prescription.evaluation import MOST_RARE_SHARE, PolicyEvaluation
from wdro_fw.plots.display import ACCENT, MAIN, PLAIN_TEXT, QUIET, Display, label_axes


@dataclass(eq=False)
class PolicyValueDisplay(Display):
    """Each rule's value and interval, from `evaluate_policy`. Call `plot` to draw it."""

    evaluation: PolicyEvaluation

    def _draw(self, ax: Any) -> None:
        result, names = self.evaluation, []
        rows = result.rows()
        colors = [ACCENT] * 2 + [MAIN] * len(result.actions) + [QUIET]
        for k, (name, (value, _, (low, _), rare)) in enumerate(rows):
            ax.errorbar(value, k, xerr=value - low, fmt="o", color=colors[k], capsize=3)
            names.append(name + " (poor overlap)" * (rare > MOST_RARE_SHARE))
        ax.axvline(result.actions[result.best_action].value, color=MAIN, linestyle=":")
        ax.set_yticks(range(len(rows)), names, **PLAIN_TEXT)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        better = "lower" if result.goal == "minimize" else "higher"
        label_axes(
            ax, f"Mean outcome with {result.confidence:.0%} interval ({better} is better)", ""
        )
