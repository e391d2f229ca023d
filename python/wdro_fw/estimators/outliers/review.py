"""How good the flags were, judged by the cases that somebody reviewed."""

from typing import Any, NamedTuple

import numpy as np

from wdro_fw.data.arrays import Array, as_array
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.vectors import empty_rows


class ReviewMetrics(NamedTuple):
    """A rate is NaN if no reviewed case bears on it."""

    sensitivity: float
    specificity: float
    ppv: float
    npv: float


def review_metrics(flagged: Any, reviewed: Any) -> ReviewMetrics:
    """Judge the flags of a detector by the cases that were reviewed.

    The reviewed flagged cases stand for all flagged cases, and likewise the unflagged, so the rates
    are those of the population when each kind is sampled at random.

    Parameters
    ----------
    flagged : array-like of shape (n_rows,)
        Whether each case was flagged.
    reviewed : array-like of shape (n_rows,)
        True for a real outlier, false for a normal case, and empty (None or NaN) for a case that
        was not reviewed.

    Returns
    -------
    named tuple
        The `sensitivity`, the `specificity`, and the positive and negative predictive values, `ppv`
        and `npv`. A rate is NaN if no reviewed case bears on it.

    Examples
    --------
    >>> from wdro_fw import review_metrics
    >>> review_metrics([1, 1, 0, 0], [1, 0, 0, None]).ppv
    0.5
    """
    check_rows(flagged=flagged, reviewed=reviewed)
    flags, truth = _as_bits("flagged", flagged), _as_bits("reviewed", reviewed)
    if flags.size != truth.size or np.isnan(flags).any():
        raise ValueError("flagged needs one value for each entry of reviewed, and none empty.")

    def ratio(part: Any, whole: Any) -> float:
        return float(part / whole) if whole > 0 else np.nan

    def outliers_among(kind: int) -> tuple[float, int]:
        verdicts = truth[flags == kind]
        share = ratio(np.nansum(verdicts), np.isfinite(verdicts).sum())
        return share * verdicts.size if verdicts.size else 0, verdicts.size

    (found, n_flagged), (missed, n_unflagged) = outliers_among(1), outliers_among(0)
    cleared = n_unflagged - missed
    return ReviewMetrics(
        ratio(found, found + missed),
        ratio(cleared, cleared + n_flagged - found),
        ratio(found, n_flagged),
        ratio(cleared, n_unflagged),
    )


def _as_bits(name: str, values: Any) -> Array:
    given = as_array(values).astype(object)
    is_filled = ~empty_rows(values) if given.ndim == 1 else None
    if is_filled is None or not set(given[is_filled]) <= {0, 1}:
        raise ValueError(f"{name} must be a sequence of True and False, or of 1 and 0.")
    return np.where(is_filled, given, np.nan).astype(np.float64)
