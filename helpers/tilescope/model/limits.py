"""Bounds that turn a kernel or a compiler that never ends into a message."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from ..util.errors import TilescopeError


@dataclass(frozen=True)
class Limits:
    """Each field is also a command-line flag: `max_trips` is `--max-trips`."""

    max_programs: int = field(default=1 << 24, metadata={"help": "programs in one grid"})
    max_tile: int = field(default=1 << 20, metadata={"help": "elements in one tile"})
    max_trips: int = field(default=1 << 20, metadata={"help": "iterations of one loop"})
    compile_seconds: int = field(default=120, metadata={"help": "CPU seconds before a compile counts as hung"})
    compile_megabytes: int = field(default=4096, metadata={"help": "resident memory of the compiler"})
    max_configs: int = field(default=64, metadata={"help": "autotune configs checked for one call"})

    def __post_init__(self) -> None:
        for limit in fields(self):
            if getattr(self, limit.name) < 1:
                raise TilescopeError(f"{flag(limit.name)} must be at least 1")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
