"""How the error of the coefficients falls with the number of rows.

Chen and Paschalidis's bound on it has unknown constants, so it is simulated. The noise is normal,
and then a tenth of it is made ten times as large.
"""

import numpy as np
from sklearn.linear_model import LinearRegression

import wdro_fw as wdro

SIZES, FEATURES, RUNS = [100, 300, 1000, 3000, 10_000, 30_000], 10, 30


def mean_errors(n_rows: int, wild_share: float) -> np.ndarray:
    rng, errors = np.random.default_rng(n_rows), []
    truth = np.ones(FEATURES) / np.sqrt(FEATURES)
    for _ in range(RUNS):
        X = rng.standard_normal((n_rows, FEATURES))
        y = X @ truth + rng.standard_normal(n_rows) * np.where(
            rng.random(n_rows) < wild_share, 10, 1
        )
        models = wdro.DRORegressor(), LinearRegression()
        errors.append([np.linalg.norm(model.fit(X, y).coef_ - truth) for model in models])
    return np.mean(errors, axis=0)


def main() -> None:
    errors = np.array([[*mean_errors(n, 0), *mean_errors(n, 0.1)] for n in SIZES])
    print(f"{'':>7}{'normal noise':^30}{'10% wild':^30}".rstrip())
    print(f"{'rows':>7}" + f"{'DRORegressor':>15}{'least squares':>15}" * 2)
    for n, row in zip(SIZES, errors, strict=True):
        print(f"{n:7,}" + "".join(f"{error:15.3f}" for error in row))
    rates = np.polyfit(np.log(SIZES), np.log(errors), 1)[0]
    print(f"{'power':>7}" + "".join(f"{rate:15.2f}" for rate in rates))


if __name__ == "__main__":
    main()
