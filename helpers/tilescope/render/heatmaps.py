"""Draws heatmaps of arrays, and grids of labelled cells."""

from __future__ import annotations

import dataclasses
import functools
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, Normalize, to_hex
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch, Rectangle
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from ..model.cells import Json, error_panel, worst_of
from ..model.elements import Origin
from ..model.outcome import MISSING, ON_CPU, Measured, pooled
from .figure import BLUE, CELLS, GREEN, INK, MUTED, NAN, ORANGE, PAPER, RED, WIDTH, Figure

_SCALE = matplotlib.colormaps["magma"].with_extremes(bad=NAN)  # dark is small, in every figure
_LIVE_CELLS = 1 << 16  # of all panels together; larger arrays are pooled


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
    cells: Mapping[str, Json] | None = None,
) -> Figure:
    """Errors side by side, on one logarithmic scale that starts at `floor`. `tile` draws tile edges.

    Leading axes are folded into the rows. `shape` is the size that the arrays stand for, if they are pooled already.
    Then `cells` may give each panel's live cells. Panels with no values are left out.
    """
    arrays = {
        name: np.atleast_2d(np.asarray(panel.values, float))
        for name, panel in panels.items()
        if panel.values is not None and panel.source != MISSING
    }
    if not arrays:
        return Figure.missing()
    top = max([100 * floor, *(array[np.isfinite(array)].max(initial=0) for array in arrays.values())])
    norm = LogNorm(floor, top)
    with Figure.canvas(height) as figure:
        plots = figure.subplots(1, len(arrays), squeeze=False)[0]
        for plot, (name, array) in zip(plots, arrays.items()):
            width = 88 // len(arrays)
            plot.set_title(
                f"{textwrap.fill(name, width)}\n" + "\n" * _origin(panels[name], width).count("\n"), loc="left"
            )
            plot.text(
                0, 1.015, _origin(panels[name], width), transform=plot.transAxes, fontsize=8, color=MUTED, va="bottom"
            )
            array = array.reshape(-1, array.shape[-1])
            rows, columns = shape or array.shape
            image = np.clip(pooled(array, CELLS), floor, top)
            plot.imshow(
                image, cmap=_SCALE, norm=norm, aspect="auto", interpolation="nearest", extent=(0, columns, rows, 0)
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
            matplotlib.cm.ScalarMappable(norm, _SCALE), ax=list(plots), label=label, aspect=28, pad=0.02
        )
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
        for plot, array in zip(plots, arrays.values()):
            if np.isnan(array).any():
                plot.legend(handles=[Patch(color=NAN, label="NaN")], loc="lower right", fontsize=8)
    described = "; ".join(f"{name}: {_extreme(array)}" for name, array in arrays.items())

    def live() -> Json:
        found = cells or _live_panels({name: panels[name] for name in arrays})
        return {
            "panels": [
                {**found[name], "name": name, "source": " ".join(_origin(panels[name], 999).split())} for name in arrays
            ],
            "colours": [to_hex(colour) for colour in _SCALE(np.linspace(0, 1, 64))],
            **{"axes": axes, "tile": [step and int(step) for step in tile], "label": label},
            **{"floor": float(floor), "top": float(top), "nan": NAN},
        }

    sources, alt = [panel.source for panel in panels.values()], f"{title}. Heatmaps of {label}. {described}"
    return Figure(figure, title, sources, alt, cells=live if cells or shape is None else None)


