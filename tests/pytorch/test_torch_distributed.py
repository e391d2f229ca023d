"""Two gloo ranks on loopback, against one process that averages their gradients."""

import gc
import importlib
import socket
from contextlib import nullcontext
from datetime import timedelta
from functools import partial

import pytest

import wdro_fw as wdro

torch = pytest.importorskip("torch")
nn, DDP = torch.nn, torch.nn.parallel.DistributedDataParallel
STEPS, MICRO_BATCHES = 3, 2


def robust(model):
    return wdro.torch.SinkhornLoss(model, nn.CrossEntropyLoss(), 0.3)


SETUPS = {
    "plain": lambda model, ddp: robust(ddp(model)),
    "inside a module": lambda model, ddp: robust(nn.Sequential(ddp(model))),
    "outside the loss": lambda model, ddp: ddp(robust(model)),
}
OPTIONS = {
    "default": {},
    "static": {"static_graph": True},
    "unused": {"find_unused_parameters": True},
}
CASES = [(s, o, skips) for s in SETUPS for o in OPTIONS for skips in (False, True)]


def network(options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
    if options != "default":
        model.unused = nn.Parameter(torch.ones(1))
    return model.double()


def batch(rank, step, part):
    generator = torch.Generator().manual_seed(100 * rank + 10 * step + part)
    x = torch.randn(8, 4, generator=generator, dtype=torch.float64)
    y = torch.randint(3, (8,), generator=generator)
    return x, y.fill_(-100) if (rank, step, part) == (1, 1, 1) else y


def train(rank, setup, options, skips):
    model = network(options)
    loss = SETUPS[setup](model, partial(DDP, **OPTIONS[options]))
    ddp = next(module for module in loss.modules() if isinstance(module, DDP))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(STEPS):
        optimiser.zero_grad()
        for part in range(MICRO_BATCHES):
            # Torch itself needs a static graph's first pass to be synchronised.
            is_local = skips and part == 0 and (step > 0 or options != "static")
            with ddp.no_sync() if is_local else nullcontext():
                loss(*batch(rank, step, part)).backward()
        optimiser.step()
        if rank == 0:  # must not wait for the other rank
            getattr(loss, "module", loss).evaluate(*batch(0, 0, 0), [0, 1])
    return [each.detach() for each in model.parameters()]


def train_rank(rank, folder):
    """Nothing may hold the group at the end: a gloo thread that outlives Python can abort."""
    # Torch would import this later, and its default arguments would then hold the group.
    importlib.import_module("torch.distributed.nn")
    torch.set_num_threads(1)
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    torch.distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60)
    )
    torch.save({case: train(rank, *case) for case in CASES}, folder / f"{rank}.pt")
    gc.collect()
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", loopback)
        torch.multiprocessing.spawn(train_rank, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize(("setup", "options", "skips"), CASES)
def test_the_ranks_agree_with_one_process(ranks, setup, options, skips):
    model = network(options)
    losses, optimiser = [robust(model), robust(model)], torch.optim.SGD(model.parameters(), 0.1)
    for step in range(STEPS):
        optimiser.zero_grad()
        for rank, loss in enumerate(losses):
            for part in range(MICRO_BATCHES):
                (loss(*batch(rank, step, part)) / 2).backward()
        optimiser.step()
    first, second = (results[setup, options, skips] for results in ranks)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, list(model.parameters()))
