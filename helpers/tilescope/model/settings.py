"""How a script is to be checked."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from ..util.errors import TilescopeError
from .limits import Limits

DEPTHS = ("off", "sample", "all")


@dataclass(frozen=True)
class Settings:
    triton: str | None = None
    arch: str | None = None
    all_configs: bool = False
    limits: Limits = field(default_factory=Limits)
    options: dict[str, int] = field(default_factory=dict)  # forced on every launch, by a sweep
    large: bool = False  # also look for addresses that would wrap at larger sizes
    compiler: str = "sample"  # how much is compared between the compiler's stages: off, sample or all

    def __post_init__(self) -> None:
        if self.compiler not in DEPTHS:
            raise TilescopeError(f"compiler is one of {', '.join(DEPTHS)}, and not {self.compiler!r}")

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
