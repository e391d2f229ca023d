"""The response or its logarithm, whichever makes a fit's residuals more alike."""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox1p, inv_boxcox1p

from wdro_fw.data.arrays import Array
from wdro_fw.data.dataset import NORMAL_MAD
from wdro_fw.estimators.outliers.widths import NEGLIGIBLE, step_of, typical_deviation

ERROR_SHARE = 0.1
# The gain in log-likelihood per row that the logarithm must show. The widths absorb a mild skew
# anyway, and a logarithm shrinks errors that are too high.
LEAST_GAIN = {1.0: 0.0, 0.0: 0.1}


@dataclass(frozen=True)
class Transformation:
    """sign(y) ((1 + |y| / unit)^power - 1) / power, as in John and Draper's modulus family.

    The power 0 is a logarithm, and the power 1 leaves y as it is. Unlike a plain root or logarithm
    it rises over all real numbers, so a zero or a negative response always has a score.
    """

    power: float = 1.0
    unit: float = 1.0

    def __call__(self, y: Array) -> Array:
        if self.power == 1:
            return y
        return np.asarray(np.sign(y) * boxcox1p(np.abs(y) / self.unit, self.power))

    def invert(self, z: Array) -> Array:
        if self.power == 1:
            return z
        return np.asarray(np.sign(z) * self.unit * inv_boxcox1p(np.abs(z), self.power))

    def log_slope(self, y: Array) -> Array:
        return np.asarray((self.power - 1) * np.log1p(np.abs(y) / self.unit) - np.log(self.unit))


def logarithm(y: Array) -> Transformation:
    """For a response that is not zero throughout."""
    sizes = np.abs(y[y != 0])
    if max(np.mean(y > 0), np.mean(y < 0)) > 0.99:
        unit = 1e-6 * np.quantile(sizes, 0.01)  # so small that the logarithm is a plain one
    else:
        unit = np.quantile(sizes, 0.1)  # for counts, log(1 + y)
    return Transformation(0.0, float(unit))


def most_likely(y: Array, predicted: dict[Transformation, Array]) -> Transformation:
    """By the likelihood of y, if residuals are normal but for errors, which may lie anywhere."""
    of_error = ERROR_SHARE / (np.ptp(np.quantile(y, [0.01, 0.99])) or np.ptp(y))
    step = step_of(y, np.ones(y.size, bool))

    def likelihood(transformation: Transformation) -> float:
        z = transformation(y)
        slope, least = np.exp(transformation.log_slope(y)), NEGLIGIBLE * typical_deviation(z)
        # A count stands for an interval, so it is never fitted exactly.
        sizes = np.maximum(np.abs(z - predicted[transformation]), slope * step / 4)
        deviation = max(np.median(sizes) / NORMAL_MAD, least)
        for _ in range(10):  # of expectation and maximisation
            standard = (sizes / deviation).clip(max=30)
            density = (1 - ERROR_SHARE) * slope * np.exp(-(standard**2) / 2)
            density /= np.sqrt(2 * np.pi) * deviation
            is_sound = density / (density + of_error) * (standard < 30)
            deviation = max(deviation * np.sqrt(np.average(standard**2, weights=is_sound)), least)
        return float(np.log(density + of_error).mean() - LEAST_GAIN[transformation.power])

    return max(predicted, key=likelihood)
