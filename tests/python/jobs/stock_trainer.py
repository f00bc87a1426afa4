"""Usage: stock_trainer.py RUNS.json

Hugging Face's Llama with PyTorch's stock AdamW and clipping, on one rank. The file maps each
trace's folder to the fields of a Run, so that one process records them all.
"""

import json
import os
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import LlamaForCausalLM

from parity import Recorder

aten = torch.ops.aten


@dataclass
class Run:
    seed: str
    steps: int = 6
    values_at: str = "all"
    microbatches: int = 1
    lr: float = 1e-3
    warmup: int = 0  # from a learning rate of 0
    beta2: float = 0.95
    logs_norm: bool = True
    dtype: str = "float32"
    autocast: str | None = None
    tf32: str | None = None  # "round", "cut", or "fp16" for a cast that is no TF32
    fp32_powers: bool = False
    attention: str = "sdpa"
    activation: str = "silu"
    small_epsilon_in: str | None = None
    fault: str | None = None
    fault_from: int = 3


class Tf32(TorchDispatchMode):
    """Products as a tensor core makes them: from factors with ten bits of mantissa."""

    def __init__(self, how):
        super().__init__()
        self.how = how

    def narrowed(self, x):
        if self.how == "fp16":
            return x.half().float()
        half = 0x1000 if self.how == "round" else 0
        return ((x.view(torch.int32) + half) & -0x2000).view(x.dtype)

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        if operator in (aten.mm.default, aten.bmm.default):
            args = [self.narrowed(x) for x in args]
        return operator(*args, **(kwargs or {}))


def make_optimizer(model, run):
    decay = 0.0 if run.fault == "no_decay" else 0.1
    if run.fp32_powers:  # the code path of CUDA graphs, whose step count is an fp32 tensor
        sys.modules["torch.optim.adam"]._get_capturable_supported_devices = lambda **_: ["cpu"]
    return torch.optim.AdamW(
        model.parameters(), run.lr, (0.9, run.beta2), weight_decay=decay, capturable=run.fp32_powers
    )


def backward(model, ids, labels, run):
    loss = 0.0
    for rows, targets in zip(*(x.chunk(run.microbatches) for x in (ids, labels)), strict=True):
        narrow = getattr(torch, run.autocast or "bfloat16")
        with torch.autocast("cpu", narrow, enabled=run.autocast is not None):
            logits = model(rows).logits.to(getattr(torch, run.dtype))
        total = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), reduction="sum"
        )
        share = total / (labels != -100).sum()
        share.backward()
        loss += share.detach()
    return loss


def spoil_gradients(model, fault):
    one = model.model.layers[0].mlp.up_proj.weight.grad
    if fault == "zero":
        one.zero_()
    elif fault == "half":
        torch._foreach_mul_([weight.grad for weight in model.parameters()], 0.5)
    elif fault == "thousandth":
        one.mul_(1.002)
    elif fault == "shuffled":
        one.copy_(one.roll(1, 0))
    elif fault == "infinite":
        one[0, 0] = float("inf")


def train(run):
    model = LlamaForCausalLM.from_pretrained(
        run.seed,
        dtype=getattr(torch, run.dtype),
        attn_implementation=run.attention,
        hidden_act=run.activation,
    ).train()
    if run.small_epsilon_in:
        model.get_submodule(run.small_epsilon_in).variance_epsilon = 1e-6
    optimizer = make_optimizer(model, run)
    data = load_file(Path(run.seed, "batches.safetensors"))
    with Recorder(model, optimizer) as recorder:
        for step in range(1, run.steps + 1):
            fault = run.fault if step >= run.fault_from else None
            rate = run.lr * (min(1, (step - 1) / run.warmup) if run.warmup else 1)
            optimizer.param_groups[0]["lr"] = rate * {"rate": 1.01, "stuck": 0}.get(fault, 1)
            with recorder.step():
                optimizer.zero_grad()
                ids, labels = data["train.input_ids"][step - 1], data["train.labels"][step - 1]
                with Tf32(run.tf32) if run.tf32 else nullcontext():
                    loss = backward(model, ids, labels, run)
                spoil_gradients(model, fault)
                recorder.gradients()
                most = 1e9 if fault == "unclipped" else 1.0
                norm = torch.nn.utils.clip_grad_norm_(model.parameters(), most)
                optimizer.step()
                norm = norm * (1.02 if fault == "logged_norm" else 1)
                recorder.log(loss=loss, grad_norm=norm if run.logs_norm else None)


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")  # which a CPU ignores
    for folder, fields in json.loads(Path(sys.argv[1]).read_text()).items():
        one_run = Run(**fields)
        os.environ.update(PARITY_TRACE=folder, PARITY_STEPS=one_run.values_at)
        train(one_run)
