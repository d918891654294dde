"""How many registers the assembler gave a kernel, and how many it spilt, as a GPU's driver reads them."""

from __future__ import annotations

import re
import struct

from .compiler import Compiled

_SIZED, _REGISTERS, _STACK = 4, 0x2F, 0x12  # a format, and two attributes, of a cubin's `.nv.info`


def registers(compiled: Compiled) -> tuple[int, int]:
    """Triton's `n_regs` and `n_spills`. The second is a thread's local memory, in words."""
    if compiled.failure is not None:
        raise compiled.failure.error(compiled.kernel)
    if text := compiled.stages.get("amdgcn"):
        used, local = (_field(text, name) for name in ("vgpr_count", "private_segment_fixed_size"))
        return used, local // 4
    info, found, at = _section(compiled.binary or b"", b".nv.info"), {_REGISTERS: 0, _STACK: 0}, 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if attribute in found:  # a symbol, then its value. The kernel's covers the functions that it calls
            found[attribute] = max(found[attribute], struct.unpack_from("<I", info, at + 8)[0])
        at += 4 + (size if form == _SIZED else 0)
    return found[_REGISTERS], found[_STACK] // 4


def _field(assembly: str, name: str) -> int:
    return int(re.findall(rf"\.{name}:\s*(\d+)", assembly)[0])


def _section(elf: bytes, wanted: bytes) -> bytes:
    table, size, count, names = struct.unpack_from("<Q10xHHH", elf, 40)
    headers = [struct.unpack_from("<I20xQQ", elf, table + size * number) for number in range(count)]
    sections = (elf[start : start + length] for name, start, length in headers
                if elf.startswith(wanted + b"\0", headers[names][1] + name))  # fmt: skip
    return next(sections)
