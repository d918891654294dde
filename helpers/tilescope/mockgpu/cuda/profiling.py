"""Lets scripts profile and annotate the mock GPU. torch's profiler sees the CPU's side, and NVTX does nothing."""

from __future__ import annotations

import enum
import functools
import itertools
from types import SimpleNamespace
from typing import Any

import torch
from torch.autograd import profiler

from ...util.patching import Patches


class _Error(enum.IntEnum):
    success = 0


def mock_profilers(patches: Patches) -> None:
    activities, ranges, depth = torch.profiler.ProfilerActivity, itertools.count(1), 0

    def push(message: str) -> int:
        nonlocal depth
        depth += 1
        return depth - 1

    def pop() -> int:
        nonlocal depth
        depth -= 1
        return depth

    def succeed(*args: Any) -> _Error:
        return _Error.success

    def on_the_cpu(profile: Any, *args: Any, begin: Any = profiler.profile.__init__, **kwargs: Any) -> None:
        begin(profile, *args, **{**kwargs, "use_cpu": True})
        profile.profiler_kind = profiler.ProfilerState.KINETO
        profile.kineto_activities.discard(activities.CUDA)

    nvtx = SimpleNamespace(
        rangePushA=push,
        rangePop=pop,
        rangeStartA=lambda message: next(ranges),
        deviceRangeStart=lambda *args: next(ranges),
        **dict.fromkeys(("rangeEnd", "markA", "deviceRangeEnd"), lambda *args: None),
    )
    calls = ("cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister")
    runtime = SimpleNamespace(cudaError=_Error, **dict.fromkeys(calls, succeed))
    patches.set(torch.cuda.nvtx, "_nvtx", nvtx)
    patches.set(torch.cuda, "_cudart", runtime)
    patches.set(profiler.profile, "__init__", functools.wraps(profiler.profile.__init__)(on_the_cpu))
    patches.set(profiler.emit_nvtx, "__enter__", lambda context: context)
    patches.set(profiler.emit_nvtx, "__exit__", lambda context, *error: False)
    patches.set(torch.autograd, "_supported_activities", lambda: {activities.CPU, activities.CUDA})
