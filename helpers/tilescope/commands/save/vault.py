"""Watches launches for NaNs without waiting for the GPU, and without copying their inputs.

After each launch, one small kernel scans its outputs, and another copies its tensors to pinned host memory, the vault,
but only if the scan found a NaN. Both are in the job's stream, so nothing can overwrite the inputs first. The host sees
a word change some launches later. Only an argument that the kernel both reads and writes is copied beforehand.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ...model.launch import Launch
from ...saved.contents import Allocation, Saved, aligned_zeros, view_like
from .accesses import Accesses
from .hooks import Call
from .keeper import Keeper
from .nans import bits_of, fresh_nans
from .reruns import rerun_on_gpu
from .snapshots import Stack, current_stack, extent, kept_range
from .vault_kernels import BLOCK, SLOTS, claim, deposit

_REMEMBERED = 1 << 13  # launches. CUDA lets the host run about a thousand ahead
_PROGRAMS = 64
_SENTINEL = 0xA5  # no NaN in any type


@dataclass
class Roles:
    """Says which of a call's values are tensors, and which of those the kernel writes and reads."""

    tensors: list[int]
    written: list[int]
    read: set[int]
    leaves_garbage: bool = False  # it does not write all of an output, so what was there before must be known


class _View(NamedTuple):
    """Stands for a tensor, and keeps no memory alive."""

    address: int  # of its storage
    size: int
    dtype: torch.dtype
    shape: Any
    strides: Any
    offset: int

    def storage_offset(self) -> int:
        return self.offset

    def stride(self) -> Any:
        return self.strides


class _Record(NamedTuple):
    number: int
    build: Callable[[Sequence[Any]], Launch]
    values: list[Any]  # with a _View for each tensor
    accesses: Accesses
    roles: Roles
    copied: list[int]  # the positions of the tensors that were copied beforehand
    vault: torch.Tensor
    stack: Stack


def roles_of(launch: Launch, values: Sequence[Any], accesses: Accesses) -> Roles | None:
    """Gives None for a call that takes the slow way, having a tensor in a tuple, a descriptor or an address."""
    tensors = launch.tensors()
    positions = [i for i, value in enumerate(values) if isinstance(value, torch.Tensor)]
    if accesses.by_address or len(positions) != len(tensors) or not all(each.is_cuda for each in tensors.values()):
        return None
    written, read = (
        {i for i in positions if any(values[i] is tensors[n] for n in names)}
        for names in (accesses.written, accesses.read)
    )
    return Roles(positions, sorted(written), read)


