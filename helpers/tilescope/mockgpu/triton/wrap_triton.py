"""Makes `torch.library.wrap_triton` launch directly, as it does inside a `triton_op`, unless torch is tracing."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator

import torch

from ...util.patching import Patches


def launch_directly(patches: Patches) -> None:
    try:
        library = importlib.import_module("torch._library.triton")
    except ImportError:  # before torch 2.5
        return
    verb = "wrap" if hasattr(library, "is_wrap_triton_enabled") else "capture"
    enabled = getattr(library, f"is_{verb}_triton_enabled")

    @contextlib.contextmanager
    def set_enabled(value: bool) -> Iterator[None]:
        """torch's own would restore our answer, and not the setting."""
        with Patches() as setting:
            setting.set(getattr(library, f"{verb}_triton_enabled"), "value", value)
            yield

    patches.set(library, f"is_{verb}_triton_enabled", lambda: enabled() and _tracing())
    patches.set(library, f"set_{verb}_triton_enabled", set_enabled)


def _tracing() -> bool:
    keys = torch._C._TorchDispatchModeKey
    modes = (torch._C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL))
    return torch.compiler.is_compiling() or any(mode is not None for mode in modes)
