"""Captured, lazy, checkpointed and stateful models behave as the plain model does."""

import copy
import io

import pytest

import wdro_fw as wdro

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit", "ignore:Converting a tensor", "ignore:The tensor attributes"
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def network(*middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3))


def batch():
    return torch.randn(64, 4), torch.randint(3, (64,))


def robust(model, radius=0.3):
    return wdro.torch.SinkhornLoss(model, nn.CrossEntropyLoss(), radius)


def step(model, x, y):
    """The value, gradients and buffers after one call."""
    value = robust(model)(x, y)
    value.backward()
    return [value, *(each.grad for each in model.parameters()), *model.buffers()]


def captured(how, model, x):
    if how == "script":
        return torch.jit.script(model)
    if how == "compile":
        return torch.compile(model, backend="aot_eager")
    if how == "fx":
        return torch.fx.symbolic_trace(model)
    if how in ("trace", "loaded trace"):
        traced, stored = torch.jit.trace(model, x, check_trace=False), io.BytesIO()
        torch.jit.save(traced, stored)
        return traced if how == "trace" else torch.jit.load(io.BytesIO(stored.getvalue()))
    shapes = None if how == "fixed export" else [{0: torch.export.Dim.DYNAMIC}]
    return torch.export.export(model, (x,), dynamic_shapes=shapes).module()


CAPTURES = ["script", "compile", "fx", "trace", "loaded trace", "export"]


@pytest.mark.parametrize("how", CAPTURES)
def test_a_captured_batch_norm_is_updated_once(how):
    plain, (x, y) = network(nn.BatchNorm1d(6)), batch()
    model = captured(how, copy.deepcopy(plain), x)
    for buffer, start in zip(model.buffers(), plain.buffers(), strict=True):
        buffer.copy_(start)  # tracing ran the model
    robust(model).evaluate(x, y, [0, 1])
    torch.testing.assert_close(step(model, x, y), step(plain, x, y), rtol=1e-3, atol=1e-3)


def test_an_export_with_a_fixed_batch_size_works():
    plain, (x, y) = network(nn.BatchNorm1d(6)), batch()
    model = captured("fixed export", copy.deepcopy(plain), x)
    torch.testing.assert_close(step(model, x, y), step(plain, x, y), rtol=0.01, atol=0.01)
    assert model.state_dict()["1.num_batches_tracked"] == 1


@pytest.mark.parametrize("how", [*CAPTURES, "fixed export"])
def test_the_search_uses_no_dropout_in_a_captured_model(how):
    plain, (x, y) = network(nn.Dropout(0.5)), batch()
    model = captured(how, copy.deepcopy(plain), x)
    state = torch.get_rng_state()
    values = [robust(each).evaluate(x, y, [0, 0.3]) for each in (model, plain)]
    torch.testing.assert_close(*values)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(model(x), model(x))


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.LSTM(4, 4, 2, dropout=0.3, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, x):
        return self.attention(self.recurrent(x)[0]).transpose(1, 2)


@pytest.mark.parametrize("how", ["trace", "fixed export"])
def test_dropout_within_captured_recurrent_and_attention_layers(how):
    plain, x, y = Sequence(), torch.randn(8, 5, 4), torch.randint(4, (8, 5))
    model = captured(how, copy.deepcopy(plain), x)
    torch.testing.assert_close(*(robust(each).evaluate(x, y, [0, 0.3]) for each in (model, plain)))


class Stateful(nn.Module):
    """Counts its calls in every mode, in three ways, and grows a cache."""

    def __init__(self):
        super().__init__()
        self.register_buffer("in_place", torch.tensor(0))
        self.register_buffer("replaced", torch.tensor(0))
        self.register_buffer("cache", None)
        self.calls = self.cached = 0

    def forward(self, x):
        self.in_place += 1
        self.replaced, self.calls = self.replaced + 1, self.calls + 1
        if len(x) > self.cached:
            self.cache, self.cached = torch.ones(len(x), 1), len(x)
        return x * self.cache[: len(x)]


def test_any_other_state_is_updated_once():
    model = network(Stateful())
    counter = model[1].in_place
    step(model, *batch())
    assert (counter, model[1].replaced, model[1].calls) == (1, 1, 1)
    assert model[1].in_place is counter


def test_the_state_of_a_loss_is_updated_once():
    class Loss(Stateful):
        def forward(self, output, y):
            return nn.functional.cross_entropy(super().forward(output), y, reduction="none")

    loss = Loss()
    wdro.torch.SinkhornLoss(network(), loss, 0.3)(*batch()).backward()
    assert (loss.in_place, loss.replaced, loss.calls) == (1, 1, 1)


def test_a_scripted_loss_is_refused():
    with pytest.raises(ValueError, match="unscripted"):
        wdro.torch.SinkhornLoss(network(), torch.jit.script(nn.CrossEntropyLoss()), 0.3)(*batch())


@pytest.mark.parametrize("first_mode", [torch.enable_grad, torch.inference_mode])
def test_lazy_modules_are_built_by_the_first_call(first_mode):
    model = nn.Sequential(nn.LazyLinear(6), nn.LazyBatchNorm1d(), nn.Tanh(), nn.LazyLinear(3))
    plain, (x, y) = network(nn.BatchNorm1d(6)), batch()
    with first_mode():
        robust(model).evaluate(x, y, [0.3])
    assert (model[0].in_features, model[1].num_features, model[1].num_batches_tracked) == (4, 6, 0)
    plain.load_state_dict(model.state_dict())
    torch.testing.assert_close(step(model, x, y), step(plain, x, y))


class Checkpointed(nn.Sequential):
    is_reentrant = False

    def forward(self, x):
        from torch.utils.checkpoint import checkpoint

        return checkpoint(super().forward, x, use_reentrant=self.is_reentrant)


@pytest.mark.filterwarnings("error:None of the inputs")
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_changes_nothing(is_reentrant):
    layers, (x, y) = [nn.Linear(6, 6), nn.BatchNorm1d(6, track_running_stats=False)], batch()
    model = network(Checkpointed(*layers))
    model[1].is_reentrant = is_reentrant
    model[0].bias.requires_grad_(False)
    plain = copy.deepcopy(model)
    plain[1] = nn.Sequential(*plain[1])
    robust(model).evaluate(x, y, [0.3])
    assert all(each.grad is None for each in model.parameters())
    torch.testing.assert_close(step(model, x, y), step(plain, x, y))
