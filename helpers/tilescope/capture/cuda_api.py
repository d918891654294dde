"""Answers `torch.cuda` and Triton's driver as one GPU of the target architecture would. Work is always finished."""

from __future__ import annotations

import contextlib
import struct
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing

from ..toolchain.targets import GPU_BYTES, Target
from .patching import Patches

_Generator = torch.Generator


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._time = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return max((end._time - self._time) * 1000, 1e-3)

    def query(self) -> bool:
        return True

    def wait(self, *args: Any) -> None:
        pass

    synchronize = wait


class Stream(contextlib.nullcontext):
    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def synchronize(self, *args: Any) -> None:
        pass

    wait_event = wait_stream = synchronize


class _DeviceGuard(contextlib.nullcontext):
    def __init__(self, device: Any = None) -> None:
        super().__init__()


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _Generator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return _Generator()


class _Philox:
    """The GPU's default generator, from which libraries take a seed and an offset for their own kernels."""

    def __init__(self) -> None:
        self._offset = 0

    def manual_seed(self, seed: int) -> _Philox:
        torch.default_generator.manual_seed(int(seed))  # tensors on the pretended device draw from the CPU's
        self._offset = 0
        return self

    def initial_seed(self) -> int:
        return int(torch.initial_seed())

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = int(offset)

    def get_state(self) -> torch.Tensor:
        return torch.tensor(
            list(struct.pack("<QQ", self.initial_seed(), self._offset)), dtype=torch.uint8, device="cpu"
        )

    def set_state(self, state: torch.Tensor) -> None:
        seed, offset = struct.unpack("<QQ", bytes(state.view(torch.uint8).tolist()))
        if seed != self.initial_seed():
            self.manual_seed(seed)
        self._offset = offset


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
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=49152,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024,
        L2_cache_size=50 << 20,
        gcnArchName=target.name,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid="0",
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
        "memory_stats": {},
        "memory_summary": "",
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0),
        **dict.fromkeys(("init", "synchronize", "set_device", "set_stream", "empty_cache", "ipc_collect", "_sleep")),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated")),
    }
    for name, answer in answers.items():
        patches.set(torch.cuda, name, _always(answer))
    _pretend_generator(patches)
    classes = {"Stream": Stream, "Event": Event}
    for name, stand_in in {**classes, **dict.fromkeys(("device", "device_of", "stream"), _DeviceGuard)}.items():
        patches.set(torch.cuda, name, stand_in)
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, _always(0))
    if hasattr(torch, "accelerator"):
        for name in ("is_available", "device_count", "synchronize", "current_stream"):
            patches.set(torch.accelerator, name, _always(answers[name]))
        patches.set(torch.accelerator, "current_accelerator", _always(torch.device("cuda")))
        patches.set(torch.accelerator, "current_device_index", _always(0))
    if target.backend == "cuda":
        patches.set(torch.version, "cuda", torch.version.cuda or "12.8")
    else:
        patches.set(torch.version, "hip", torch.version.hip or "6.4")
    patches.set(torch, "Generator", _AnyGenerator("Generator", (), {}))
    patches.set(torch._C, "_set_sdp_use_math", _always(None))  # asking for a GPU's attention kernel must leave one
    patches.set(torch._C, "_cuda_getCurrentRawStream", _always(0))
    _pretend_driver(patches, target)


def _pretend_generator(patches: Patches) -> None:
    generator = _Philox()
    stand_ins = {
        "default_generators": (generator,),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "set_rng_state_all": lambda states: generator.set_state(states[0]),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), lambda seed: generator.manual_seed(seed) and None),
    }
    for name, stand_in in stand_ins.items():
        patches.set(torch.cuda, name, stand_in)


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
        "max_threads_per_sm": 2048,
        "sm_clock_rate": 1_500_000,
        "mem_clock_rate": 1_500_000,
        "mem_bus_width": 5120,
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
