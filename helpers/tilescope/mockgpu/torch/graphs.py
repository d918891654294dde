"""Mocks CUDA graphs. A capture notes ops and kernel launches, and a replay repeats them on the same memory."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from ...model.launch import Launch, map_leaves
from ...util.errors import Unsupported
from ...util.patching import Patches
from ...util.tensors import unobserved
from ..cuda.allocator import new_pool
from ..cuda.streams import DEFAULT, TIMELINE, Capture, Stream, StreamContext, not_while_capturing
from .graph_memory import CapturedAddress, GraphMemory, GraphPool
from .graph_ops import Freed, Recorder
from .placement import Placement

__tracebackhide__ = True  # for pytest


class Graphs:
    """Runs one capture at a time. `launch` checks a launch, and `freed` is called for memory that is gone."""

    def __init__(self, placement: Placement, launch: Callable[[Launch], Any], freed: Freed) -> None:
        self._placement, self.launch, self.freed = placement, launch, freed
        self._recorder: Recorder | None = None
        self._modes = contextlib.ExitStack()

    def install(self, patches: Patches, refused: Callable[[Unsupported], None]) -> None:
        self.refused = refused
        for name, stand_in in {"CUDAGraph": CUDAGraph, "graph": graph, "graph_pool_handle": new_pool}.items():
            patches.set(torch.cuda, name, stand_in)
            patches.set(torch.cuda.graphs, name, stand_in)
        if hasattr(getattr(torch, "accelerator", None), "Graph"):
            patches.set(torch.accelerator, "Graph", _AcceleratorGraph)
        patches.set(torch.cuda.graphs, "torch", _WarmingUpOnZeros())
        patches.set(CUDAGraph, "_gpu", self)

    def begin(self, pool: GraphPool) -> Capture:
        if TIMELINE.capture is not None:
            raise not_while_capturing("another capture")
        if TIMELINE.current is DEFAULT:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        placement, capture = self._placement, Capture(TIMELINE.current)
        memory = GraphMemory(pool, [*placement.on_gpu, *placement.pinned])
        self._recorder = Recorder(placement, capture, memory, _freed)
        self._modes.enter_context(self._recorder.listening())
        TIMELINE.capture = capture
        return capture

    def end(self) -> None:
        self._recorder = TIMELINE.capture = None
        self._modes.close()

    def replay(self, capture: Capture) -> None:
        if TIMELINE.capturing:
            raise not_while_capturing("a replay")
        self._placement.on_gpu.collect()
        TIMELINE.replay(capture)

    def note(self, launch: Launch) -> None:
        assert self._recorder is not None
        with unobserved():
            kept = _with_tensors(launch, torch.Tensor, self._recorder.memory.keep)
        self._recorder.capture.add(functools.partial(_launch_again, kept))


def _with_tensors(launch: Launch, kind: type, change: Callable[[Any], Any]) -> Launch:
    """Changes the launch's tensors, or their addresses, also inside descriptors and other wrappers."""

    def changed(value: Any) -> Any:
        if isinstance(value, kind):
            return change(value)
        if not isinstance(value, torch.Tensor) and hasattr(value, "base") and hasattr(value, "shape"):
            value = copy.copy(value)
            value.base = changed(value.base)
        return value

    return dataclasses.replace(launch, args={name: map_leaves(value, changed) for name, value in launch.args.items()})


def _freed(address: CapturedAddress, op: str | None = None) -> Any:
    return _gpu().freed(address, op)  # the check that replays may not be the one that captured


def _launch_again(launch: Launch) -> None:
    _gpu().launch(_with_tensors(launch, CapturedAddress, lambda address: address.tensor(_freed)))


def _gpu() -> Graphs:
    if CUDAGraph._gpu is None:
        raise Unsupported(
            "this CUDA graph belongs to the pretended GPU, so it works only inside a check", "graph-outside"
        )
    return CUDAGraph._gpu


class CUDAGraph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    _gpu: ClassVar[Graphs | None] = None
    _capture: Capture | None = None
    _pool: GraphPool | None = None

    def __init__(self, keep_graph: bool = False) -> None:
        pass

    def capture_begin(self, pool: Any = None, *args: Any, **kwargs: Any) -> None:
        if self._capture is not None:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        self._pool = GraphPool.of(pool)
        self._capture = _gpu().begin(self._pool)

    def capture_end(self) -> None:
        _gpu().end()

    def replay(self) -> None:
        if self._capture is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        _gpu().replay(self._capture)

    def reset(self) -> None:
        self._capture = self._pool = None

    def pool(self) -> Any:
        return self._pool and self._pool.handle

    def instantiate(self, *args: Any) -> None:
        pass

    enable_debug_mode = debug_dump = register_generator_state = instantiate

    def raw_cuda_graph(self) -> int:
        error = Unsupported("a graph of the pretended GPU has no handle for CUDA's own API", "graph-handle")
        _gpu().refused(error)
        raise error

    raw_cuda_graph_exec = raw_cuda_graph


class _AcceleratorGraph(CUDAGraph):
    def __init__(self, keep_graph: bool = False, *, pool: Any = None, **options: Any) -> None:
        self._wanted = pool

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        super().capture_begin(self._wanted)

    def __enter__(self) -> None:
        TIMELINE.synchronize()
        self.capture_begin()

    def __exit__(self, *args: object) -> None:
        self.capture_end()


class graph:
    """Stands in for `torch.cuda.graph`."""

    default_capture_stream = Stream.internal("the stream of the capture")

    def __init__(self, cuda_graph: CUDAGraph, pool: Any = None, stream: Any = None, *args: Any, **kwargs: Any) -> None:
        self.cuda_graph, self.pool = cuda_graph, pool
        self.capture_stream = stream or self.default_capture_stream

    def __enter__(self) -> None:
        TIMELINE.synchronize()
        with contextlib.ExitStack() as stack:
            stack.enter_context(StreamContext(self.capture_stream))
            self.cuda_graph.capture_begin(self.pool)
            self._stream = stack.pop_all()

    def __exit__(self, *args: object) -> None:
        with self._stream:
            self.cuda_graph.capture_end()


class _WarmingUpOnZeros:
    """torch, as `make_graphed_callables` sees it. Its unwritten gradients are no fault of the script's."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, "zeros_like" if name == "empty_like" else name)
