"""Figures, tables and excerpts for notebooks. Each one says where its numbers came from."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .util.errors import needing_triton as _needing_triton

if TYPE_CHECKING:
    from .commands.new.case import investigate
    from .model.outcome import Measured
    from .render.accesses import picture
    from .render.display import log, notice, say, table
    from .render.excerpts import ir, source
    from .render.figure import Figure
    from .render.heatmaps import grid, heatmaps

__all__ = [
    "Figure",
    "Measured",
    "grid",
    "heatmaps",
    "investigate",
    "ir",
    "log",
    "notice",
    "picture",
    "say",
    "source",
    "table",
]

# Imported on first use, since a listing needs no Matplotlib and a figure no torch.
_HOMES = {
    ".model.outcome": ("Measured",),
    ".render.accesses": ("picture",),
    ".render.display": ("log", "notice", "say", "table"),
    ".render.excerpts": ("ir", "source"),
    ".render.figure": ("Figure",),
    ".render.heatmaps": ("grid", "heatmaps"),
    ".commands.new.case": ("investigate",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with _needing_triton():
                return getattr(importlib.import_module(home, __package__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