def _live_panels(panels: Mapping[str, Measured]) -> dict[str, Json]:
    """Packs each panel, with a close-up wherever one of the same shape is worst, so that they can be compared there."""
    arrays = {name: np.atleast_1d(np.asarray(panel.values, float)) for name, panel in panels.items()}
    worst, found = [(array.shape, worst_of(array)) for array in arrays.values()], {}
    for name, array in arrays.items():
        if (elements := panels[name].elements) and isinstance(elements.writers, Origin):
            from ..oracle.writers import writers_of  # it needs torch, as the launch did

            elements = dataclasses.replace(elements, writers=writers_of(elements.writers, elements.name))
        centres = [centre for shape, centre in worst if shape == array.shape]
        found[name] = error_panel(array, elements, _LIVE_CELLS // len(arrays), centres)
    return found


def _origin(panel: Measured, width: int) -> str:
    return textwrap.fill(panel.source.rpartition(", ")[0] or panel.source, width + 8)


def _extreme(array: Any) -> str:
    return f"{np.isnan(array).sum()} NaN cells" if np.isnan(array).any() else f"at most {array.max(initial=0):.2g}"


_FONT, _PADDING = 9, 0.12  # points, and inches across a cell
_TONES = {
    "good": (GREEN, INK),
    "warning": (ORANGE, INK),
    "bad": (RED, "white"),
    "crash": ("#5b2a86", "white"),
    "hang": ("#6b4a2b", "white"),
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
    label: str = "",
) -> Figure:
    """A table as a heatmap, each cell with its value written in.

    `tone` maps a value to good, warning, bad, crash, hang, info or none. Without it, numbers are shaded by size, and
    `label` names their colour bar.
    """
    if source == MISSING or (MISSING in source and cells.isna().all(axis=None)):
        return Figure.missing()
    rows, columns = cells.shape
    values = cells.to_numpy(object)
    down, across = ([_name(name) for name in index] for index in (cells.index, cells.columns))
    texts = [["–" if pd.isna(value) else text(value) for value in row] for row in values]
    spoken = "; ".join(f"{name}: {', '.join(row)}" for name, row in zip(down, texts))
    alt = f"{title}. Columns {', '.join(across)}. Rows {spoken}"

    # Texts wrap to their cells. Where a single word would not fit, the figure grows instead.
    down = [_wrapped(name, 1.7) for name in down]
    margin = max(map(_inches, down)) + 0.45 + (0 if tone else 1.0)
    words = {word for row in (across, *texts) for entry in row for word in entry.split()}
    room = max((WIDTH - margin) / columns - _PADDING, min(max(map(_inches, words), default=0), 1.2))
    across, *texts = ([_wrapped(entry, room) for entry in row] for row in (across, *texts))
    lines = max(entry.count("\n") + 1 for row in (down, *texts) for entry in row)
    height = 1.2 + 0.16 * max(name.count("\n") + 1 for name in across) + rows * (0.2 + 0.16 * lines)

    with Figure.canvas(height if tone else max(height, 2.6)) as figure:
        figure.set_figwidth(margin + columns * (room + _PADDING))
        plot = figure.subplots()
        colours = (lambda value: _TONES[tone(value)]) if tone else _shades(plot, cells.to_numpy(float), label)
        for (r, c), value in np.ndenumerate(values):
            fill, ink = _TONES["none"] if pd.isna(value) else colours(value)
            plot.add_patch(Rectangle((c, r), 1, 1, facecolor=fill, edgecolor="white", linewidth=2))
            plot.text(c + 0.5, r + 0.5, texts[r][c], ha="center", va="center", color=ink, fontsize=_FONT)
        plot.set(xlim=(0, columns), ylim=(rows, 0), xlabel=_name(cells.columns.names), ylabel=_name(cells.index.names))
        plot.set_xticks(np.arange(columns) + 0.5, across, color=INK, fontsize=_FONT)
        plot.set_yticks(np.arange(rows) + 0.5, down, color=INK, fontsize=_FONT)
        plot.tick_params(length=0)
        plot.spines[:].set_visible(False)
    return Figure(figure, title, [source], alt)


def _shades(plot: Any, numbers: Any, label: str) -> Callable[[Any], tuple[Any, str]]:
    """Adds a colour bar, and gives the fill and the ink for a number."""
    finite = numbers[np.isfinite(numbers)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    norm = Normalize(low, high if high > low else 1, clip=True)
    plot.figure.colorbar(matplotlib.cm.ScalarMappable(norm, _SCALE), ax=plot, label=label, aspect=14, pad=0.02)
    return lambda value: (_SCALE(norm(value)), INK if norm(value) > 0.6 else "white")


@functools.lru_cache(maxsize=1024)
def _inches(text: str) -> float:
    font = FontProperties(size=_FONT)
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.splitlines())
    return max(widths, default=0) / 72


def _wrapped(text: str, inches: float) -> str:
    """Words are broken only if one of them is wider than the room."""
    broken = any(_inches(word) > inches for word in text.split())
    widths = range(min(len(text), int(inches * 20)), 0, -1)
    tries = (textwrap.fill(text, width, break_long_words=broken) for width in widths)
    return next((lines for lines in tries if _inches(lines) <= inches), text)


def _name(label: Any) -> str:
    return ", ".join(str(part) for part in (label if isinstance(label, tuple | list) else [label]) if part is not None)
