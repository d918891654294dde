"""Defines a saved launch in memory: the launch on host tensors, the allocations behind them, and its circumstances."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..machine.dtypes import Array
from ..machine.paging import zeros
from ..model.launch import Launch, map_leaves, tensor_of

ALIGNMENT = 512  # of CUDA's allocator in torch. An address keeps its remainder by this


class Frame(NamedTuple):
    """Names one line of the job's Python stack."""

    file: str
    line: int
    function: str
    code: str


@dataclass
class Circumstances:
    """Says where, when and why a launch was saved."""

    triton: str
    arch: str
    gpu: str | None  # None if the job ran on the CPU machine
    when: str  # nan, error, mismatch or always
    number: int  # among the launches of its process, from 1
    stack: list[Frame] = field(default_factory=list)  # innermost first
    knobs: dict[str, str] = field(default_factory=dict)  # the environment variables that reach the compiler
    rank: str | None = None
    remark: str = ""  # what was seen to go wrong

    @property
    def source(self) -> str:
        """Says where the outputs come from, as a figure must."""
        return f"recorded on {self.gpu}" if self.gpu else "computed on the CPU, when the launch was saved"


@dataclass
class Unwritten:
    """Says which elements of an allocation nothing had written. Only the CPU machine knows that."""

    written: Array  # a byte for each `granule` bytes
    granule: int
    poison: int | None
    distinctive: bool
    allocated: Frame | None


@dataclass(eq=False)
class Allocation:
    """Holds the bytes of one storage."""

    before: Array
    address: int  # that it had in the job
    after: Array | None = None  # if the launch may have written it, and ended
    unwritten: Unwritten | None = None

    @classmethod
    def blank(cls, size: int, address: int) -> Allocation:
        return cls(aligned_zeros(size, address), address)

    @functools.cached_property
    def storage(self) -> Any:
        return storage_over(self.before)


@dataclass(eq=False)
class Saved:
    """Holds a launch as it was about to run. Its tensors are views of the allocations' `before`."""

    launch: Launch
    allocations: list[Allocation]
    circumstances: Circumstances
    by_address: bool = False  # the kernel makes pointers from integers

    def allocation_of(self, tensor: torch.Tensor) -> Allocation:
        return next(each for each in self.allocations if each.storage is tensor.untyped_storage())

    @property
    def outputs(self) -> dict[str, torch.Tensor]:
        """Gives the arguments that the kernel may write, as it left them. A launch that faulted has none."""
        tensors = ((name, tensor, self.allocation_of(tensor).after) for name, tensor in self.launch.tensors().items())
        return {name: view_like(tensor, storage_over(after)) for name, tensor, after in tensors if after is not None}


def aligned_zeros(size: int, address: int = 0) -> Array:
    """Gives bytes that take memory only where they are touched, at an address that is aligned as this one is."""
    room = zeros(size + ALIGNMENT, "uint8")
    start = (address - room.ctypes.data) % ALIGNMENT
    return room[start : start + size]


def storage_over(data: Array) -> Any:
    return (torch.frombuffer(data, dtype=torch.uint8) if data.size else torch.empty(0, device="cpu")).untyped_storage()


def view_like(like: Any, storage: Any) -> torch.Tensor:
    """Gives a tensor on another storage, with the type, shape, strides and offset of `like`."""
    blank = torch.empty(0, dtype=like.dtype, device=storage.device)
    return blank.set_(storage, like.storage_offset(), like.shape, like.stride())


def with_tensors(launch: Launch, change: Callable[[torch.Tensor], torch.Tensor]) -> Launch:
    """Gives a launch with each tensor changed, those inside tuples and descriptors too."""

    def changed(value: Any) -> Any:
        if (tensor := tensor_of(value)) is None or tensor is value:
            return value if tensor is None else change(tensor)
        wrapper = copy.copy(value)
        wrapper.base = changed(value.base)
        return wrapper

    return dataclasses.replace(launch, args={name: map_leaves(v, changed) for name, v in launch.args.items()})
