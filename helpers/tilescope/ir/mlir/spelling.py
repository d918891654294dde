"""Reads types and attribute values, and renames what has drifted between releases."""

from __future__ import annotations

import functools
import re
from typing import Any

from .model import Op, Type

_DIALECTS = {"triton_gpu": "ttg", "triton_nvidia_gpu": "ttng", "amdgpu": "amdg"}
_RENAMED = {
    "ttg.barrier": "gpu.barrier",
    "ttng.dot_async": "ttng.warp_group_dot",
    "ttng.dot_wait": "ttng.warp_group_dot_wait",
    "ttg.memdesc_trans": "tt.trans",
    "ttg.memdesc_reshape": "tt.reshape",
    "tt.view": "tt.reshape",
    "tt.pure_extern_elementwise": "tt.extern_elementwise",
    "tt.experimental_descriptor_load": "tt.descriptor_load",
    "tt.experimental_descriptor_store": "tt.descriptor_store",
    "arith.maxf": "arith.maxnumf",
    "arith.minf": "arith.minnumf",
}
# Every other access has its pointer first.
_POINTER_SECOND = ("amdg.buffer_store", "amdg.buffer_load_to_local")


def normalise(op: Op) -> None:
    dialect, dot, rest = op.name.partition(".")
    name = _DIALECTS.get(dialect, dialect) + dot + rest
    op.name = _RENAMED.get(name, name)
    if name == "ttng.dot_async":
        op.attrs["isAsync"] = True
    if name in _POINTER_SECOND:
        op.operands[:2] = op.operands[1::-1]
    if name in ("tt.atomic_load", "tt.atomic_poll"):  # they read afresh each time, and write nothing
        op.attrs["isVolatile"] = True
    if "operand_segment_sizes" in op.attrs:
        op.attrs["operandSegmentSizes"] = op.attrs.pop("operand_segment_sizes")
    if "allowTF32" in op.attrs:
        op.attrs["inputPrecision"] = 0 if op.attrs.pop("allowTF32") else 2


_SHAPED = re.compile(r"(tensor|!\w+\.memdesc|!tt\.tensordesc)<(?:tensor<)?((?:\d{1,18}x)*)")
_WORD = re.compile(r"[!\w.]*")


@functools.lru_cache(maxsize=4096)
def read_type(text: str, depth: int = 0, nibbles: bool = False) -> Type:
    if depth > 4:
        raise ValueError("a type is nested too deeply")
    if shaped := _SHAPED.match(text):
        inner = read_type(text[shaped.end() :], depth + 1)
        shape = tuple(int(size) for size in shaped[2].split("x")[:-1])
        tile = Type(inner.element, shape, inner.pointee, shared=shaped[1].endswith("memdesc"))
        if not shaped[1].endswith("tensordesc"):
            return tile
        return Type("desc", pointee=tile, unsigned=text.startswith("ui", shaped.end()), nibbles=nibbles)
    if text.startswith("!tt.ptr<"):
        return Type("ptr", pointee=read_type(text[8:], depth + 1))
    word = _WORD.match(text)
    return Type(re.sub(r"^[su]i(?=\d)", "i", word[0] if word else ""))


_INTEGER = re.compile(r"(-?\d{1,40})(?::(?:[su]?i\d+|index))?")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)", re.DOTALL)


def read_attribute(text: str) -> Any:
    """Booleans, integers, strings, symbols and integer arrays become Python values. The rest stays text."""
    if text in ("true", "false"):
        return text == "true"
    if integer := _INTEGER.fullmatch(text):
        return int(integer[1])
    if text.startswith("array<i"):
        return tuple(int(item) for item in text[:-1].partition(":")[2].split(",") if item)
    text = text.removeprefix("@")
    return read_string(text) if text.startswith('"') else text


def read_string(quoted: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(unescape, quoted[1:-1].encode(errors="replace")).decode(errors="replace")
