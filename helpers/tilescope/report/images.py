"""Heatmaps of arrays, and grids of labelled cells."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from ..outcome import ON_CPU, Measured, pooled
from .figures import BLUE, GREEN, INK, MUTED, ORANGE, PAPER, RED, Figure

_NAN = "#19d3c5"
_PIXELS = 256


def heatmaps(
    panels: Mapping[str, Measured],
    title: str,
    axes: tuple[str, str] = ("row", "column"),
    *,
    tile: tuple[int | None, int | None] = (None, None),
    label: str = "absolute error",
    floor: float = 1e-6,
    height: float = 3.9,
    shape: tuple[int, ...] | None = None,
) -> Figure:
    """Errors side by side, on one logarithmic scale that starts at `floor`. `tile` draws tile edges.

    Leading axes are folded into the rows. `shape` is the size that the arrays stand for, if they are pooled already.
    """
    arrays = {
        name: None if panel.values is None else np.atleast_2d(np.asarray(panel.values, float))
        for name, panel in panels.items()
    }
    present = [array for array in arrays.values() if array is not None]
    top = max([100 * floor, *(array[np.isfinite(array)].max(initial=0) for array in present)])
    colours = matplotlib.colormaps["magma"].with_extremes(bad=_NAN)
    norm = LogNorm(floor, top)
    with Figure.canvas(height) as figure:
        plots = figure.subplots(1, len(panels), squeeze=False)[0]
        for plot, (name, array) in zip(plots, arrays.items()):
            width = 88 // len(panels)
            plot.set_title(
                f"{textwrap.fill(name, width)}\n" + "\n" * _origin(panels[name], width).count("\n"), loc="left"
            )
            plot.text(
                0, 1.015, _origin(panels[name], width), transform=plot.transAxes, fontsize=8, color=MUTED, va="bottom"
            )
            if array is None:
                plot.set(facecolor=PAPER, xticks=[], yticks=[])
                plot.text(0.5, 0.5, "nothing to show", ha="center", color=MUTED, transform=plot.transAxes)
                continue
            array = array.reshape(-1, array.shape[-1])
            rows, columns = shape or array.shape
            image = np.clip(pooled(array, _PIXELS), floor, top)
            plot.imshow(
                image, cmap=colours, norm=norm, aspect="auto", interpolation="nearest", extent=(0, columns, rows, 0)
            )
            for step, size, line, axis in (
                (tile[0], rows, plot.axhline, plot.yaxis),
                (tile[1], columns, plot.axvline, plot.xaxis),
            ):
                axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 4, 8, 10]))
                if step and 1 < size / step <= 32:
                    for edge in range(step, size, step):
                        line(edge, color="#8fa3b8", linewidth=0.7)
                    axis.set_ticks(range(0, size + 1, step * -(-size // step // 8)))
            plot.set(xlabel=axes[1], ylabel=axes[0] if plot is plots[0] else "")
        bar = figure.colorbar(
            matplotlib.cm.ScalarMappable(norm, colours), ax=list(plots), label=label, aspect=28, pad=0.02
        )
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
        for plot, array in zip(plots, arrays.values()):
            if array is not None and np.isnan(array).any():
                plot.legend(handles=[Patch(color=_NAN, label="NaN")], loc="lower right", fontsize=8)
    described = "; ".join(f"{name}: {_extreme(array)}" for name, array in arrays.items())
    return Figure(
        figure, title, (panel.source for panel in panels.values()), f"{title}. Heatmaps of {label}. {described}"
    )


def _origin(panel: Measured, width: int) -> str:
    return textwrap.fill(panel.source.rpartition(", ")[0] or panel.source, width + 8)


def _extreme(array: Any) -> str:
    if array is None:
        return "nothing to show"
    return f"{np.isnan(array).sum()} NaN cells" if np.isnan(array).any() else f"at most {array.max(initial=0):.2g}"


_TONES = {
    "good": (GREEN, INK),
    "warning": (ORANGE, INK),
    "bad": (RED, "white"),
    "info": (BLUE, INK),
    "none": (PAPER, MUTED),
}


def grid(
    cells: pd.DataFrame,
    title: str,
    source: str = ON_CPU,
    *,
    tone: Callable[[Any], str] | None = None,
    text: Callable[[Any], str] = lambda value: f"{value:.2g}" if isinstance(value, float) else str(value),
) -> Figure:
    """A table as a heatmap, each cell with its value written in.

    `tone` maps a value to good, warning, bad, info or none. Without it, numbers are shaded by size.
    """
    rows, columns = cells.shape
    names = [[_name(label) for label in index] for index in (cells.index, cells.columns)]
    labels = [["–" if pd.isna(value) else text(value) for value in row] for row in cells.to_numpy(object)]
    room = max((92 - min(max(map(len, names[0])), 34)) // columns, 5)
    labels = [[textwrap.fill(label, room + 1, break_long_words=False) for label in row] for row in labels]
    lines = max(label.count("\n") + 1 for row in labels for label in row)
    norm = Normalize(0, 1 if tone else max(np.nanmax(cells.to_numpy(float), initial=0), 1e-30))
    with Figure.canvas(1.35 + rows * (0.2 + 0.16 * lines)) as figure:
        plot = figure.subplots()
        for (r, c), value in np.ndenumerate(cells.to_numpy(object)):
            fill: Any
            if pd.isna(value) or tone:
                fill, ink = _TONES["none" if pd.isna(value) or tone is None else tone(value)]
            else:
                fill, ink = matplotlib.colormaps["magma_r"](norm(value) * 0.85), "white" if norm(value) > 0.45 else INK
            plot.add_patch(Rectangle((c, r), 1, 1, facecolor=fill, edgecolor="white", linewidth=2))
            plot.text(c + 0.5, r + 0.5, labels[r][c], ha="center", va="center", color=ink, fontsize=9)
        plot.set(xlim=(0, columns), ylim=(rows, 0), xlabel=_name(cells.columns.names), ylabel=_name(cells.index.names))
        plot.set_xticks(np.arange(columns) + 0.5, names[1], color=INK)
        plot.set_yticks(np.arange(rows) + 0.5, [textwrap.fill(name, 36) for name in names[0]], color=INK)
        plot.tick_params(length=0)
        plot.spines[:].set_visible(False)
    spoken = "; ".join(f"{name}: {', '.join(row)}".replace("\n", " ") for name, row in zip(names[0], labels))
    return Figure(figure, title, [source], f"{title}. Columns {', '.join(names[1])}. Rows {spoken}")


def _name(label: Any) -> str:
    return ", ".join(str(part) for part in (label if isinstance(label, tuple | list) else [label]) if part is not None)
