"""Tracks a CUDA graph's memory. A graph owns what was allocated during its capture, and only points at the rest."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch

from ...model.source import Place
from ...util.callers import caller
from ...util.tensors import storage_of, unobserved
from ..cuda.allocator import align, new_pool


class GraphPool:
    """A private pool. Its memory lives for as long as any graph that shares it."""

    _by_handle: ClassVar[weakref.WeakValueDictionary[Any, GraphPool]] = weakref.WeakValueDictionary()

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.storages: set[Any] = set()

    @classmethod
    def of(cls, handle: Any) -> GraphPool:
        handle = tuple(handle or new_pool())
        return cls._by_handle.setdefault(handle, cls(handle))


class CapturedAddress:
    """Where a tensor was when it was captured."""

    def __init__(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        self._storage, self._start = weakref.ref(storage), storage.data_ptr()
        self._layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        self.size, self.dtype, self.shape = storage.nbytes(), tensor.dtype, tensor.shape
        self.captured: Place | None = caller()

    def tensor(self, freed: Callable[[CapturedAddress], Any]) -> torch.Tensor:
        """Views that memory again. If it has been freed or has moved, `freed` gives a storage in its place."""
        storage = self._storage()
        if storage is None or storage.data_ptr() != self._start:
            storage = freed(self)
        with unobserved():
            return torch.empty(0, dtype=self.dtype).set_(storage, *self._layout)


class GraphMemory:
    """Decides how one capture keeps each tensor. `earlier` are the storages that the allocator had before it."""

    def __init__(self, pool: GraphPool, earlier: Iterable[Any]) -> None:
        self._pool, self._earlier = pool, weakref.WeakSet(earlier)

    def keep(self, tensor: torch.Tensor) -> CapturedAddress | torch.Tensor:
        """The result keeps its shape whatever happens to the original, and autograd does not see it change."""
        storage = storage_of(tensor)
        if storage is None or tensor.is_conj() or tensor.is_neg():
            return tensor.data
        if storage in self._earlier and storage.nbytes():
            align(storage)
            return CapturedAddress(tensor)
        self._pool.storages.add(storage)
        return tensor.data
