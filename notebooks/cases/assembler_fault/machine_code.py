"""Assembles, reads and patches the kernel's binary. None of it needs a GPU."""

import re
import struct
import subprocess
import tempfile
from pathlib import Path

import triton

TOOLS = "backends/nvidia/bin"
OWN = Path(triton.__file__).parent / TOOLS


def _output(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def version(ptxas):
    return re.search(r"release (\d+\.\d+)", _output(ptxas, "--version"))[1]


def assemble(ptx, *flags, ptxas=OWN / "ptxas"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        _output(ptxas, "--gpu-name=sm_90a", *flags, "kernel.ptx", "-o", "kernel.cubin", cwd=folder)
        return Path(folder, "kernel.cubin").read_bytes()


def instructions(cubin):
    """Each instruction's text, with the first 64 of its 128 bits."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        listing = _output(OWN / "nvdisasm", "-c", "-hex", "kernel.cubin", cwd=folder)
    return [(text, int(bits, 16)) for text, bits in re.findall(r"\*/ +(\S.*?) ?; +/\* (0x\w{16})", listing)]


def paired_sums(cubin):
    """The instructions that add two 16-bit halves at once."""
    return [(text, bits) for text, bits in instructions(cubin) if text.startswith("VIADD.16x2")]


def addends(cubin):
    return [text.rpartition(", ")[2] for text, _ in paired_sums(cubin)]


def patched(cubin, *constants):
    """Gives each paired sum another constant, which is bits 32 to 63 of the instruction. Nothing else changes."""
    for (_, bits), constant in zip(paired_sums(cubin), constants, strict=True):
        old, new = struct.pack("<Q", bits), struct.pack("<II", bits & 0xFFFFFFFF, constant)
        assert cubin.count(old) == 1
        cubin = cubin.replace(old, new)
    return cubin


def with_defined_halves(ptx):
    """Puts zero in each half of a pair that the PTX fills from a register that nothing has written."""
    return re.sub(r"%rs\d+(?=[,}])", lambda name: name[0] if len(re.findall(rf"{name[0]}\b", ptx)) > 1 else "0", ptx)


def variants(ptx, cubin):
    return {
        "as assembled": cubin,
        "not optimised": assemble(ptx, "--opt-level=0"),
        "no undefined halves": assemble(with_defined_halves(ptx)),
        "first patched": patched(cubin, 0x7E007E, 0),
        "second patched": patched(cubin, 0, 0x7E007E),
        "low halves patched": patched(cubin, 0x7E, 0x7E),
        "both patched": patched(cubin, 0x7E007E, 0x7E007E),
    }
