"""Propensities that the user knows, in the forms in which they come."""

from typing import Any

import numpy as np

from wdro_fw.data.arrays import Array, IndexArray, Mask
from wdro_fw.data.checks import check_floats
from wdro_fw.estimators.prescription.actions import by_action

# An arm may differ from its expected size by this many standard errors, or by this share.
MOST_ERRORS, MOST_MISFIT = 5, 0.15


def known_chances(given: Any, actions: Any, codes: IndexArray, groups: IndexArray | None) -> Array:
    """The probability of each action for each row."""
    shape = (codes.size, len(actions))
    values = by_action("propensity", given, actions)
    values = check_floats("propensity", values, values.ndim)
    is_received = codes[:, None] == np.arange(len(actions))
    is_per_row = values.shape == shape[:1]
    if is_per_row:
        # The other actions' chances are unknown, and matter only for the report on overlap.
        values = np.where(is_received, values[:, None], (1 - values[:, None]) / (len(actions) - 1))
    if values.shape not in (shape, shape[1:], ()):
        raise ValueError(
            f"propensity has the shape {values.shape}; it must be {shape} or {shape[:1]}."
        )
    values = np.broadcast_to(values, shape)
    is_valid = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.02)
    if not (is_valid and (values[is_received] > 0).all()):
        raise ValueError(
            "propensity must hold probabilities that sum to 1 over the actions, and are positive "
            "for the action that each row received. For unequal arms, pass a mapping from each "
            "action to its chance."
        )
    if is_per_row and len(actions) == 2:
        _check_is_of_received(values[is_received], is_received, actions)
    if not is_per_row:
        _check_fits_the_arms(values, is_received, actions, groups)
    return values


def _check_fits_the_arms(
    chances: Array, is_received: Mask, actions: Any, groups: IndexArray | None
) -> None:
    """Wrong chances give wrong intervals. Whole groups may have been drawn together."""
    counts, expected = is_received.sum(axis=0), chances.sum(axis=0)
    sizes = np.ones(len(chances)) if groups is None else np.bincount(groups)[groups]
    noise = np.sqrt(sizes @ (chances * (1 - chances).clip(0)))
    # Rounded chances and a few lost patients do little harm.
    excess = np.abs(counts - expected) - np.maximum(MOST_ERRORS * noise + 3, MOST_MISFIT * expected)
    if excess[k := int(excess.argmax())] > 0:
        raise ValueError(
            f"propensity expects about {expected[k]:,.0f} rows with {actions.tolist()[k]!r}, but "
            f"there are {counts[k]:,}. Pass a mapping from each action to its true chance, or None "
            "to estimate the chances. If whole sites got an action together, pass groups."
        )


def _check_is_of_received(given: Array, is_received: Mask, actions: Any) -> None:
    """A propensity score is P(treated), which for the untreated is the chance of the other action.

    Weighted by their true chances, the recipients of an action add up to all the patients.
    """
    for column, other in zip(is_received.T, actions[::-1].tolist(), strict=True):
        as_given, flipped = column / given, column / np.maximum(1 - given, 1e-12)
        miss, noise = abs(as_given.mean() - 1), as_given.std() / np.sqrt(given.size)
        if miss > max(4 * noise, 0.05, abs(flipped.mean() - 1)):
            raise ValueError(
                "propensity must hold each row's probability of the action that it got, but looks "
                f"like the probability p of {other!r} in every row. Pass a mapping from each "
                "action to its probabilities: p and 1 - p."
            )
