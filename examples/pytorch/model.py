"""A Llama under Hugging Face's names, of which a pipeline stage builds only its own part."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Config = dict[str, Any]  # a seed folder's config.json


def rotated(x: Tensor, theta: float) -> Tensor:
    """RoPE on [rows, heads, positions, head_dim]."""
    positions, width = x.shape[-2:]
    frequencies = theta ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(positions).unsqueeze(1) * frequencies
    cos, sin = angles.cos().to(x), angles.sin().to(x)
    first, second = x.chunk(2, dim=-1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, heads = config["hidden_size"], config["num_attention_heads"]
        self.head_dim, self.theta = config.get("head_dim", width // heads), config["rope_theta"]
        kv_width = config["num_key_value_heads"] * self.head_dim
        self.q_proj = nn.Linear(width, heads * self.head_dim, bias=False)
        self.k_proj = nn.Linear(width, kv_width, bias=False)
        self.v_proj = nn.Linear(width, kv_width, bias=False)
        self.o_proj = nn.Linear(heads * self.head_dim, width, bias=False)

    def heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        q = rotated(self.heads(self.q_proj(x)), self.theta)
        k = rotated(self.heads(self.k_proj(x)), self.theta)
        v = self.heads(self.v_proj(x))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        self.mlp = FeedForward(config)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config, stage: int = 0, stages: int = 1) -> None:
        super().__init__()
        self.first, self.last = stage == 0, stage == stages - 1
        width, depth = config["hidden_size"], config["num_hidden_layers"]
        own_layers = range(stage * depth // stages, (stage + 1) * depth // stages)
        self.model = nn.Module()
        if self.first:
            self.model.embed_tokens = nn.Embedding(config["vocab_size"], width)
        self.model.layers = nn.ModuleDict({str(i): Layer(config) for i in own_layers})
        if self.last:
            self.model.norm = nn.RMSNorm(width, config["rms_norm_eps"])
            self.lm_head = nn.Linear(width, config["vocab_size"], bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.first:
            x = self.model.embed_tokens(x)
        for layer in self.model.layers.values():
            x = layer(x)
        return self.lm_head(self.model.norm(x)) if self.last else x
