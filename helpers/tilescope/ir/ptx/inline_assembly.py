"""A piece of inline assembly, parsed as a kernel of its own."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ...util.errors import Unsupported
from .model import Kernel, Register
from .parser import parse_ptx

_BITS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64}  # by constraint


class InlineAssembly(NamedTuple):
    kernel: Kernel
    results: list[Register]
    inputs: list[Register]


@functools.lru_cache(maxsize=256)
def parse_inline_assembly(code: str, constraints: str) -> InlineAssembly:
    results, inputs = list[Register](), list[Register]()
    for number, constraint in enumerate(each.strip() for each in constraints.split(",") if "~" not in each):
        if constraint.isdigit() and int(constraint) < len(results):  # it shares a result's register
            inputs.append(results[int(constraint)])
        elif (bits := _BITS.get(constraint.lstrip("=&"))) is None:
            raise Unsupported(f"the constraint `{constraint}` is not modelled")
        else:
            (results if constraint.startswith("=") else inputs).append(Register(f"%operand{number}:{bits}", bits))
    types = {each.name.partition(":")[0]: "pred" if each.bits == 1 else f"b{each.bits}" for each in results + inputs}
    declared = "".join(f".reg .{type} {name};\n" for name, type in types.items())
    body = re.sub(r"\$\{(\d+)\}|\$(\d+)", lambda found: f"%operand{found[1] or found[2]}", code).replace("${:uid}", "0")
    kernel = parse_ptx(f".entry piece() {{\n{declared}{{\n{body.replace('$$', '$').replace('%%', '%')}\n;}}\n}}")
    return InlineAssembly(kernel, results, inputs)
