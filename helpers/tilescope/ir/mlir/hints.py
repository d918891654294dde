"""What `tl.multiple_of`, `tl.max_contiguous` and `tl.max_constancy` leave on the op that made their argument."""

from __future__ import annotations

import re

from .model import Op

_ATTRIBUTES = {"multiple_of": "tt.divisibility", "max_contiguous": "tt.contiguity", "max_constancy": "tt.constancy"}


def hints(op: Op) -> dict[str, list[int]]:
    """Each hint's name in `tl`, and its number for each axis. A scalar counts as having one axis."""
    found = {}
    for name, attribute in _ATTRIBUTES.items():
        if attribute in op.attrs and len(op.results) == 1:
            numbers = [int(number) for number in re.findall(r"-?\d+", str(op.attrs[attribute]).partition(":")[0])]
            found[name] = numbers * max(len(op.type.shape), 1) if len(numbers) == 1 else numbers
    return found
