"""CUDA graphs. A capture notes torch's ops and kernel launches, and a replay repeats them on the same memory."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from ..core.errors import Unsupported
from ..core.launch import Launch, map_leaves, tensor_of
from ..core.tensors import unobserved
from .graph_ops import Recorder, Step, not_while_capturing, same_memory
from .patching import Patches
from .placement import Placement

__tracebackhide__ = True  # for pytest
_pools = itertools.count(1)


class Graphs:
    """The pretended GPU's one capture at a time. `launch` checks a launch."""

    def __init__(self, placement: Placement, launch: Callable[[Launch], Any]) -> None:
        self._placement, self.launch = placement, launch
        self._recorder: Recorder | None = None
        self._modes = contextlib.ExitStack()

    @property
    def capturing(self) -> bool:
        return self._recorder is not None

    def install(self, patches: Patches, refused: Callable[[Unsupported], None]) -> None:
        self.refused = refused
        stand_ins = {
            "CUDAGraph": CUDAGraph,
            "graph": graph,
            "graph_pool_handle": _new_pool,
            "is_current_stream_capturing": lambda: self.capturing,
        }
        for name, stand_in in stand_ins.items():
            patches.set(torch.cuda, name, stand_in)
            patches.set(torch.cuda.graphs, name, stand_in)
        for module in filter(None, (torch.cuda, getattr(torch, "accelerator", None))):
            patches.set(module, "synchronize", functools.partial(self._synchronize))  # Dynamo wants each distinct
        patches.set(torch.cuda.graphs, "torch", _WarmingUpOnZeros())
        patches.set(CUDAGraph, "_gpu", self)

    def _synchronize(self, device: Any = None) -> None:
        if self.capturing:
            raise not_while_capturing("synchronize")

    def begin(self) -> list[Step]:
        """Gives the list that the capture fills."""
        if self.capturing:
            raise not_while_capturing("another capture")
        self._recorder = Recorder(self._placement)
        self._modes.enter_context(self._recorder.listening())
        return self._recorder.steps

    def end(self) -> None:
        self._recorder = None
        self._modes.close()

    def note(self, launch: Launch) -> None:
        assert self._recorder is not None
        with unobserved():
            args = {name: map_leaves(value, _as_now) for name, value in launch.args.items()}
        self._recorder.steps.append(functools.partial(_launch_again, dataclasses.replace(launch, args=args)))


def _as_now(value: Any) -> Any:
    """A graph keeps addresses, whatever becomes of the objects that had them."""
    if isinstance(value, torch.Tensor):
        return same_memory(value)
    if tensor_of(value) is not None:
        value = copy.copy(value)
        value.base = _as_now(value.base)
    return value


def _launch_again(launch: Launch) -> None:
    _gpu().launch(launch)  # the check that replays may not be the one that captured


def _gpu() -> Graphs:
    if CUDAGraph._gpu is None:
        raise Unsupported("this CUDA graph belongs to the pretended GPU, so it works only inside a check")
    return CUDAGraph._gpu


def _new_pool() -> tuple[int, int]:
    return 0, next(_pools)


class CUDAGraph:
    _gpu: ClassVar[Graphs | None] = None
    _steps: list[Step] | None = None
    _pool: Any = None

    def __init__(self, keep_graph: bool = False) -> None:
        pass

    def capture_begin(self, pool: Any = None, *args: Any, **kwargs: Any) -> None:
        if self._steps is not None:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        self._steps, self._pool = _gpu().begin(), pool or _new_pool()

    def capture_end(self) -> None:
        _gpu().end()

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        if _gpu().capturing:
            raise not_while_capturing("a replay")
        for step in self._steps:
            step()

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> Any:
        return self._pool

    def instantiate(self, *args: Any) -> None:
        pass

    enable_debug_mode = debug_dump = register_generator_state = instantiate

    def raw_cuda_graph(self) -> int:
        error = Unsupported("a graph of the pretended GPU has no handle for CUDA's own API")
        _gpu().refused(error)
        raise error

    raw_cuda_graph_exec = raw_cuda_graph


class graph:
    default_capture_stream = None

    def __init__(self, cuda_graph: CUDAGraph, pool: Any = None, *args: Any, **kwargs: Any) -> None:
        self.cuda_graph, self.pool = cuda_graph, pool

    def __enter__(self) -> None:
        self.cuda_graph.capture_begin(self.pool)

    def __exit__(self, *args: object) -> None:
        self.cuda_graph.capture_end()


class _WarmingUpOnZeros:
    """torch, as `make_graphed_callables` sees it. Its unwritten gradients are no fault of the script's."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, "zeros_like" if name == "empty_like" else name)
