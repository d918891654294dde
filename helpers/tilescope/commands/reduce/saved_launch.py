"""Shrinks a saved launch to the programs and the bytes that its finding needs, and writes a plain script of it too."""

from __future__ import annotations

import ast
import base64
import dataclasses
import math
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.events import Listener
from ...machine.execution import Execution
from ...machine.memory import Memory
from ...machine.paging import zeros
from ...model.findings import Finding, Report
from ...model.options import Settings
from ...saved.contents import Allocation, Saved, aligned_zeros, view_like, with_tensors
from ...saved.reading import read
from ...saved.writing import BLOCK, Packed, pack
from ...session.replaying import check_saved
from ...toolchain.compiler import compile
from ...util.errors import TilescopeError, Unsupported
from ...util.progress import Progress
from .extract import reproducer_of
from .reproducer import Buffer

_SPARSE = """def sparse(size, blocks, data):
    \"\"\"Gives so many bytes. Only the blocks that the kernel reads are filled in.\"\"\"
    unpack = lambda text, dtype: torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype=dtype)
    whole = torch.zeros(size, dtype=torch.uint8, device="cuda")
    at = (unpack(blocks, torch.int64)[:, None] * BLOCK + torch.arange(BLOCK)).flatten()
    whole[at[at < size].cuda()] = unpack(data, torch.uint8)[at < size].cuda()
    return whole
""".replace("BLOCK", str(BLOCK))


@dataclasses.dataclass
class Shrunk:
    """Holds a reduced launch, as a file's contents and as a script."""

    finding: Finding
    packed: Packed
    script: str
    programs: tuple[int, int]  # before and after
    tried: int
    finished: bool


