"""Figures, tables and excerpts for notebooks. Each one says where its numbers came from."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..outcome import Measured
    from .display import log, notice, say, table
    from .dossier import investigate
    from .excerpts import ir, source
    from .figures import Figure
    from .images import grid, heatmaps
    from .pictures import picture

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

# Imported on first use: `tilescope check` needs this package's text, but not Matplotlib.
_HOMES = {
    "..outcome": ("Measured",),
    ".display": ("log", "notice", "say", "table"),
    ".excerpts": ("ir", "source"),
    ".figures": ("Figure",),
    ".images": ("grid", "heatmaps"),
    ".dossier": ("investigate",),
    ".pictures": ("picture",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
