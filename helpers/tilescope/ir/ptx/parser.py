"""A parser for PTX, as LLVM writes it and as people write it in inline assembly."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

from ..mlir.model import Location
from ..mlir.parser import ParseError
from .constants import NUMBER, number, starts_constant, take_constant
from .model import Address, Group, Instruction, Kernel, Label, Register, Variable

_NAME = r"[\w$%]+"
_COMMENT = re.compile(r"^([ \t]*\.(?:loc|file)\b.*)|//.*|/\*(?s:.*?)\*/", re.MULTILINE)
_INLINE = re.compile(r"// begin inline asm.*?(// end inline asm|\Z)", re.DOTALL)
_STATEMENT = re.compile(rf"\s*(\.loc\b.*|[{{}};]|{_NAME}\s*:(?!:)|[^;]+)")
_FUNCTION = re.compile(rf"\.(entry|func)\s*(?:\(([^)]*)\))?\s*({_NAME})\s*(?:\(([^)]*)\))?([^{{;]*)([{{;])")
_VARIABLE = re.compile(
    rf"\.(global|const|shared|local|param)\s+(?:\.align\s+(\d+)\s+)?\.[a-z]+(\d+)\s[^;=\[]*?({_NAME})\s*"
    r"((?:\[\d*\])*)\s*(?:=([^;]*))?(?:;|$)"
)
_INSTRUCTION = re.compile(rf"(?:@\s*(!?\s*{_NAME})\s+)?([a-z][\w.:]*)\s*(.*)", re.DOTALL)
_TOKEN = re.compile(rf"{NUMBER}|[\w$%.][\w$.]*|<<|>>|[<>=!]=|&&|\|\||\S")
_CLOSERS = {"{": "}", "(": ")"}
_MOST_INSTRUCTIONS, _DEEPEST, _MOST_BYTES = 1 << 21, 64, 1 << 28


@dataclass
class _Function:
    results: list[str]  # declarations
    parameters: list[str]
    statements: list[str]


@dataclass
class _Scope:
    """Names that a pair of braces declares. `%r<9>` declares a family."""

    names: ChainMap[str, Any]
    families: ChainMap[str, tuple[str, int]] = field(default_factory=ChainMap)

    def inner(self) -> _Scope:
        return _Scope(self.names.new_child(), self.families.new_child())


def parse_ptx(text: str) -> Kernel:
    try:
        text = _INLINE.sub(
            lambda found: re.sub(r"\.loc\s.*", "", found[0]), text
        )  # LLVM counts its lines as the user's
        return _Parser(_COMMENT.sub(lambda found: found[1] or "", text)).kernel
    except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise ParseError(f"cannot parse the PTX: {error}") from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.kernel, self.functions = Kernel(), dict[str, _Function]()
        self.files = {int(n): name.rpartition("/")[2] for n, name in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text)}
        self.location: tuple[Location, ...] = ()
        self.in_kernel: tuple[Location, ...] = ()  # the last place in the kernel's own file
        self.scopes = 0
        if version := re.search(r"\.version (\d+)\.(\d+)", text):
            self.kernel.version = int(version[1]), int(version[2])
        entry, outside = self.split(re.split(r"\n\s*\.section\b", text)[0])
        self.globals = _Scope(ChainMap({"_": Register("_", 0)}))
        declared = sorted(_VARIABLE.finditer(outside), key=lambda found: found[5] == "[]")  # the launch sizes the last
        for found in declared:
            self.declare(found[0], self.globals)
        scope = self.globals.inner()
        self.kernel.parameters = [self.declare(each, scope, "module") for each in entry.parameters]
        self.expand(entry, scope, None, 0)
        self.emit("ret")

    def split(self, text: str) -> tuple[_Function, str]:
        """Finds the functions. Gives the kernel, and all the text between them."""
        entry, outside, at = None, "", 0
        while head := _FUNCTION.search(text, at):
            outside, at, depth = outside + text[at : head.start()], head.end(), int(head[6] == "{")
            declared = ([part for part in (head[i] or "").split(",") if part.strip()] for i in (2, 4))
            function = _Function(*declared, [])  # type: ignore[call-arg]
            while depth:
                if not (found := _STATEMENT.match(text, at)):
                    raise ValueError("a function does not end")
                at, depth = found.end(), depth + (found[1] == "{") - (found[1] == "}")
                function.statements.append(found[1].strip())
            if function.statements:
                self.functions[head[3]] = function
            if head[1] == "entry":
                entry = function
                if sizes := re.search(r"\.(?:req|max)ntid ([\d, ]+)", head[5]):
                    self.kernel.threads = math.prod(map(int, sizes[1].split(",")))
        if entry is None:
            raise ValueError("it has no kernel")
        return entry, outside + text[at:]

    def declare(self, text: str, scope: _Scope, parameters_in: str = "local") -> Variable:
        if not (found := _VARIABLE.search(text.strip())):
            raise ValueError(f"`{text.strip()[:80]}` is not understood")
        space = {"global": "module", "const": "module", "param": parameters_in}.get(found[1], found[1])
        width, kernel = int(found[3]) // 8, self.kernel
        size = width * math.prod(int(count or 0) for count in re.findall(r"\[(\d*)\]", found[5]))
        align = 1024 if space == "shared" and not size else int(found[2] or width)
        offset = -(-(len(kernel.module) if space == "module" else kernel.sizes[space]) // align) * align
        if offset + size > _MOST_BYTES:
            raise ValueError(f"{found[4]} ends beyond {_MOST_BYTES:,} bytes")
        if space == "module":
            items = [number(item) for item in re.findall(r"[-\w.]+", found[6] or "")]
            data = b"".join((int(item) % 256**width).to_bytes(width, "little") for item in items)
            kernel.module += bytes(offset - len(kernel.module)) + data.ljust(size, b"\0")
        else:
            kernel.sizes[space] = offset + size
        variable = scope.names[found[4]] = Variable(space, offset, size)
        return variable

    def expand(self, function: _Function, scope: _Scope, end: Label | None, depth: int) -> None:
        """Appends a function's instructions. One that was called has an `end`, to which it returns."""
        if depth > _DEEPEST or len(self.kernel.instructions) > _MOST_INSTRUCTIONS:
            raise ValueError("its calls are recursive, or too many")
        labels, scopes = _labels(function.statements), [scope]
        scope.names.update(labels[-1])
        label = Label("")
        for position, statement in enumerate(function.statements[:-1]):
            if statement == "{":
                scopes.append(scopes[-1].inner())
                scopes[-1].names.update(labels[position])
            elif statement == "}":
                scopes.pop()
            elif statement.startswith(".loc") and not statement.startswith(".local"):
                self.locate(statement)
            elif statement.endswith(":"):
                if not isinstance(label := scopes[-1].names[statement[:-1].strip()], Label):
                    raise ValueError(f"`{statement[:80]}` is not a label")
                label.targets = [len(self.kernel.instructions)]
            elif statement.startswith(".branchtargets"):
                label.targets = [scopes[-1].names[name] for name in re.findall(_NAME, statement)[1:]]
            elif statement.startswith(".reg"):
                self.declare_registers(statement, scopes[-1], f"@{depth}.{len(scopes)}" * (depth + len(scopes) > 1))
            elif statement.startswith((".local", ".param", ".shared")):
                self.declare(statement, scopes[-1])
            elif statement != ";" and not statement.startswith(".pragma"):
                self.instruction(statement, scopes[-1], end, depth)

    def declare_registers(self, statement: str, scope: _Scope, suffix: str) -> None:
        if not (found := re.fullmatch(r"\.reg\s*\.(pred|[a-z]+(\d+)(x2)?)\s+(.*)", statement, re.DOTALL)):
            raise ValueError(f"`{statement[:80]}` is not understood")
        bits = int(found[2] or 1) * (2 if found[3] else 1)
        if bits not in (1, 8, 16, 32, 64, 128):
            raise ValueError(f"`{statement[:80]}` is not understood")
        for name, count in re.findall(rf"({_NAME})\s*(<\s*\d+\s*>)?", found[4]):
            if count:
                scope.families[name] = f"{suffix}:{bits}", bits
            else:
                scope.names[name] = Register(f"{name}{suffix}:{bits}", bits)

    def locate(self, statement: str) -> None:
        """LLVM names the calls that were inlined in a comment. Line 0 means that it does not know."""
        directive, _, comment = statement.partition("//")
        numbers = [int(digits) for digits in re.findall(r"(?<![\w$])\d+", directive)]
        frames: list[tuple[Any, ...]] = [
            (name.rpartition("/")[2], n, column) for name, n, column in re.findall(r"(\S+):(\d+):(\d+)", comment)
        ]
        frames += [(self.files.get(numbers[i], ""), *numbers[i + 1 : i + 3]) for i in range(0, len(numbers) - 2, 3)]
        if known := tuple(Location(file, int(line), int(column)) for file, line, column in frames if int(line)):
            self.in_kernel = tuple(each for each in known if each.file == self.files.get(1))[:1] or self.in_kernel
            self.location = (*known, *self.in_kernel)

    def instruction(self, statement: str, scope: _Scope, end: Label | None, depth: int) -> None:
        if not (found := _INSTRUCTION.fullmatch(statement)):
            raise ValueError(f"`{statement[:80]}` is not understood")
        guard = _operands(found[1], scope)[0] if found[1] else None
        if not isinstance(guard, Register | None):
            raise ValueError(f"`{statement[:80]}` is not understood")
        opcode, text = found[2], " ".join(statement.split())
        operands = _operands(found[3], scope, opcode.startswith("call"))
        callee = next((each.name for each in operands if isinstance(each, Register) and not each.bits), None)
        if opcode.startswith("call") and callee in self.functions:
            function, inner, after = self.functions[callee], self.globals.inner(), Label("")
            given = [item for each in operands if isinstance(each, Group) for item in each.items]
            names = [re.findall(rf"({_NAME})\s*(?:\[|$)", each)[0] for each in function.results + function.parameters]
            inner.names.update(zip(names, given))
            if guard is not None:
                self.emit("bra", (after,), guard.negative())
            self.expand(function, inner, after, depth + 1)
            after.targets = [len(self.kernel.instructions)]
        elif opcode.partition(".")[0] == "ret" and end is not None:
            self.emit("bra", (end,), guard)
        else:
            self.emit(opcode, operands, guard, text)

    def emit(self, opcode: str, operands: tuple[Any, ...] = (), guard: Register | None = None, text: str = "") -> None:
        listed = self.kernel.instructions
        listed.append(Instruction(opcode, operands, guard, text or opcode, self.location, len(listed)))


