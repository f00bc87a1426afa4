"""What the recorder hands to the writer."""

from dataclasses import dataclass

from parity.boxes import Box, Shape
from parity.format import Bits


@dataclass(frozen=True)
class Piece:
    box: Box
    dtype: str
    bits: Bits
    term: int = 0
    terms: int = 1


@dataclass(frozen=True)
class Call:
    kind: str
    reduction: str
    group: str
    members: tuple[int, ...]
    peer: int
    dtype: str
    shape: Shape
