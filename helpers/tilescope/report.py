"""Figures, tables and excerpts for notebooks. Each one says where its numbers came from."""

from .util.errors import needing_triton as _needing_triton

with _needing_triton():
    from .commands.new.case import investigate
    from .commands.sweep.cells import in_plain_words
    from .model.outcome import Measured
    from .render.accesses import picture
    from .render.controls import control
    from .render.display import log, notice, say, table
    from .render.excerpts import ir, source
    from .render.figure import Figure
    from .render.heatmaps import grid, heatmaps

__all__ = [
    "Figure", "Measured", "control", "grid", "heatmaps", "in_plain_words", "investigate", "ir", "log", "notice",
    "picture", "say", "source", "table",
]  # fmt: skip
