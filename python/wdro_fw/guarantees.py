"""The bounds of Chen and Paschalidis, in the forms in which they hold."""

import math
from typing import Any

import numpy as np

from wdro_fw.data.alignment import matched
from wdro_fw.data.arrays import Array
from wdro_fw.data.checks import check_count, check_floats, check_number
from wdro_fw.data.row_order import check_rows
from wdro_fw.kernels import softmax_prescription

__all__ = ["grouping_bound", "prescription_bound", "risk_bound"]


def risk_bound(
    training_loss: float, n_rows: int, data_bound: float, coef_bound: float, delta: float = 0.05
) -> float:
    """Bound the expected absolute error of a linear model, with probability 1 - delta.

    Both `data_bound` and `coef_bound` must be fixed before the data are seen, and in the l2 norm
    whatever the transport norm. The statement is false for other norms.

    Parameters
    ----------
    training_loss : float
        The model's mean absolute error on its training rows.
    n_rows : int
        The number of those rows, which must be independent.
    data_bound : float
        A bound on the l2 norm of (x, y) for every row that could be drawn.
    coef_bound : float
        A bound on the l2 norm of (-coef, 1). An intercept counts as a column of ones.
    delta : float, default=0.05
        The probability with which the bound may fail.

    Returns
    -------
    float
        The bound.
    """
    n = check_count("n_rows", n_rows)
    size = check_number("data_bound", data_bound) * check_number("coef_bound", coef_bound, 1)
    confidence = math.sqrt(8 * math.log(2 / check_number("delta", delta, 0, 1, "()")))
    return check_number("training_loss", training_loss) + size * (2 + confidence) / math.sqrt(n)


def grouping_bound(correlation: Any, radius: float) -> Array | float:
    """Bound how far apart GWGL can put the coefficients of two correlated columns.

    For columns i and j whose groups g and h are kept, it bounds `abs(w_g coef_i / norm2(coef_g) -
    w_h coef_j / norm2(coef_h))`, where w is a group's weight. It is for the absolute loss and
    columns of unit variance, as with `standardize=True`; the coefficients are then `coef_ *
    feature_scale_`.

    Parameters
    ----------
    correlation : float or array-like
        The correlation of the two columns.
    radius : float
        The radius of the fit, above 0.

    Returns
    -------
    float or ndarray
        The bound, in the shape of `correlation`.
    """
    rho = check_floats("correlation", correlation, np.ndim(correlation))
    if (np.abs(rho) > 1 + 1e-9).any():
        raise ValueError("correlation must lie between -1 and 1.")
    bound = np.sqrt(2 * np.maximum(1 - rho, 0)) / check_number("radius", radius, closed="()")
    return bound if rho.ndim else float(bound)


def prescription_bound(predicted: Any, actual: Any, xi: float) -> Array:
    """Bound the expected cost of the softmax policy for each patient.

    Parameters
    ----------
    predicted : array-like of shape (n_rows, n_actions)
        Each patient's predicted cost under each action. It must not be negative.
    actual : array-like of shape (n_rows, n_actions)
        The true costs, which must not be negative either.
    xi : float
        The policy takes an action in proportion to `exp(-xi * predicted)`.

    Returns
    -------
    ndarray of shape (n_rows, n_actions)
        Column k is the bound by comparison with action k. Each holds, so the least is the best.
    """
    check_rows(predicted=predicted, actual=actual)
    actual = matched("actual", actual, predicted)
    guess, truth = check_floats("predicted", predicted, 2), check_floats("actual", actual, 2)
    if guess.shape != truth.shape or (guess < 0).any() or (truth < 0).any():
        raise ValueError("predicted and actual must have one shape, and no negative cost.")
    xi = check_number("xi", xi, closed="()")
    spread = np.mean(guess**2, axis=1) + np.sum(softmax_prescription(guess, xi) * truth**2, axis=1)
    shared = xi * spread + math.log(guess.shape[1]) / xi - guess.mean(axis=1)
    return np.asarray(truth + guess + shared[:, None])
