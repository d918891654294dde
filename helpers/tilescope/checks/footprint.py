"""A small image of where an access fell on its tensor, kept with a finding so that it can be drawn later."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..machine.access import Access
from ..machine.dtypes import Array

_CELLS = 96
OWN, TOUCHED, GUILTY = 1, 2, 3  # 0 is memory outside the tensor


def footprint(access: Access, guilty: Array) -> dict[str, Any] | None:
    """Memory is laid out with the tensor's widest axis down. Cells are pooled by maximum."""
    view = access.view
    if not view.extent:
        return None
    flat = len(view.axes) < 2
    pitch = (1 if view.extent <= 1 else 2 ** int(np.ceil(np.log2(view.extent) / 2))) if flat else view.axes[0][0]
    height = -(-view.extent // pitch)
    tried = access.full(access.mask if access.wild is None else access.mask | access.wild)
    elements = access.full(access.index)[tried] * access.itemsize // view.itemsize - view.offset
    rows, cols = np.divmod(elements, pitch)
    near = np.clip(rows, -height - 8, 4 * height + 8)  # a wild address is drawn at the edge
    top, bottom = min(int(near.min()), 0), max(int(near.max()) + 1, height)
    down, across = -(-(bottom - top) // _CELLS), -(-pitch // _CELLS)
    corners = np.arange(top, bottom, down)[:, None] * pitch + np.arange(0, pitch, across)
    image = view.holds(corners + view.offset).astype(np.uint8) * OWN
    for code, chosen in ((TOUCHED, slice(None)), (GUILTY, guilty[tried])):
        image[(near[chosen] - top) // down, cols[chosen] // across] = code
    return {
        "type": "footprint",
        "tensor": view.name,
        "shape": list(view.shape),
        "flat": flat,
        "axis": None if flat else view.axes[0][2],
        "pitch": pitch,
        "rows": [top, top + down * len(image)],
        "columns": across * image.shape[1],
        "height": height,
        "clipped": bool((near != rows).any()),
        "cells": ["".join(map(str, row)) for row in image.tolist()],
    }
