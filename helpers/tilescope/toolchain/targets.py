"""The architectures that kernels can be compiled for."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass

from ..util.errors import TilescopeError

GPU_BYTES = 80 << 30  # the memory that every card is taken to have


@dataclass(frozen=True)
class Target:
    name: str
    card: str  # a typical one, which answers the script's `torch.cuda` queries
    processors: int
    shared_bytes: int  # the most that one program may use
    warp_size: int = 32
    resident_threads: int = 2048  # on one processor

    @property
    def backend(self) -> str:
        return "cuda" if self.name.startswith("sm") else "hip"

    @property
    def capability(self) -> tuple[int, int]:
        return divmod(int(self.name[2:]), 10) if self.backend == "cuda" else (int(self.name[3:-2]), int(self.name[-2]))

    def describe(self) -> list[str | int]:
        """The arguments of Triton's `GPUTarget`."""
        return [self.backend, int(self.name[2:]) if self.backend == "cuda" else self.name, self.warp_size]


TARGETS = {
    target.name: target
    for target in (
        Target("sm70", "Tesla V100", 80, 98304),
        Target("sm75", "Tesla T4", 40, 65536, resident_threads=1024),
        Target("sm80", "NVIDIA A100", 108, 166912),
        Target("sm86", "NVIDIA GeForce RTX 3090", 82, 101376, resident_threads=1536),
        Target("sm87", "NVIDIA Orin", 16, 166912, resident_threads=1536),
        Target("sm89", "NVIDIA GeForce RTX 4090", 128, 101376, resident_threads=1536),
        Target("sm90", "NVIDIA H100", 132, 232448),
        Target("sm100", "NVIDIA B200", 148, 232448),
        Target("sm103", "NVIDIA B300", 148, 232448),
        Target("sm120", "NVIDIA GeForce RTX 5090", 170, 101376, resident_threads=1536),
        Target("sm121", "NVIDIA GB10", 48, 101376, resident_threads=1536),
        Target("gfx90a", "AMD Instinct MI210", 104, 65536, 64),
        Target("gfx942", "AMD Instinct MI300X", 304, 65536, 64),
        Target("gfx950", "AMD Instinct MI355X", 256, 163840, 64),
        Target("gfx1100", "AMD Radeon PRO W7900", 96, 65536),
        Target("gfx1201", "AMD Radeon RX 9070 XT", 64, 65536),
    )
}


def target(name: str | None) -> Target:
    """The named architecture. The default is the GPU present, else sm90."""
    if name is None:
        return TARGETS.get(present_arch() or "", TARGETS["sm90"])
    try:
        return TARGETS[str(name).lower().replace("_", "")]
    except KeyError:
        raise TilescopeError(f"unknown architecture {name!r}; choose from {', '.join(TARGETS)}") from None


@functools.cache
def present_arch() -> str | None:
    """The first NVIDIA GPU's architecture. Asks the driver itself, since `check` needs no CUDA package."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0):
        return None
    return f"sm{major.value}{minor.value}"


def present_name() -> str:
    """Names the first NVIDIA GPU, without making a context on it."""
    name = ctypes.create_string_buffer(b"a GPU", 256)
    if present_arch() is not None:
        ctypes.CDLL("libcuda.so.1").cuDeviceGetName(name, len(name), 0)
    return name.value.decode()
