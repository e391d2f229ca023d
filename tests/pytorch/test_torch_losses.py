"""Torch's reductions, rows that do not count, weights per sample and prices per entry."""

import math
from functools import partial

import numpy as np
import pytest

import wdro_fw as wdro
from compare import assert_allclose

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
SinkhornLoss = wdro.torch.SinkhornLoss
ROWS, CLASS_WEIGHTS = 12, torch.tensor([0.0, 3.0, 20.0], dtype=torch.float64)
ROW_WEIGHTS = (torch.arange(ROWS, dtype=torch.float64) % 4)[:, None].repeat(1, 3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def case(targets, positions=()):
    """A model with three outputs at each position, and a batch."""
    shape = (3, *positions)
    layers = [nn.Linear(5, math.prod(shape)), nn.Unflatten(1, shape), nn.LogSoftmax(1)]
    if targets == "probabilities":
        y = torch.randn(ROWS, *shape).double().softmax(dim=1)
        y[:3] = 0
    else:
        y = torch.randint(3, (ROWS, *positions))
        if targets == "padded":
            y[torch.rand(y.shape) < 0.3], y[:3] = -100, -100
    return nn.Sequential(*layers).double(), torch.randn(ROWS, 5).double(), y


def assert_is_torchs_own(model, loss, x, y, sample_weight=None):
    repeats = torch.ones(len(x), dtype=int) if sample_weight is None else sample_weight
    expected = loss(model(x.repeat_interleave(repeats, 0)), y.repeat_interleave(repeats, 0))
    gradient = torch.autograd.grad(expected, model[0].weight)
    for radius in (0, 1e-7):
        value = SinkhornLoss(model, loss, radius)(x, y, sample_weight)
        torch.testing.assert_close(value, expected, rtol=1e-5, atol=0)
        found = torch.autograd.grad(value, model[0].weight)
        torch.testing.assert_close(found, gradient, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("positions", [(), (4,), (2, 3)], ids=str)
@pytest.mark.parametrize(
    ("targets", "make"),
    [
        ("labels", partial(nn.CrossEntropyLoss, weight=CLASS_WEIGHTS)),
        ("labels", partial(nn.CrossEntropyLoss, ignore_index=1)),
        ("padded", nn.CrossEntropyLoss),
        ("padded", partial(nn.CrossEntropyLoss, weight=CLASS_WEIGHTS, label_smoothing=0.2)),
        ("padded", partial(nn.NLLLoss, weight=CLASS_WEIGHTS)),
        ("padded", partial(partial, F.cross_entropy, weight=CLASS_WEIGHTS)),
        ("labels", partial(partial, F.nll_loss, ignore_index=0)),
        ("probabilities", partial(nn.CrossEntropyLoss, weight=CLASS_WEIGHTS)),
        ("probabilities", partial(nn.CrossEntropyLoss, label_smoothing=0.2)),
        ("probabilities", nn.HuberLoss),
    ],
)
def test_a_small_radius_gives_torchs_value_and_gradient(targets, make, positions):
    model, x, y = case(targets, positions)
    assert_is_torchs_own(model, make(reduction="mean"), x, y)
    summed = SinkhornLoss(model, make(reduction="sum"), 0)(x, y)
    torch.testing.assert_close(summed, make(reduction="mean")(model(x), y))
    assert_is_torchs_own(model, make(reduction="mean"), x, y, torch.arange(ROWS) % 3)


@pytest.mark.parametrize(
    ("targets", "loss"),
    [
        ("probabilities", nn.KLDivLoss(reduction="batchmean")),
        ("probabilities", partial(F.kl_div, reduction="batchmean", log_target=True)),
        ("probabilities", nn.BCEWithLogitsLoss(CLASS_WEIGHTS, pos_weight=CLASS_WEIGHTS + 1)),
        ("probabilities", nn.BCEWithLogitsLoss(ROW_WEIGHTS[:, :1])),
        ("probabilities", nn.BCEWithLogitsLoss(pos_weight=ROW_WEIGHTS)),
        ("probabilities", nn.MultiLabelSoftMarginLoss(ROW_WEIGHTS)),
        ("probabilities", partial(F.mse_loss, weight=ROW_WEIGHTS)),
        ("probabilities", partial(F.l1_loss, weight=ROW_WEIGHTS)),
        ("probabilities", partial(F.huber_loss, weight=ROW_WEIGHTS)),
        ("probabilities", partial(F.gaussian_nll_loss, var=ROW_WEIGHTS + 1)),
        ("labels", nn.MultiMarginLoss(weight=CLASS_WEIGHTS)),
        ("padded", F.cross_entropy),
        ("padded", nn.LinearCrossEntropyLoss(3, 3, weight=CLASS_WEIGHTS, dtype=torch.float64)),
    ],
)
def test_the_other_losses_give_torchs_value_and_gradient(targets, loss):
    model, x, y = case(targets)
    assert_is_torchs_own(model, loss, x, y)


@pytest.mark.parametrize("options", [{}, {"norm": "l1", "support": wdro.Box(-5, 5)}], ids=str)
@pytest.mark.parametrize("how", ["ignore_index", "class weight", "sample_weight"])
def test_rows_that_do_not_count_take_no_part(how, options):
    model, x, y = case("labels")
    y = torch.tensor([0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1])
    is_kept = y > 0
    x[~is_kept] = 99  # padding need not lie in the support
    loss = {
        "ignore_index": nn.NLLLoss(ignore_index=0),
        "class weight": nn.NLLLoss(CLASS_WEIGHTS),
        "sample_weight": nn.NLLLoss(),
    }[how]
    robust = SinkhornLoss(model, loss, 0.5, **options)
    found = robust.adversary(x, y, sample_weight=is_kept if how == "sample_weight" else None)
    alone = robust.adversary(x[is_kept], y[is_kept])
    torch.testing.assert_close(found.value, alone.value)
    torch.testing.assert_close(found.x[is_kept], alone.x)
    assert (found.x[~is_kept] == 99).all()
    assert_allclose(found.weights.sum(dim=1), 1)
    lengths = (found.x - x[:, None]).norm(robust.p, dim=2)
    spent = (found.weights * lengths**2).sum(dim=1)[is_kept].mean().sqrt()
    assert spent.item() == pytest.approx(0.5, rel=0.01)


def test_a_batch_norm_still_sees_ignored_rows_as_in_torch():
    model, x, y = case("padded")
    assert_is_torchs_own(model.insert(1, nn.BatchNorm1d(3).double()), nn.NLLLoss(), x, y)


@pytest.mark.parametrize("radius", [0, 0.5])
@pytest.mark.parametrize("how", ["ignore_index", "class weight", "sample_weight"])
def test_a_batch_in_which_no_row_counts_gives_zeros(how, radius):
    model, x, y = case("labels", (2,))
    y = torch.full_like(y, -100 if how == "ignore_index" else 0)
    loss = nn.NLLLoss(CLASS_WEIGHTS if how == "class weight" else None)
    value = SinkhornLoss(model, loss, radius)(x, y, [0] * ROWS if how == "sample_weight" else None)
    value.backward()
    assert value == 0
    assert all((parameter.grad == 0).all() for parameter in model.parameters())


def test_a_missing_target_without_weight_does_no_harm():
    model, x, y = nn.Linear(3, 1), torch.randn(8, 3), torch.randn(8)
    y[0] = math.nan
    value = SinkhornLoss(model, nn.MSELoss(), 0.3)(x, y, y.isfinite())
    expected = SinkhornLoss(model, nn.MSELoss(), 0.3)(x[1:], y[1:])
    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v, model.weight) for v in (value, expected)))


