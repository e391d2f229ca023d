"""Calibrated risks from a least-squares model of a binary outcome, which may leave 0 to 1."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from wdro_fw.data.arrays import Array

MOST_ROWS = 50_000


@dataclass(frozen=True)
class Link:
    """A line clipped to 0 and 1, with its two corners rounded over the width `softness`.

    It runs from the clipped line, for a model that has found the shape of the risk itself, to the
    logistic curve, for one that is linear where the log-odds are. No risk is nearer than `least`
    to 0 or 1.
    """

    intercept: float
    slope: float
    softness: float
    least: float

    @classmethod
    def fit(cls, predicted: Array, events: Array) -> "Link":
        """By the log-loss of held-out predictions, with a weak prior at the identity."""
        rate, least = float(events.mean()), 0.5 / (events.size + 1)  # as if half an event
        unit, step = rate * (1 - rate), events.size // MOST_ROWS + 1
        predicted, is_event = predicted[::step], events[::step] > 0.5

        def link(free: Array) -> "Link":
            slope, softness = np.exp(free[1]), unit * np.exp(free[2] - 1)
            return cls(rate * (1 - slope) + unit * free[0], slope, softness, least)

        def loss(free: Array) -> float:
            risks = link(free)(predicted)
            return float(free @ free / 4 - np.log(np.where(is_event, risks, 1 - risks)).sum())

        options = {"initial_simplex": np.eye(4, 3) / 2, "xatol": 0.01, "fatol": 0.01}
        return link(minimize(loss, np.zeros(3), method="Nelder-Mead", options=options).x)

    def __call__(self, predicted: Array) -> Array:
        line = (self.intercept + self.slope * predicted) / self.softness
        risks = self.softness * (np.logaddexp(0, line) - np.logaddexp(0, line - 1 / self.softness))
        return np.asarray(risks.clip(self.least, 1 - self.least))


def calibrated_range(predicted: Array, risks: Array) -> tuple[float, float]:
    """A floor and a ceiling for the predictions. Each is the mean risk of those that it clips."""
    order = np.argsort(predicted, axis=None)
    predicted, risks = predicted.ravel()[order], risks.ravel()[order]
    ends = _floor(predicted, risks), -_floor(-predicted[::-1], -risks[::-1])
    return min(ends), max(ends)


def _floor(ascending: Array, risks: Array) -> float:
    means = risks.cumsum() / np.arange(1, risks.size + 1)
    return float(means[np.argmax(means <= np.append(ascending[1:], np.inf))])
