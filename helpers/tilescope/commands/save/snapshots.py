"""Copies a launch's tensors to the host, with their strides, aliasing and alignment."""

from __future__ import annotations

import gc
import linecache
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FrameType
from typing import Any

import torch

from ...model.launch import Launch, flatten
from ...saved.contents import Allocation, Circumstances, Frame, Saved, aligned_zeros, view_like, with_tensors
from ...saved.reading import TABLE
from ...util.callers import is_users
from ...util.files import shown
from ...util.tensors import storage_of
from .accesses import Accesses

_WHOLE = 1 << 28  # bytes. Of a larger storage, only the part that the arguments span is kept

Stack = list[tuple[CodeType, int]]
Lookup = Callable[[Sequence[int]], list[Any]]  # gives the storages that these addresses lie in


def current_stack() -> Stack:
    """Takes the stack in the cheapest form, since most launches are never saved."""
    stack = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        stack.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return stack


def frames_of(stack: Stack) -> list[Frame]:
    own = (
        (code, line) for code, line in stack if line and is_users(code.co_filename) and "/bin/" not in code.co_filename
    )
    return [frame_at(code.co_filename, line, code.co_name) for code, line in own]


def frame_at(file: str, line: int, function: str = "") -> Frame:
    return Frame(name_of_file(file), line, function, linecache.getline(file, line).strip())


def name_of_file(file: str) -> str:
    """Names a file without the folders of this machine, where that can be done. Inductor's are named by a hash."""
    generated = re.fullmatch(r".*/\w\w/(c[a-z2-7]{6})[a-z2-7]{45}\.py", file)
    return f"inductor/{generated[1]}.py" if generated else shown(file)


def extent(tensor: Any) -> int:
    """Counts the elements from a tensor's first to its last."""
    shape = tensor.shape
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, tensor.stride()))


def kept_range(size: int, views: Iterable[Any]) -> tuple[int, int]:
    """Gives the bytes of a storage that are kept."""
    if size <= _WHOLE:
        return 0, size
    spans = [
        (v.storage_offset() * v.dtype.itemsize, (v.storage_offset() + extent(v)) * v.dtype.itemsize) for v in views
    ]
    return min((start for start, _ in spans), default=0), max((stop for _, stop in spans), default=size)


class Snapshot:
    """Holds a launch's inputs on the host. Once the launch has run, `finish` adds its outputs."""

    def __init__(self, launch: Launch, accesses: Accesses, circumstances: Circumstances, lookup: Lookup) -> None:
        tensors = launch.tensors()
        self._views: dict[Any, list[torch.Tensor]] = {}
        for tensor in tensors.values():
            self._views.setdefault(tensor.untyped_storage(), []).append(tensor)
        self._written = {tensors[name].untyped_storage() for name in accesses.written}
        for storage in lookup(_addresses(launch)) if accesses.by_address else ():
            self._views[storage] = []
            self._written.add(storage)
        self.allocations = {s: Allocation(self._copy(s), s.data_ptr()) for s in self._views}
        on_host = with_tensors(
            launch, lambda tensor: view_like(tensor, self.allocations[tensor.untyped_storage()].storage)
        )
        self.saved = Saved(on_host, list(self.allocations.values()), circumstances, accesses.by_address)

    def finish(self) -> Saved:
        for storage in self._written:
            self.allocations[storage].after = self._copy(storage)
        return self.saved

    def _copy(self, storage: Any) -> Any:
        data, (start, stop) = (
            aligned_zeros(storage.nbytes(), storage.data_ptr()),
            kept_range(storage.nbytes(), self._views[storage]),
        )
        if stop > start:
            source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            torch.frombuffer(data, dtype=torch.uint8)[start:stop].copy_(source[start:stop])
        return data


def _addresses(launch: Launch) -> list[int]:
    tables = (t for t in launch.tensors().values() if t.dtype in (torch.int64, torch.uint64) and t.numel() <= TABLE)
    numbers = [n for table in tables for n in table.flatten().tolist()]
    return [n for n in {*numbers, *(value for _, value in flatten(launch.args) if type(value) is int)} if n >= 1 << 22]


def live_storages(addresses: Sequence[int]) -> list[Any]:
    """Looks through all of Python's objects, which is slow."""
    storages = {storage_of(value) for value in gc.get_objects() if type(value) in (torch.Tensor, torch.nn.Parameter)}
    return [s for s in storages if s is not None and any(0 <= a - s.data_ptr() < s.nbytes() for a in addresses)]
