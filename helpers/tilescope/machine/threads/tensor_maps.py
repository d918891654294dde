"""A tensor map describes a tensor and a box in it, for bulk copies. It is opaque, so this layout is our own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

SIZE = 128
# Axes run from the innermost, whose stride is implied. The others' are in bytes.
FIELDS = np.dtype(
    {
        "names": [
            "global_address", "global_stride", "global_dim", "box_dim", "element_stride",
            "rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode",
        ],
        "formats": ["i8", "(4,)i8", "(5,)u4", "(5,)u4", "(5,)u4", "u1", "u1", "u1", "u1", "u1"],
        "itemsize": SIZE,
    }
)  # fmt: skip
ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16")  # by `elemtype`


def encoded(row: Sequence[int], meta: Mapping[str, Any]) -> bytes:
    """What the host passes for a descriptor. `row` is its address, its padding, its shape and its strides."""
    address, pads_with_nan, *geometry = row
    rank, made = len(geometry) // 2, np.zeros((), FIELDS)
    made["global_address"], made["rank"], made["fill_mode"] = address, rank - 1, pads_with_nan
    made["elemtype"], made["swizzle_mode"], made["element_stride"] = meta["elem_type"], meta["swizzle"], 1
    made["global_dim"][:rank], made["box_dim"][:rank] = geometry[:rank][::-1], meta["block_size"][::-1]
    made["global_stride"][: rank - 1] = [stride * meta["elem_size"] for stride in geometry[rank:-1][::-1]]
    return made.tobytes()
