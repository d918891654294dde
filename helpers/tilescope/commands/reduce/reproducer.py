"""Holds the parts of a script that repeats one launch, and writes that script."""

from __future__ import annotations

import ast
import math
import re
import textwrap
from dataclasses import dataclass
from typing import Any

_WIDTH = 100


@dataclass(frozen=True)
class Buffer:
    """Describes how the script makes one input tensor."""

    shape: tuple[int, ...]
    dtype: str
    fills: tuple[str, ...]  # expressions that make it, with SHAPE and DTYPE to fill in; the first is used

    def code(self) -> str:
        return self.fills[0].replace("SHAPE", str(self.shape)).replace("DTYPE", f'dtype={self.dtype}, device="cuda"')


@dataclass(frozen=True)
class Reproducer:
    """Holds, as Python text, what a reduction shrinks: the functions, the inputs and the call."""

    kernel: str
    source: str  # the kernel and its helpers, the kernel last
    globals: dict[str, str]  # name: the statement that defines it
    buffers: dict[str, Buffer]
    args: dict[str, int | str]  # an integer, which can shrink, or an expression
    grid: tuple[int, ...]
    options: dict[str, Any]

    @property
    def used_buffers(self) -> dict[str, Buffer]:
        words = _words(" ".join(map(str, self.args.values())))
        return {name: buffer for name, buffer in self.buffers.items() if name in words}

    @property
    def statements(self) -> int:
        nodes = ast.walk(ast.parse(self.source))
        return sum(isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef) for node in nodes)

    def size(self) -> tuple[int, ...]:
        """Gives the key that orders reproducers. Each step of a reduction makes it smaller."""
        nodes = [
            node for node in ast.walk(ast.parse(self.source)) if isinstance(node, ast.expr | ast.arg | ast.AugAssign)
        ]
        numbers = [getattr(node, "value", None) for node in nodes] + [*self.args.values(), *self.grid]
        buffers = self.used_buffers.values()
        return (
            self.statements,
            len(nodes) + len(self.options),
            sum(abs(number) for number in numbers if type(number) is int) + sum(math.prod(b.shape) for b in buffers),
            sum(len(buffer.code()) for buffer in buffers) + sum(len(str(arg)) for arg in self.args.values()),
        )

    def script(self, about: str = "", compare_stages: bool = False, printing: bool = False) -> str:
        """Writes the script. With `compare_stages`, it shows a pipelining fault by itself on a GPU.

        With `printing` it prints its tensors, which Triton's interpreter can be asked for too.
        """
        inputs = ["torch.manual_seed(0)", *(f"{name} = {buffer.code()}" for name, buffer in self.used_buffers.items())]
        options = {**self.options, **({"num_stages": "num_stages"} if compare_stages else {})}
        words = [
            f"{name}={value}" if not str(value).startswith(name) else str(value) for name, value in self.args.items()
        ]
        first_keyword = next(
            (i for i, (name, word) in enumerate(zip(self.args, words)) if word.startswith(f"{name}=")), len(words)
        )
        words[first_keyword:] = [f"{name}={value}" for name, value in list(self.args.items())[first_keyword:]]
        call = _wrapped(
            f"{self.kernel}[{self.grid}](", [*words, *(f"{name}={value}" for name, value in options.items())], ")"
        )
        if compare_stages:
            run = textwrap.indent("\n".join([*inputs, call, f"return [{', '.join(self.used_buffers)}]"]), "    ")
            main = (
                f"def run(num_stages):\n{run}\n\n\n"
                f"for plain, pipelined in zip(run(1), run({self.options.get('num_stages', 3)})):\n"
                '    print("largest difference:", (plain.float() - pipelined.float()).abs().max().item())'
            )
        elif printing:
            hint = "# Run this again with TRITON_INTERPRET=1 for the right values."
            main = "\n".join([*inputs, call, hint, *(f'print("{name}", {name})' for name in self.used_buffers)])
        else:
            main = "\n".join([*inputs, call, "torch.cuda.synchronize()"])
        used = _words(self.source + main)
        for name, statement in reversed(self.globals.items()):  # a constant may name those before it
            used |= _words(statement.partition(" = ")[2]) if name in used else set()
        needed = [statement for name, statement in self.globals.items() if name in used]
        imports = ["import torch", "import triton", "import triton.language as tl"]
        imports += sorted({line for line in needed if line.startswith(("import ", "from "))} - set(imports))
        constants = "\n".join(line for line in needed if line not in imports)
        header = "".join(f"# {line}\n" for part in about.splitlines() for line in textwrap.wrap(part, _WIDTH - 2))
        top = "\n\n".join(filter(None, [header + "\n".join(imports), constants]))
        return "\n\n\n".join([top, *map(_tidy, ast.parse(self.source).body), main]) + "\n"


def _words(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", text))


def _wrapped(head: str, items: list[str], tail: str) -> str:
    line = head + ", ".join(items) + tail
    if len(line) <= _WIDTH:
        return line
    rows = textwrap.wrap(" ".join(item.replace(" ", "\0") + "," for item in items), _WIDTH - 4, break_long_words=False)
    return "\n".join([head, *(f"    {row}".replace("\0", " ") for row in rows), tail])


def _tidy(function: Any) -> str:
    lines = ast.unparse(function).splitlines()
    start = len(function.decorator_list)
    lines[start] = _wrapped(
        f"def {function.name}(",
        [ast.unparse(function.args)] if function.args.defaults else list(map(ast.unparse, function.args.args)),
        "):",
    )
    return "\n".join(lines).replace("'", '"') if '"' not in "".join(lines) else "\n".join(lines)
