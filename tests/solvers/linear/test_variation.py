"""Total variation on enough rows to be screened, against its linear program."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import wdro_fw as wdro
from oracle import assert_certified
from python_parts import ProxAbsolute

N = 5000
rng = np.random.default_rng(0)
X = np.column_stack([rng.standard_normal(N), rng.lognormal(size=N), rng.random(N) < 0.02])
MEAN = X @ [1, -0.5, 2]
RESPONSES = {
    "skewed": MEAN + rng.lognormal(size=N),
    "cauchy": MEAN + rng.standard_cauchy(N),
    "tied": MEAN + rng.standard_normal(N) * (rng.random(N) < 0.3),
    "some tied": MEAN + rng.standard_normal(N) * (rng.random(N) < 0.85),
}


def optimum(pieces, radius, weight=None, lowest=None):
    """The loss is the largest of the affine `pieces`, each a pair (offsets, rows with intercept).

    The worst mean is the least  radius top + (1 - radius) level + mean (loss - level)+.
    """
    weight = np.ones(N) if weight is None else weight
    used = weight > 0
    n, blocks, limits = used.sum(), [], []
    ones = np.ones((n, 1))
    for offset, rows in pieces:
        blocks += [
            [rows[used], -ones, 0 * ones, None],
            [rows[used], 0 * ones, -ones, -sparse.eye(n)],
        ]
        limits += [-offset[used]] * 2
    cost = [0, 0, 0, 0, radius, 1 - radius, *(weight[used] / weight.sum())]
    bounds = [(lowest, None)] * 3 + [(None, None)] * 3 + [(0, None)] * n
    matrix = sparse.bmat([[b if b is None else sparse.coo_array(b) for b in row] for row in blocks])
    result = linprog(cost, matrix, np.concatenate(limits), bounds=bounds, method="highs-ipm")
    assert result.success, result.message
    return result.fun


def assert_screened(found, expected, then=()):
    assert_certified(found, expected)
    assert [attempt.algorithm for attempt in found.attempts] == ["variation screening", *then]


def pinball(y, left=-1, right=1):
    return [(slope * y, -slope * np.column_stack([X, np.ones(N)])) for slope in (left, right)]


@pytest.mark.parametrize(
    ("noise", "radius"),
    [("skewed", 0.001), ("skewed", 0.6), ("cauchy", 0.1), ("tied", 0.02), ("some tied", 0.02)],
)
def test_the_absolute_loss(noise, radius):
    y = RESPONSES[noise]
    found = wdro.DRORegressor(ambiguity="tv", radius=radius).fit(X, y).solution_
    # Ties keep the band from narrowing, and then all rows are taken.
    assert_screened(
        found, optimum(pinball(y), radius), ["augmented Lagrangian"] * (noise == "tied")
    )


def test_a_path_with_weights_that_hide_the_worst_rows():
    y, radii = RESPONSES["cauchy"], [1, 0.05]
    weight = np.where(np.abs(y) > 30, 0, np.arange(N) % 3 + 0.5)
    model = wdro.DRORegressor(wdro.Pinball(0.8), "tv")
    path = model.path(sparse.csr_array(X), y, sample_weight=weight, radii=radii)
    for radius, found in zip(path.radii, path.solutions, strict=True):
        assert_screened(found, optimum(pinball(y, -0.2, 0.8), radius, weight))


def test_the_hinge_loss():
    sign = np.where(RESPONSES["skewed"] > 1, 1, -1)
    rows = sign[:, None] * np.column_stack([X, np.ones(N)])
    found = wdro.DROClassifier("hinge", "tv", 0.01).fit(X, sign).solution_
    assert_screened(found, optimum([(np.ones(N), -rows), (np.zeros(N), 0 * rows)], 0.01))


def test_a_plugin_loss_with_constraints():
    y, options = RESPONSES["skewed"], {"ambiguity": "tv", "radius": 0.05}
    problem = wdro.Problem(ProxAbsolute(), (X, y), constraints=lambda b: [b >= 0], **options)
    assert_screened(problem.solve("native"), optimum(pinball(y), 0.05, lowest=0))
