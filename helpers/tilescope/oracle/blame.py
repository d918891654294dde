"""Traces wrong elements of a tensor back through torch ops, to the launches, stores and programs behind them."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from ..machine.dtypes import Array
from ..model.elements import Writers
from ..model.source import Place
from .replay import CANNOT, Replay
from .tape import COPIES, Ref, Version, Writer, traits
from .writers import LARGEST, offsets, writers_in


@dataclass
class Blame:
    """Names one launch's stores and programs that are behind some wrong elements."""

    writer: Writer
    direct: bool  # the compared elements are those that it wrote, at most copied or cast
    stores: collections.Counter[Place] = field(default_factory=collections.Counter)  # with their lanes that count
    programs: list[int] | None = None  # None where they are not known
    missed: int = 0  # elements that no store wrote
    tile: list[int] | None = None  # one program's share of the last two axes


def blame(ref: Ref, wrong: Array) -> list[Blame]:
    """The latest launch first. `wrong` has the tensor's shape."""
    found: list[Blame] = []
    if (source := _copied_from(ref)) is not None:
        version, index = source
        wanted = np.zeros(_count(version), bool)
        wanted[index[wrong]] = True
        found += _writers(version, wanted, direct=True)
        if found and found[0].writer is version.writer:
            found[0].tile = _tile(version, index)
    else:
        for version, wanted in _differentiated(ref, wrong):
            found += _writers(version, wanted, direct=False)
    if not found and ref.version.origin:
        writer = ref.version.origin.nearest
        found = [Blame(writer, False, collections.Counter(list(writer.writes.places) if writer.writes else []))]
    return sorted(found, key=lambda entry: -entry.writer.number)


def tile_of(ref: Ref) -> list[int] | None:
    """One program's share of the last two axes, if a launch wrote the tensor itself."""
    source = _copied_from(ref)
    return source and _tile(*source)


def writers_behind(ref: Ref) -> Writers | None:
    """Gives the writer of each element, if a launch wrote the tensor itself."""
    version, index = _copied_from(ref) or (None, None)
    if version is None or index is None or version.writer is None:
        return None
    return writers_in(version.writer.writes, version.writer.grid, version.dtype.itemsize, index)


def _count(version: Version) -> int:
    return version.nbytes // version.dtype.itemsize


def _copied_from(ref: Ref) -> tuple[Version, Array] | None:
    """If only views, copies and casts lie between: what a launch wrote, and each element's place in that."""
    if max(_count(ref.version), np.prod(ref.layout[0])) > LARGEST:
        return None
    index = offsets(*ref.layout)
    while ref.dtype == ref.version.dtype and _count(ref.version) <= LARGEST:
        step = ref.version.step
        if ref.version.writer:
            return ref.version, index
        if step is None or traits(step.func).name not in COPIES or not step.outputs[0]:
            break
        table = np.zeros(_count(ref.version), np.int64)
        ref = step.inputs[0]
        table[offsets(*step.outputs[0].layout)] = offsets(*ref.layout)
        index = np.asarray(table[index])
    return None


class _Sensitive(Replay):
    """Whatever comes from a kernel is a float with a gradient."""

    def __init__(self) -> None:
        super().__init__(wide=True)
        self.written: dict[Version, torch.Tensor] = {}

    def dtype(self, dtype: torch.dtype, version: Version) -> torch.dtype:
        return torch.float64 if version.origin and dtype != torch.bool else super().dtype(dtype, version)

    def leaf(self, version: Version) -> torch.Tensor:
        flat = super().leaf(version)
        if version.writer is None or not flat.is_floating_point():
            return flat
        self.written[version] = flat.nan_to_num(1.0, 1.0, -1.0).requires_grad_()  # a NaN would blame everything
        return self.written[version]


def _differentiated(ref: Ref, wrong: Array) -> list[tuple[Version, Array]]:
    """The written elements on which the wrong ones depend. Random weights keep their gradients from cancelling."""
    replay = _Sensitive()
    try:
        with torch.inference_mode(False), torch.enable_grad():
            value = replay.value(ref)
            weights = torch.tensor(np.random.default_rng(0).uniform(1, 2, wrong.shape) * wrong)
            gradients = torch.autograd.grad(value, list(replay.written.values()), weights, allow_unused=True)
    except CANNOT:
        return []
    found = ((version, gradient) for version, gradient in zip(replay.written, gradients) if gradient is not None)
    return [(version, (gradient.nan_to_num() != 0).numpy()) for version, gradient in found]


def _lanes(version: Version) -> Iterator[tuple[Place, Array, Array]]:
    for store in version.writer.writes.stores if version.writer and version.writer.writes else ():
        index, programs = store.lanes()
        yield store.place, np.minimum(index * store.itemsize // version.dtype.itemsize, _count(version) - 1), programs


def _writers(latest: Version, wanted: Array, direct: bool) -> list[Blame]:
    """Elements that a launch left alone are laid at the door of the one before it."""
    found: list[Blame] = []
    version: Version | None = latest
    while version and version.writer and wanted.any() and _count(version) == len(wanted):
        entry, writes = Blame(version.writer, direct), version.writer.writes
        if writes is None or not writes.whole:
            entry.stores.update(list(writes.places) if writes else [])
            return [*found, entry]
        left, programs = wanted.copy(), set[int]()
        for place, index, owners in _lanes(version):
            if (hits := wanted[index]).any():
                entry.stores[place] += int(hits.sum())
                programs.update(np.unique(owners[hits]).tolist())
                left[index] = False
        entry.programs = sorted(programs)
        found += [entry] if programs else []
        version, wanted = version.previous, left
    if wanted.any() and latest.writer and latest.writer.writes:
        found = found or [Blame(latest.writer, direct, collections.Counter(list(latest.writer.writes.places)), [])]
        found[0].missed = int(wanted.sum())
    return found


def _tile(version: Version, index: Array) -> list[int] | None:
    """Only where the programs' shares form a regular grid."""
    owners = np.full(_count(version), -1, np.int32)
    for _, elements, programs in _lanes(version):
        earlier = owners[elements]
        owners[elements] = programs
        if (owners[elements] != programs).any() or ((earlier >= 0) & (earlier != programs)).any():
            return None  # they share elements, as through atomics
    index = np.atleast_2d(index)
    plane = owners[index[(0,) * (index.ndim - 2)]]
    tile = [int(np.argmax(line != line[0])) or len(line) for line in (plane[:, 0], plane[0])]
    corners = plane[np.ix_(*(np.arange(size) // step * step for size, step in zip(plane.shape, tile)))]
    return tile if plane[0, 0] >= 0 and ((plane == corners) | (plane < 0)).all() else None
