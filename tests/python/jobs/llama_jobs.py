"""The example's Llama in several layouts, right and wrong, from the seed folders in `..`."""

import json
import os
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import train
from model import Llama
from safetensors.torch import load_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module
from torch.distributed.tensor import parallel as tp

from parity import Recorder

STEPS = 3


def example(*flags, trainer_class=train.Trainer, recorded=True):
    if not recorded:
        del os.environ["PARITY_TRACE"]
    args = train.parse_arguments(
        ["--seed-dir=../llama", f"--steps={STEPS}", "--microbatches=2", *flags]
    )
    trainer = trainer_class(args)
    train.train(trainer, args)
    groups = trainer.mesh.get_all_groups()
    return {
        "weights": [p.to_local().flatten().tolist() for p in trainer.model.parameters()],
        "calls": [group._get_sequence_number_for_group() for group in groups],
    }


class Averaging(train.Trainer):
    def __init__(self, args):
        super().__init__(args)
        for module in (*self.model.model.layers.values(), self.model):
            module.set_gradient_divide_factor(args.fsdp)


class MeanOfMeans(train.Trainer):
    def forward_backward(self, input_ids, labels):
        self.own_count = int((self.own_rows(labels) != train.NO_LABEL).sum())
        return super().forward_backward(input_ids, labels)

    def loss(self, logits, labels):
        self.label_count = self.own_count * self.mesh["fsdp"].size()
        return super().loss(logits, labels)


class ClippingByStage(train.Trainer):
    def summed(self, value, *axes):
        return value if axes == ("pp",) else super().summed(value, *axes)


def seeded(folder="llama"):
    model = Llama(json.loads(Path("..", folder, "config.json").read_text()))
    model.load_state_dict(load_file(f"../{folder}/model.safetensors"), strict=False)
    return model


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def loop(model, *, folder="llama", replicas=1, before_clipping=None, validate=False, **options):
    data = load_file(f"../{folder}/batches.safetensors")
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)

    def loss_of(input_ids, labels):
        count = (labels != train.NO_LABEL).sum()
        if replicas > 1:
            input_ids, labels = (x.chunk(replicas)[dist.get_rank()] for x in (input_ids, labels))
        logits = model(input_ids).flatten(0, 1).float()
        return nn.functional.cross_entropy(logits, labels.flatten(), reduction="sum") / count

    @torch.no_grad()
    def val_loss():
        return loss_of(*(data[f"validation.{x}"].flatten(0, 1) for x in ("input_ids", "labels")))

    with Recorder(model, optimizer, **options) as recorder:
        recorder.log(val_loss=val_loss() if validate else None)
        for i in range(STEPS):
            with recorder.step():
                optimizer.zero_grad()
                loss = loss_of(data["train.input_ids"][i], data["train.labels"][i])
                (loss * replicas).backward()  # DDP averages.
                recorder.gradients()
                if before_clipping:
                    before_clipping()
                norm = whole(nn.utils.clip_grad_norm_(model.parameters(), 1.0))
                optimizer.step()
                if replicas > 1:
                    dist.all_reduce(loss.detach())
                recorder.log(loss=loss, grad_norm=norm)
            recorder.log(val_loss=val_loss() if validate else None)


def wrapped():
    model = seeded()
    model.model.layers["0"] = checkpoint_wrapper(model.model.layers["0"])
    model.model.layers["1"].mlp = torch.compile(model.model.layers["1"].mlp, backend="eager")
    loop(nn.parallel.DistributedDataParallel(model), replicas=2)


def renamed():
    names = {"0.model.layers.{}": "model.layers.{}", "0.model": "model", "0.lm_head": "lm_head"}
    loop(nn.Sequential(seeded()), names=names)


def tied_and_frozen():
    model = seeded("tied")
    model.lm_head.weight = model.model.embed_tokens.weight
    model.model = model._modules.pop("model")  # The head now comes first.
    model.model.layers["0"].requires_grad_(False)
    loop(model, folder="tied", validate=True)


def autocast():
    model = seeded()
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    loop(model)


def sequence_parallel(*, reduce_before_clipping):
    """The final norm sees half of each row, so its gradient is a sum over the ranks."""
    model, mesh = seeded(), init_device_mesh("cpu", (2,))
    split = tp.PrepareModuleInput(input_layouts=Replicate(), desired_input_layouts=Shard(1))
    tp.parallelize_module(model.model.norm, mesh, split)
    plan = {
        "model.norm": tp.SequenceParallel(),
        "lm_head": tp.ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
    }
    tp.parallelize_module(model, mesh, plan)
    for module in (model.model.embed_tokens, *model.model.layers.values()):
        for leaf in (m for m in module.modules() if not list(m.children())):
            distribute_module(
                leaf,
                mesh,
                input_fn=lambda _, x, mesh: DTensor.from_local(x[0], mesh),
                output_fn=lambda _, y, mesh: y.to_local(),
            )

    def reduce():
        weight = model.model.norm.weight
        weight.grad = weight.grad.redistribute(placements=weight.placements)

    loop(model, before_clipping=reduce if reduce_before_clipping else None)


JOBS = {
    "fsdp": (partial(example, "--fsdp=2"), 2),
    "pp": (partial(example, "--pp=2"), 2),
    "fsdp_tp": (partial(example, "--fsdp=2", "--tp=2"), 4),
    "fsdp_unrecorded": (partial(example, "--fsdp=2", recorded=False), 2),
    "ddp_and_wrappers": (wrapped, 2),
    "renamed": (renamed, 1),
    "tied_and_frozen": (tied_and_frozen, 1),
    "autocast": (autocast, 1),
    "partial_gradients": (partial(sequence_parallel, reduce_before_clipping=True), 2),
    "unclipped_partials": (partial(sequence_parallel, reduce_before_clipping=False), 2),
    "averaging": (partial(example, "--fsdp=2", trainer_class=Averaging), 2),
    "mean_of_means": (partial(example, "--fsdp=2", trainer_class=MeanOfMeans), 2),
    "clipping_by_stage": (partial(example, "--pp=2", trainer_class=ClippingByStage), 2),
}
