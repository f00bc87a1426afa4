"""Writes a seed folder here, and what PyTorch computes from it in fp64.

Needs torch, safetensors and transformers. The model is spelt out because transformers computes
norms, RoPE and softmax in fp32 whatever the dtype; it is checked against transformers to 1e-5.
"""

import tomllib
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

HERE = Path(__file__).parent
VOCAB, HIDDEN, LAYERS, HEAD_DIM, THETA, EPS, PAD = 19, 8, 2, 4, 500.0, 1e-4, 3
ROWS, POSITIONS, IGNORED = 3, 7, -100


def rotate(x: Tensor) -> Tensor:
    frequencies = THETA ** -(torch.arange(0, HEAD_DIM, 2, dtype=x.dtype) / HEAD_DIM)
    angles = torch.outer(torch.arange(POSITIONS, dtype=x.dtype), frequencies)
    turned = torch.complex(*x.chunk(2, dim=-1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat((turned.real, turned.imag), dim=-1)


def block_outputs(weights: dict[str, Tensor], tokens: Tensor, labels: Tensor) -> dict[str, Tensor]:
    def norm(x: Tensor, name: str) -> Tensor:
        return functional.rms_norm(x, (HIDDEN,), weights[f"{name}.weight"], EPS)

    def linear(x: Tensor, name: str) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"])

    x = functional.embedding(tokens, weights["model.embed_tokens.weight"], padding_idx=PAD)
    outputs = {"model.embed_tokens": x}
    for layer in (f"model.layers.{i}" for i in range(LAYERS)):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(h, f"{layer}.self_attn.{part}_proj").unflatten(2, (-1, HEAD_DIM)).transpose(1, 2)
            for part in "qkv"
        )
        heads = functional.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + linear(heads.transpose(1, 2).flatten(2), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = outputs[layer] = x + linear(functional.silu(gate) * up, f"{layer}.mlp.down_proj")
    outputs["model.norm"] = norm(x, "model.norm")
    outputs["lm_head"] = linear(outputs["model.norm"], "lm_head")
    outputs["token_losses"] = functional.cross_entropy(
        outputs["lm_head"].transpose(1, 2), labels, reduction="none"
    )
    return outputs


def make_model() -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=HIDDEN,
        intermediate_size=10,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=HEAD_DIM,
        rope_theta=THETA,
        rms_norm_eps=EPS,
        pad_token_id=PAD,
    )
    model = LlamaForCausalLM(config)
    for weight in model.parameters():
        weight.data = (
            torch.rand_like(weight) + 0.5 if weight.ndim == 1 else torch.randn_like(weight) / 3
        )
    return model


def make_batches(steps: int) -> dict[str, Tensor]:
    batches = {}
    for split, count in (("train", steps), ("validation", 2)):
        ids, labels = torch.randint(VOCAB, (2, count, ROWS, POSITIONS))
        batches[f"{split}.input_ids"] = ids.clone()
        batches[f"{split}.labels"] = labels.masked_fill(torch.rand(labels.shape) < 0.3, IGNORED)
    return batches


def main() -> None:
    torch.manual_seed(0)
    training = tomllib.loads((HERE / "scenario.toml").read_text())["training"]
    model, batches = make_model(), make_batches(training["steps"])
    model.save_pretrained(HERE)
    (HERE / "generation_config.json").unlink()
    save_file(batches, HERE / "batches.safetensors")

    weights = {name: w.double().requires_grad_() for name, w in model.state_dict().items()}
    settings = {key: training[key] for key in ("lr", "betas", "eps", "weight_decay")}
    optimizer = torch.optim.AdamW(weights.values(), **settings)
    expected: dict[str, Tensor] = {}
    curves: dict[str, list[Tensor]] = {"loss": [], "grad_norm": [], "val_loss": []}
    steps = zip(batches["train.input_ids"], batches["train.labels"], strict=True)
    for step, (tokens, labels) in enumerate(steps, start=1):
        outputs = block_outputs(weights, tokens, labels)
        for output in outputs.values():
            output.retain_grad()
        loss = outputs["token_losses"].sum() / (labels != IGNORED).sum()
        optimizer.zero_grad()
        loss.backward()
        if step == 1:
            assert (tokens == PAD).any()
            assert torch.allclose(model(tokens).logits.double(), outputs["lm_head"], atol=1e-5)
            for name, output in outputs.items():
                expected |= {f"output/{name}": output, f"output_gradient/{name}": output.grad}
            expected |= {f"gradient/{name}": w.grad.clone() for name, w in weights.items()}
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), training["clip_norm"])
        optimizer.step()
        curves["loss"].append(loss)
        curves["grad_norm"].append(norm)
        if step % training["validate_every"] == 0:
            ids, targets = (
                batches[f"validation.{k}"].flatten(0, 1) for k in ("input_ids", "labels")
            )
            losses = block_outputs(weights, ids, targets)["token_losses"]
            curves["val_loss"].append(losses.sum() / (targets != IGNORED).sum())

    assert min(curves["grad_norm"]) < training["clip_norm"] < max(curves["grad_norm"]), curves
    expected |= {name: torch.stack(values) for name, values in curves.items()}
    expected |= {f"final/{name}": weight for name, weight in weights.items()}
    save_file(
        {k: v.detach().contiguous() for k, v in expected.items()}, HERE / "expected.safetensors"
    )


if __name__ == "__main__":
    main()
