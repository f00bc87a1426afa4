"""Turns what a rank holds of a tensor into pieces of the global tensor, without communication."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from parity.boxes import Shape, Split, boxes_of, held_indices
from parity.errors import RecordError
from parity.format import BITS, MAX_DIMENSIONS
from parity.records import Piece

FLOATS = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
}
_INTEGER_OF_SIZE = {8: torch.int64, 4: torch.int32, 2: torch.int16}


@dataclass
class _Shard:
    local: Tensor
    global_shape: Shape
    splits: list[Split] = field(default_factory=list)
    term: int = 0
    terms: int = 1


def _is_dtensor(tensor: Tensor) -> bool:
    # The import takes a second, and a trainer that has DTensors has already made it.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def _shard_of_dtensor(tensor: Tensor) -> _Shard:
    mesh = tensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        raise RecordError("this rank is not in its device mesh")
    shard = _Shard(tensor.to_local(), tuple(tensor.shape))
    if hasattr(shard.local, "trigger_wait"):  # the result of a collective that is under way
        shard.local = shard.local.trigger_wait()
    for placement, index, count in zip(tensor.placements, coordinate, mesh.shape, strict=True):
        kind = type(placement).__name__  # Subclasses mean something else.
        if kind in ("Shard", "_StridedShard"):
            blocks = getattr(placement, "split_factor", 1)
            shard.splits.append(Split(placement.dim, index, count, blocks))
        elif kind == "Partial" and placement.reduce_op in ("sum", "avg"):
            shard.term, shard.terms = shard.term * count + index, shard.terms * count
            if placement.reduce_op == "avg":
                shard.local = shard.local / count
        elif kind != "Replicate":
            raise RecordError(f"its placement {placement!r} is neither a shard nor a sum")
    return shard


def _shard_of(tensor: Tensor, split: Split | None) -> _Shard:
    if _is_dtensor(tensor):
        if split is not None:
            raise RecordError("it is a DTensor, which has its own placement, and also has a Split")
        return _shard_of_dtensor(tensor)
    if split is None:
        return _Shard(tensor, tuple(tensor.shape))
    if not -tensor.ndim <= split.dim < tensor.ndim:
        raise RecordError(f"{split} does not fit its shape {list(tensor.shape)}")
    shape = list(tensor.shape)
    shape[split.dim] *= split.count
    return _Shard(tensor, tuple(shape), [split])


def _on_host(local: Tensor) -> Tensor:
    if type(local).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise RecordError(f"it is a {type(local).__name__}, whose elements cannot be read")
    if local.is_meta:
        raise RecordError("it is on the meta device, and has no values")
    if local.dtype not in FLOATS:
        raise RecordError(f"it is {local.dtype}, and a trace holds {', '.join(FLOATS.values())}")
    if local.ndim > MAX_DIMENSIONS:
        raise RecordError(f"it has {local.ndim} dimensions, and a trace holds {MAX_DIMENSIONS}")
    return local.detach().to_dense().cpu()


def pieces_of(tensor: Tensor, split: Split | None) -> Iterator[Piece]:
    with torch.no_grad():
        shard = _shard_of(tensor, split)
        local = _on_host(shard.local)
    held = held_indices(shard.global_shape, shard.splits)
    extent = [len(indices) for indices in held]
    if extent != list(local.shape) and (local.numel() > 0 or 0 not in extent):
        raise RecordError(f"this rank holds {list(local.shape)}, but its placement gives {extent}")
    dtype = FLOATS[local.dtype]
    bits = local.view(_INTEGER_OF_SIZE[local.element_size()]).numpy().view(BITS[dtype])
    for box, slices in boxes_of(shard.global_shape, held):
        yield Piece(box, dtype, bits[(*slices, ...)], shard.term, shard.terms)


def number_of(value: float | Tensor) -> float:
    if not isinstance(value, Tensor):
        return float(value)
    if _is_dtensor(value):
        if not all(placement.is_replicate() for placement in value.placements):
            raise RecordError(f"it is placed as {value.placements}; log its full_tensor()")
        value = value.to_local()
    if value.numel() != 1:
        raise RecordError(f"it has the shape {list(value.shape)}, and must be one number")
    return float(value.item())
