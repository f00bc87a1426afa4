"""Learns the dtype that a trainer computes in, which its master weights do not tell."""

from collections.abc import Callable
from typing import Any

import torch

from parity.shards import FLOATS
from parity.tap import Tap

_PRODUCTS = ("mm", "mm.out", "addmm", "addmm.out", "bmm", "bmm.out")


class Products:
    """Watches matrix products until `stop`."""

    def __init__(self) -> None:
        self._seen: set[torch.dtype] = set()
        self._tap = Tap("aten", _PRODUCTS, self._see)

    def _see(self, _operator: str, arguments: dict[str, Any], run: Callable[[], Any]) -> Any:
        self._seen.add(arguments["mat2"].dtype)
        return run()

    def stop(self) -> dict[str, str]:
        """Returns the layout's keys: the narrowest dtype, if it is one that a layout can have."""
        self._tap.remove()
        floats = self._seen & FLOATS.keys()
        narrowest = max(floats, key=lambda dtype: torch.finfo(dtype).eps, default=None)
        return {} if narrowest in (None, torch.float16) else {"dtype": FLOATS[narrowest]}
