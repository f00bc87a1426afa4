"""English text and Hugging Face's initial weights, made without a download or PyTorch."""

import json
import random
import re
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from safetensors.numpy import save_file


def write_english_tokens(path: Path, vocabulary: int, draw: random.Random) -> int:
    """Python's language reference, from a drawn place on. Gives the id of the full stop.

    The most frequent words are tokens, and the others are spelled out in bytes.
    """
    words = re.findall(r" ?\w+|[^\w ]", re.sub(r"[ \t]+", " ", " ".join(topics.values())))
    frequent = Counter(word for word in words if len(word) > 1).most_common(vocabulary - 256)
    ids = {word: 256 + rank for rank, (word, _) in enumerate(frequent)}
    start = draw.randrange(len(words))
    tokens = [
        token
        for word in words[start:] + words[:start]
        for token in ([ids[word]] if word in ids else word.encode())
    ]
    path.write_text(" ".join(map(str, tokens)))
    return ord(".")


def write_hugging_face_llama(folder: Path, config: dict[str, Any], seed: int) -> None:
    """As LlamaForCausalLM(config) starts: matrices have deviation 0.02, and norm weights are 1."""
    hidden, wide = config["hidden_size"], config["intermediate_size"]
    shared = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (shared, hidden),
        "self_attn.v_proj": (shared, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (wide, hidden),
        "mlp.up_proj": (wide, hidden),
        "mlp.down_proj": (hidden, wide),
    }
    shapes = {"model.embed_tokens": (config["vocab_size"], hidden), "model.norm": (hidden,)}
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = shapes["model.embed_tokens"]

    draw = np.random.default_rng(seed)
    weights = {
        f"{name}.weight": np.ones(shape) if len(shape) == 1 else draw.normal(0, 0.02, shape)
        for name, shape in shapes.items()
    }
    folder.mkdir(exist_ok=True)
    save_file({k: w.astype(np.float32) for k, w in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 1e-6}))
