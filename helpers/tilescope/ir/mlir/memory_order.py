"""Says what an op or a PTX fence does for the order of memory accesses between programs."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from .model import Op
from .traits import ATOMICS, ORDERED

RELAXED, ACQUIRE, RELEASE, ACQUIRE_RELEASE = 1, 2, 3, 4  # Triton's `sem`
GPU, CTA = 1, 2  # Triton's `scope`
_FENCE = re.compile(r"\b(?:fence(?:\.(sc|acq_rel|acquire|release))?\.(?:gpu|sys)|membar\.(?:gl|sys))\b(?![.:])")


class Order(NamedTuple):
    acquires: bool = False
    releases: bool = False


@functools.lru_cache(maxsize=256)
def order_of_fences(code: str) -> Order:
    """Reads the fences in some PTX. A proxy fence, or one that spans only a block or a cluster, orders no programs."""
    kinds = set(_FENCE.findall(code))
    return Order(bool(kinds - {"release"}), bool(kinds - {"acquire"}))


def order_of_access(op: Op) -> Order:
    """Reads an access's `sem`, whatever its scope. A volatile load counts as an acquire.

    The oldest releases give their atomics no `sem`. A reduction through a descriptor has none, and is relaxed.
    """
    if op.name not in ATOMICS | ORDERED:
        return Order(bool(op.attrs.get("isVolatile")))
    sem = op.attrs.get("sem", ACQUIRE_RELEASE if op.name.startswith("tt.atomic") else RELAXED)
    return Order(sem in (ACQUIRE, ACQUIRE_RELEASE), sem in (RELEASE, ACQUIRE_RELEASE))


def is_observed(op: Op) -> bool:
    """Says whether the op is an atomic or a volatile load whose result is used, so that it can hear other programs."""
    strong = op.name in ATOMICS | ORDERED or bool(op.attrs.get("isVolatile"))
    return op.name == "tt.atomic_poll" or (strong and any(var.users for var in op.results))
