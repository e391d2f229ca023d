"""The helpers on which other tests rest can fail."""

import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from compare import assert_allclose, assert_array_equal
from oracle import assert_certified, solve


@pytest.mark.parametrize("expected", [np.inf, -np.inf, np.nan, 0.9, 1.1])
def test_a_certificate_must_hold_a_finite_optimum(expected):
    solution = wdro.Solution(np.zeros(1), 0.0, 1.0, 1.0, "optimal", 1)
    assert_certified(solution, 1.0)
    with pytest.raises(AssertionError):
        assert_certified(solution, expected)


def test_the_oracle_gives_no_value_without_an_optimum():
    x = cp.Variable()
    with pytest.raises(AssertionError, match="infeasible"):
        solve(x, [x >= 1, x <= 0])
    with pytest.raises(AssertionError, match="unbounded"):
        solve(x, [x <= 0])


@pytest.mark.parametrize("check", [assert_allclose, assert_array_equal])
def test_nan_does_not_agree_with_nan(check):
    check([1.0, 2.0], [1.0, 2.0])
    with pytest.raises(AssertionError):
        check([1.0, np.nan], [1.0, np.nan])
