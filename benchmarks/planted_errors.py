"""Commonplace recording errors, planted in a real table, and which of them are gross."""

import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from real_tables import Table

KINDS = ("y times 10", "y over 10", "unit of X", "sentinel", "repeated value", "two at once")
SHARES = (0.005, 0.02, 0.05, 0.1)
# Pounds for kilograms, millimetres for centimetres, grams, inches, and metres.
UNITS = (2.2, 10, 1000, 1 / 2.54, 1 / 100)
# A response or a feature with fewer values is a code, not a measurement.
LEAST_VALUES = 10
# Twice the 99% point of the clean residuals, which is 5.2 deviations of normal ones.
GROSS_FACTOR, GROSS_LEVEL = 2, 0.99


class Case(NamedTuple):
    kind: str
    share: float
    X: pd.DataFrame
    y: np.ndarray
    is_wrong: np.ndarray
    is_gross: np.ndarray


def cases(table: Table) -> Iterator[Case]:
    """Each kind at each share, if any of its errors is gross."""
    X, y = table.X, table.y.to_numpy()
    rng = np.random.default_rng(zlib.crc32(table.name.encode()))
    is_far, column = _reference(X, y), _leading_measurement(X, table.y)
    nines = 10 ** np.ceil(np.log10(2 * np.abs(y).max())) - 1 or 9
    for kind in KINDS:
        for share in SHARES:
            is_wrong = rng.permutation(y.size) < max(round(share * y.size), 1)
            wrong = {
                "y times 10": 10 * y,
                "y over 10": y / 10,
                "unit of X": y,
                "sentinel": rng.choice([0, -1, nines]),
                "repeated value": rng.choice([10 * np.median(y), *np.quantile(y, [0.01, 0.99])]),
                "two at once": rng.choice([10, 0.1]) * y,
            }[kind]
            features, planted = X, np.where(is_wrong, wrong, y)
            if kind in ("unit of X", "two at once"):
                if column is None:
                    continue
                unit = np.where(is_wrong, rng.choice(UNITS), 1)
                features = X.assign(**{column: unit * X[column]})
            is_gross = is_wrong & is_far(features, planted)
            if kind == "two at once":
                is_gross &= is_far(X, planted)
            if is_gross.any():
                yield Case(kind, share, features, planted, is_wrong, is_gross)


def _leading_measurement(X: pd.DataFrame, y: pd.Series) -> str | None:
    """The positive column whose ranks follow the response most closely."""
    numbers = X.select_dtypes("number")
    numbers = numbers.loc[:, (numbers.nunique() >= LEAST_VALUES) & (numbers.min() > 0)]
    return numbers.corrwith(y, method="spearman").abs().idxmax() if numbers.shape[1] else None


def _reference(X: pd.DataFrame, y: np.ndarray) -> Callable[..., np.ndarray]:
    """Whether rows lie far from a least-squares fit to the clean table, of y or of its logarithm.

    It knows nothing of the detector. On the scale of logarithms, zero and less are always far.
    """

    def design(table: pd.DataFrame) -> np.ndarray:
        cells = pd.get_dummies(table, dtype=float).astype(float)
        return cells.fillna(cells.median()).to_numpy()

    clean = design(X)
    center, unit = clean.mean(axis=0), clean.std(axis=0) + 1e-12
    scales: list[Callable[[np.ndarray], np.ndarray]] = [np.asarray]
    if y.min() > 0:
        scales.append(lambda values: np.log(values.clip(1e-300)))
    fits = []
    for scale in scales:
        z, standard = scale(y), (clean - center) / unit
        slopes = np.linalg.lstsq(standard, z - z.mean(), rcond=1e-6)[0]
        sizes = np.abs(z - z.mean() - standard @ slopes)
        limit = max(GROSS_FACTOR * np.quantile(sizes, GROSS_LEVEL), 1e-3 * z.std())
        fits.append((scale, z.mean(), slopes, limit))

    def is_far(table: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        rows = (design(table) - center) / unit
        return np.any([abs(f(values) - a - rows @ b) > limit for f, a, b, limit in fits], axis=0)

    return is_far
