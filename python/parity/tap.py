"""Shows the arguments of chosen operators to a function, just before their kernels run.

A TorchDispatchMode would do that too, but it slows every operator, turns torch.compile off, covers
only one thread, and makes some operators take other paths. A kernel for BackendSelect, a dispatch
key that every call passes through, touches only the operators that it is registered for.
"""

from collections.abc import Callable, Iterable
from typing import Any, cast

import torch

Watcher = Callable[[str, dict[str, Any]], None]

_KEY = torch._C.DispatchKey


def operators_of(namespace: str) -> list[str]:
    qualified = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    return [name for space, _, name in qualified if space == namespace]


def _kernel(namespace: str, name: str, watch: Watcher) -> Callable[..., Any]:
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    parameters = [argument.name for argument in operator._schema.arguments]
    below = torch._C._dispatch_keyset_full_after(_KEY.BackendSelect)

    def kernel(keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        if not keys.has(_KEY.Meta):  # Shape inference computes and sends nothing.
            watch(name, dict(zip(parameters, args, strict=False)) | kwargs)
        return operator.redispatch(keys & below, *args, **kwargs)

    # Called at a graph break, it would otherwise be compiled as the trainer's own code.
    return cast(Callable[..., Any], torch.compiler.disable(kernel))


class Tap:
    def __init__(self, namespace: str, operators: Iterable[str], watch: Watcher) -> None:
        self._library = torch.library.Library(namespace, "IMPL")
        for name in operators:
            kernel = _kernel(namespace, name, watch)
            self._library.impl(name, kernel, "BackendSelect", with_keyset=True)

    def remove(self) -> None:
        self._library._destroy()
