"""Answers `torch.cuda` and Triton's driver as one GPU of the target architecture would. Work is always finished."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing

from ..toolchain.targets import GPU_BYTES, Target
from .generators import pretend_generators
from .patching import Patches
from .streams import Event, Stream

_CLOCK_KHZ, _BUS_BITS = 1_500_000, 5120  # nominal, like every figure that only timing depends on
_POOLED = (
    "active", "active_bytes", "allocated_bytes", "allocation", "inactive_split", "inactive_split_bytes",
    "requested_bytes", "reserved_bytes", "segment",
)  # fmt: skip
_COUNTERS = (
    "max_split_size", "num_alloc_retries", "num_device_alloc", "num_device_free", "num_ooms", "num_sync_all_streams",
)  # fmt: skip
_ZERO = (
    "current_device", "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved",
    "memory_cached", "max_memory_cached", "device_memory_used", "memory_usage", "utilization", "temperature",
    "power_draw", "current_blas_handle", "get_sync_debug_mode",
)  # fmt: skip
_IDLE = (
    "init", "synchronize", "set_device", "set_stream", "empty_cache", "ipc_collect", "_sleep", "set_sync_debug_mode",
    "reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached", "caching_allocator_enable",
    "reset_accumulated_memory_stats", "reset_accumulated_host_memory_stats", "reset_peak_host_memory_stats",
    "set_per_process_memory_fraction",
)  # fmt: skip
# torch.accelerator's names for what torch.cuda calls otherwise.
_SYNONYMS = {
    "get_memory_info": "mem_get_info",
    **dict.fromkeys(("current_device_index", "current_device_idx"), "current_device"),
    **dict.fromkeys(("set_device_index", "set_device_idx"), "set_device"),
    "device_index": "device",
    "empty_host_cache": "empty_cache",
}


class _DeviceGuard(contextlib.nullcontext):
    def __init__(self, device: Any = None) -> None:
        super().__init__()


def _always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def pretend_gpu(patches: Patches, target: Target) -> None:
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
    stream = Stream()
    answers = {
        "is_available": True,
        "is_initialized": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": card.name,
        "get_device_capability": (major, minor),
        "get_device_properties": card,
        "get_arch_list": [f"sm_{major}{minor}"],
        "is_bf16_supported": major >= 8,
        "is_tf32_supported": major >= 8,
        "current_stream": stream,
        "default_stream": stream,
        "mem_get_info": (GPU_BYTES, GPU_BYTES),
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
        **dict.fromkeys(("device", "device_of", "stream", "StreamContext"), _DeviceGuard),
        **dict.fromkeys(("Stream", "ExternalStream"), Stream),
        "Event": Event,
        "memory_stats": _statistics,
        "memory_stats_as_nested_dict": _nested_statistics,
    }
    for name, stand_in in stand_ins.items():
        patches.set(torch.cuda, name, stand_in)
        if name in torch.cuda.memory.__all__:
            patches.set(torch.cuda.memory, name, stand_in)
    patches.set(torch, "Stream", Stream)
    patches.set(torch, "Event", Event)
    pretend_generators(patches)
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, _always(0))
    if hasattr(torch, "accelerator"):
        _pretend_accelerator(patches, torch.accelerator, stand_ins)
    if target.backend == "cuda":
        patches.set(torch.version, "cuda", torch.version.cuda or "12.8")
    else:
        patches.set(torch.version, "hip", torch.version.hip or "6.4")
    patches.set(torch._C, "_set_sdp_use_math", _always(None))  # asking for a GPU's attention kernel must leave one
    patches.set(torch._C, "_cuda_getCurrentRawStream", _always(0))
    _pretend_driver(patches, target)


def _pretend_accelerator(patches: Patches, accelerator: Any, stand_ins: dict[str, Any]) -> None:
    for name in accelerator.__all__:
        if (stand_in := stand_ins.get(_SYNONYMS.get(name, name))) and name != "get_device_capability":  # another thing
            # Dynamo keeps a table by function, and refuses one that comes under two names.
            patches.set(accelerator, name, stand_in if isinstance(stand_in, type) else functools.partial(stand_in))
    patches.set(accelerator, "current_accelerator", _always(torch.device("cuda")))


def _nested_statistics(device: Any = None) -> dict[str, Any]:
    """The allocator's keys. Nothing is counted."""

    def figures() -> dict[str, int]:
        return dict.fromkeys(("allocated", "current", "freed", "peak"), 0)

    pooled = {name: {pool: figures() for pool in ("all", "large_pool", "small_pool")} for name in _POOLED}
    return {**pooled, "oversize_allocations": figures(), "oversize_segments": figures(), **dict.fromkeys(_COUNTERS, 0)}


def _statistics(device: Any = None) -> OrderedDict[str, int]:
    def flat(prefix: str, level: dict[str, Any]) -> Iterator[tuple[str, int]]:
        for key, value in level.items():
            yield from flat(f"{prefix}{key}.", value) if isinstance(value, dict) else [(prefix + key, value)]

    return OrderedDict(sorted(flat("", _nested_statistics())))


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
        get_current_stream=_always(0),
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
