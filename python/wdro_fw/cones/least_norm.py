"""The shortest solution of a sparse linear system, or its best fit if it has none."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr, splu

from wdro_fw.data.arrays import Array

MOST_STEPS = 1000
MOST_PRODUCTS = 2e7  # to form the normal equations


def least_solution(matrix: Any, target: Array) -> Array:
    """Factors are quickest if there is an exact solution. LSQR copes with any rank, but is slow."""
    if (x := _by_factors(matrix, target)) is not None:
        return x
    steps = min(4 * target.size + 50, MOST_STEPS)
    return np.asarray(lsqr(matrix, target, atol=1e-12, btol=1e-8, conlim=1e12, iter_lim=steps)[0])


def _by_factors(matrix: Any, target: Array) -> Array | None:
    matrix = sparse.csc_array(matrix)
    if np.square(np.diff(matrix.indptr), dtype=float).sum() > MOST_PRODUCTS:
        return None
    gram = matrix @ matrix.T
    ridged = sparse.csc_array(gram + sparse.diags_array(1e-14 * gram.diagonal() + 1e-24))
    with suppress(RuntimeError):  # it is singular
        factors = splu(ridged, diag_pivot_thresh=0, options={"SymmetricMode": True})
        x = matrix.T @ factors.solve(target)
        x += matrix.T @ factors.solve(target - matrix @ x)
        if np.linalg.norm(target - matrix @ x) <= 1e-6 * np.linalg.norm(target):
            return np.asarray(x)
    return None
