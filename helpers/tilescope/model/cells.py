"""Packs the cells of a live heatmap as JSON, small enough for a page or a stored report.

A panel has layers of cells. The first covers the whole array, with one cell for each pool of elements if it is large.
The others are close-ups with one cell for each element. `render/live/heatmap.js` reads them.
"""

from __future__ import annotations

import ast
import base64
import linecache
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..util.files import shown
from ..util.numerics import Array
from .elements import Elements, Writers
from .source import Place, first_line

Json = dict[str, Any]
_POOLS = 1 << 14  # cells of an array that is too large to send whole
_CLOSE_UP = 48  # elements each way
_LISTED = 30  # lines on each side of a store, in a long kernel


def packed(values: Array) -> str:
    """Encodes numbers as a letter for their type, then base64 of zlib. Integers are stored as differences.

    The first bytes of all numbers come first, then their second bytes, and so on, which compresses far better.
    """
    values = np.ravel(values)
    if values.dtype.kind in "iub" and np.abs(values.astype(float)).max(initial=0) < 2**30:
        letter, words = "i", np.diff(values.astype(np.int64), prepend=0).astype("<i4")
    else:
        letter, words = (
            ("f", values.astype("<f4"))
            if values.itemsize <= 4 and values.dtype.kind == "f"
            else ("d", values.real.astype("<f8"))
        )
    planes = words.view(np.uint8).reshape(-1, words.itemsize).T
    return letter + base64.b64encode(zlib.compress(planes.tobytes(), 9)).decode()


def layer(corner: Sequence[int], pool: Sequence[int], fields: Mapping[str, Array]) -> Json:
    """Packs a grid of cells, whose first is at `corner` and each of which covers `pool` elements."""
    size = list(next(iter(fields.values())).shape)
    return {
        "corner": list(corner),
        "pool": list(pool),
        "size": size,
        "fields": {k: packed(v) for k, v in fields.items()},
    }


def listing(places: Sequence[Place]) -> tuple[list[str], list[Json]]:
    """Lists the functions that hold these lines, as rows of `number<tab>text`, and says where each line is there."""
    wanted: dict[str, set[int]] = {}
    for file, line in places:
        wanted.setdefault(file, set()).update(_lines_around(file, line))
    order = [(file, line) for file, lines in wanted.items() for line in (0, *sorted(lines))]
    rows = [f"{n}\t{linecache.getline(file, n).rstrip()}" if n else f"\t# {shown(file)}" for file, n in order]
    return rows, [{"row": order.index(place), "place": f"{shown(place[0])}:{place[1]}"} for place in places]


def _lines_around(file: str, line: int) -> range:
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # a file of IR, or a cell with a magic
        nodes = []
    spans = [(first_line(node), node.end_lineno or 0) for node in nodes if isinstance(node, ast.FunctionDef)]
    first, last = max((span for span in spans if span[0] <= line <= span[1]), default=(line, line))
    return range(max(first, line - _LISTED), min(last, line + _LISTED) + 1)


def worst_of(errors: Array) -> tuple[int, int]:
    """Gives the row and the column of the largest error, with leading axes folded into the rows. A NaN is largest."""
    return divmod(int(np.argmax(errors)), errors.shape[-1])


def error_panel(errors: Array, elements: Elements | None, room: int, centres: Sequence[tuple[int, int]] = ()) -> Json:
    """Packs an array of errors. With more than `room` elements it is pooled, and gets close-ups.

    Those lie around its own worst element, and around the `centres`.
    """
    plane, shape = errors.reshape(-1, errors.shape[-1]), (errors if elements is None else elements.actual).shape
    writers = elements.writers if elements and isinstance(elements.writers, Writers) else None

    def fields(at: Array) -> dict[str, Array]:
        found = {"level": _to_three_digits(plane.ravel()[at]), "at": at}
        if elements is not None:
            at = found["at"] = at if elements.shown is None else elements.shown.ravel()[at]
            found |= {"actual": elements.actual.flat[at], "expected": elements.expected.flat[at]}
        return found | ({"program": writers.programs[at], "op": writers.stores[at]} if writers else {})

    height = errors.shape[-2] if errors.ndim > 1 else 1
    pool = (1, 1) if plane.size <= room else _pool(plane.shape, height, min(room, _POOLS))
    layers = [layer((0, 0), pool, fields(_worst_of_pools(plane, pool)))]
    for centre in dict.fromkeys([worst_of(plane), *centres]) if pool != (1, 1) else ():
        starts = [max(min(middle - _CLOSE_UP // 2, n - _CLOSE_UP), 0) for middle, n in zip(centre, plane.shape)]
        rows, columns = (np.arange(start, min(start + _CLOSE_UP, n)) for start, n in zip(starts, plane.shape))
        layers.append(layer(starts, (1, 1), fields(rows[:, None] * plane.shape[1] + columns)))
    panel = {
        "tensor": elements.name if elements else "",
        "rank": len(shape),
        "strides": [[math.prod(shape[axis + 1 :]), axis] for axis in range(len(shape))],
        "span": [[0, size] for size in plane.shape],
        "leading": list(errors.shape[:-2]),
        "worst": list(worst_of(plane)),
        "layers": layers,
    }
    if writers is not None:
        panel["listing"], panel["ops"] = listing(writers.places)
        panel["grid"] = list(writers.grid)
    return panel


def _to_three_digits(errors: Array) -> Array:
    """Rounds to the 11 bits that three digits need, so that the rest compresses away."""
    with np.errstate(over="ignore"):
        single = errors.astype(np.float32)
    rounded = ((single.view(np.uint32) + np.uint32(0x800)) & np.uint32(0xFFFFF000)).view(np.float32)
    return np.where(np.isfinite(rounded) & np.isfinite(single), rounded, single)


def _pool(shape: Sequence[int], height: int, room: int) -> tuple[int, int]:
    """Chooses the size of a pool. If it can, it keeps a pool within one matrix of `height` rows."""
    down = across = 1
    while (rows := -(-shape[0] // down)) * (columns := -(-shape[1] // across)) > room:
        down, across = (2 * down, across) if rows > columns else (down, 2 * across)
    return next((n for n in range(down, min(4 * down, height + 1)) if height % n == 0), down), across


def _worst_of_pools(plane: Array, pool: tuple[int, int]) -> Array:
    """Gives the flat position of each pool's worst element."""
    (down, across), width = pool, plane.shape[1]
    if pool == (1, 1):
        return np.arange(plane.size).reshape(plane.shape)
    columns = np.minimum(np.arange(-(-width // across) * across), width - 1).reshape(-1, across)
    found = []
    for top in range(0, len(plane), down):
        best = ((top + plane[top : top + down].argmax(0)) * width + np.arange(width))[columns]
        found.append(np.take_along_axis(best, plane.ravel()[best].argmax(1)[:, None], 1)[:, 0])
    return np.array(found)
