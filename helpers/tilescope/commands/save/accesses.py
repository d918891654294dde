"""Says from a kernel's IR which of a launch's arguments it may read and write."""

from __future__ import annotations

from dataclasses import dataclass

from ...machine.memory import Memory
from ...machine.tiles.binding import Arguments
from ...machine.usage import Usage
from ...model.launch import Launch
from ...toolchain.compiler import compile
from ...util.errors import TilescopeError


@dataclass(frozen=True)
class Accesses:
    """Names arguments as `Launch.tensors` does."""

    read: frozenset[str]
    written: frozenset[str]
    by_address: bool  # it makes pointers from integers, so it may reach tensors that it was not passed


def accesses_of(launch: Launch, arch: str) -> Accesses:
    """Where the IR cannot be had, the kernel may read and write all that it is given."""
    names = frozenset(launch.tensors())
    try:
        compiled, memory = compile(launch, None, arch, until="ttir"), Memory()
        module = compiled.module("ttir")
        usage = Usage(module, Arguments(compiled.spec.runtime_args, memory).values(module), memory)
    except (TilescopeError, TypeError):
        return Accesses(names, names, False)
    read, written = ({v.name for v in memory.views if uses(v.allocation)} for uses in (usage.is_read, usage.is_written))
    return Accesses(names & read, names & written, any(op.name == "tt.int_to_ptr" for op in module.root.walk()))