class _Touches(Listener):
    """Notes the blocks of each allocation that are accessed, and the bytes that are stored."""

    def __init__(self) -> None:
        self.blocks: dict[int, list[Array]] = {}
        self.stored: dict[int, list[Array]] = {}

    def on_access(self, access: Access) -> None:
        address, offsets = access.view.allocation.address, access.byte_offsets()
        self.blocks.setdefault(address, []).append(np.unique(offsets // BLOCK))
        if access.kind != "load":
            self.stored.setdefault(address, []).append((offsets[:, None] + np.arange(access.itemsize)).ravel())


def shrink(path: Path, settings: Settings, choose: Callable[[Report], Finding], deadline: float) -> Shrunk:
    """`choose` picks the finding to keep. One that the file alone cannot show is an error."""
    target = choose(check_saved(read(path), settings))
    saved, tried = read(path, verify=False), 0
    everyone = saved.launch.programs or range(math.prod(saved.launch.grid))

    def shows(programs: Sequence[int]) -> bool:
        nonlocal tried
        tried += 1
        progress.advance()
        found = check_saved(_only(saved, programs, settings), settings).findings
        return any(
            (each.rule, each.line, each.severity) == (target.rule, target.line, target.severity) for each in found
        )

    with Progress("Reducing", None, "candidates") as progress:
        x, y, z = target.details.get("program", (0, 0, 0))
        named = x + saved.launch.grid[0] * (y + saved.launch.grid[1] * z)
        best: Sequence[int] = [named] if named in everyone and shows([named]) else everyone
        if best is everyone and not shows(everyone):
            raise TilescopeError(f"cannot reduce the {target.kind}: it goes when the bytes that are never read do")
        parts = 2
        while len(best) > 1 and parts <= min(len(best), 16) and time.monotonic() < deadline:
            step = -(-len(best) // parts)
            pieces = [best[start : start + step] for start in range(0, len(best), step)]
            rests = ([*best[:start], *best[start + step :]] for start in range(0, len(best), step) if parts > 2)
            smaller = next((each for group in (pieces, rests) for each in group if shows(each)), None)
            best, parts = (best, 2 * parts) if smaller is None else (smaller, 2)
    small = _only(saved, best, settings)
    about = f"{target.kind}, with Triton {settings.triton} for {settings.arch}:\n{target.message}"
    return Shrunk(
        target, pack(small), _script(small, about), (len(everyone), len(best)), tried, time.monotonic() < deadline
    )


def _only(saved: Saved, programs: Sequence[int], settings: Settings) -> Saved:
    """Gives a copy that runs only these programs, and holds only the blocks that they touch."""
    whole = len(programs) == math.prod(saved.launch.grid)
    launch = dataclasses.replace(saved.launch, programs=None if whole else tuple(programs))
    compiled = compile(launch, settings.triton, settings.arch, until="ttir", limits=settings.limits)
    memory = Memory(
        lambda at: next((a.storage for a in saved.allocations if 0 <= at - a.storage.data_ptr() < a.before.size), None)
    )
    execution, touches = Execution(launch, compiled, settings.limits, memory), _Touches()
    memory.remember()
    try:
        execution.execute(execution.module, [touches])
    except Unsupported:  # it stops there under the checks too
        pass
    finally:
        memory.rewind()
    copies = {each: _touched(each, touches) for each in saved.allocations}
    if saved.by_address:
        raise TilescopeError("cannot reduce a launch whose kernel makes pointers from integers")
    launch = with_tensors(launch, lambda tensor: view_like(tensor, copies[saved.allocation_of(tensor)].storage))
    return Saved(launch, list(copies.values()), saved.circumstances)


def _touched(whole: Allocation, touches: _Touches) -> Allocation:
    address, size = whole.storage.data_ptr(), whole.before.size
    blocks = np.unique(np.concatenate([np.zeros(0, np.int64), *touches.blocks.get(address, [])]))
    runs = np.split(blocks, np.flatnonzero(np.diff(blocks) > 1) + 1) if blocks.size else []
    spans = [slice(run[0] * BLOCK, (run[-1] + 1) * BLOCK) for run in runs]
    part = Allocation.blank(size, whole.address)
    part.after = None if whole.after is None else aligned_zeros(size, whole.address)
    for copy in (each for each in (part.before, part.after) if each is not None):
        for span in spans:
            copy[span] = whole.before[span]
    for offsets in touches.stored.get(address, []) if part.after is not None and whole.after is not None else ():
        part.after[offsets] = whole.after[offsets]  # type: ignore[index]
    if (known := whole.unwritten) is not None:
        part.unwritten = dataclasses.replace(known, written=zeros(known.written.size, np.uint8))
        for span in (slice(each.start // known.granule, each.stop // known.granule) for each in spans):
            part.unwritten.written[span] = known.written[span]
    return part


def _script(saved: Saved, about: str) -> str:
    """Writes a script that needs only torch and Triton."""

    def buffer(whole: Any) -> Buffer:
        data = saved.allocation_of(whole).before
        blocks = np.unique(
            np.concatenate(
                [
                    [0],
                    *(
                        start + np.flatnonzero(data[start : start + (1 << 26)])
                        for start in range(0, data.size, 1 << 26)
                    ),
                ]
            )
            // BLOCK
        )
        kept = b"".join(
            data[block * BLOCK : (block + 1) * BLOCK].tobytes().ljust(BLOCK, b"\0") for block in blocks.tolist()
        )
        texts = ", ".join(repr(base64.b64encode(zlib.compress(each)).decode()) for each in (blocks.tobytes(), kept))
        return Buffer(
            tuple(whole.shape),
            str(whole.dtype),
            (f"sparse({data.size}, {texts}).view({whole.dtype}).view({tuple(whole.shape)})",),
        )

    repro = reproducer_of(saved.launch, buffer)
    source = repro.source
    if (programs := saved.launch.programs) is not None:
        tree = ast.parse(source)
        number = "tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))"
        runs = np.split(np.array(programs), np.flatnonzero(np.diff(programs) > 1) + 1)
        others = " & ".join(f"((_program < {run[0]}) | (_program > {run[-1]}))" for run in runs)
        tree.body[-1].body[:0] = ast.parse(f"_program = {number}\nif {others}:\n    return").body  # type: ignore[attr-defined]
        source = ast.unparse(tree) + "\n"
    return dataclasses.replace(repro, source=_SPARSE + "\n\n" + source).script(
        about, printing=saved.circumstances.when != "error"
    )
