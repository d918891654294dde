"""Keeps the mock GPU's tensors and their shadow memory from one block or cell to the next."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from ..mockgpu.cuda.allocator import Allocations
from ..sanitizer.shadow.memory import Shadows
from ..util.tensors import storage_of, unobserved

_SEAL_BELOW = 1 << 29  # bytes; each block would wait while a larger storage is hashed


class Device:
    """The storages on the mock GPU, and what is known of their contents."""

    def __init__(self) -> None:
        self.storages, self.pinned = Allocations(), Allocations()
        self.shadows = Shadows()
        self._watchers = 0
        self._seals: weakref.WeakKeyDictionary[Any, _Seal] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Outside, writes go unseen. So a storage that may have changed meanwhile is judged by its contents."""
        if not self._watchers:
            self._forget_what_changed()
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1
            if not self._watchers:
                self._seal()

    @unobserved()
    def _seal(self) -> None:
        wanted = {storage for storage in self.shadows.by_storage if storage.nbytes() < _SEAL_BELOW}
        tensors: dict[Any, list[torch.Tensor]] = {}
        for value in gc.get_objects() if wanted else ():  # a storage does not know its tensors
            if type(value) in (torch.Tensor, torch.nn.Parameter) and storage_of(value) in wanted:
                tensors.setdefault(storage_of(value), []).append(value)
        for storage, views in tensors.items():
            if not any(view.is_inference() for view in views):  # those count no versions
                self._seals[storage] = _Seal(storage, views)

    @unobserved()
    def _forget_what_changed(self) -> None:
        for storage in list(self.shadows.by_storage):
            if storage not in self._seals or not self._seals[storage].is_intact(storage):
                self.shadows.resume(storage)
        self._seals.clear()


class _Seal:
    """Contents miss a write of what was there already, such as zeros. Version counters miss one through `.data`."""

    def __init__(self, storage: Any, tensors: list[torch.Tensor]) -> None:
        self._counters = [tensor.detach() for tensor in tensors]
        for alias in self._counters:
            alias.data = torch.empty(0, dtype=alias.dtype)  # it still shares the counter, but keeps no memory alive
        self._state = self._look(storage)

    def is_intact(self, storage: Any) -> bool:
        return storage.resizable() and self._look(storage) == self._state  # lending it to NumPy fixes its size

    def _look(self, storage: Any) -> tuple[int, ...]:
        contents = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        return zlib.crc32(contents), *(alias._version for alias in self._counters)


SHARED = Device()  # by all of this process's `checking()` blocks and cells
