"""A small convolutional network, which only another recording can judge."""

from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from parity import Recorder, Split


def network(dtype=torch.float32, ranks=1, gradient_scale=1):
    # Two ranks get uneven shards of the first weight, and one gets nothing of the last.
    model = nn.Sequential(nn.Conv2d(3, 33, 3), nn.GELU(), nn.Flatten(), nn.Linear(132, 1))
    model.to(dtype)
    images, targets = torch.randn(3, 8, 3, 4, 4).to(dtype), torch.randn(3, 8, 1).to(dtype)
    if ranks > 1:
        fully_shard(model, mesh=init_device_mesh("cpu", (ranks,)))
        images, targets = (x.chunk(ranks, dim=1)[dist.get_rank()] for x in (images, targets))
    optimizers = [torch.optim.Adam(model[0].parameters()), torch.optim.AdamW(model[3].parameters())]
    with Recorder(model, optimizers) as recorder:
        for x, y in zip(images, targets, strict=True):
            with recorder.step():
                model.zero_grad()
                loss = nn.functional.mse_loss(model(x), y)
                (loss * gradient_scale).backward()
                recorder.gradients()
                for optimizer in optimizers:
                    optimizer.step()
                if ranks > 1:
                    dist.all_reduce(loss.detach())
                recorder.log(loss=loss / ranks)


def placements():
    """Every weight, and every gradient, is the numbers 0 to 23 in 8 rows."""
    mesh, rank = init_device_mesh("cpu", (2,)), dist.get_rank()
    numbers = torch.arange(24.0).view(8, 3)
    interleaved = numbers.view(2, 2, 2, 3)[:, rank].flatten(0, 1)

    def placed(local, placement):
        return DTensor.from_local(local, mesh, [placement], shape=(8, 3), stride=(3, 1))

    tensors = {
        "columns": placed(numbers.chunk(2, dim=1)[rank], Shard(1)),
        "strided": placed(interleaved, _StridedShard(0, split_factor=2)),
        "sum": placed(numbers * (3, -2)[rank], Partial()),
        "mean": placed(numbers * (3, -1)[rank], Partial("avg")),
        "fused": interleaved,
        "transposed": numbers.T.contiguous().T,
        "bf16": numbers.bfloat16(),
        "fp16": numbers.half(),
        "with_master": torch.zeros(8, 3).bfloat16(),
    }
    model = nn.ParameterDict({name: nn.Parameter(tensor) for name, tensor in tensors.items()})
    model["with_master"].main_param, model["with_master"].main_grad = numbers.clone(), numbers
    masters = [getattr(p, "main_param", p) for p in model.parameters()]
    optimizer = torch.optim.AdamW(masters)
    split = {id(model["fused"]): Split(dim=0, index=rank, count=2, blocks=2)}
    with Recorder(model, optimizer, split=lambda p: split.get(id(p))) as recorder, recorder.step():
        for master in masters:
            optimizer.state[master] = {"exp_avg": master.data, "exp_avg_sq": master.data}
        for parameter in model.parameters():
            parameter.grad = parameter.detach()
        recorder.gradients()
    return sorted(tensors)


JOBS = {
    "network": (network, 1),
    "network_fp64": (partial(network, torch.float64), 1),
    "network_fsdp": (partial(network, ranks=2), 2),
    "network_scaled": (partial(network, ranks=2, gradient_scale=1.01), 2),
    "placements": (placements, 2),
}
