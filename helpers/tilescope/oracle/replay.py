"""Repeats the taped torch ops behind a tensor: in float64 for a better reference, or to differentiate them."""

from __future__ import annotations

from typing import Any

import torch

from ..util.tensors import mapped
from .tape import Ref, TapeEntry, Version

_MOST = 1 << 27  # bytes, of all the versions that one replay makes
# torch has no one exception for an op that lacks a type or a derivative, or that minds a changed type.
CANNOT = (RuntimeError, TypeError, ValueError, IndexError, KeyError)


class Replay:
    """Computes a tensor again from the tape. It raises one of CANNOT where the tape has a gap."""

    def __init__(self, wide: bool = False) -> None:
        self.wide = wide
        self._flat: dict[int, torch.Tensor] = {}  # each version's whole storage, by its number

    def value(self, ref: Ref) -> torch.Tensor:
        needed, pending = {}, [ref.version]
        while pending:
            version = pending.pop()
            if version.number not in needed and version.number not in self._flat:
                needed[version.number] = version
                if version.step and not self.is_leaf(version):
                    pending += [given.version for given in version.step.inputs]
        if sum(version.nbytes for version in needed.values()) > _MOST:
            raise ValueError("too large to replay")
        for number, version in sorted(needed.items()):
            if self.is_leaf(version):
                self._flat[number] = self.leaf(version)
            elif version.step and number not in self._flat:
                self._repeat(version.step, version)
        return self._view(ref, self._flat)

    def is_leaf(self, version: Version) -> bool:
        return version.step is None

    def leaf(self, version: Version) -> torch.Tensor:
        if version.data is None:
            raise ValueError("its contents were not kept")
        return version.data.view(version.dtype).to(self.dtype(version.dtype, version))

    def dtype(self, dtype: torch.dtype, version: Version) -> torch.dtype:
        return torch.float64 if self.wide and dtype.is_floating_point else dtype

    def call(self, step: TapeEntry, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return step.func(*args, **kwargs)

    def _view(self, ref: Ref, flats: dict[int, torch.Tensor]) -> torch.Tensor:
        if ref.dtype != ref.version.dtype:
            raise TypeError("its bits were read as another type")
        return flats[ref.version.number].as_strided(*ref.layout)

    def _repeat(self, step: TapeEntry, version: Version) -> None:
        flats = {ref.version.number: self._flat[ref.version.number] for ref in step.inputs}
        flats |= {ref.version.number: flats[ref.version.number].clone() for ref in step.written}
        args, kwargs = mapped((step.args, step.kwargs), Ref, lambda ref: self._view(ref, flats))
        args, kwargs = mapped((args, kwargs), torch.dtype, lambda dtype: self.dtype(dtype, version))
        result = self.call(step, args, kwargs)
        for ref, output in zip(step.written, step.outputs):
            if output:
                self._flat[output.number] = flats[ref.version.number]
        results = [] if step.written else result if isinstance(result, list | tuple) else [result]
        for tensor, output in zip((item for item in results if isinstance(item, torch.Tensor)), step.outputs):
            if output:
                flat = self._flat[output.number] = tensor.new_zeros(output.count)
                flat.as_strided(*output.layout).copy_(tensor)


class Exact(Replay):
    """Starts from what the kernels were given."""

    def is_leaf(self, version: Version) -> bool:
        return version.given or version.step is None

    def leaf(self, version: Version) -> torch.Tensor:
        """What a kernel was given is part of the question, so it keeps its roundings."""
        whole = Ref(version, version.dtype, ((version.nbytes // version.dtype.itemsize,), (1,), 0))
        return Replay().value(whole).to(self.dtype(version.dtype, version))


def in_float64(ref: Ref) -> torch.Tensor | None:
    try:
        return Exact(wide=True).value(ref)
    except CANNOT:
        return None
