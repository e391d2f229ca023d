"""NumPy's assertions, except that NaN on both sides is no agreement."""

import numpy as np


def _assert_no_nan(actual):
    values = np.asarray(actual)
    assert values.dtype.kind != "f" or not np.isnan(values).any(), "both sides hold NaN"


def assert_allclose(actual, desired, *arguments, **options):
    np.testing.assert_allclose(actual, desired, *arguments, equal_nan=False, **options)


def assert_array_equal(actual, desired, *arguments, **options):
    np.testing.assert_array_equal(actual, desired, *arguments, **options)
    _assert_no_nan(actual)
