"""The guard's tests: of a personal policy against the best single action, and of that action."""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.special import ndtri, stdtrit

from wdro_fw.data.arrays import Array, Mask
from wdro_fw.estimators.prescription.adjustment import Adjustment
from wdro_fw.estimators.prescription.estimate import estimate_mean, group_freedom
from wdro_fw.estimators.prescription.records import Records

# The policy is tested as it is, one-sided at this level.
LEVEL = 0.975
# If it fails, it is tested more strictly for only these shares of the patients whom it moves.
SHARES_MOVED, STRICT_LEVEL = (0.5, 0.25, 0.1), 0.997
# The gain, in a patient's own standard errors, that needs no evidence from other patients.
EVIDENCE = 2.0


@dataclass(frozen=True)
class Guard:
    """A patient leaves the best single action for a predicted gain above `margin`.

    If the test failed, the margin is infinite. `evidence` is the lead, in standard errors of their
    contrast, at which an action replaces a current therapy. It is zero in a file that has no errors
    for those contrasts.

    `gain` and `error` are the held-out gain per patient and its standard error. A prescriber saved
    in format 1 had no such test, and its `evidence` counts each patient's own standard errors.
    """

    margin: float
    evidence: float
    gain: float
    error: float

    @property
    def has_passed(self) -> bool:
        return self.margin < math.inf

    @property
    def own_evidence(self) -> float:
        return self.evidence if math.isnan(self.gain) else 0.0

    @property
    def compares_means(self) -> bool:
        return self.evidence > 0 and not math.isnan(self.gain)


def whole_policy_test(
    predicted: Array, scores: Array, adjusted: Adjustment, records: Records
) -> Guard:
    """Both matrices are costs, and held out: the model's predictions and doubly robust scores."""
    rows, default = np.arange(len(scores)), int(scores.mean(axis=0).argmin())
    is_rare, groups = adjusted.is_rare, records.groups
    # Where an action was hardly given, its score is only the model's own prediction.
    gains = np.where(is_rare | is_rare[:, [default]], 0, predicted[:, [default]] - predicted)
    gains[gains <= 1e-9 * np.ptp(predicted)] = 0
    gain, chosen = gains.max(axis=1), gains.argmax(axis=1)
    realised = scores[:, default] - scores[rows, chosen]
    influence = adjusted.influence(records.codes, chosen, default)
    margins = np.quantile(gain[gain > 0], 1 - np.array(SHARES_MOVED)) if gain.any() else []
    # Any of the other actions may lead a current therapy by chance, so they share the level.
    evidence = float(ndtri(1 - (1 - LEVEL) / (scores.shape[1] - 1)))
    tried = []
    for margin in (0.0, *map(float, margins)):
        is_moved = gain > margin
        value, error, *_ = estimate_mean(realised * is_moved, influence * is_moved, groups, LEVEL)
        freedom = is_moved.sum() - 1
        if groups is not None:
            n_moved = np.unique(groups[is_moved]).size
            freedom = min(n_moved - 1, group_freedom(influence * is_moved, groups))
        if freedom > 0 and value > stdtrit(freedom, STRICT_LEVEL if margin else LEVEL) * error:
            return Guard(margin, evidence, value, error)
        tried.append((value, error))
    return Guard(math.inf, evidence, *tried[0])


def undecided_leads(cost: Array, errors: Array, supported: Mask, needed: Array) -> Mask:
    """Whether each column's action leads each row's, for patients whose own errors leave it open.

    `needed` is the lead that would be clear over all patients. The median ignores those at the edge
    of a subgroup, whose predictions take on some of its effect.
    """
    leads = np.zeros(needed.shape, bool)
    for old, new in permutations(range(len(needed)), 2):
        gain, noise = cost[:, old] - cost[:, new], np.hypot(errors[:, old], errors[:, new])
        is_open = (np.abs(gain) <= EVIDENCE * noise) & supported[:, old] & supported[:, new]
        if is_open.any():
            leads[old, new] = np.median(gain[is_open]) * np.sqrt(is_open.mean()) > needed[old, new]
    return leads


def action_errors(scores: Array, adjusted: Adjustment, records: Records, noise: float) -> Array:
    """An error for each action, such that two add in squares to that of their paired contrast.

    That is exact for the contrasts with the best action, whose errors are widened from Student's t
    to the normal scale. `scores` are costs, and `noise` is the outcome model's error for one row.
    """
    best, counts = int(scores.mean(axis=0).argmin()), np.bincount(records.codes)
    others, variances = np.delete(np.arange(counts.size), best), np.zeros(counts.size)
    for k in others.tolist():
        influence = adjusted.influence(records.codes, k, best)
        lead = estimate_mean(
            scores[:, k] - scores[:, best], influence, records.groups, 2 * LEVEL - 1
        )
        variances[k] = ((lead.interval[1] - lead.value) / ndtri(LEVEL)) ** 2
    # With equal noise, two arms share a contrast's variance in inverse proportion to their sizes.
    variances[best] = (variances * counts / (counts + counts[best]))[others].min()
    variances[others] -= variances[best]
    # A small arm may show no spread by luck, as when none of its patients had a rare event.
    return np.sqrt(np.maximum(variances, noise**2 / counts))
