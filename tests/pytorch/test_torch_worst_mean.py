import cvxpy as cp
import numpy as np
import pytest

import wdro_fw as wdro

torch = pytest.importorskip("torch")

from wdro_fw.torch import worst_mean  # noqa: E402

RNG = np.random.default_rng(0)
LOSSES, WEIGHT, GROUPS = RNG.exponential(size=30), RNG.uniform(1, 3, 30), RNG.integers(3, size=30)
INSIDE = {
    "cvar": lambda q, w, radius: q <= w / (1 - radius),
    "kl": lambda q, w, radius: cp.sum(cp.rel_entr(q, w)) <= radius,
    "chi2": lambda q, w, radius: cp.sum_squares((q - w) / np.sqrt(w)) <= radius,
    "tv": lambda q, w, radius: cp.norm1(q - w) <= 2 * radius,
}


def oracle(name, radius, is_in):
    q, own = cp.Variable(30, nonneg=True), WEIGHT[is_in] / WEIGHT[is_in].sum()
    limits = [cp.sum(q) == 1, cp.sum(q[is_in]) == 1, INSIDE[name](q[is_in], own, radius)]
    return cp.Problem(cp.Maximize(q @ LOSSES), limits).solve(cp.CLARABEL), q.value


@pytest.mark.parametrize("name", INSIDE)
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["pooled", "groups"])
def test_the_value_and_the_gradient_are_those_of_the_primal(name, groups):
    parts = [np.ones(30, bool)] if groups is None else [GROUPS == g for g in range(3)]
    expected, q = max((oracle(name, 0.3, part) for part in parts), key=lambda pair: pair[0])
    losses = torch.tensor(LOSSES, requires_grad=True)
    value = worst_mean(losses, name, 0.3, groups, torch.tensor(WEIGHT))
    value.backward()
    assert value.item() == pytest.approx(expected, rel=1e-6)
    assert losses.grad.numpy() == pytest.approx(q, abs=2e-4)


def test_a_divergence_of_ones_own():
    class Square(wdro.Divergence):
        def phi(self, s):
            return (s - 1) ** 2

        def conjugate(self, t):
            return np.maximum(1 + t / 2, 0) ** 2 - 1

    losses = torch.tensor(LOSSES)
    assert worst_mean(losses, Square(), 0.3) == pytest.approx(worst_mean(losses, "chi2", 0.3))


def test_the_worst_group_takes_any_labels():
    losses, groups = torch.tensor([[1.0], [2], [9], [4]], dtype=torch.bfloat16), list("aabc")
    assert worst_mean(losses, "worst_group", groups=groups) == 9
    assert worst_mean(losses, wdro.WorstGroup(min_rows=2), groups=groups) == 6.5
    assert worst_mean(losses, "kl", 0, torch.tensor([0, 1, 0, 1])).dtype == torch.bfloat16


def test_only_a_loss_that_counts_can_spoil_the_result():
    losses = torch.tensor([1, 2, np.nan])
    assert worst_mean(losses, "cvar", 0.5).isnan()
    assert worst_mean(losses, "cvar", 0.5, sample_weight=[1, 1, 0]) == 2


def test_a_ball_with_no_radius_is_refused():
    with pytest.raises(ValueError, match="radius"):
        worst_mean(torch.ones(3), "cvar")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(()), "cvar", 0.5), "one value for each row"),
        ((torch.ones(3, 2), "cvar", 0.5), "one value for each row"),
        ((torch.ones(3), "cvar", 80), "below 1"),
        ((torch.ones(3), "wasserstein", 0.1), "SinkhornLoss"),
        ((torch.ones(3), "worst_group", 0.1, [0, 1, 1]), "at radius 0"),
        ((torch.ones(3), "worst_group"), "pass groups"),
        ((torch.ones(3), "kl", 0.1, [0, 1]), "groups"),
    ],
)
def test_mistakes_name_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        worst_mean(*arguments)
