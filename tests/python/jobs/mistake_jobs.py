"""Wrong uses of the recorder. Each has its own trace folder, and gives its error's message."""

import contextlib
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.tensor import DTensor, Partial

from parity import Recorder, RecordError


def one_step(model=None, optimizer=None, *, gradients=1, update=True, inside=None):
    model = model or nn.Linear(2, 2)
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    with Recorder(model, optimizer) as recorder, recorder.step():
        model(torch.ones(2)).sum().backward()
        for _ in range(gradients):
            recorder.gradients()
        if update:
            optimizer.step()
        if inside:
            inside(recorder)


def with_optimizer(make):
    model = nn.Linear(2, 2)
    one_step(model, make(list(model.parameters())))


def with_extra(tensor, trained=False):
    model = nn.Linear(2, 2)
    model.extra = nn.Parameter(tensor, requires_grad=trained)
    one_step(model)


def partial(operation):
    return DTensor.from_local(torch.ones(1), init_device_mesh("cpu", (2,)), [Partial(operation)])


def flat_master():
    model = nn.Linear(2, 2, bias=False)
    model.weight.main_param = torch.ones(2)
    one_step(model, torch.optim.AdamW([model.weight.main_param]))


def same_names():
    parts = [nn.Linear(2, 2), nn.Linear(2, 2)]
    Recorder(parts, [torch.optim.AdamW(part.parameters()) for part in parts])


def swallowed_error():
    model = nn.Linear(2, 2)
    recorder = Recorder(model, torch.optim.AdamW(model.parameters()))
    with contextlib.suppress(ZeroDivisionError), recorder.step():
        raise ZeroDivisionError
    recorder.close()
    recorder.gradients()


def no_step():
    model = nn.Linear(2, 2)
    Recorder(model, torch.optim.AdamW(model.parameters())).close()


MISTAKES = {
    "no_gradients": lambda: one_step(gradients=0),
    "gradients_twice": lambda: one_step(gradients=2),
    "no_update": lambda: one_step(update=False),
    "sgd": lambda: with_optimizer(lambda ps: torch.optim.SGD(ps, momentum=0.9)),
    "not_optimized": lambda: with_optimizer(lambda ps: torch.optim.AdamW(ps[:1])),
    "foreign_tensor": lambda: with_optimizer(lambda ps: torch.optim.AdamW([*ps, torch.ones(5)])),
    "unused": lambda: with_extra(torch.ones(1), trained=True),
    "integers": lambda: with_extra(torch.ones(1, dtype=torch.int8)),
    "meta": lambda: with_extra(torch.ones(1, device="meta")),
    "partial_max": lambda: with_extra(partial("max")),
    "flat_master": flat_master,
    "fsdp1": lambda: one_step(
        FullyShardedDataParallel(nn.Linear(2, 2), device_id=torch.device("cpu"))
    ),
    "same_names": same_names,
    "partial_loss": lambda: one_step(inside=lambda r: r.log(loss=partial("sum"))),
    "many_losses": lambda: one_step(inside=lambda r: r.log(loss=torch.ones(2))),
    "logged_twice": lambda: one_step(inside=lambda r: [r.log(loss=1.0), r.log(loss=2.0)]),
    "any_source": lambda: one_step(inside=lambda _: dist.recv(torch.ones(1))),
    "two_recorders": lambda: one_step(inside=lambda _: one_step()),
    "swallowed_error": swallowed_error,
    "no_step": no_step,
}


def messages():
    found = {}
    for name, mistake in MISTAKES.items():
        os.environ["PARITY_TRACE"] = name
        try:
            mistake()
        except RecordError as error:
            found[name] = str(error)
    return found


JOBS = {"mistakes": (messages, 2)}
