import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from wdro_fw.kernels import softmax_prescription, weighted_knn


def squared_distances(reference, queries, weights):
    return (queries[:, None] - reference) ** 2 @ weights


def shared_weights(squared, k):
    """Each row's weight, where rows tied at the k-th distance share what is left."""
    edge = np.sort(squared, axis=1)[:, [k - 1]]
    is_tied = np.isclose(squared, edge, rtol=1e-10, atol=0)
    is_inside = (squared < edge) & ~is_tied
    share = (k - is_inside.sum(axis=1)) / is_tied.sum(axis=1)
    return (is_inside + is_tied * share[:, None]) / k


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(0, 10**6), st.integers(1, 1500), st.integers(1, 20), st.sampled_from([2, 9, 10**5])
)
def test_the_search_is_exact_far_from_the_origin_and_with_ties(seed, n, p, levels):
    # Whole numbers and powers of two make every distance exact, so ties are real ties.
    rng = np.random.default_rng(seed)
    reference, queries = (rng.integers(0, levels, (rows, p)) + 1.7e9 for rows in (n, 150))
    weights, k = rng.choice([0, 0.25, 1, 8], p), int(rng.integers(1, n + 1) ** rng.random())
    squared = squared_distances(reference, queries, weights)
    expected = squared.argsort(axis=1, kind="stable")[:, :k]
    for chosen, n_threads in [(slice(None), 3), (slice(5, 6), 1)]:
        distances, indices = weighted_knn(
            reference, queries[chosen], weights, k, n_threads=n_threads
        )
        assert_array_equal(indices, expected[chosen])
        assert_array_equal(distances, np.sqrt(np.take_along_axis(squared, expected, 1))[chosen])


def test_a_column_of_weight_zero_is_not_read():
    reference = np.array([[np.nan, 3], [np.inf, 1], [0, 2]])
    assert weighted_knn(reference, [[np.nan, 0]], [0, 4], 2)[0].tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1.0]], [[1.0]], [1], 2), "k must lie between"),
        (([[1.0]], [[1.0]], [1], 0), "k must be"),
        (([[1.0]], [[1.0, 2]], [1], 1), "same number of columns"),
        (([[1.0]], [[1.0]], [-1], 1), "not negative"),
        (([[np.nan]], [[1.0]], [1], 1), "reference contains NaN"),
        (([[1.0]], [[np.inf]], [1], 1), "queries contains NaN, infinity"),
        (([1.0], [[1.0]], [1], 1), "reference must have 2 dim"),
    ],
)
def test_bad_searches(arguments, message):
    with pytest.raises(ValueError, match=message):
        weighted_knn(*arguments)


def test_softmax_matches_scipy_and_never_overflows():
    outcomes = np.random.default_rng(0).normal(1e4, 30, (3000, 5))
    assert_allclose(
        softmax_prescription(outcomes, 0.7), softmax(-0.7 * outcomes, axis=1), rtol=1e-9
    )
    extreme = [[-1e308, 1e308, -1e308]]
    assert softmax_prescription(extreme, 0, [True, True, False]).tolist() == [[0.5, 0.5, 0]]
    for xi in (1e-300, 1, 1e308, np.inf):
        assert softmax_prescription(extreme, xi).tolist() == [[0.5, 0, 0.5]]
    with pytest.raises(ValueError, match="no action for row 0"):
        softmax_prescription(extreme, 1, [False] * 3)


def tied_sample(n=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, [12, 3, 2], (n, 3)).astype(float)
    return X, np.sin(X[:, 0] / 2) * 3 + X @ [0.5, 1, 0.1] + rng.standard_normal(n)


@pytest.mark.parametrize("k", [1, 7, 60, 400, 1000])
def test_tied_rows_share_the_weight_so_their_order_never_matters(k):
    (X, y), queries = tied_sample(), tied_sample(50, 1)[0] + [0.5, 0, 0]
    model = wdro.DROKNNRegressor(k, smooth=False).fit(X, y)
    weights = shared_weights(squared_distances(X, queries, model.regressor_.coef_**2), min(k, 400))
    assert_allclose(model.predict(queries), weights @ y)
    for found, expected in zip(model.neighbors(queries), weights, strict=True):
        assert_allclose(np.bincount(found.rows, found.weights, 400), expected)
    for smooth in (False, True):
        expected = wdro.DROKNNRegressor(k, smooth=smooth).fit(X, y).predict(queries)
        moved = wdro.DROKNNRegressor(k, smooth=smooth).fit(X[::-1] * 0.1 + 7, y[::-1] + 1e9)
        assert_allclose(moved.predict(queries * 0.1 + 7) - 1e9, expected, atol=1e-5)


