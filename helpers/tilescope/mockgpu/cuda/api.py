"""Answers `torch.cuda` and Triton's driver as one GPU of the target architecture would."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing

from ...toolchain.targets import GPU_BYTES, Target
from ...util.patching import Patches
from .allocator import Allocations, memory_functions
from .generators import mock_generators
from .profiling import mock_profilers
from .streams import TIMELINE, Event, Stream, current_handle, stream_functions

_CLOCK_KHZ, _BUS_BITS = 1_500_000, 5120  # nominal, like every figure that only timing depends on
_ZERO = (
    "current_device", "memory_usage", "utilization", "temperature", "power_draw", "current_blas_handle",
    "current_solver_handle", "get_sync_debug_mode", "_exchange_device", "_maybe_exchange_device",
)  # fmt: skip
_IDLE = (
    "init", "set_device", "empty_cache", "ipc_collect", "_sleep", "set_sync_debug_mode", "caching_allocator_enable",
    "reset_accumulated_memory_stats", "reset_accumulated_host_memory_stats", "reset_peak_host_memory_stats",
    "set_per_process_memory_fraction", "_set_allocator_settings",
)  # fmt: skip
# The C functions that scripts, generated code and torch's own Python call directly.
_BINDINGS = {
    **dict.fromkeys(("_cuda_getDevice", "_accelerator_getDeviceIndex"), 0),
    **dict.fromkeys(("_cuda_setDevice", "_cuda_emptyCache", "_cuda_clearCublasWorkspaces", "_host_emptyCache")),
    "_cuda_getDeviceCount": 1,
    "_cuda_tunableop_is_enabled": False,
    "_get_accelerator": torch.device("cuda"),
    "_set_sdp_use_math": None,  # asking for a GPU's attention kernel must leave one
}
_CUDNN = 91000
# torch.accelerator's names for what torch.cuda calls otherwise.
_SYNONYMS = {
    "get_memory_info": "mem_get_info",
    **dict.fromkeys(("current_device_index", "current_device_idx"), "current_device"),
    **dict.fromkeys(("set_device_index", "set_device_idx"), "set_device"),
    "device_index": "device",
    "empty_host_cache": "empty_cache",
}


class _DeviceGuard(contextlib.nullcontext):
    idx = prev_idx = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()


def _always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def mock_gpu(patches: Patches, target: Target, held: Allocations) -> None:
    major, minor = target.capability
    card = SimpleNamespace(
        name=f"{target.card} (tilescope, on the CPU)",
        major=major,
        minor=minor,
        total_memory=GPU_BYTES,
        multi_processor_count=target.processors,
        warp_size=target.warp_size,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=target.resident_threads,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=49152,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024,
        L2_cache_size=50 << 20,
        gcnArchName=target.name,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid="0",
        clock_rate=_CLOCK_KHZ,
        memory_clock_rate=_CLOCK_KHZ,
        memory_bus_width=_BUS_BITS,
        pci_bus_id=0,
        pci_device_id=0,
        pci_domain_id=0,
    )
    answers = {
        "is_available": True,
        "is_initialized": True,
        "device_count": 1,
        "get_device_name": card.name,
        "get_device_capability": (major, minor),
        "get_device_properties": card,
        "get_arch_list": [f"sm_{major}{minor}"],
        "get_gencode_flags": f"-gencode compute=compute_{major}{minor},code=sm_{major}{minor}",
        "can_device_access_peer": False,
        "is_tf32_supported": major >= 8,
        "memory_summary": "",
        "memory_snapshot": [],
        "host_memory_stats": OrderedDict(),
        "host_memory_stats_as_nested_dict": {},
        "list_gpu_processes": "",
        "get_allocator_backend": "native",
        "get_per_process_memory_fraction": 1.0,
        "clock_rate": _CLOCK_KHZ // 1000,
        **dict.fromkeys(_ZERO, 0),
        **dict.fromkeys(_IDLE),
    }
    stand_ins: dict[str, Any] = {
        **{name: _always(answer) for name, answer in answers.items()},
        **dict.fromkeys(("device", "device_of", "_DeviceGuard"), _DeviceGuard),
        "is_bf16_supported": lambda including_emulation=True: major >= 8 or including_emulation,
        **stream_functions(),
        **memory_functions(held),
    }
    for name, stand_in in stand_ins.items():
        patches.set(torch.cuda, name, stand_in)
        for module in (torch.cuda.memory, torch.cuda.streams, torch.cuda.graphs):
            if hasattr(module, name):
                patches.set(module, name, stand_in)
    for name, answer in _BINDINGS.items():
        patches.set(torch._C, name, _always(answer))
    patches.set(torch._C, "_cuda_getCurrentRawStream", current_handle)
    patches.set(torch._C, "_cuda_synchronize", TIMELINE.synchronize)
    patches.set(torch._C, "_scatter", lambda tensor, devices, *args: [tensor.cuda()])  # for `DataParallel`
    patches.set(torch, "Stream", Stream)
    patches.set(torch, "Event", Event)
    TIMELINE.reset()
    mock_generators(patches)
    mock_profilers(patches)
    if hasattr(torch, "accelerator"):
        _pretend_accelerator(patches, torch.accelerator, stand_ins)
    _pretend_build(patches, target)
    _pretend_allocators_of_inductor(patches)
    _pretend_driver(patches, target)


def _pretend_build(patches: Patches, target: Target) -> None:
    """Answers the questions with which scripts find out how torch was built."""
    if target.backend == "cuda":
        patches.set(torch.version, "cuda", torch.version.cuda or "12.8")
    else:
        patches.set(torch.version, "hip", torch.version.hip or "6.4")
    if not torch.backends.cuda.is_built():  # Inductor imports these from any build that says it has CUDA
        patches.set(torch._C, "_cuda_CUDAAllocator_AllocatorState", object)
        patches.set(torch._C, "_set_cached_tensors_enabled", _always(None))
    patches.set(torch.backends.cuda, "is_built", _always(True))
    patches.set(torch.backends.cuda, "is_flash_attention_available", _always(True))
    patches.set(torch.backends.cudnn, "is_available", _always(True))  # the module's own functions still see the truth
    patches.set(torch.backends.cudnn, "version", _always(_CUDNN))
    if forget := getattr(getattr(torch, "get_device_module", None), "cache_clear", None):
        forget()
        patches.callback(forget)


def _pretend_allocators_of_inductor(patches: Patches) -> None:
    """Its generated code allocates through C functions that no torch mode sees."""

    def allocator(**options: Any) -> Callable[..., torch.Tensor]:
        return lambda size, stride, dtype: torch.empty_strided(size, stride, dtype=dtype, **options)

    guards = torch._C._dynamo.guards
    patches.set(guards, "_empty_strided_cuda", allocator(device="cuda"))
    patches.set(guards, "_empty_strided_cpu", allocator(device="cpu"))
    patches.set(guards, "_empty_strided_cpu_pinned", allocator(device="cpu", pin_memory=True))


def _pretend_accelerator(patches: Patches, accelerator: Any, stand_ins: dict[str, Any]) -> None:
    for name in accelerator.__all__:
        if (stand_in := stand_ins.get(_SYNONYMS.get(name, name))) and name != "get_device_capability":  # another thing
            # Dynamo keeps a table by function, and refuses one that comes under two names.
            patches.set(accelerator, name, stand_in if isinstance(stand_in, type) else functools.partial(stand_in))
    patches.set(accelerator, "current_accelerator", _always(torch.device("cuda")))


def _triton_target(target: Target) -> Any:
    try:
        from triton.backends.compiler import GPUTarget
    except ImportError:  # Triton 2 uses a pair
        return tuple(target.describe()[:2])
    return GPUTarget(*target.describe())


def _pretend_driver(patches: Patches, target: Target) -> None:
    properties = {
        "max_shared_mem": target.shared_bytes,
        "max_num_regs": 65536,
        "multiprocessor_count": target.processors,
        "warpSize": target.warp_size,
        "max_threads_per_sm": target.resident_threads,
        "sm_clock_rate": _CLOCK_KHZ,
        "mem_clock_rate": _CLOCK_KHZ,
        "mem_bus_width": _BUS_BITS,
    }
    driver = SimpleNamespace(
        utils=SimpleNamespace(get_device_properties=_always(properties)),
        get_current_target=_always(_triton_target(target)),
        get_current_device=_always(0),
        set_current_device=_always(None),
        get_current_stream=current_handle,
        get_device_capability=_always(target.capability),
        get_active_torch_device=_always(torch.device("cuda", 0)),
        get_device_interface=_always(torch.cuda),
        get_benchmarker=lambda: triton.testing.do_bench,
        get_empty_cache_for_benchmark=lambda: torch.zeros(1, dtype=torch.int32, device="cuda"),
        clear_cache=_always(None),
    )
    config = triton.runtime.driver
    slot = "_active" if hasattr(type(config), "active") else "active" if "active" in vars(config) else "_obj"
    patches.set(config, slot, driver)
