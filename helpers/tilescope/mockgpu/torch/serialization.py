"""Makes `torch.save`, `torch.load` and pickle keep track of which storages were on the GPU."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ...util.patching import Patches
from ...util.tensors import bytes_of, storage_of, unobserved
from ..cuda.allocator import Allocations


def mock_serialization(
    patches: Patches, on_gpu: Allocations, on_host: weakref.WeakSet[Any], saved: Callable[[torch.Tensor], None]
) -> None:
    """`saved` hears of each tensor before its bytes are written."""
    reduce, tag = torch.Tensor._reduce_ex_internal, torch.serialization.location_tag
    latest: Callable[[], torch.Tensor | None] = type(None)

    def reduce_tensor(tensor: torch.Tensor, protocol: int) -> Any:
        nonlocal latest  # `copy.copy` comes here too, so the tensor counts as saved only once its storage is tagged
        latest = weakref.ref(tensor)
        return reduce(tensor, protocol)

    def location_tag(storage: Any) -> str:
        if not torch._C._is_torch_function_enabled():  # our own use of torch
            return str(tag(storage))
        if (tensor := latest()) is not None:
            with unobserved():
                shows_it = storage_of(tensor) is storage
            if shows_it:
                saved(tensor)
        return "cuda:0" if storage in on_gpu else str(tag(storage))

    def restore_location(storage: Any, location: str, own: Any = torch.serialization.default_restore_location) -> Any:
        restored = own(storage, location)
        if location == "cpu" and isinstance(restored, torch.UntypedStorage):
            on_host.add(restored)
        return restored

    def moved(storage: Any, device: Any) -> Any:
        with unobserved():
            whole = bytes_of(storage)
        return whole.to(device).untyped_storage()

    def to(storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
        return moved(storage, device)

    def clone(storage: Any, own: Any = torch.UntypedStorage.clone) -> Any:
        copy = own(storage)
        if storage in on_gpu and torch._C._is_torch_function_enabled():
            on_gpu.add(copy)
        return copy

    def unless_elsewhere(own: Callable[..., Any], stand_in: Callable[..., Any]) -> Callable[..., Any]:
        """Leaves storages of the meta device, and of a real GPU, to torch."""
        return functools.wraps(own)(lambda s, *a, **k: (stand_in if s.device.type == "cpu" else own)(s, *a, **k))

    patches.set(torch.Tensor, "_reduce_ex_internal", reduce_tensor)
    patches.set(torch.serialization, "location_tag", location_tag)
    patches.set(torch.serialization, "default_restore_location", restore_location)
    patches.set(torch.UntypedStorage, "clone", clone)
    moves: dict[str, Any] = {
        "to": to,
        "cuda": lambda storage, *a, **k: moved(storage, "cuda"),
        "cpu": lambda s: moved(s, "cpu"),
    }
    for name, stand_in in moves.items():
        if hasattr(torch.UntypedStorage, name):
            patches.set(torch.UntypedStorage, name, unless_elsewhere(getattr(torch.UntypedStorage, name), stand_in))
