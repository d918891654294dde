"""Records how the contents of each storage came about, through torch ops and launches.

It holds metadata and copies of small leaves, and keeps no tensor alive. Past a budget the oldest steps are forgotten.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..model.source import Place
from ..sanitizer.stores import Writes
from ..util.tensors import bytes_of, mapped, storage_of, tensors_in
from .rounding import epsilon

_BUDGET = 1 << 26  # bytes
_LEAF = 1 << 22  # the largest storage that is copied
_STEP = 1 << 14  # what a step is charged, which bounds their number
_STRETCH = 2000  # ops since a launch. A longer stretch is a loop, and taping it would slow it down
COPIES = frozenset({"clone", "_to_copy"})
MOVES = COPIES | {"copy_", "cat", "stack", "index", "index_select", "gather", "flip"}
_OVERWRITES = frozenset({"copy_", "fill_", "zero_"})
_numbers = itertools.count()


@dataclass(slots=True)
class Provenance:
    """Names the launches behind a value."""

    kernels: frozenset[str]
    rounding: float
    nearest: Writer
    distance: int = 0  # torch ops that computed since the nearest


@dataclass(eq=False, slots=True)
class Writer:
    """Describes the launch that wrote a storage."""

    kernel: str
    grid: tuple[int, int, int]
    stack: list[Place]
    number: int  # in the report's launches
    writes: Writes | None  # None if its stores were not seen


@dataclass(eq=False)
class Version:
    """Stands for a storage's contents between two writes. With no `step` it is a leaf."""

    nbytes: int
    dtype: torch.dtype
    epsilon: float  # of the type in which it was last computed
    origin: Provenance | None = None
    step: TapeEntry | None = None
    data: torch.Tensor | None = None  # a leaf's bytes
    writer: Writer | None = None
    previous: Version | None = None  # what the writer wrote over
    given: bool = False  # a launch took it as an input
    number: int = field(default_factory=lambda: next(_numbers))


@dataclass(eq=False, slots=True)
class Ref:
    """Stands for a tensor as it was at one moment."""

    version: Version
    dtype: torch.dtype
    layout: tuple[Any, Any, int]  # as `as_strided` takes it


@dataclass(slots=True)
class OpOutput:
    """Says which version a taped op made, and in what layout."""

    number: int  # its version's
    count: int  # elements in its storage
    layout: tuple[Any, Any, int]


@dataclass(eq=False)
class TapeEntry:
    """Holds one call of a torch op."""

    func: Any
    args: Any  # with a Ref for each tensor
    kwargs: dict[str, Any]
    inputs: list[Ref]
    written: list[Ref]  # of the inputs
    outputs: list[OpOutput | None] = field(default_factory=list)  # the written tensors, or else the results
    in_backward: bool = field(default_factory=lambda: torch._C._current_graph_task_id() != -1)


def layout(tensor: torch.Tensor) -> tuple[Any, Any, int]:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def is_plain(tensor: torch.Tensor) -> bool:
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not (tensor.is_nested or tensor.is_quantized)
    dense = ordinary and tensor.is_cpu and tensor.layout == torch.strided and not tensor._is_zerotensor()
    return dense and storage_of(tensor) is not None


@dataclass(frozen=True)
class Traits:
    """Says what a torch op does with its operands."""

    name: str
    aliases: bool  # it changes no contents, and makes none
    fresh: bool  # its result does not follow from its operands' values
    makes: bool  # it takes no tensor
    random: bool
    written: tuple[tuple[int, str], ...]


@functools.cache
def traits(func: Any) -> Traits:
    name = func._schema.name.partition("::")[2]
    parameters = enumerate(func._schema.arguments)
    return Traits(
        name,
        func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view",
        name.endswith("_like") or name.startswith(("new_", "empty")),
        not any("Tensor" in str(p.type) for p in func._schema.arguments),
        torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name,  # that is so only with dropout
        tuple((i, p.name) for i, p in parameters if p.alias_info and p.alias_info.is_write),
    )


