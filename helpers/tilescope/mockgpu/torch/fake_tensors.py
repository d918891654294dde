"""Leaves torch's fake tensors alone. Kernel generators trace with them, and they can be on `cuda` already."""

from __future__ import annotations

import ctypes
from typing import Any

import torch
from torch._subclasses import fake_tensor

from ...util.patching import Patches

_FAKE, _PROXY = torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # c10's array, by DeviceType
_CUDA, _META = 1, 14


def faking(types: Any) -> bool:
    """Whether a torch call on tensors of these types is part of a trace."""
    mode = torch._C._get_dispatch_mode
    return mode(_FAKE) is not None or mode(_PROXY) is not None or fake_tensor.FakeTensor in types


def keep_fakes_off_the_gpu(patches: Patches) -> None:
    """torch would believe in the GPU, and try to start it."""
    patches.set(fake_tensor.FakeTensorMode, "avoid_device_init", True)
    patches.set(fake_tensor, "init_gpu_context", lambda *args: None)


def lend_a_device_guard(patches: Patches) -> None:
    """Indexing selects the tensor's device first, which a CPU build cannot do. The meta device's guard does nothing."""
    try:
        guards = (ctypes.c_void_p * (_META + 1)).in_dll(ctypes.CDLL(torch._C.__file__), _GUARDS)
    except (OSError, ValueError):
        return  # torch says what it lacks, if that is ever needed
    if guards[_CUDA] is None:
        guards[_CUDA] = guards[_META]
        patches.callback(guards.__setitem__, _CUDA, None)