@pytest.mark.parametrize("jitter", [0, 0.1])
def test_k_has_the_least_error_with_one_row_left_out(jitter):
    X, y = tied_sample(150)
    X += jitter * np.random.default_rng(0).random(X.shape)
    model = wdro.DROKNNRegressor(smooth=False).fit(X, y)
    squared = squared_distances(X, X, model.regressor_.coef_**2) + np.diag(np.full(150, np.inf))
    errors = [np.sqrt(np.mean((shared_weights(squared, k) @ y - y) ** 2)) for k in range(1, 150)]
    assert model.noise_ == pytest.approx(errors[model.n_neighbors_ - 1])
    assert model.noise_ <= 1.01 * min(errors)


def test_standard_errors_follow_the_noise_and_cover_the_mean_over_fresh_samples():
    predictions, errors = [], []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 1, (500, 1))
        y = X[:, 0] + rng.standard_normal(500) * np.where(X[:, 0] > 0.5, 1.5, 1)
        mean, error = wdro.DROKNNRegressor(50).fit(X, y).predict([[0.2], [0.8]], return_std=True)
        predictions.append(mean), errors.append(error)
    misses, errors = np.array(predictions) - [0.2, 0.8], np.array(errors)
    assert ((np.abs(misses) < 1.96 * errors).mean(axis=0) >= 0.93).all()
    assert (errors.mean(axis=0) < 1.4 * np.sqrt(np.mean(misses**2, axis=0))).all()
    assert errors[:, 1].mean() > 1.25 * errors[:, 0].mean()


SHAPES = {
    "line": lambda X: X.sum(axis=1),
    "bowl": lambda X: X[:, 0] ** 2,
    "wave": lambda X: 1.5 * np.sin(3 * X[:, 0]),
    "product": lambda X: X[:, 0] * X[:, 1],
    "chequer": lambda X: np.sign(X[:, 0] * X[:, 1]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_no_effect_is_overlooked_and_the_errors_cover_the_bias(shape):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((3000, 5))
    means = SHAPES[shape](rows) + rows[:, 2]
    model = wdro.DROKNNRegressor().fit(rows[:2000], means[:2000] + rng.standard_normal(2000))
    predicted, error = model.predict(rows[2000:], return_std=True)
    misses = predicted - means[2000:]
    assert np.mean(misses**2) < 0.25 * SHAPES[shape](rows).var()
    assert np.mean(np.abs(misses) < 1.96 * error) > 0.88
    assert np.mean(error**2) < 4 * np.mean(misses**2)


def test_the_distance_is_that_between_the_additive_terms():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((500, 2))
    y = np.abs(rows[:, 0]) + rows[:, 1] + 0.1 * rng.standard_normal(500)
    fit = wdro.DRORegressor(smooth=True).fit(rows, y)
    terms = np.column_stack([fit.predict(rows * alone) for alone in np.eye(2)])
    found = wdro.DROKNNRegressor(7).fit(rows, y).neighbors(rows[:1])[0]
    distances = np.linalg.norm(terms - terms[0], axis=1)
    assert found.rows.tolist() == distances.argsort()[:7].tolist()
    assert found.distances == pytest.approx(np.sort(distances)[:7])


def test_a_norm_that_curves_cannot_take_keeps_the_metric_straight():
    rows = np.random.default_rng(0).standard_normal((300, 2))
    model = wdro.DROKNNRegressor(ambiguity=wdro.Wasserstein(wdro.Mahalanobis(np.eye(2))))
    assert model.fit(rows, rows[:, 0] ** 2 + rows[:, 1]).regressor_.coef_.size == 2


@pytest.mark.parametrize("columns", [["code"], ["code", "age"], ["code", "age", "second"]])
def test_rare_levels_stay_sparse_and_give_the_neighbours_of_a_brute_search(columns):
    rng = np.random.default_rng(0)
    code, second, age = rng.integers(120, size=1500), rng.integers(90, size=1500), rng.random(1500)
    y = 3 * age + rng.standard_normal(120)[code] + rng.standard_normal(90)[second]
    dense = {"code": np.eye(120)[code], "age": age[:, None], "second": np.eye(90)[second]}
    X = np.hstack([dense[name] for name in columns])
    queries = np.vstack([X[:40], X[40:60] * (np.arange(X.shape[1]) >= 120)])
    model = wdro.DROKNNRegressor(20, radius=1e-4, smooth=False).fit(sparse.csr_array(X), y)
    assert model.reference_.points.shape[1] <= 10

    weights = shared_weights(squared_distances(X, queries, model.regressor_.coef_**2), 20)
    assert_allclose(model.predict(queries), weights @ y, atol=1e-9)
    for found, expected in zip(model.neighbors(queries), weights, strict=True):
        assert_allclose(np.bincount(found.rows, found.weights, 1500), expected, atol=1e-12)
