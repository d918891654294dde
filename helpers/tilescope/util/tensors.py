"""Finds tensors and their storages, unseen by the torch modes that mock a GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Our own use of torch must not pass through the modes."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):  # every torch op comes through here, so it is spelt for speed
        for item in value:
            if isinstance(item, torch.Tensor):
                yield item
            elif isinstance(item, (list, tuple)) and item:
                yield from tensors_in(item)


def storage_of(tensor: torch.Tensor) -> Any:
    try:
        return None if tensor.is_meta else tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):  # sparse, batched and other wrapped tensors
        return None


def bytes_of(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def by_name(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a torch op was given."""
    return {**{parameter.name: value for parameter, value in zip(func._schema.arguments, args)}, **kwargs}


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return [mapped(item, kind, change) for item in value]
    if isinstance(value, dict):
        return {key: mapped(item, kind, change) for key, item in value.items()}
    return change(value) if isinstance(value, kind) else value


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether it is one of the stand-ins with which `torch.compile` traces."""
    return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")
