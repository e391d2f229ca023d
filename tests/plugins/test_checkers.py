import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro
from oracle import LOSSES, NORMS
from python_parts import DerivativeHuber, ProxAbsolute, ProxHinge, PythonL2, PythonLinf
from wdro_fw.testing import check_loss, check_norm


def altered(base, **changes):
    return type("Altered", (base,), changes)()


@pytest.mark.parametrize(
    "loss",
    [*(case.given for case in LOSSES.values()), ProxAbsolute(), ProxHinge(), DerivativeHuber()],
)
def test_right_losses_pass(loss):
    assert check_loss(loss) is None


@pytest.mark.parametrize(
    "norm", [*(case.given for case in NORMS.values()), PythonL2(), PythonLinf()]
)
def test_right_norms_pass(norm):
    assert check_norm(norm, size=6) is None


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (altered(ProxAbsolute, prox=lambda _, x, step: x - x.clip(-1, 1)), "prox with step"),
        (altered(ProxAbsolute, prox=lambda _, x, step: x - step * np.sign(x)), "prox with step"),
        (altered(ProxAbsolute, lipschitz=0.9), "lipschitz is 0.9"),
        (altered(ProxAbsolute, lipschitz=2.0), "lipschitz is 2"),
        (altered(ProxAbsolute, lower_bound=0.1), "below lower_bound"),
        (altered(ProxAbsolute, power=2), "power"),
        (altered(ProxAbsolute, value=lambda _, x: abs(x) ** 0.5), "not convex"),
        (altered(ProxAbsolute, to_cvxpy=lambda _, x: cp.square(x)), "to_cvxpy differs"),
        (
            altered(DerivativeHuber, derivative=lambda _, x: np.tanh(x)),
            "derivative is not the slope",
        ),
        (altered(DerivativeHuber, second_derivative=lambda _, x: 0 * x + 1), "second_derivative"),
        (
            altered(DerivativeHuber, value=lambda _, x: abs(x), derivative=lambda _, x: np.sign(x)),
            "needs prox",
        ),
        (altered(wdro.Loss, value=lambda _, x: x**2), "No solver"),
    ],
)
def test_wrong_losses_are_rejected(loss, message):
    with pytest.raises(AssertionError, match=message):
        check_loss(loss)


@pytest.mark.parametrize(
    ("norm", "message"),
    [
        (altered(PythonLinf, dual=lambda _, x: np.linalg.norm(x)), "dual is too small"),
        (altered(PythonL2, dual=lambda _, x: abs(x).sum()), "dual is not the largest"),
        (altered(PythonLinf, project=lambda _, x: x / max(1, abs(x).max())), "nearest point"),
        (altered(PythonL2, project=lambda _, x: x / np.linalg.norm(x)), "inner point"),
        (altered(PythonL2, value=lambda _, x: x @ x), "not homogeneous"),
        (altered(PythonL2, projection_jacobian=lambda _, x: np.eye(x.size)), "projection_jacobian"),
        (altered(PythonL2, dual_to_cvxpy=lambda _, x: cp.norm1(x)), "dual_to_cvxpy differs"),
    ],
)
def test_wrong_norms_are_rejected(norm, message):
    with pytest.raises(AssertionError, match=message):
        check_norm(norm)
