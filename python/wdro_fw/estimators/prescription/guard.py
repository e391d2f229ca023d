"""Whether a personal policy, taken as a whole, beats giving everyone the best single action."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.estimators.prescription.estimate import estimate_mean

# The policy is tested as it is, one-sided at this level.
LEVEL = 0.975
# If it fails, it is tested more strictly for only these shares of the patients whom it moves.
SHARES_MOVED, STRICT_LEVEL = (0.5, 0.25, 0.1), 0.997


@dataclass(frozen=True)
class Guard:
    """A patient leaves the best single action for a predicted gain above `margin`, plus `evidence`
    standard errors. The margin is infinite if the test failed.

    `gain` and `error` are the held-out gain per patient and its standard error. A prescriber saved
    in format 1 had no such test, and alone asks for evidence.
    """

    margin: float
    evidence: float
    gain: float
    error: float

    @property
    def has_passed(self) -> bool:
        return self.margin < math.inf


def whole_policy_test(
    predicted: Array, scores: Array, is_rare: Mask, groups: IndexArray | None
) -> Guard:
    """Both matrices are costs, and held out: the model's predictions and doubly robust scores."""
    rows, default = np.arange(len(scores)), int(scores.mean(axis=0).argmin())
    # Where an action was hardly given, its score is only the model's own prediction.
    gains = np.where(is_rare | is_rare[:, [default]], 0, predicted[:, [default]] - predicted)
    gains[gains <= 1e-9 * np.ptp(predicted)] = 0
    gain, realised = gains.max(axis=1), scores[:, default] - scores[rows, gains.argmax(axis=1)]
    margins = np.quantile(gain[gain > 0], 1 - np.array(SHARES_MOVED)) if gain.any() else []
    tried = []
    for margin in (0.0, *map(float, margins)):
        is_moved = gain > margin
        value, error, *_ = estimate_mean(realised * is_moved, groups, LEVEL)
        n_moved = is_moved.sum() if groups is None else np.unique(groups[is_moved]).size
        if n_moved > 1 and value > stdtrit(n_moved - 1, STRICT_LEVEL if margin else LEVEL) * error:
            return Guard(margin, 0.0, value, error)
        tried.append(Guard(math.inf, 0.0, value, error))
    return tried[0]
