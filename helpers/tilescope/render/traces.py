"""Renders a variable as a heatmap, a trace as a table, and the point at which two traces diverge."""

from __future__ import annotations

import html
import linecache
from collections.abc import Callable, Mapping

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..debugger.divergence import Divergence, TraceComparison
from ..debugger.probes import ProbedLaunch
from ..debugger.variables import Moment, when
from ..model.outcome import ON_CPU, Array, pooled
from ..util.files import shown
from ..util.rich_repr import as_html, as_text
from .display import PRE, Html, box, source_line, table
from .figure import CELLS, NAN, Figure

_SPECIAL: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "NaN": (NAN, np.isnan),
    "+inf": ("#f5c518", np.isposinf),
    "-inf": ("#3d3d3d", np.isneginf),
}


def variables_table(probed: ProbedLaunch) -> Html:
    rows = [
        {
            "name": probed.label(probe.site),
            "line": probe.site.line,
            "type": probe.dtype + (str(list(probe.shape)) if probe.shape else ""),
            "in a loop": "yes" if probe.in_loop else "",
            "code": ("argument" if probe.site.event == "argument" else probe.site.code)[:80]
            + ("" if probe.element else f"  ({probe.constant})"),
        }
        for probe in probed.variables
    ]
    heading, body = f"{probed.launch.name}, grid {probed.launch.grid}", table(pd.DataFrame(rows), probed.source)
    return Html(f"<p><strong>{html.escape(heading)}</strong></p>{body.markup}", f"{heading}\n{body.plain}")


def variable_figure(values: Array, moment: Moment, source: str) -> Figure:
    label = f"offset in {moment.tensor}, in elements" if moment.tensor else moment.probe.dtype
    return _signed({"": values}, str(moment), label, source)


def variable_html(values: Array, moment: Moment, source: str) -> str:
    if values.ndim:
        return variable_figure(values, moment, source)._repr_html_()
    value = f"{moment.tensor} + {values}" if moment.tensor else values
    return box("note", html.escape(f"{moment}: {value}") + source_line(source))


def _signed(panels: Mapping[str, Array], title: str, label: str, source: str) -> Figure:
    """Heatmaps on one linear scale. Where there are both signs, zero is white. Leading axes fold into the rows."""
    shape = next(iter(panels.values())).shape
    arrays = {name: np.asarray(array, float).reshape(-1, shape[-1]) for name, array in panels.items()}
    finite = np.concatenate([array[np.isfinite(array)] for array in arrays.values()])
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    reach = max(-low, high) or 1
    centred = low < 0 < high or low == high
    scale = matplotlib.cm.ScalarMappable(
        Normalize(-reach, reach) if centred else Normalize(low, high), "RdBu_r" if centred else "Purples"
    )
    legend = {}
    with Figure.canvas(3.9 if len(shape) > 1 else 2.3) as figure:
        plots = figure.subplots(1, len(arrays), squeeze=False, sharey=True)[0]
        for plot, (name, array) in zip(plots, arrays.items()):
            plain = np.where(np.isfinite(array), array, 0)
            top, bottom = pooled(plain, CELLS), -pooled(-plain, CELLS)
            image = scale.to_rgba(np.where(top >= -bottom, top, bottom))
            for special, (colour, test) in reversed(_SPECIAL.items()):
                if (cells := pooled(test(array), CELLS)).any():
                    image[cells] = matplotlib.colors.to_rgba(colour)
                    legend[special] = Patch(color=colour, label=special)
            extent = (-0.5, array.shape[1] - 0.5, len(array) - 0.5, -0.5)
            plot.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
            plot.set_title(name, loc="left")
            plot.set_xlabel(f"axis {len(shape) - 1}")
            for axis in (plot.xaxis, plot.yaxis):
                axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 4, 8, 10], min_n_ticks=1))
        if len(shape) == 1:
            plots[0].set_yticks([])
        else:
            plots[0].set_ylabel("axis 0" if len(shape) == 2 else f"axes 0 to {len(shape) - 2} of {shape}, folded")
        figure.colorbar(scale, ax=list(plots), label=label, aspect=24 if len(shape) > 1 else 12, pad=0.02)
        if legend:
            plots[-1].legend(
                handles=list(legend.values()),
                loc="lower right",
                bbox_to_anchor=(1, 1),
                ncols=3,
                fontsize=8,
                frameon=False,
            )
    alt = f"{title}. Heatmap of {label}, from {low:.3g} to {high:.3g}" + "".join(f", with {name}" for name in legend)
    return Figure(figure, title, [source], alt)


def _headline(first: Divergence) -> str:
    what = f"what is stored in {first.name}" if first.stored else first.name
    return f"They first part at {what}, line {first.line}, {when(first.program, first.iteration, first.call)}"


def _lines(comparison: TraceComparison) -> list[str]:
    first, lines = comparison.first, []
    if first is not None:
        only_b = first.stored and first.other_line is not None
        other = " (in b)" if only_b else f" (in b, line {first.other_line})"
        element = first.name + (str(list(first.element)) if first.element else "")
        a, b = (f"{value:.9g}" if isinstance(value, float) else value for value in (first.a, first.b))
        lines = [
            _headline(first),
            f" --> {shown(first.file)}:{first.line}" + other * (only_b or first.other_line not in (None, first.line)),
            f"  | {linecache.getline(first.file, first.line).strip()}",
            f"{element} is {a} in a, and {b} in b" + f"; {first.count:,} elements differ" * (first.count > 1),
        ]
    elif any(comparison.tensors.values()):
        lines = ["They end with different tensors, in elements that neither stores"]
    elif comparison.variables or comparison.tensors:
        lines = ["No difference beyond rounding in what could be compared"]
    else:
        lines = ["Nothing could be compared"]
    lines += [f"{side}: {text}" for side, text in zip("ab", comparison.sides)]
    if comparison.variables:
        lines.append(f"Compared: {', '.join(comparison.variables)}")
    lines += [
        f"At the end, {name} " + (f"differs in {count:,} of its elements" if count else "agrees")
        for name, count in comparison.tensors.items()
    ]
    return lines + [f"Not compared: {remark}" for remark in comparison.not_compared]


@as_text.register
def _comparison_text(comparison: TraceComparison) -> str:
    return "\n".join([*_lines(comparison), f"Source: {ON_CPU}"])


@as_html.register
def _comparison_html(comparison: TraceComparison) -> str:
    first, (head, *rest) = comparison.first, map(html.escape, _lines(comparison))
    body = "\n".join(rest)
    tone = "error" if first or any(comparison.tensors.values()) else "note" if comparison.not_compared else "clean"
    markup = box(tone, f'<p><strong>{head}</strong></p><pre style="{PRE};white-space:pre-wrap">{body}</pre>')
    if first is None or first.tiles is None or not first.element:
        return markup + source_line(ON_CPU)
    return markup + _signed(dict(zip("ab", first.tiles)), _headline(first), first.name, ON_CPU)._repr_html_()
