"""Mocks torch's CUDA allocator: its storages, their alignment, and what `torch.cuda.memory` reports."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import itertools
import pickle
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from ...toolchain.targets import GPU_BYTES
from ...util.lock import DEVICE_LOCK
from .streams import TIMELINE, Stream

ALIGNMENT = 512  # bytes; the caching allocator rounds addresses and sizes to this
_POOLED = (
    "active", "active_bytes", "allocated_bytes", "allocation", "inactive_split", "inactive_split_bytes",
    "requested_bytes", "reserved_bytes", "segment",
)  # fmt: skip
_IN_BYTES = ("active_bytes", "allocated_bytes", "requested_bytes", "reserved_bytes")
_COUNTERS = (
    "max_split_size", "num_alloc_retries", "num_device_alloc", "num_device_free", "num_ooms", "num_sync_all_streams",
)  # fmt: skip
_DataPtr: Any = ctypes.c_size_t * 3  # the address, then the deleter and what it frees, in either order
_pools = itertools.count(1)


class AllocatedBlock(weakref.ref):
    """A weak reference to a storage, with what the allocator knows about it."""

    __slots__ = "key", "recorded", "size", "stream", "uses"
    key: int
    size: int
    stream: Stream  # on which it was allocated, and to which its memory returns
    recorded: tuple[Stream, ...]  # those that were given to `record_stream`
    uses: dict[Any, Any]  # for whoever looks for races


class Allocations:
    """A weak set of storages that keeps count of their bytes."""

    def __init__(self) -> None:
        self.blocks: dict[int, AllocatedBlock] = {}  # by the storage's `id`
        self.current = self.peak = 0
        self.freed: list[
            AllocatedBlock
        ] = []  # those that died since the script made a side stream, until somebody clears it
        self.borrowers: weakref.WeakSet[Any] = weakref.WeakSet()  # objects of ours that hold storages for a launch

    def __contains__(self, storage: object) -> bool:
        return id(storage) in self.blocks

    def __iter__(self) -> Iterator[Any]:
        storages = [block() for block in list(self.blocks.values())]
        return (storage for storage in storages if storage is not None)

    def add(self, storage: Any) -> None:
        if storage is not None and id(storage) not in self.blocks:
            block = self.blocks[id(storage)] = AllocatedBlock(storage, self._free)
            block.key, block.size = id(storage), -(-storage.nbytes() // ALIGNMENT) * ALIGNMENT
            block.stream, block.recorded, block.uses = TIMELINE.current, (), {}
            self.current += block.size
            if self.current > self.peak:
                self.peak = self.current

    def update(self, storages: Iterable[Any]) -> None:
        for storage in storages:
            self.add(storage)

    def difference_update(self, storages: Iterable[Any]) -> None:
        for storage in storages:
            if (block := self.blocks.pop(id(storage), None)) is not None:
                self.current -= block.size

    def collect(self) -> None:
        """Frees the storages that the script has dropped, and that a past launch still holds through a cycle."""
        if self.borrowers:
            gc.collect()
            self.borrowers.clear()

    def _free(self, block: AllocatedBlock) -> None:
        if self.blocks.pop(block.key, None) is not None:
            self.current -= block.size
            if TIMELINE.has_side_streams and block.uses:
                self.freed.append(block)

    def reset_peak(self, device: Any = None) -> None:
        self.peak = self.current


def align(storage: Any, keep_contents: bool = True) -> None:
    """Moves a storage to an aligned address. That costs a copy, so it waits until somebody asks for the address.

    The storage trades its memory for that of a larger one. torch's own ways to do so would leave it unable to grow.
    """
    if storage.data_ptr() % ALIGNMENT and storage.resizable() and (at := _pointer_offset()):  # NumPy's loans must stay
        with DEVICE_LOCK:
            room = torch.UntypedStorage(storage.nbytes() + ALIGNMENT)
            address = room.data_ptr() + -room.data_ptr() % ALIGNMENT
            if keep_contents:
                ctypes.memmove(address, storage.data_ptr(), storage.nbytes())
            ours, theirs = _DataPtr.from_address(storage._cdata + at), _DataPtr.from_address(room._cdata + at)
            ours[:], theirs[:] = [address, *theirs[1:]], ours[:]


@functools.cache
def _pointer_offset() -> int | None:
    """Finds the `c10::DataPtr` in a `StorageImpl`. If this torch lays it out otherwise, nothing is moved."""
    probe = torch.UntypedStorage(1)
    for offset in (16, 24):  # after the table of methods and the counts of references
        address, *owner = _DataPtr.from_address(probe._cdata + offset)
        if address == probe.data_ptr() and address in owner:
            return offset
    return None


def new_pool() -> tuple[int, int]:
    return 0, next(_pools)


class MemPool:
    """Stands in for `torch.cuda.MemPool`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.id = new_pool()

    def use_count(self) -> int:
        return 1

    def snapshot(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []


def memory_functions(held: Allocations) -> dict[str, Any]:
    """Stand-ins for `torch.cuda.memory`. Nothing is cached, so what is reserved is what is allocated."""
    raw: dict[int, torch.Tensor] = {}

    def nested_statistics(device: Any = None) -> dict[str, Any]:
        def figures(counted: bool = False) -> dict[str, int]:
            return {"allocated": 0, "current": held.current * counted, "freed": 0, "peak": held.peak * counted}

        pools = ("all", "large_pool", "small_pool")
        pooled = {name: {pool: figures(pool == "all" and name in _IN_BYTES) for pool in pools} for name in _POOLED}
        oversize = {"oversize_allocations": figures(), "oversize_segments": figures()}
        return {**pooled, **oversize, **dict.fromkeys(_COUNTERS, 0)}

    def allocate(size: int, device: Any = None, stream: Any = None) -> int:
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        raw[tensor.data_ptr()] = tensor
        return int(tensor.data_ptr())

    def delete(mem_ptr: int) -> None:
        del raw[mem_ptr]

    def snapshot(*args: Any, **kwargs: Any) -> dict[str, Any]:
        return {"allocator_settings": {}, "device_traces": [[]], "external_annotations": [], "segments": []}

    def dump_snapshot(filename: str = "dump_snapshot.pickle", *args: Any, **kwargs: Any) -> None:
        Path(filename).write_bytes(pickle.dumps(snapshot()))

    def reading(figure: str) -> Callable[..., int]:
        def read(device: Any = None) -> int:
            held.collect()
            return int(getattr(held, figure))

        return read

    kinds = ("allocated", "reserved", "cached")
    resets = ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached")
    return {
        **{f"memory_{kind}": reading("current") for kind in kinds},
        **{f"max_memory_{kind}": reading("peak") for kind in kinds},
        **{name: lambda device=None: held.reset_peak() for name in resets},
        "device_memory_used": reading("current"),
        "mem_get_info": lambda device=None: (max(GPU_BYTES - held.current, 0), GPU_BYTES),
        "memory_stats": lambda device=None: OrderedDict(sorted(_flat("", nested_statistics()))),
        "memory_stats_as_nested_dict": nested_statistics,
        "caching_allocator_alloc": allocate,
        "caching_allocator_delete": delete,
        "caching_allocator_disabled": lambda: contextlib.nullcontext(),
        "MemPool": MemPool,
        "use_mem_pool": lambda pool, device=None: contextlib.nullcontext(),
        "_record_memory_history": lambda *args, **kwargs: None,
        "_snapshot": snapshot,
        "_dump_snapshot": dump_snapshot,
    }


def _flat(prefix: str, level: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for key, value in level.items():
        yield from _flat(f"{prefix}{key}.", value) if isinstance(value, dict) else [(prefix + key, value)]
