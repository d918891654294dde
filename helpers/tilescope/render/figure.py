"""Turns a Matplotlib figure into a finished picture, with alt text and the source of its numbers."""

from __future__ import annotations

import base64
import contextlib
import functools
import html
import io
import os
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import matplotlib
import matplotlib.figure

from ..model.outcome import MISSING, ON_CPU
from ..util.files import write_atomically
from . import live

INK, MUTED, PAPER = "#1c2430", "#5b6675", "#eef1f5"
BLUE, ORANGE, RED, GREEN = "#7fb2dc", "#f0b35b", "#c8372d", "#bfe3c9"
NAN = "#19d3c5"  # in no colour scale
WIDTH, _PIXELS = 8.6, 860
CELLS = 256  # the most that a heatmap has each way
_REMEDY = "Run this on a GPU, or go back to the parameters that were recorded."
_STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.edgecolor": MUTED,
    "text.color": INK,
    "text.parse_math": False,  # names from users' scripts may hold dollar signs
    "axes.labelcolor": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


class Figure:
    """Wraps a Matplotlib figure. `title` makes the figure's one point; `sources` are printed on it.

    A title is written for the data that its author saw. So it gives way to a neutral one if a recording is missing,
    and with no other source the chart goes too.
    """

    def __init__(
        self,
        figure: Any,
        title: str,
        sources: Iterable[str],
        alt: str = "",
        *,
        cells: Callable[[], dict[str, Any]] | None = None,
    ) -> None:
        """`cells` gives the data of a live heatmap. It is called only when the figure is displayed."""
        self._cells = cells and functools.cache(cells)
        self.sources = list(dict.fromkeys(part for source in sources for part in source.split("; ")))
        present = [source for source in self.sources if source != MISSING]
        if self.sources == [MISSING]:
            figure = matplotlib.figure.Figure(figsize=(WIDTH, 0.6), layout="constrained")
            figure.add_subplot().set_axis_off()  # the layout needs axes
            title, alt = f"Nothing to draw: {MISSING}", ""
        elif MISSING in self.sources:
            drawn = "the CPU's results are drawn:" if present == [ON_CPU] else "some results are drawn: for the rest,"
            neutral = f"Only {drawn} {MISSING}"
            title, alt = neutral, neutral + alt.removeprefix(title) if alt.startswith(title) else ""
        self.title, self.alt = title, alt or title
        with matplotlib.rc_context(_STYLE):
            heading = textwrap.fill(title, 84)
            figure.set_figheight(figure.get_figheight() + 0.2 * heading.count("\n"))
            figure.suptitle(heading, x=0.01, ha="left", fontsize=11.5, fontweight="bold")
            label = textwrap.fill("Source: " + "; ".join(present), 130) if present else _REMEDY
            figure.supxlabel(label, x=0.01, ha="left", fontsize=8.5, color=MUTED)
            buffer = io.BytesIO()
            figure.savefig(buffer, format="png", dpi=130, facecolor="white", metadata={"Software": None})
        self.png = buffer.getvalue()

    @staticmethod
    @contextlib.contextmanager
    def canvas(height: float) -> Iterator[Any]:
        """A blank Matplotlib figure in the house style, `height` inches tall."""
        with matplotlib.rc_context(_STYLE):
            yield matplotlib.figure.Figure(figsize=(WIDTH, height), layout="constrained")

    @classmethod
    def missing(cls) -> Figure:
        """Stands in for a figure that has nothing to draw without a GPU recording."""
        return cls(None, "", [MISSING])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomically(os.fspath(path), self.png)

    def __repr__(self) -> str:
        return f"{self.title} ({'; '.join(self.sources)})"

    def _parts(self) -> tuple[str, str]:
        return base64.b64encode(self.png).decode(), f"{self.alt} ({'; '.join(self.sources)})"

    def _ipython_display_(self) -> None:
        """A viewer that shows no HTML still has the PNG."""
        from IPython.display import display

        data, alt = self._parts()
        settings = {"image/png": {"alt": alt, "title": self.title, "width": _PIXELS}}
        answering = {"text/html": self._repr_html_()} if self._cells else {}
        display({**answering, "image/png": data, "text/plain": repr(self)}, metadata=settings, raw=True)

    def _repr_html_(self) -> str:
        data, alt = self._parts()
        attributes = f'alt="{html.escape(alt)}" data-title="{html.escape(self.title)}"'
        attributes += f' width="{_PIXELS}" style="max-width:100%"'
        picture = f'<figure><img src="data:image/png;base64,{data}" {attributes}></figure>'
        if self._cells is None:
            return picture
        spec = {**self._cells(), "title": self.title}
        traced = ". The writers were traced on the CPU" * (
            self.sources != [ON_CPU] and any("ops" in p for p in spec["panels"])
        )
        spec["source"] = f"Source: {'; '.join(source for source in self.sources if source != MISSING)}{traced}"
        return f"{live.element(picture, spec)}<script>{live.script()}</script>"
