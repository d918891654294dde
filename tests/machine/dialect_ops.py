"""Prints the ops of Triton's own dialects, for whichever release is first on the path.

The wheels have no list of them. So this takes the names in the library's strings, and asks its parser which are ops.
"""

import mmap
import os
import re
import tempfile
from pathlib import Path

from triton._C import libtriton

DIALECTS = (b"tt", b"ttg", b"ttng", b"amdg")


def candidates():
    with open(libtriton.__file__, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
        found = (name for dialect in DIALECTS for name in re.findall(dialect + rb"\.[a-z][a-z_0-9.]*(?=\0)", library))
        return {name.decode() for name in found}


def ops(folder):
    context, names = libtriton.ir.context(), candidates()
    for part in (libtriton.ir, libtriton.nvidia, libtriton.amd):
        part.load_dialects(context)
    with (folder / "log").open("w") as log:
        os.dup2(log.fileno(), 2)
    for name in names:
        (folder / "op.mlir").write_text(f"{name} ?")
        try:
            libtriton.ir.parse_mlir_module(str(folder / "op.mlir"), context)
        except RuntimeError:
            continue
    return names - set(re.findall(r"custom op '(\S+)' is unknown", (folder / "log").read_text()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*sorted(ops(Path(scratch))), sep="\n")
