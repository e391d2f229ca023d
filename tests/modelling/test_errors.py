"""Bad input gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import wdro_fw as wdro
from oracle import sample

X, Y = sample("residual")


def spoilt(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def damaged_sparse():
    matrix = sparse.csr_array(X)
    matrix.indices[-1] = 10**6
    return matrix


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoilt(X, (7, 2), np.nan), Y), "NaN in column 2, first in row 7"),
        ((spoilt(X, (0, 5), -np.inf), Y), "infinity in column 5, first in row 0"),
        ((np.asfortranarray(spoilt(X, (39, 0), np.inf)), Y), "infinity in column 0"),
        ((sparse.csr_array(spoilt(X, (7, 2), np.nan)), Y), "NaN in column 2"),
        ((spoilt(X, (7, 2), np.nan), Y, spoilt(np.ones(40), 7, 0)), "NaN in column 2"),
        ((pd.DataFrame(spoilt(X, (3, 1), np.inf), columns=list("abcdef")), Y), "column 'b'"),
        ((spoilt(X, (7, 2), 1e300), Y), "Column 2 of X has values beyond"),
        ((X * 1e-200, Y), "Column 0 of X .* too small"),
        ((X, Y * 1e200), "y has values beyond"),
        ((X, spoilt(Y, 3, np.nan)), "y contains NaN"),
        ((X, spoilt(Y, 3, np.inf)), "y contains infinity"),
        ((X, Y[:-1]), "inconsistent numbers of samples: 40 and 39"),
        ((X[:, 0], Y), "Expected 2D array"),
        ((X[:0], Y[:0]), "0 sample"),
        ((X[:, :0], Y), "0 feature"),
        ((X, np.column_stack([Y, Y])), "y should be a 1d array"),
        ((X, None), "y is None"),
        ((X * 1j, Y), "Complex"),
        ((damaged_sparse(), Y), "damaged"),
        ((X, Y, np.ones(3)), "sample_weight has 3 entries"),
        ((X, Y, -np.ones(40)), "sample_weight must not be negative"),
        ((X, Y, np.zeros(40)), "sample_weight is zero"),
        ((X, Y, spoilt(np.ones(40), 1, np.nan)), "sample_weight contains NaN"),
    ],
)
def test_bad_data(arguments, message):
    with pytest.raises(ValueError, match=message):
        wdro.DRORegressor().fit(*arguments)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *[
            ({"radius": value}, "radius.* must be a number")
            for value in (-1, np.nan, np.inf, "big", None)
        ],
        ({"loss": "absolut"}, "Did you mean 'absolute'.* huber"),
        ({"loss": wdro.Huber}, "instance of Loss"),
        ({"loss": "hinge"}, "DROClassifier"),
        ({"ambiguity": "wassersten"}, "Unknown ambiguity .* wasserstein"),
        ({"ambiguity": wdro.Wasserstein("L2")}, "Did you mean 'l2'"),
        ({"ambiguity": wdro.Wasserstein(wdro.GroupNorm([0, 1]))}, "covers 2 columns, but X has 6"),
        ({"ambiguity": wdro.Wasserstein(wdro.Mahalanobis(np.eye(2)))}, "2 features, but X has 6"),
        ({"solver": "fast"}, "Unknown solver .* native"),
        ({"tol": 0}, "tol must be"),
        ({"max_iter": 0.5}, "max_iter must be"),
        ({"n_threads": 0}, "n_threads must be"),
        ({"standardize": "no"}, "standardize must be True or False"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        wdro.DRORegressor(**parameters).fit(X, Y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wdro.Pinball(0), r"quantile must be a number in \(0, 1\)"),
        (lambda: wdro.Pinball().set_params(quantile=1), "quantile"),
        (lambda: wdro.Huber(-1), "delta"),
        (lambda: wdro.Lp(0.5), "p must be"),
        (lambda: wdro.Wasserstein(target_cost=0), "target_cost"),
        (lambda: wdro.Wasserstein(order=0.5), "order"),
        (lambda: wdro.Weighted([1, 0]), "weights must be positive"),
        (lambda: wdro.Mahalanobis([[1, 2], [2, 1]]), "positive definite"),
        (lambda: wdro.GroupNorm([0, np.nan]), "NaN"),
        (lambda: wdro.GroupNorm([0, None]), "labels of one type"),
        (lambda: wdro.GroupNorm([[0], [2]]), "Column 1 is in none"),
        (lambda: wdro.GroupNorm([0, 1], [1, -1]), "2 numbers >= 0"),
        (lambda: wdro.GroupNorm([0, 1], {"a": 1}), "do not exist"),
        (lambda: wdro.Problem("absolute", X, radius=1), r"pair \(X, y\)"),
        (lambda: wdro.DROClassifier().fit(X, np.ones(40)), "only one class"),
        (lambda: wdro.DROClassifier().fit(X, Y), "continuous"),
        (lambda: wdro.DROClassifier("hinge").fit(*sample("multiclass")), "Only binary"),
        (lambda: wdro.DROClassifier().fit(X, Y > 3).worst_case(X, np.full(40, 5)), "did not see"),
    ],
)
def test_bad_parts(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_work_that_cannot_fit_is_refused_with_its_limit():
    levels = pd.DataFrame({"code": pd.Categorical(np.arange(40_000) // 2)})
    with pytest.raises(ValueError, match="limit is 300,000,000 entries"):
        wdro.Prescriber("minimize").fit(levels, np.arange(40_000), np.arange(40_000) % 2)
    with pytest.raises(ValueError, match="200 classes, and the limit is 100"):
        wdro.DROClassifier().fit(np.ones((400, 1)), np.arange(400) % 200)
    with pytest.raises(ValueError, match="at most 5,000 columns"):
        wdro.GWGLRegressor("cluster").fit(np.eye(3, 6000), [1, 2, 3])
    ball = wdro.Wasserstein(support=wdro.Box(0, 1))
    with pytest.raises(ValueError, match="limit is 3,000,000"):
        event = wdro.Polyhedron(-np.ones((1, 40)), [-9])
        wdro.event_probability(event, np.eye(40_000, 40), ambiguity=ball, radius=1)
