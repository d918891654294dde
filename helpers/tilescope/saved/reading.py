"""Makes a launch of a file, with neither the user's code nor their libraries."""

from __future__ import annotations

import dataclasses
import linecache
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton
from safetensors import safe_open

from ..machine.dtypes import Array
from ..machine.paging import zeros
from ..model.kernel_spec import Json
from ..model.launch import Launch, RawPointer, map_leaves
from ..toolchain.description import Declared
from ..toolchain.worker.rebuild import Rebuilder, make_tuple
from ..util.errors import TilescopeError
from ..util.files import shown
from ..util.tensors import unobserved
from . import container
from .contents import Allocation, Circumstances, Frame, Saved, Unwritten, aligned_zeros
from .writing import CHUNK, as_blocks

TABLE = 1 << 20  # elements, up to which a tensor of int64 may be a table of addresses


def load(path: str | os.PathLike[str]) -> Launch:
    """Gives the launch, which has the rest of the file as `saved`."""
    saved = read(Path(path))
    return dataclasses.replace(saved.launch, saved=saved)


@unobserved()
def read(path: Path, verify: bool = True) -> Saved:
    facts = container.facts_of(path, verify)
    with safe_open(path, "np") as file:
        allocations = [_allocation(file, str(number), each) for number, each in enumerate(facts["allocations"])]
    circumstances = Circumstances(**facts["circumstances"])
    circumstances.stack = [Frame(*each) for each in circumstances.stack]
    frames = [*circumstances.stack, *(each.unwritten.allocated for each in allocations if each.unwritten)]
    _show_source([(frame.file, frame.line, frame.code) for frame in frames if frame], facts["functions"])
    try:
        rebuilder = Rebuilder(facts["functions"], [], placed=True)
        kernel = _kernel(rebuilder.functions[0], facts)
        args = {name: _argument(each, rebuilder, allocations) for name, each in facts["args"].items()}
        options = {name: rebuilder.value(each) for name, each in facts["options"].items()}
    except LookupError as error:
        raise TilescopeError(f"cannot open {shown(path)}: it needs {error.args[0]}, which is not installed") from None
    declared = {name: Declared(**each) for name, each in facts["declared"].items()}
    programs = facts["programs"] and tuple(facts["programs"])
    launch = Launch(kernel, tuple(facts["grid"]), args, options, programs=programs)
    launch = dataclasses.replace(launch, compiled_for={**args, **declared} if declared else None)
    launch = _relocated(launch, allocations) if facts["by_address"] else launch
    return Saved(launch, allocations, circumstances, facts["by_address"])


def _allocation(file: Any, name: str, facts: Json) -> Allocation:
    made = Allocation.blank(facts["size"], facts["address"])
    _fill(made.before, file, f"{name}/before")
    if facts["after"]:
        made.after = aligned_zeros(facts["size"], facts["address"])
        _fill(made.after, file, f"{name}/before")
        _fill(made.after, file, f"{name}/after")
    if known := facts["unwritten"]:
        allocated = known["allocated"] and Frame(*known["allocated"])
        made.unwritten = Unwritten(**{**known, "written": zeros(known["written"], np.uint8), "allocated": allocated})
        _fill(made.unwritten.written, file, f"{name}/written")
    return made


def _fill(data: Array, file: Any, name: str) -> None:
    names = set(file.keys())
    for start in (start for start in range(0, data.size, CHUNK) if f"{name}/{start}/kept" in names):
        blocks, end = as_blocks(data[start : start + CHUNK])
        kept = np.unpackbits(file.get_tensor(f"{name}/{start}/kept"), count=len(blocks)).astype(bool)
        blocks[kept] = file.get_tensor(f"{name}/{start}/blocks").reshape(-1, blocks.shape[1])
        end[:] = file.get_tensor(f"{name}/{start}/end")


def _show_source(lines: list[tuple[str, int, str]], functions: list[Json]) -> None:
    """Puts what is known of each file into `linecache`, at its own lines, where Triton and our findings read it."""
    files: dict[str, dict[int, str]] = {}
    for file, line, code in lines:
        files.setdefault(file, {})[line] = code
    for each in functions:
        file, start = each["place"]
        files.setdefault(file, {}).update(enumerate(each["source"].splitlines(), start))
    for file, known in files.items():
        text = [known.get(line, "") + "\n" for line in range(1, max(known) + 1)]
        linecache.cache[file] = (sum(map(len, text)), None, text, file)


def _kernel(plain: Any, facts: Json) -> Any:
    """Gives the launched function what its decorator and its annotations said."""
    plain.fn.__annotations__ |= {name: kind for name, kind in facts["annotations"].items() if kind}
    settings = {name: value for name, value in facts["kernel"].items() if value}
    kernel = type(plain)(plain.fn, **settings)
    kernel.parse = plain.parse
    return kernel


def _argument(entry: Json, rebuilder: Rebuilder, allocations: list[Allocation]) -> Any:
    def base() -> Any:
        return _argument(entry["base"], rebuilder, allocations)

    match entry["is"] if isinstance(entry, dict) else None:
        case "arguments":
            return make_tuple([_argument(item, rebuilder, allocations) for item in entry["items"]], entry["fields"])
        case "tensor":
            blank = torch.empty(0, dtype=getattr(torch, entry["dtype"]), device="cpu")
            return blank.set_(
                allocations[entry["allocation"]].storage, entry["offset"], entry["shape"], entry["strides"]
            )
        case "address":
            return RawPointer(base(), entry["byte_offset"])
        case "reinterpreted":
            return triton.reinterpret(base(), rebuilder.value(entry["dtype"]))
        case "descriptor":
            descriptor = object.__new__(rebuilder.value(entry["class"]))  # its fields may differ between releases
            vars(descriptor).update(
                {name: rebuilder.value(each) for name, each in entry["fields"].items()}, base=base()
            )
            return descriptor
    return rebuilder.value(entry)


def _relocated(launch: Launch, allocations: list[Allocation]) -> Launch:
    """Points each address among the arguments, and in their tables, at where its allocation is now."""

    def moved(addresses: Any) -> Any:
        inside = (
            ((addresses >= each.address) & (addresses < each.address + each.before.size), each) for each in allocations
        )
        return addresses + sum(mask * (each.storage.data_ptr() - each.address) for mask, each in inside)

    tables = {t.untyped_storage() for t in launch.tensors().values() if t.dtype in (torch.int64, torch.uint64)}
    for each in (each for each in allocations if each.storage in tables and each.before.size <= 8 * TABLE):
        for data in (data for data in (each.before, each.after) if data is not None):
            words = data[: data.size // 8 * 8].view(np.int64)
            words[:] = moved(words)
    args = {name: map_leaves(v, lambda n: moved(n) if type(n) is int else n) for name, v in launch.args.items()}
    return dataclasses.replace(launch, args=args)
