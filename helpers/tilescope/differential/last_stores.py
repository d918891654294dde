"""How to read a snapshot of memory: each allocation as the type that a run stored in it."""

from __future__ import annotations

from ..ir import Op
from ..machine import dtypes
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.memory import Allocation, View


class LastStores(Listener):
    """The last store into each allocation, and the type that it stores."""

    def __init__(self) -> None:
        self.last: dict[Allocation, tuple[Op, View, str]] = {}

    def on_access(self, access: Access) -> None:
        if access.kind != "load":
            self.last[access.view.allocation] = access.op, access.view, access.element


def values_of(content: Array, element: str) -> Array:
    size = dtypes.itemsize(element)
    return dtypes.from_bits(content[: len(content) // size * size].view(dtypes.WORDS[size]), element)
