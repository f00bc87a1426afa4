"""Trains a Llama from a seed folder with FSDP2, tensor and pipeline parallelism, on the CPU."""

import argparse
import json
from pathlib import Path

import torch
import torch.distributed as dist
from model import Llama
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from parity import Recorder

NO_LABEL = -100


def shard(model: Llama, mesh: DeviceMesh) -> None:
    if mesh["tp"].size() > 1:
        plan = {
            "model.layers.*.self_attn.[qkv]_proj": ColwiseParallel(),
            "model.layers.*.self_attn.o_proj": RowwiseParallel(),
            "model.layers.*.mlp.gate_proj": ColwiseParallel(),
            "model.layers.*.mlp.up_proj": ColwiseParallel(),
            "model.layers.*.mlp.down_proj": RowwiseParallel(),
        }
        parallelize_module(model, mesh["tp"], plan)
    for module in (*model.model.layers.values(), model):
        fully_shard(module, mesh=mesh["fsdp"])
        # Each rank's loss is a share of the global mean, so gradients are summed, not averaged.
        module.set_gradient_divide_factor(1.0)
        module.set_force_sum_reduction_for_comms(True)


class Trainer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.mesh = init_device_mesh(
            "cpu", (args.pp, args.fsdp, args.tp), mesh_dim_names=("pp", "fsdp", "tp")
        )
        stage = self.mesh.get_local_rank("pp")
        self.model = Llama(json.loads((args.seed_dir / "config.json").read_text()), stage, args.pp)
        weights = load_file(args.seed_dir / "model.safetensors")
        self.model.load_state_dict({name: weights[name] for name in self.model.state_dict()})
        shard(self.model, self.mesh)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), args.lr, betas=(0.9, 0.95), weight_decay=0.1
        )
        self.clip_norm = args.clip_norm
        self.label_count = 1
        cpu, group = torch.device("cpu"), self.mesh.get_group("pp")
        self.schedule = ScheduleGPipe(
            PipelineStage(self.model, stage, args.pp, cpu, group=group),
            args.microbatches,
            self.loss,
            scale_grads=False,
        )

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        total = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")
        return total / self.label_count

    def summed(self, value: Tensor, *axes: str) -> Tensor:
        for axis in axes:
            dist.all_reduce(value, group=self.mesh.get_group(axis))
        return value

    def own_rows(self, batch: Tensor) -> Tensor:
        return batch.chunk(self.mesh["fsdp"].size())[self.mesh.get_local_rank("fsdp")]

    def forward_backward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        """Returns the global batch's loss."""
        self.optimizer.zero_grad()
        self.label_count = int((labels != NO_LABEL).sum())
        inputs = [self.own_rows(input_ids)] if self.model.first else []
        target = self.own_rows(labels) if self.model.last else None
        losses: list[Tensor] = []
        self.schedule.step(*inputs, target=target, losses=losses)
        return self.summed(sum((x.detach() for x in losses), torch.zeros(())), "fsdp", "pp")

    def clip(self) -> Tensor:
        """Returns the norm of all stages' gradients, before clipping."""
        gradients = [parameter.grad for parameter in self.model.parameters()]
        squares = torch.stack([g.square().sum().full_tensor() for g in gradients]).sum()
        norm = self.summed(squares, "pp").sqrt()
        for gradient in gradients:
            gradient.mul_(min(1.0, self.clip_norm / (norm.item() + 1e-6)))
        return norm


def train(trainer: Trainer, args: argparse.Namespace) -> None:
    data = load_file(args.seed_dir / "batches.safetensors")
    recorder = Recorder(trainer.model, trainer.optimizer)
    for i in range(args.steps):
        with recorder.step():
            loss = trainer.forward_backward(data["train.input_ids"][i], data["train.labels"][i])
            recorder.gradients()
            norm = trainer.clip()
            trainer.optimizer.step()
            recorder.log(loss=loss, grad_norm=norm)
        if dist.get_rank() == 0:
            print(f"step {i + 1}  loss {loss:.6f}  grad_norm {norm:.6f}")
    recorder.close()


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed-dir", type=Path, required=True)
    for flag in ("--fsdp", "--tp", "--pp", "--microbatches"):
        parser.add_argument(flag, type=int, default=1)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--clip-norm", type=float, default=1.0)
    return parser.parse_args(words)


if __name__ == "__main__":
    arguments = parse_arguments()
    dist.init_process_group("gloo")
    train(Trainer(arguments), arguments)
    dist.destroy_process_group()
