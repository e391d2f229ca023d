import copy
import io
import math
from itertools import islice

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import wdro_fw as wdro
from compare import assert_allclose

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def linear_case(features, dtype=torch.float64, rows=30):
    model = nn.Linear(features, 1, dtype=dtype)
    return model, torch.randn(rows, features, dtype=dtype), torch.randn(rows, dtype=dtype)


def closed_form(model, x, y, radius, temperature, width):
    squares, size = (y - model(x)[:, 0]).square().mean().item(), model.weight.square().sum().item()

    def dual(price):
        v = 1 / (1 / width**2 + 2 * price / temperature)
        q = 1 - 2 * v * size / temperature
        logs = x.shape[1] / 2 * math.log(v / width**2) - math.log(q) / 2
        return price * radius**2 + temperature * logs + squares / q

    lowest = max(size - temperature / (2 * width**2), 0)
    return minimize_scalar(dual, bounds=(lowest + 1e-9, 1e3), method="bounded")


@pytest.mark.parametrize(
    ("importance", "features", "temperature", "width", "radius"),
    [
        (False, 2, 0.5, 0.2, 0.3),
        (False, 3, 1.0, 0.1, 0.3),
        (False, 2, 0.5, 5.0, 0.3),
        (True, 2, 0.5, 0.2, 0.3),
        (True, 2, 0.5, 5.0, 0.3),
        (True, 100, 0.002, 0.1, 0.5),
    ],
)
def test_the_value_is_the_closed_form(importance, features, temperature, width, radius):
    model, x, y = linear_case(features)
    options = {"temperature": temperature, "width": width, "importance": importance}
    robust = wdro.torch.SinkhornLoss(model, nn.MSELoss(), radius, n_samples=2000, **options)
    values = np.array([robust(x, y).item() for _ in range(8)])
    expected = closed_form(model, x, y, radius, temperature, width)
    error = values.std(ddof=1) / 8**0.5
    assert error < 2e-3 * abs(expected.fun)
    assert values.mean() == pytest.approx(expected.fun, abs=4 * error + 1e-4)
    assert robust.adversary(x, y).price.item() == pytest.approx(expected.x, rel=0.1, abs=0.01)


def test_the_gradient_is_that_of_the_closed_form():
    model, x, y = linear_case(3)
    options = {"temperature": 0.1, "width": 0.2}
    wdro.torch.SinkhornLoss(model, nn.MSELoss(), 0.3, n_samples=4000, **options)(x, y).backward()
    values = []
    for step in (-1e-4, 2e-4):
        model.weight.data[0, 0] += step
        values.append(closed_form(model, x, y, 0.3, **options).fun)
    assert model.weight.grad[0, 0].item() == pytest.approx(np.diff(values)[0] / 2e-4, rel=0.02)


@pytest.mark.parametrize(("features", "scale"), [(2, 1), (50, 1), (2, 1000), (50, 1000)])
def test_training_with_the_defaults_reaches_the_exact_optimum(features, scale):
    from sinkhorn import LinearTask, ours

    task = LinearTask(features, scale)
    _, excess = list(islice(task.training(ours, 0.03), 200))[-1]
    assert -1e-6 < excess < 0.02


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {}),
        ("squared", {"target_cost": 2.0}),
        ("squared", {"norm": "linf"}),
        ("squared", {"norm": wdro.Lp(3)}),
        ("absolute", {"norm": "l1", "order": 1}),
        ("absolute", {"norm": "linf", "order": 4}),
        ("squared", {"order": math.inf}),
        ("squared", {"norm": "linf", "order": math.inf}),
        ("absolute", {"norm": "l1", "order": math.inf}),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_default_value_is_near_the_exact_worst_case(loss, options, dtype):
    model, x, y = linear_case(20, dtype)
    function = nn.functional.mse_loss if loss == "squared" else nn.L1Loss(reduction="sum")
    values = wdro.torch.SinkhornLoss(model, function, 1, **options).evaluate(x, y, [0, 0.1, 1, 10])
    ball = wdro.Wasserstein(**{"target_cost": math.inf} | options)
    problem = wdro.Problem(loss, (x.numpy(), y.numpy()), ambiguity=ball)
    coef, intercept = model.weight.detach().double().numpy()[0], model.bias.item()
    forms = [problem.ambiguity.form(problem.task, radius) for radius in (0, 0.1, 1, 10)]
    assert values.dtype == dtype
    assert values.tolist() == pytest.approx([f.objective(coef, intercept) for f in forms], rel=0.02)


