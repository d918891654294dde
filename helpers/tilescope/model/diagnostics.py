"""Defines what a check reports, before the verdict merges or silences anything."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .source import Place


@dataclass(eq=False)
class Diagnostic:
    """Describes one fault that a check saw. The verdict turns diagnostics into findings."""

    rule: str  # a stable code, `kind/sort`, which stays when the message is reworded
    severity: str
    kernel: str
    places: list[tuple[Place, str]]  # the guilty one first, each with a remark on its part
    message: str
    example: str = ""
    advice: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    picture: dict[str, Any] | None = None
    count: int = 0
    rank: tuple[int, ...] = ()  # its ops' places in the IR, which orders diagnostics however the programs were batched
    causes: Sequence[Hashable] = ()  # diagnostics of one launch that share a kind and a cause are one finding
    origin: Hashable = None  # the same, for a cause that outlasts the launch
    sites: frozenset[Hashable] = frozenset()  # the accesses that it is about, as (op, view)
    leads: list[tuple[Place, str]] = field(default_factory=list)  # lines that may hold the cause, but take no part
    symptom: bool = False  # it says that a result is off, and not why

    @property
    def kind(self) -> str:
        return self.rule.partition("/")[0]
