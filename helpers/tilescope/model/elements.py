"""Holds what is known of each element behind an array of errors: its index, its values and who wrote it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..util.numerics import Array
from .source import Place


@dataclass(frozen=True, eq=False)
class Writers:
    """Says which program and which store last wrote each element of a tensor, in flat arrays. -1 means none."""

    grid: tuple[int, int, int]
    places: list[Place]
    programs: Array
    stores: Array  # positions in `places`


@dataclass(frozen=True, eq=False)
class Origin:
    """Names the launch that made a tensor, so that its writers can be found once a figure asks for them."""

    launch: Any
    triton: str
    arch: str | None = None
    writers: dict[str, Writers | None] = field(default_factory=dict)  # those found so far, by argument


@dataclass(frozen=True, eq=False)
class Elements:
    """Holds a whole tensor and its expected values, of which an array of errors may show only a part."""

    name: str
    actual: Array
    expected: Array
    writers: Writers | Origin | None = None
    shown: Array | None = None  # for each error, its element's flat index; None if they are all there, in order

    def positions(self) -> Array:
        """Gives `shown`, spelt out."""
        return np.arange(self.actual.size).reshape(self.actual.shape) if self.shown is None else self.shown