def image_case():
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(18, 3)]
    return nn.Sequential(*layers), torch.rand(16, 1, 5, 5).round(), torch.randint(3, (16,))


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_the_adversary_stays_in_the_ball_and_the_box(norm):
    model, x, y = image_case()
    loss = nn.CrossEntropyLoss(reduction="none")
    robust = wdro.torch.SinkhornLoss(model.eval(), loss, 0.3, norm=norm, support=wdro.Box(0, 1))
    found = robust.adversary(x, y)
    assert found.x.shape == (16, 4, 1, 5, 5)
    assert 0 <= found.x.min() <= found.x.max() <= 1
    assert (found.y == y[:, None]).all()
    assert_allclose(found.weights.sum(dim=1), 1, rtol=1e-5)
    lengths = (found.x - x[:, None]).flatten(2).norm(robust.p, dim=2)
    assert 0.25 < (found.weights * lengths**2).sum(dim=1).mean().sqrt() < 0.3 * 1.001
    losses = loss(model(found.x.flatten(0, 1)), found.y.flatten())
    reached, plain = (found.weights.flatten() @ losses).item() / 16, loss(model(x), y).mean().item()
    assert robust(x, y).item() - plain == pytest.approx(reached - plain, rel=0.1)
    assert reached > plain
    with pytest.raises(ValueError, match="outside the support"):
        robust(2 * x, y)


@pytest.mark.parametrize("importance", [True, False])
@pytest.mark.parametrize("options", [{}, {"width": 100.0}, {"n_samples": 1}, {"order": 1}], ids=str)
@pytest.mark.parametrize("radius", [1e-8, 0.1, 1e4])
@pytest.mark.parametrize("zero", [False, True])
def test_the_dual_never_runs_off(zero, radius, options, importance):
    model, x, y = linear_case(200, torch.float32, rows=3)
    model.weight.data *= not zero
    value = wdro.torch.SinkhornLoss(model, nn.MSELoss(), radius, importance=importance, **options)(
        x, y
    )
    value.backward()
    plain = (model(x)[:, 0] - y).square().mean().item()
    assert (
        0.9 * plain
        < value.item()
        < 1.1 * (plain**0.5 + 3 * radius * model.weight.norm().item()) ** 2
    )
    assert model.weight.grad.isfinite().all()


def test_it_leaves_the_generator_frozen_parameters_and_statistics_alone():
    model, x, y = image_case()
    model[0].requires_grad_(False)
    robust, state = (
        wdro.torch.SinkhornLoss(model, nn.CrossEntropyLoss(), 0.3),
        torch.get_rng_state(),
    )
    expected = copy.deepcopy(model)
    expected(robust.adversary(x, y).x.flatten(0, 1))
    robust.evaluate(x, y, [0, 1])
    robust(x, y).backward()
    assert torch.equal(torch.get_rng_state(), state)
    assert model[1].num_batches_tracked == 1
    assert torch.equal(model[1].running_var, expected[1].running_var)
    assert (model[0].weight.grad, model[0].weight.requires_grad) == (None, False)
    assert model[4].weight.grad.any()
    assert all(module.training for module in model.modules())
    assert robust.loss.reduction == "mean"


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "compile_model", [lambda model: model, torch.jit.script], ids=["eager", "script"]
)
def test_other_norm_layers_and_whole_number_targets(compile_model):
    layers = [nn.InstanceNorm1d(2, track_running_stats=True), nn.BatchNorm1d(2), nn.Flatten()]
    model = compile_model(nn.Sequential(*layers, nn.Linear(6, 1)))
    x, counts = torch.randn(20, 2, 3) + 5, torch.randint(9, (20,))
    robust, before = (
        wdro.torch.SinkhornLoss(model, nn.PoissonNLLLoss(), 0.1),
        copy.deepcopy(model.state_dict()),
    )
    assert robust.evaluate(x, counts, [0.1]) == robust.evaluate(x, counts.float(), [0.1])
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    (robust(x, counts) + robust(x, counts)).backward()


