"""Works out how many of a kernel's programs a card can hold at once."""

from __future__ import annotations

from .compiler import Compiled
from .registers import registers
from .targets import target

_MOST_BLOCKS = {"sm75": 16, "sm86": 16, "sm87": 16, "sm89": 24}  # on one processor; 32 on the other cards
_REGISTERS, _REGISTER_STEP = 65536, 8  # of one processor; a thread's are handed out in steps
_THREAD_STEP = 4 * 32  # the registers lie in four files, and each holds whole warps
_RESERVED_BYTES = 1024  # of shared memory for each block, from sm80 on


def resident_programs(compiled: Compiled) -> int:
    """Gives an upper bound, from threads and shared memory, and from registers if `compiled` has its binary."""
    card, metadata = target(compiled.arch), compiled.metadata
    threads = card.warp_size * metadata["num_warps"]
    reserved = _RESERVED_BYTES if card.backend == "cuda" and card.capability >= (8, 0) else 0
    blocks = [
        _MOST_BLOCKS.get(card.name, 32),
        card.resident_threads // threads,
        (card.shared_bytes + reserved) // max(metadata["shared"] + reserved, 1),
    ]
    if card.backend == "cuda" and compiled.binary:
        blocks.append(resident_threads(compiled) // threads)
    return int(card.processors * max(min(blocks), 1) // metadata.get("num_ctas", 1))


def resident_threads(compiled: Compiled) -> int:
    """Says for how many threads one NVIDIA processor has registers. `compiled` must have its binary."""
    each = -(-max(registers(compiled)[0], 1) // _REGISTER_STEP) * _REGISTER_STEP
    return _REGISTERS // (each * _THREAD_STEP) * _THREAD_STEP
