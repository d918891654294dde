"""Starts a compiled kernel's PTX on a grid: lays out its parameters, and runs its programs in batches."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from ...ir import Type
from ...model.options import Limits, flag
from ...toolchain.compiler import Compiled
from ...toolchain.targets import target
from ...util.errors import Unsupported
from .. import dtypes
from ..memory import Memory
from ..values import Value
from . import tensor_maps
from .contraction import contracted
from .scheduler import execute
from .state import MODULE_ADDRESS, SCRATCH_ADDRESS, WARP, ThreadRun, Threads, private

BATCH = 16  # programs; more would be a little quicker, but listeners keep tables for every pair of warps
_MOST_THREADS = 1 << 18  # of programs that may wait for each other, and must therefore all run at once
_POLLING = re.compile(r"atom\b|ld\b.*\.(volatile|acquire|relaxed)")


def prepare(
    compiled: Compiled,
    grid: tuple[int, int, int],
    memory: Memory,
    arguments: Sequence[tuple[Value, Type]],
    limits: Limits,
) -> ThreadRun:
    metadata = compiled.metadata
    kernel = contracted(compiled.ptx()) if metadata.get("enable_fp_fusion", True) else compiled.ptx()
    if math.prod(grid) > limits.max_programs:
        raise Unsupported(
            f"a grid of {math.prod(grid):,} programs is over the limit; raise {flag('max_programs')}", "max_programs"
        )
    run = ThreadRun(kernel, grid, memory, kernel.threads or WARP * metadata["num_warps"], metadata.get("num_ctas", 1))
    run.shared, run.max_trips = metadata["shared"], limits.max_trips
    run.processors = target(compiled.arch).processors
    scratch = private(metadata.get("global_scratch_size", 0) * math.prod(grid) * run.cluster, 0, SCRATCH_ADDRESS)
    maps, given = iter(metadata.get("tensordesc_meta", ())), list[bytes]()
    for value, type in arguments:
        if type.element != "desc":
            given.append(dtypes.to_bits(value.data, type.element).tobytes())
        elif (meta := next(maps, None)) is None:
            raise Unsupported("this release does not say how it encodes a tensor descriptor", "tensor-map-encoding")
        else:
            given.append(tensor_maps.encoded(value.data[0].tolist(), meta))
    if not len(given) <= len(kernel.parameters) <= len(given) + 2:  # newer releases append pointers to scratch
        raise Unsupported(
            f"the PTX takes {len(kernel.parameters)} parameters where the launch has {len(given)}", "ptx-parameters"
        )
    module = bytearray(kernel.module)
    for place, data in zip(kernel.parameters, [*given, scratch.address.to_bytes(8, "little")]):
        module[place.offset : place.offset + place.size] = data.ljust(place.size, b"\0")[: place.size]
    run.areas = [private(len(module), np.frombuffer(module, np.uint8), MODULE_ADDRESS), scratch]
    return run


def launch(run: ThreadRun, programs: Sequence[int], together: bool | None = None) -> None:
    """`together` says that the programs may wait for each other. By default, any that poll memory in a loop may."""
    together = _polls(run) if together is None else together
    size = max(_MOST_THREADS // (run.block * run.cluster), 1) if together else BATCH
    for start in range(0, len(programs), size):
        batch = np.array(programs[start : start + size])
        execute(Threads(run, batch))
        run.tick(len(batch))


def _polls(run: ThreadRun) -> bool:
    code = run.kernel.instructions
    loops = (code[i.operands[0].targets[0] : i.number] for i in code if i.opcode.startswith("bra"))
    return any(_POLLING.match(i.opcode) for loop in loops for i in loop)