def test_no_mode_switches_the_robustness_off():
    linear, x, y = linear_case(5)
    robust = wdro.torch.SinkhornLoss(nn.Sequential(nn.Dropout(0.5), linear), nn.MSELoss(), 1)
    values = [robust.train()(x, y), robust.eval()(x, y)]
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            values.append(robust(x * 1, y * 1))
    exact = ((linear(x)[:, 0] - y).square().mean().sqrt() + linear.weight.norm()).item() ** 2
    assert [value.item() for value in values] == pytest.approx([exact] * 4, rel=0.02)


def test_the_state_dict_resumes_the_same_draws():
    model, x, y = image_case()
    robust = wdro.torch.SinkhornLoss(model, nn.CrossEntropyLoss(), 0.3, seed=7)
    first, stored = robust.adversary(x, y).x, io.BytesIO()
    robust(x, y)
    torch.save(robust.state_dict(), stored)
    other = wdro.torch.SinkhornLoss(image_case()[0], nn.CrossEntropyLoss(), 0.3)
    other.load_state_dict(torch.load(io.BytesIO(stored.getvalue())))
    assert torch.equal(other.adversary(x, y).x, robust.adversary(x, y).x)
    assert not torch.equal(first, robust.adversary(x, y).x)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_it_follows_the_device_and_dtype(dtype, device):
    model, x, y = linear_case(4, torch.float32)
    robust = wdro.torch.SinkhornLoss(model, nn.MSELoss(), 0.5).to(device, dtype)
    x = x.to(device, dtype).requires_grad_()
    value = robust(x, y.to(device, dtype))
    value.backward()
    assert (value.device.type, value.dtype, x.grad.dtype) == (device, dtype, dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, y: wdro.torch.SinkhornLoss(m, nn.MSELoss, 1), r"nn.MSELoss\(\)"),
        (lambda m, x, y: wdro.torch.SinkhornLoss(m, nn.MSELoss(), -1), "radius"),
        (lambda m, x, y: wdro.torch.SinkhornLoss(m, nn.MSELoss(), 1, order=0.5), "order"),
        (
            lambda m, x, y: wdro.torch.SinkhornLoss(m, lambda a, b: (a - b).sum(), 1)(x, y),
            "each of",
        ),
        (lambda m, x, y: wdro.torch.SinkhornLoss(m, nn.MSELoss(), 1)(x.long(), y), "floating"),
        (lambda m, x, y: wdro.torch.SinkhornLoss(m, nn.MSELoss(), 1)(x, y[1:]), "30 and 29"),
    ],
)
def test_mistakes_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(*linear_case(2))


@pytest.mark.parametrize("seed", range(3))
def test_robust_training_resists_an_attack_on_digits(seed):
    from robust_digits import accuracies

    (_, plain), (clean, robust) = accuracies(seed, False), accuracies(seed, True)
    assert robust > plain
    assert clean > 0.9


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_squeezed_batch_of_one(outputs):
    from wdro_fw.torch import SinkhornLoss

    model = nn.Linear(4, outputs)
    loss, y = (
        (nn.MSELoss(), torch.ones(1))
        if outputs == 1
        else (nn.CrossEntropyLoss(), torch.tensor([2]))
    )
    robust, x = SinkhornLoss(model, loss, 0.1), torch.randn(1, 4)
    expected = robust.evaluate(x, y, [0, 0.1])
    model.register_forward_hook(lambda _, __, output: output.squeeze())
    torch.testing.assert_close(robust.evaluate(x, y, [0, 0.1]), expected)


def test_a_model_that_cuts_off_the_gradient_is_explained():
    from wdro_fw.torch import SinkhornLoss

    model = nn.Linear(4, 1)
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    with pytest.raises(ValueError, match="No gradient reaches x"):
        SinkhornLoss(model, nn.MSELoss(), 0.1)(torch.randn(5, 4), torch.randn(5))
