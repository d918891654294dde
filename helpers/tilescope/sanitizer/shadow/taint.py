"""Tracks taint, the bits on lanes that spread with the data. Each bit stands for one origin."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Op
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.values import Value, either, restricted


@dataclass(frozen=True)
class TaintOrigin:
    """Says where a taint was set, with whatever its check wants to remember about that."""

    kind: str
    op: Op
    data: Any


class Taints:
    """Hands out the taint bits of one launch, and finds the origins behind a tainted value."""

    def __init__(self) -> None:
        self._origins: list[TaintOrigin] = []
        self._bits: dict[Hashable, int] = {}
        self._kinds: dict[str, int] = {}

    def bit(self, kind: str, op: Op, data: Callable[[], Any], variant: Hashable = None) -> int:
        """The bit that stands for this op's taint of this kind."""
        key = kind, op.location or op, variant
        if key not in self._bits:
            self._bits[key] = 1 << len(self._origins)
            self._origins.append(TaintOrigin(kind, op, data()))
            self._kinds[kind] = self._kinds.get(kind, 0) | self._bits[key]
        return self._bits[key]

    def bits(self, *kinds: str) -> int:
        return sum([self._kinds.get(kind, 0) for kind in kinds]) if self._kinds else 0

    def free_of(self, taint: Array, *kinds: str) -> Array:
        """The lanes that carry none of these kinds."""
        return np.asarray(restricted(taint, self.bits(*kinds)) == 0)

    def origins(self, taint: Array | None, *kinds: str) -> Iterator[tuple[TaintOrigin, Array]]:
        """Each origin of these kinds that is in `taint`, the oldest first, with its lanes."""
        if taint is None or not self.bits(*kinds):
            return
        present = int(np.bitwise_or.reduce(taint.reshape(-1))) & self.bits(*kinds)
        for number, origin in enumerate(self._origins[: present.bit_length()]):
            if present >> number & 1:
                yield origin, restricted(taint, 1 << number) != 0


def taint_in(access: Access, *values: Value | None) -> Array | None:
    """The taint of these operands, on the lanes that the access tried."""
    taint = None
    for value in values:
        if value is not None and value.taint is not None:
            taint = either(taint, access.flat(value.taint))
    return None if taint is None else taint * access.tried


def steering_taint(access: Access) -> Array | None:
    """The taint of what decides where an access goes. A load's mask is left out, since its result takes that on."""
    taint, guard = taint_in(access, access.pointer), access.guard
    if access.kind == "load" or guard is None or guard.taint is None:
        return taint
    return either(access.flat(guard.taint), taint)
