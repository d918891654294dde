"""Launches a cubin through the CUDA driver. It needs neither a CUDA build of torch nor the release that compiled it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..machine import dtypes
from ..machine.memory import Memory
from ..machine.tiles.binding import Arguments
from ..model.launch import Launch
from ..toolchain.compiler import compile_edited
from ..toolchain.targets import present_arch
from ..util.errors import TilescopeError, Unsupported


def available() -> bool:
    return present_arch() is not None and bool(
        importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")
    )


@functools.cache
def _cuda() -> Any:
    if not available():
        raise TilescopeError("this needs an NVIDIA GPU, and the package cuda-bindings (the extra `gpu`)")
    from cuda.bindings import driver

    return driver


def _call(name: str, *args: Any) -> Any:
    status, *results = getattr(_cuda(), name)(*args)
    if int(status):
        raise TilescopeError(f"the GPU reported {status.name} in {name}")
    return results[0] if results else None


@functools.cache
def _context() -> Any:
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", 0))


def describe() -> dict[str, Any]:
    """The GPU and its driver, as a recording names them."""
    name = _call("cuDeviceGetName", 256, _call("cuDeviceGet", 0)).partition(b"\0")[0].decode()
    cuda, version = _call("cuDriverGetVersion"), None
    with contextlib.suppress(OSError):
        version = re.search(r"\s(\d+\.\d+(\.\d+)?)\s", Path("/proc/driver/nvidia/version").read_text())
    return {
        "gpu": name,
        "arch": present_arch(),
        "driver": version and version[1],
        "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}",
    }


def launches(
    launch: Launch, triton: str | None, repeats: int = 1, edit: tuple[str, str] | None = None
) -> Iterator[dict[str, torch.Tensor]]:
    """Runs the launch `repeats` times, each from the same inputs. Yields its tensors, which the next run overwrites."""
    launch = launch.copy()
    compiled = compile_edited(launch, triton, present_arch(), "binary", edit)
    metadata, memory, module = compiled.metadata, Memory(), compiled.module("ttgir")
    values = Arguments(compiled.spec.runtime_args, memory).parameters(compiled)
    if any(type.element == "desc" for _, type in values) or metadata.get("num_ctas", 1) > 1:
        raise Unsupported("host-side tensor descriptors and clusters cannot be launched on the GPU by tilescope")
    if any(op.name == "tt.int_to_ptr" for op in module.root.walk()):
        raise Unsupported("a kernel that makes pointers from integers cannot be launched on copies of its tensors")
    _call("cuCtxSetCurrent", _context())
    with contextlib.ExitStack() as cleanup:

        def allocate(size: int) -> int:
            address = _call("cuMemAlloc", max(size, 1))
            cleanup.callback(_cuda().cuMemFree, address)
            return int(address)

        twins = {host: (allocate(host.size), host.words(1).copy()) for host in memory.allocations.values()}
        parameters = []
        for value, type in values:
            data = value.data
            if type.element == "ptr":
                host = memory.views[value.owner].allocation
                data = data - host.address + twins[host][0]
            parameters.append(np.array(dtypes.to_bits(data, type.element)))
        # Newer releases append scratch pointers. The driver reads only as many parameters as the kernel has.
        scratch = metadata.get("global_scratch_size", 0) * math.prod(launch.grid)
        parameters += [np.array([allocate(scratch) if scratch else 0]), np.array([0])]
        addresses = (ctypes.c_void_p * len(parameters))(*(parameter.ctypes.data for parameter in parameters))
        loaded = _call("cuModuleLoadData", compiled.binary)
        cleanup.callback(_cuda().cuModuleUnload, loaded)
        name = re.findall(r"\.entry\s+([\w$]+)", compiled.stages["ptx"])[0]
        function = _call("cuModuleGetFunction", loaded, name.encode())
        limit = _cuda().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _call("cuFuncSetAttribute", function, limit, metadata["shared"])
        geometry = (*launch.grid, 32 * metadata["num_warps"], 1, 1, metadata["shared"])
        for _ in range(repeats):
            for host, (address, initial) in twins.items():
                _call("cuMemcpyHtoD", address, initial.ctypes.data, host.size)
            if math.prod(launch.grid):
                _call("cuLaunchKernel", function, *geometry, 0, ctypes.addressof(addresses), 0)
            _call("cuCtxSynchronize")
            for host, (address, _) in twins.items():
                _call("cuMemcpyDtoH", host.address, address, host.size)
            yield launch.tensors()