@pytest.mark.parametrize("target_cost", [None, 2.0])
@pytest.mark.parametrize(("norm", "dual"), [("l2", 2), ("l1", math.inf), ("linf", 1)])
def test_prices_and_sample_weights_give_the_exact_worst_case(norm, dual, target_cost):
    model, x, y = nn.Linear(6, 1).double(), torch.randn(40, 6).double(), torch.randn(40).double()
    prices, weight = np.array([0.1, math.inf, 1, 5, math.inf, 0.3]), y.abs() ** 3
    options = {"norm": wdro.Weighted(prices, norm), "target_cost": target_cost}
    robust = SinkhornLoss(model, nn.MSELoss(), 0.3, **options)
    slopes = torch.cat([model.weight[0] / torch.tensor(prices), y.new_ones(1) / (target_cost or 1)])
    slope = slopes[: 7 if target_cost else 6].norm(dual)
    exact = ((weight @ (model(x)[:, 0] - y) ** 2 / weight.sum()).sqrt() + 0.3 * slope) ** 2
    found = robust.adversary(x, y, sample_weight=weight.numpy())
    value = robust(x, y, weight)
    assert value.item() == pytest.approx(exact.item(), rel=0.02)
    assert torch.equal(found.x[..., [1, 4]], x[:, None, [1, 4]].expand(-1, 4, -1))
    gradient, expected = (torch.autograd.grad(v, model.weight)[0] for v in (value, exact))
    assert (gradient - expected).norm() < 0.03 * expected.norm()


def test_prices_follow_the_flattened_order_within_a_box():
    model, x = nn.Sequential(nn.Flatten(), nn.Linear(4, 1)), torch.rand(30, 2, 2)
    prices = torch.tensor([0.2, 3, math.inf, 1])
    options = {"norm": wdro.Weighted(prices), "support": wdro.Box(0, 1)}
    found = SinkhornLoss(model, nn.MSELoss(), 0.2, **options).adversary(x, torch.randn(30))
    moves = (found.x - x[:, None]).flatten(2)
    assert 0 <= found.x.min() <= found.x.max() <= 1
    assert not moves[..., 2].any()
    costs = (moves * prices)[..., [0, 1, 3]].square().sum(dim=2)
    assert 0.18 < (found.weights * costs).sum(dim=1).mean().sqrt() < 0.2 * 1.001


def test_when_nothing_can_move_the_loss_is_the_plain_one():
    model, x, y = case("labels")
    value = SinkhornLoss(model, nn.NLLLoss(), 1, norm=wdro.Weighted([math.inf] * 5))(x, y)
    torch.testing.assert_close(value, F.nll_loss(model(x), y))


@pytest.mark.parametrize(
    ("norm", "sample_weight", "message"),
    [
        (wdro.Weighted([1, 2]), None, "2 weights, but a sample of x has 5"),
        (wdro.Mahalanobis(np.eye(5)), None, "lp norm, or Weighted"),
        ("l2", [1, 2], "each of the 12 samples"),
        ("l2", -torch.ones(ROWS), "sample_weight must not be negative"),
        ("l2", torch.full([ROWS], math.nan), "sample_weight contains NaN"),
    ],
)
def test_bad_weights_name_the_cause(norm, sample_weight, message):
    model, x, y = case("labels")
    with pytest.raises(ValueError, match=message):
        SinkhornLoss(model, nn.NLLLoss(), 1, norm=norm)(x, y, sample_weight)