class Vault:
    """Holds the pinned memory, and what must be known of the launches that the GPU has yet to scan."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._records = keeper, collections.deque[_Record](maxlen=_REMEMBERED)
        self._claimed: dict[Any, torch.Tensor] = {}  # on each GPU, the number of the launch that has the vault
        self._vault = self._noticed = torch.zeros(1, dtype=torch.int64, device="cpu")
        self._word: Any = [0]

    def guard(self, call: Call, accesses: Accesses, roles: Roles) -> Any:
        if self._word[0]:
            self.settle()
        values, before = call.values, None
        if not self._keeper.done and any(values[i].is_floating_point() for i in roles.written):
            with self._keeper.harmlessly():
                read = {values[i].untyped_storage().data_ptr() for i in roles.read}
                needed = (
                    i for i in roles.written if roles.leaves_garbage or values[i].untyped_storage().data_ptr() in read
                )
                before = {i: _flat(values[i]).clone() for i in needed}
        result = call.run()
        if before is not None:
            with self._keeper.harmlessly():
                self._scan(call, accesses, roles, before)
        return result

    def settle(self) -> None:
        """Waits for the GPU, and judges the launch that claimed the vault, if one did."""
        if not self._records:
            return
        with self._keeper.harmlessly():
            for device in self._claimed:
                torch.cuda.synchronize(device)
            number, records = int(self._word[0]), list(self._records)
            self._records.clear()
            self._word[0] = 0
            for claimed in self._claimed.values():
                claimed.zero_()
            if record := next((each for each in records if each.number == number), None):
                self._judge(record)
                later = sum(each.number > number for each in records)
                self._keeper.unseen.update(
                    {"launches that ran while an earlier one was looked into": later}
                    if later and not self._keeper.done
                    else {}
                )

    def _scan(self, call: Call, accesses: Accesses, roles: Roles, before: dict[int, torch.Tensor]) -> None:
        values, number = list(call.values), self._keeper.launches
        claimed = self._claim_on(values[roles.tensors[0]].device)
        for i in roles.written:
            if (tensor := values[i]).is_floating_point() and (count := extent(tensor)):
                claim[(-(-count // BLOCK),)](tensor, before.get(i), count, claimed, number, BLOCK)
        for i in roles.tensors:
            tensor, storage = values[i], values[i].untyped_storage()
            values[i] = _View(
                storage.data_ptr(),
                storage.nbytes(),
                tensor.dtype,
                tensor.shape,
                tensor.stride(),
                tensor.storage_offset(),
            )
        ranges = [(address + start, stop - start) for address, (_, start, stop) in _ranges(values).items()]
        ranges += [(copy.data_ptr(), copy.nbytes) for copy in before.values()]
        if (size := sum(size for _, size in ranges)) > self._vault.nbytes or self._vault is self._noticed:
            self._vault = torch.empty(
                1 << max(size - 1, 1).bit_length(), dtype=torch.uint8, device="cpu", pin_memory=True
            )
        offset = 0
        for first in range(0, len(ranges), SLOTS):
            group = [*ranges[first : first + SLOTS], *[(0, 0)] * SLOTS][:SLOTS]
            deposit[(_PROGRAMS,)](
                claimed, self._noticed, number, self._vault, offset, *(n for each in group for n in each), BLOCK
            )
            offset += sum(size for _, size in group)
        self._records.append(
            _Record(number, call.build, values, accesses, roles, list(before), self._vault, current_stack())
        )

    def _claim_on(self, device: Any) -> torch.Tensor:
        if device not in self._claimed:
            with torch.inference_mode(False):
                if not self._claimed:
                    self._vault = self._noticed = self._noticed.pin_memory()
                    self._word = self._noticed.numpy()
                self._claimed[device] = torch.zeros(1, dtype=torch.int64, device=device)
        return self._claimed[device]

    def _judge(self, record: _Record) -> None:
        saved = self._withdraw(record)
        tensors = saved.launch.tensors()
        known = {record.values[i].address for i in record.copied}
        unknown = {
            name: tensors[name]
            for name in record.accesses.written
            if saved.allocation_of(tensors[name]).address not in known
        }
        if unknown:
            _blank_what_it_writes(saved, unknown)
        nan = fresh_nans(saved, record.accesses, rerun_on_gpu)
        record.roles.leaves_garbage |= nan is None
        self._keeper.take_nan(saved, nan)

    def _withdraw(self, record: _Record) -> Saved:
        """Makes a launch of the vault's contents. An output that was not copied beforehand is as the launch left it."""
        data, allocations, offset = record.vault.numpy(), dict[int, Allocation](), 0
        for address, (size, start, stop) in _ranges(record.values).items():
            allocations[address] = made = Allocation.blank(size, address)
            made.before[start:stop] = data[offset : (offset := offset + stop - start)]
            if any(record.values[i].address == address for i in record.roles.written):
                made.after = aligned_zeros(size, address)
                made.after[start:stop] = made.before[start:stop]
        for view in (record.values[i] for i in record.copied):
            start, size = view.offset * view.dtype.itemsize, extent(view) * view.dtype.itemsize
            allocations[view.address].before[start : start + size] = data[offset : (offset := offset + size)]
        values = [view_like(v, allocations[v.address].storage) if isinstance(v, _View) else v for v in record.values]
        return Saved(
            record.build(values), list(allocations.values()), self._keeper.circumstances(record.number, record.stack)
        )


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_strided((extent(tensor),), (1,))


def _ranges(values: Sequence[Any]) -> dict[int, tuple[int, int, int]]:
    """Gives each storage's size and the bytes of it that are kept, by its address."""
    views = [value for value in values if type(value) is _View]
    return {v.address: (v.size, *kept_range(v.size, (o for o in views if o.address == v.address))) for v in views}


def _blank_what_it_writes(saved: Saved, outputs: dict[str, torch.Tensor]) -> None:
    """Zeroes the inputs' copy of each element that the launch writes, which a run on marked outputs shows."""
    marked = saved.launch.copy()
    for name in outputs:
        marked.tensors()[name].untyped_storage().fill_(_SENTINEL)
    after = rerun_on_gpu(marked)
    for name, tensor in outputs.items():
        bits_of(tensor)[bits_of(after[name]) != bits_of(marked.tensors()[name])] = 0