def _labels(statements: list[str]) -> dict[int, dict[str, Label]]:
    """By the position of the brace that opens their scope. A branch may come before its label."""
    found, opened = {-1: dict[str, Label]()}, [-1]
    for position, statement in enumerate(statements):
        if statement == "{":
            opened.append(position)
            found[position] = {}
        elif statement == "}":
            opened.pop()
        elif statement.endswith(":") and not statement.startswith("."):
            found[opened[-1]][statement[:-1].strip()] = Label(statement[:-1].strip())
    return found


def _operands(text: str, scope: _Scope, of_call: bool = False) -> tuple[Any, ...]:
    """Parses a list of operands. A call's own parentheses hold its arguments, and all others an expression."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def of_kind(found: Any, kind: type) -> Any:
        if not isinstance(found, kind):
            raise ValueError(f"`{text[:80]}` is not understood")
        return found

    def listed(closer: str) -> tuple[Any, ...]:
        items = []
        while tokens[-1] != closer:
            items.append(operand(of_call and not closer))
            if tokens[-1] == "|":
                tokens.pop()
                items[-1] = Group((items[-1], operand()))
            if tokens[-1] != closer and tokens.pop() != ",":
                raise ValueError(f"`{text[:80]}` is not understood")
        tokens.pop()
        return tuple(items)

    def operand(is_list: bool = False) -> Any:
        if not is_list and starts_constant(tokens):
            return take_constant(tokens)
        token = tokens.pop()
        if token in _CLOSERS:
            return Group(listed(_CLOSERS[token]))
        if token == "[":
            base, *rest = listed("]")
            place = base if isinstance(base, Address) else Address(base)
            return Address(place.base, place.offset, of_kind(rest[0], Group).items) if rest else place
        if token == "!":
            return of_kind(operand(), Register).negative()
        if not re.fullmatch(r"[\w$%.]+", token):
            raise ValueError(f"`{text[:80]}` is not understood")
        found = _named(token, scope)
        if tokens[-1] in ("+", "-"):
            return Address(found, (of_kind(take_constant(tokens).value, int) + 2**63) % 2**64 - 2**63)
        return found

    return listed("")


def _named(name: str, scope: _Scope) -> Any:
    if name not in scope.names:
        stem = name.rstrip("0123456789")
        stems = (name[:length] for length in range(len(stem), len(name)))
        if not (family := next((scope.families[each] for each in stems if each in scope.families), None)):
            return Register(name, 0)
        scope.names[name] = Register(name + family[0], family[1])
    return scope.names[name]
