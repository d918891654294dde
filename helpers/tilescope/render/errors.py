"""Draws the errors of a comparison, with the edges between programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..model.outcome import ON_CPU, Measured
from .figure import Figure
from .heatmaps import heatmaps


def folded_axes(shape: Sequence[int]) -> tuple[str, str]:
    """What runs down and across in the picture of a tensor."""
    return ("row", "column") if len(shape) == 2 else ("all axes but the last, as one", "last axis")


def error_maps(
    pictures: Mapping[str, dict[str, Any]], shape: Sequence[int], title: str, axes: tuple[str, str] | None = None
) -> Figure:
    """The first picture sets the scale. `shape` is that of the tensors that were compared."""
    first = next(iter(pictures.values()))
    names = ("", "element") if len(shape) == 1 else folded_axes(shape)
    ruled = any(step and 1 < size / step <= 32 for step, size in zip(first["tile"], first["shape"]))
    remark = f", shape {list(shape)}" + ("; lines part the programs" if ruled else "") if len(pictures) == 1 else ""
    return heatmaps(
        {name + remark: Measured(np.array(data["cells"], float), ON_CPU) for name, data in pictures.items()},
        title,
        axes or names,
        tile=tuple(first["tile"]),
        floor=first["floor"],
        height=3.9 if len(shape) > 1 else 2.6,
        shape=tuple(first["shape"]),
        cells={name + remark: data["live"] for name, data in pictures.items()} if "live" in first else None,
    )
