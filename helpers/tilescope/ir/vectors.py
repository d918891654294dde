"""How many bytes each access to global memory moves in one instruction, read from the LLVM IR."""

from __future__ import annotations

import functools
import re

_PLACE = re.compile(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+), column: (\d+)", re.MULTILINE)
_TAG = re.compile(r"!dbg (!\d+)")
_MOVES = [
    re.compile(pattern)
    for pattern in (
        r"(?:ld|st|atom|red)(?:\.\w+)?\.global[\w.:]*?"
        r"(?:\.v(?P<count>\d))?\.(?:[bsuf]|bf)(?P<bits>\d+)(?P<pair>x2)? ",
        r"cp\.async\.c[ag]\.shared\.global[^,]*,[^,]*, (?P<bytes>\w+)",
        r"buffer\.(?:load|store)\.(?:v(?P<count>\d+))?(?:[if]|bf)(?P<bits>\d+)\(",
        r"\b(?:load|store) <(?P<count>\d+) x (?:i(?P<bits>\d+)|(?P<float>\w+))>[^,]*, ptr addrspace\(1\)",
    )
]
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


@functools.lru_cache(maxsize=16)
def vector_bytes(llir: str) -> dict[tuple[int, int], int]:
    """By source line and column. Of the instructions that share a place, the narrowest."""
    places = {tag: (int(line), int(column)) for tag, line, column in _PLACE.findall(llir)}
    widths: dict[tuple[int, int], int] = {}
    for line in llir.splitlines():
        move, tag = next(filter(None, (pattern.search(line) for pattern in _MOVES)), None), _TAG.search(line)
        if move and tag and (place := places.get(tag[1])):
            width = _width(move.groupdict(""))
            widths[place] = min(width, widths.get(place, width))
    return widths


def _width(parts: dict[str, str]) -> int:
    if "bytes" in parts:
        return int(parts["bytes"], 0)
    bits = int(parts["bits"] or _FLOAT_BITS.get(parts["float"], 8))
    return int(parts["count"] or 1) * bits * (2 if parts.get("pair") else 1) // 8
