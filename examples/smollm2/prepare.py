"""Downloads SmolLM2-135M-Instruct, and turns a text into its tokens, for scenario.toml."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, nargs="?", help="by default, Python's language reference")
source = parser.parse_args().text

snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    local_dir=HERE / "model",
    allow_patterns=["config.json", "model.safetensors", "tokenizer.json"],
)
text = source.read_text(encoding="utf-8-sig") if source else " ".join(topics.values())
tokens = Tokenizer.from_file(str(HERE / "model/tokenizer.json")).encode(text).ids
(HERE / "tokens.txt").write_text(" ".join(map(str, tokens)))
print(f"wrote the model and {len(tokens)} tokens to {HERE}")
