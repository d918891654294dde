"""Turns a saved launch into the facts and the entries of its file."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..machine.dtypes import Array
from ..model.kernel_spec import Json
from ..model.launch import RawPointer, tensor_of
from ..model.source import Place
from ..toolchain.description import Declared, Encoder, opaque_types
from ..util.errors import Unsupported
from . import container
from .contents import Saved

BLOCK, CHUNK = 256, 1 << 26  # bytes. A file holds only the blocks that are not zero, or that the launch changed


@dataclass
class Packed:
    """Holds a saved launch that is ready to be written."""

    facts: dict[str, Any]
    entries: dict[str, container.Entry]

    @property
    def size(self) -> int:
        return sum(size + 128 for size, _ in self.entries.values()) + len(str(self.facts))

    def write(self, path: Path) -> None:
        container.write(path, self.facts, self.entries)


def pack(saved: Saved, place_of: Callable[[Json, Place], Place] = lambda function, place: place) -> Packed:
    """`place_of` gives the place under which a function is saved, from the one where it was compiled."""
    launch, encoder = saved.launch, Encoder()
    encoder.value(launch.kernel)
    declared = {name: value for name, value in (launch.compiled_for or {}).items() if isinstance(value, Declared)}
    args = {name: _argument(saved, encoder, value) for name, value in launch.args.items()}
    if kinds := opaque_types([each for each in args.values() if isinstance(each, dict)]):
        raise Unsupported(f"an argument of type {kinds[0]} cannot be saved")
    options = {name: encoder.value(value) for name, value in launch.options.items()}
    places = [place_of(each, encoder.sources.files[each["file"]]) for each in encoder.functions]
    params = launch.kernel.params
    entries: dict[str, container.Entry] = {}
    allocations = []
    for number, each in enumerate(saved.allocations):
        entries |= _blocks(f"{number}/before", each.before, None)
        entries |= _blocks(f"{number}/after", each.after, each.before) if each.after is not None else {}
        unwritten = each.unwritten and {**vars(each.unwritten), "written": each.unwritten.written.size}
        entries |= _blocks(f"{number}/written", each.unwritten.written, None) if each.unwritten else {}
        allocations.append(
            {"size": each.before.size, "address": each.address, "after": each.after is not None, "unwritten": unwritten}
        )
    facts = {
        "functions": [{**each, "place": [file, line]} for each, (file, line) in zip(encoder.functions, places)],
        "kernel": {
            "do_not_specialize": [p.name for p in params if p.do_not_specialize],
            "do_not_specialize_on_alignment": [
                p.name for p in params if getattr(p, "do_not_specialize_on_alignment", 0)
            ],
            "debug": bool(getattr(launch.kernel, "debug", False)),
        },
        "annotations": {p.name: getattr(p, "annotation", "") for p in params if not p.is_constexpr},
        "declared": {name: dataclasses.asdict(value) for name, value in declared.items()},
        "args": args,
        "options": options,
        "grid": launch.grid,
        "programs": launch.programs,
        "allocations": allocations,
        "by_address": saved.by_address,
        "circumstances": dataclasses.asdict(saved.circumstances),
    }
    return Packed(facts, entries)


def _argument(saved: Saved, encoder: Encoder, value: Any) -> Json:
    if isinstance(value, tuple):
        items = [_argument(saved, encoder, item) for item in value]
        return {"is": "arguments", "items": items, "fields": getattr(value, "_fields", None)}
    if (tensor := tensor_of(value)) is None:
        return encoder.value(value)
    if tensor is value:
        layout = {"shape": list(tensor.shape), "strides": tensor.stride(), "offset": tensor.storage_offset()}
        number = saved.allocations.index(saved.allocation_of(tensor))
        return {"is": "tensor", "allocation": number, "dtype": str(tensor.dtype).removeprefix("torch."), **layout}
    base = _argument(saved, encoder, value.base)
    if isinstance(value, RawPointer):
        return {"is": "address", "base": base, "byte_offset": value.byte_offset}
    if hasattr(value, "block_shape"):
        fields = {name: encoder.value(each) for name, each in vars(value).items() if name != "base"}
        return {"is": "descriptor", "base": base, "class": encoder.value(type(value)), "fields": fields}
    return {"is": "reinterpreted", "base": base, "dtype": encoder.value(value.dtype)}


def as_blocks(data: Array) -> Iterator[Array]:
    """Yields a chunk's whole blocks as rows, and then the rest as one shorter row."""
    whole = data.size // BLOCK * BLOCK
    yield data[:whole].reshape(-1, BLOCK)
    yield data[whole:].reshape(1, -1)


def _blocks(name: str, data: Array, base: Array | None) -> dict[str, container.Entry]:
    """Gives, for each chunk, a bit for each block that differs from `base`, those blocks, and any shorter end."""
    entries: dict[str, container.Entry] = {}
    for start in range(0, data.size, CHUNK):
        blocks, end = as_blocks(chunk := data[start : start + CHUNK])
        differs = chunk if base is None else chunk != base[start : start + CHUNK]
        kept = next(as_blocks(differs)).any(1)
        if kept.any() or differs[blocks.size :].any():
            bits, count = np.packbits(kept), int(kept.sum())
            entries[f"{name}/{start}/kept"] = bits.size, bits.tobytes
            entries[f"{name}/{start}/blocks"] = count * BLOCK, functools.partial(np.compress, kept, blocks, 0)
            entries[f"{name}/{start}/end"] = end.size, end.tobytes
    return entries
