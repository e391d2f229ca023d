"""Further inputs, order inf, boxes that broadcast, compilation and subclassed losses."""

import math

import numpy as np
import pytest

import wdro_fw as wdro

torch = pytest.importorskip("torch")
nn = torch.nn

from wdro_fw.torch import SinkhornLoss  # noqa: E402


class Pooled(nn.Module):
    """A linear model of the sum of the positions that the mask keeps."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 1)

    def forward(self, x, mask, scale=1.0):
        return scale * self.linear((x * mask[..., None]).sum(dim=1))[:, 0]


def sequences():
    torch.manual_seed(0)
    mask = torch.arange(6) < torch.randint(1, 7, (24, 1))
    return Pooled(), torch.randn(24, 6, 3), mask, torch.randn(24)


@pytest.mark.parametrize("by_name", [True, False])
def test_each_draw_gets_the_mask_of_its_own_row(by_name):
    model, x, mask, y = sequences()
    robust = SinkhornLoss(model, nn.L1Loss(), 0.5, order=math.inf)
    value = robust(x, y, mask=mask, scale=2) if by_name else robust((x, mask, 2), y)
    slopes = 2 * model.linear.weight.norm() * mask.sum(dim=1).sqrt()
    exact = ((model(x, mask, 2) - y).abs() + 0.5 * slopes).mean()
    assert value.item() == pytest.approx(exact.item(), rel=0.01)
    ours, theirs = (torch.autograd.grad(v, model.linear.weight)[0] for v in (value, exact))
    torch.testing.assert_close(ours, theirs, rtol=0.03, atol=0.03)
    assert robust.evaluate(x, y, [0], mask=mask) == nn.L1Loss()(model(x, mask), y)


def test_a_further_input_gets_its_gradient():
    model, x, mask, y = sequences()
    mask = mask.float().requires_grad_()
    values = (
        SinkhornLoss(model, nn.MSELoss(), 1e-4)(x, y, mask=mask),
        nn.MSELoss()(model(x, mask), y),
    )
    ours, theirs = (torch.autograd.grad(value, mask)[0] for value in values)
    torch.testing.assert_close(ours, theirs, rtol=0.01, atol=1e-3)


def test_an_input_that_is_not_by_row_is_refused():
    model, x, mask, y = sequences()
    robust = SinkhornLoss(model, nn.MSELoss(), 0.1)
    with pytest.raises(ValueError, match="each of the 24 samples"):
        robust(x, y, mask=mask[0])
    with pytest.raises(ValueError, match="further inputs of the model by name"):
        robust(x, y, mask)


def images():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 8), nn.Tanh(), nn.Linear(8, 3))
    return model, torch.rand(16, 3, 4, 4), torch.randint(3, (16,))


@pytest.mark.parametrize(("norm", "p"), [("l1", 1), ("l2", 2), ("linf", math.inf)])
def test_at_order_inf_every_draw_stays_within_the_radius_and_the_box(norm, p):
    model, x, y = images()
    tops = np.array([1, 1.1, 2]).reshape(3, 1, 1)
    options = {"norm": norm, "order": math.inf}
    robust = SinkhornLoss(model, nn.CrossEntropyLoss(), 0.3, support=wdro.Box(0, tops), **options)
    found = robust.adversary(x, y)
    lengths = (found.x - x[:, None]).flatten(2).norm(p, dim=2)
    assert 0.28 < lengths.median() <= lengths.max() <= 0.3 + 1e-6
    assert found.x.min() >= 0
    assert (found.x <= torch.tensor(tops).float()).all()
    flat = wdro.Box(0, np.repeat(tops, 16))
    same = SinkhornLoss(model, nn.CrossEntropyLoss(), 0.3, support=flat, **options)
    assert same(x, y) == found.value > nn.CrossEntropyLoss()(model(x), y)


def test_a_box_that_does_not_broadcast_is_refused():
    model, x, y = images()
    with pytest.raises(ValueError, match=r"\(channels, 1, 1\)"):
        SinkhornLoss(model, nn.CrossEntropyLoss(), 0.3, support=wdro.Box([0, 0, 0]))(x, y)
    with pytest.raises(ValueError, match="must be vectors"):
        ball = wdro.Wasserstein(support=wdro.Box(np.zeros((2, 1))))
        wdro.DRORegressor(ambiguity=ball, radius=0.1).fit(np.eye(2), [0, 1])


def test_a_compiled_loss_is_not_compiled_again_at_each_step():
    model, x, y = images()
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    eager, robust = (SinkhornLoss(model, nn.CrossEntropyLoss(), 0.3) for _ in range(2))
    compiled = torch.compile(robust, backend=backend)
    compiled(x, y).backward()
    eager(x, y)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for step in range(4):
            labels = torch.where(torch.arange(16) < step, -100, y)
            torch.testing.assert_close(compiled(x, labels), eager(x, labels))
    assert any("linear" in graph.code for graph in graphs)


class RootMeanSquare(nn.MSELoss):
    def forward(self, output, y):
        return super().forward(output, y).sqrt()


class Doubled(nn.MSELoss):
    def forward(self, output, y):
        return 2 * super().forward(output, y)


@pytest.mark.parametrize("radius", [0, 0.1])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_subclass_keeps_its_meaning_or_is_refused(radius, reduction):
    torch.manual_seed(0)
    model, x, y = nn.Linear(3, 1), torch.randn(16, 3), torch.randn(16)
    with pytest.raises(ValueError, match="RootMeanSquare is no mean"):
        SinkhornLoss(model, RootMeanSquare(reduction=reduction), radius)(x, y)
    plain = SinkhornLoss(model, nn.MSELoss(), radius)(x, y)
    doubled = SinkhornLoss(model, Doubled(reduction=reduction), radius)(x, y)
    torch.testing.assert_close(doubled, 2 * plain)


def test_a_subclass_that_averages_its_weighted_rows_keeps_that_mean():
    class Focal(nn.CrossEntropyLoss):
        def forward(self, output, y):
            plain = nn.functional.cross_entropy(output, y, self.weight, reduction="none")
            each = (1 - (-plain).exp()) ** 2 * plain
            return each.mean() if self.reduction == "mean" else each

    torch.manual_seed(0)
    model, loss = nn.Linear(4, 3), Focal(torch.tensor([1.0, 2, 5]))
    x, y = torch.randn(32, 4), torch.randint(3, (32,))
    plain, robust = SinkhornLoss(model, loss, 0.1).evaluate(x, y, [0, 0.1])
    assert plain.item() == pytest.approx(loss(model(x), y).item())
    assert robust > plain


def test_a_box_allows_for_the_rounding_of_normalised_pixels():
    mean, std = np.array([[0.4914], [0.4822], [0.4465]]), np.array([[0.247], [0.2435], [0.2616]])
    x = (torch.arange(48).view(4, 3, 4) % 2 - torch.tensor(mean).float()) / torch.tensor(
        std
    ).float()
    model, box = (
        nn.Sequential(nn.Flatten(), nn.Linear(12, 1)),
        wdro.Box(-mean / std, (1 - mean) / std),
    )
    robust, y = SinkhornLoss(model, nn.MSELoss(), 0.1, support=box), torch.zeros(4, 1)
    assert (robust.adversary(x, y).x.numpy() <= (1 - mean) / std + 1e-5).all()
    with pytest.raises(ValueError, match=r"outside the support, by up to 0\.01"):
        robust(x + 0.01, y)
    with pytest.raises(ValueError, match="must be a tensor"):
        robust(x, y, mask=np.ones(4))