def written_by(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    values = (args[i] if i < len(args) else kwargs.get(name) for i, name in traits(func).written)
    return [
        item for value in values for item in (value if isinstance(value, list | tuple) else [value]) if item is not None
    ]


class Tape:
    """Keeps the current version of each storage. Its methods must be called under `unobserved`."""

    def __init__(self) -> None:
        self._versions: weakref.WeakKeyDictionary[Any, Version] = weakref.WeakKeyDictionary()
        self._charges: collections.deque[tuple[weakref.ref[Version], int]] = collections.deque()
        self._spent = self._stretch = 0

    def origin(self, tensor: torch.Tensor) -> Provenance | None:
        storage = storage_of(tensor)
        version = None if storage is None else self._versions.get(storage)
        return version.origin if version else None

    def ref(self, tensor: torch.Tensor) -> Ref:
        return Ref(self._current(tensor.untyped_storage(), tensor.dtype), tensor.dtype, layout(tensor))

    def _current(self, storage: Any, dtype: torch.dtype) -> Version:
        if (version := self._versions.get(storage)) is None:
            version = self._versions[storage] = Version(storage.nbytes(), dtype, epsilon(dtype))
        return version

    def read(self, tensor: torch.Tensor) -> Ref:
        """A Ref that can be replayed, if its storage is small."""
        ref = self.ref(tensor)
        if ref.version.step is None and ref.version.data is None and ref.version.nbytes <= _LEAF:
            ref.version.data = bytes_of(tensor.untyped_storage()).clone()
            self._charge(ref.version, ref.version.nbytes + _STEP)
        return ref

    def run(self, func: Any, args: Any, kwargs: dict[str, Any], call: Callable[[], Any]) -> Any:
        op, tensors = traits(func), list(tensors_in((args, tuple(kwargs.values()))))
        if op.aliases or op.fresh or not tensors:
            return call()
        self._stretch += 1
        if self._stretch > _STRETCH or not all(map(is_plain, tensors)):
            return self._pass_on(tensors, written_by(func, args, kwargs) if op.written else [], call())
        refs = {id(tensor): self.read(tensor) for tensor in tensors}
        targets = written_by(func, args, kwargs)
        taped = mapped((*args, kwargs), torch.Tensor, lambda tensor: refs[id(tensor)])
        step = TapeEntry(func, taped[:-1], taped[-1], list(refs.values()), [refs[id(tensor)] for tensor in targets])
        result = call()
        sources = step.inputs
        if targets and (op.name in _OVERWRITES or "out" in kwargs) and _is_whole(targets[0]):
            sources = [refs[id(tensor)] for tensor in tensors[op.name in _OVERWRITES : -1 if "out" in kwargs else None]]
        moves = op.name in MOVES
        origin = _joined([ref.version.origin for ref in sources if ref.version.origin], computes=not moves)
        inherited = max((ref.version.epsilon for ref in sources), default=0.0) if moves else 0.0
        for tensor in targets or tensors_in(result):
            if not is_plain(tensor) or (not targets and tensor.untyped_storage() in self._versions):
                step.outputs.append(None)
                continue
            storage = tensor.untyped_storage()
            version = Version(storage.nbytes(), tensor.dtype, max(epsilon(tensor.dtype), inherited), origin)
            if not op.random:
                version.step = step
                self._charge(version, _STEP)
            step.outputs.append(OpOutput(version.number, version.nbytes // tensor.element_size(), layout(tensor)))
            self._versions[storage] = version
        return result

    def _pass_on(self, tensors: list[torch.Tensor], targets: list[torch.Tensor], result: Any) -> Any:
        """An op that is not taped makes leaves, which still know the launches behind them."""
        origin = _joined(list(filter(None, map(self.origin, tensors))), computes=True)
        for tensor in targets or (tensors_in(result) if origin else ()):
            if is_plain(tensor) and (targets or tensor.untyped_storage() not in self._versions):
                storage = tensor.untyped_storage()
                self._versions[storage] = Version(storage.nbytes(), tensor.dtype, epsilon(tensor.dtype), origin)
        return result

    def launched(self, tensors: list[torch.Tensor], writers: dict[Any, Writer], rounding: float) -> None:
        """After a launch that was given `tensors`, and wrote the storages in `writers`."""
        self._stretch = 0
        types = {tensor.untyped_storage(): tensor.dtype for tensor in tensors}
        kernels: frozenset[str] = frozenset()
        behind = 0.0
        for storage, dtype in types.items():
            version = self._current(storage, dtype)
            version.given |= storage not in writers
            if version.origin:
                kernels, behind = kernels | version.origin.kernels, max(behind, version.origin.rounding)
        for storage, writer in writers.items():
            previous = self._current(storage, torch.uint8)
            dtype = types.get(storage, previous.dtype)
            total = max(behind, rounding) if writer.kernel in kernels else math.hypot(behind, rounding)
            origin = Provenance(kernels | {writer.kernel}, total, writer)
            version = Version(storage.nbytes(), dtype, epsilon(dtype), origin, writer=writer, previous=previous)
            self._versions[storage] = version
            self._charge(version, _STEP + (writer.writes.size if writer.writes else 0))

    def _charge(self, version: Version, cost: int) -> None:
        self._charges.append((weakref.ref(version), cost))
        self._spent += cost
        while self._spent > _BUDGET:
            oldest, cost = self._charges.popleft()
            self._spent -= cost
            if (old := oldest()) is not None:
                old.step = old.data = old.previous = None
                if old.writer and old.writer.writes:
                    old.writer.writes.stores, old.writer.writes.whole = [], False


def history(version: Version) -> Iterator[Version]:
    """Yields a version, and each one that taped ops computed it from."""
    seen, pending = {version}, [version]
    while pending:
        yield (version := pending.pop())
        fresh = {ref.version for ref in version.step.inputs} - seen if version.step else set()
        seen |= fresh
        pending += fresh


def _is_whole(tensor: torch.Tensor) -> bool:
    return tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()


def _joined(origins: list[Provenance], computes: bool) -> Provenance | None:
    if not origins:
        return None
    if len(origins) == 1:
        [only] = origins
        return Provenance(only.kernels, only.rounding, only.nearest, only.distance + computes)
    kernels = frozenset().union(*(origin.kernels for origin in origins))
    first = min(origins, key=lambda origin: origin.distance)
    return Provenance(kernels, max(origin.rounding for origin in origins), first.nearest, first.distance + computes)
