"""Replaces inline assembly that accesses global memory with Triton's own ops, so that every check sees it.

Beside its accesses, a piece may have fences, guards that compare an operand, arithmetic, and loops that spin until a
load gives some value. Any other piece stays as it is, and the machine refuses it.
"""

from __future__ import annotations

import re
from typing import Any

from ..util.errors import Unsupported
from .mlir.memory_order import CTA, GPU
from .mlir.model import Module, Op, Type, Var
from .ptx.inline_assembly import parse_inline_assembly
from .ptx.model import Address, Group, Immediate, Instruction, Register

_ORDERS = "weak|relaxed|acquire|release|acq_rel|volatile|cta|cluster|gpu|sys"
_HINTS = rf"(?:\.(?:global|{_ORDERS}|noftz|c[agsv]|w[bt]|nc|L[12]::\w+))*"
_ACCESS = re.compile(
    rf"(ld|st|atom|red){_HINTS}(?:\.(and|or|xor|add|min|max|exch|cas))?{_HINTS}\.(bf|[bsuf])(8|16|32|64)"
)
_UPDATES = {"and": 1, "or": 2, "xor": 3, "add": 4, "fadd": 5, "max": 6, "min": 7, "umax": 8, "umin": 9, "exch": 10}
_ARITHMETIC = re.compile(r"(add|sub|mul|mad|fma|neg|abs|min|max|and|or|xor|not|shl|shr|cvt)\.(?!.*(cc|pred)).*")
_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}
_FENCES = ("fence.", "membar.")


def lift_assembly(module: Module, threads: int) -> Module:
    """`threads` is a program's size, or 0. Unlike Triton's own atomics, assembly is executed by every thread."""
    ops = list(module.root.walk())
    uniform = threads and not any(op.name == "ttg.warp_specialize" for op in ops)
    for op in ops:
        if op.name == "tt.elementwise_inline_asm" and op.attrs.get("packed_element") == len(op.results) == 1:
            try:
                made = _Lifter(op, max(threads // op.type.size, 1) if uniform else None).made
            except (Unsupported, ValueError, AttributeError, IndexError):  # its operands have another form
                continue
            _substitute(op, made)
    return module


def _substitute(op: Op, made: list[Op]) -> None:
    assert op.parent is not None
    made[-1].results, op.results[0].op = op.results, made[-1]
    for var in op.operands:
        var.users = [user for user in var.users if user is not op]
    for new in made:
        for var in new.operands:
            var.users.append(new)
    block = next(block for region in op.parent.regions for block in region if op in block.ops)
    at = block.ops.index(op)
    block.ops[at : at + 1] = made


def _require(condition: Any) -> None:
    if not condition:
        raise Unsupported("it cannot be put as Triton's ops")


def _bits(element: str) -> int:
    found = re.search(r"\d+", element)
    return int(found[0]) if found else 0


def _spelt(number: Immediate) -> str:
    bits = number.float_bits
    return f"0{'f' if bits == 32 else 'd'}{int(number.value):0{bits // 4}X}" if bits else str(number.value)


class _Lifter:
    """The last op that it has `made` gives the result. Each lane is held by `copies` threads, if that is known."""

    def __init__(self, op: Op, copies: int | None) -> None:
        self._op, self._copies, self.made = op, copies, list[Op]()
        piece = parse_inline_assembly(op.attrs["asm_string"], op.attrs["constraints"])
        (self._result,), self._known = piece.results, dict[Any, Any](zip(piece.inputs, op.operands, strict=True))
        code = [i for i in piece.kernel.instructions[:-1] if not i.opcode.startswith("nanosleep")]
        accesses = [i for i in code if _ACCESS.fullmatch(i.opcode)]
        # Threads that hold the same lane would see each other's writes.
        _require(len(accesses) == 1 or (accesses and (copies == 1 or all(i.opcode.startswith("ld") for i in accesses))))
        fences = [i for i in code if i.opcode.startswith(_FENCES)]
        code = [i for i in code if i not in fences]
        while code:
            i = code.pop(0)
            while fences and fences[0].number < i.number:
                self._fence(fences.pop(0))
            if i not in accesses:
                self._step(i)
                continue
            spins = len(code) > 1 and code[1].opcode.startswith("bra")
            self._access(i, self._awaited(i, code.pop(0), code.pop(0)) if spins else None)
        for i in fences:
            self._fence(i)
        element = op.type.element
        result = self._value(self._result if self._result in self._known else Immediate(0), element, narrows=True)
        if self.made[-1].results != [result]:
            _require(element != "ptr")
            self._emit("tt.bitcast", [result], element)

    def _emit(
        self, name: str, operands: list[Var], element: str | None, pointee: Type | None = None, **attrs: Any
    ) -> Var:
        op, result = self._op, Var(Type(element or "", self._op.type.shape, pointee))
        result.op = Op(name, operands, [result] if element else [], attrs, [], [], op.location, op.parent, op.number)
        self.made.append(result.op)
        return result

    def _value(self, operand: Any, element: str, narrows: bool = False) -> Var:
        """A store, and the result, take the low bits of a wider register."""
        found = self._known.get(operand, operand)
        if isinstance(found, Immediate):
            _require(found.float_bits in (0, _bits(element)) and (isinstance(found.value, int) or element[0] in "fb"))
            text = hex(found.value % 2 ** _bits(element)) if isinstance(found.value, int) else str(found.value)
            return self._emit("arith.constant", [], element, value=text)
        _require(isinstance(found, Var))
        if narrows and 0 < _bits(element) < _bits(found.type.element):
            found = self._emit(
                "arith.trunci", [self._value(found, f"i{_bits(found.type.element)}")], f"i{_bits(element)}"
            )
        _require(_bits(found.type.element) == _bits(element))
        value: Var = found
        return value if value.type.element == element else self._emit("tt.bitcast", [found], element)

    def _fence(self, i: Instruction) -> None:
        attrs = {"asm_string": f"{i.opcode};", "constraints": "=r", "packed_element": 1, "pure": False}
        self._emit("tt.elementwise_inline_asm", [], "i32", None, **attrs)

    def _step(self, i: Instruction) -> None:
        _require(i.guard is None)
        if compared := re.fullmatch(r"setp\.(eq|ne)\.[bsu](\d+)", i.opcode):
            result, *sides = i.operands
            values = [self._value(side, f"i{compared[2]}") for side in sides]
            self._known[result] = self._emit("arith.cmpi", values, "i1", predicate=int(compared[1] == "ne"))
        elif _ARITHMETIC.fullmatch(i.opcode):
            self._compute(i)
        else:
            result, source = i.operands
            _require(i.opcode.startswith("mov."))
            self._known[result] = self._known.get(source, source)

    def _compute(self, i: Instruction) -> None:
        """It becomes a piece of its own, which touches no memory."""
        result, *sources = i.operands
        registers = [each for each in i.operands if not isinstance(each, Immediate)]
        _require(
            all(isinstance(each, Register) and each.bits in _CONSTRAINTS and not each.negated for each in registers)
        )
        spelt = [_spelt(each) if isinstance(each, Immediate) else f"${registers.index(each, 1)}" for each in sources]
        self._known[result] = self._emit(
            "tt.elementwise_inline_asm",
            [self._value(each, f"i{each.bits}") for each in registers[1:]],
            f"i{result.bits}",
            asm_string=f"{i.opcode} $0, {', '.join(spelt)};",
            constraints="=" + ",".join(_CONSTRAINTS[each.bits] for each in registers),
            packed_element=1,
            pure=True,
        )

    def _awaited(self, load: Instruction, test: Instruction, branch: Instruction) -> Any:
        """What the load must give for the loop to end."""
        truth, *sides = test.operands
        _require(re.fullmatch(r"setp\.(eq|ne)\.[bsu]\d+", test.opcode) and not test.guard)
        _require(branch.guard == (truth.negative() if "eq" in test.modifiers else truth))
        _require(load.opcode.startswith("ld") and not load.guard and branch.operands[0].targets == [load.number])
        sides.remove(load.operands[0])
        return sides[0]

    def _pointer(self, place: Any, element: str) -> Var:
        pointer: Any = isinstance(place, Address) and self._known.get(place.base)
        _require(isinstance(pointer, Var))
        steps, rest = divmod(8 * place.offset, _bits(element))
        _require(not rest and pointer.type.element in ("ptr", "i64"))
        pointer = pointer.op.operands[0] if pointer.op and pointer.op.name == "tt.ptr_to_int" else pointer
        if pointer.type.pointee != (pointee := Type(element)):
            pointer = self._emit("tt.bitcast" if pointer.type.pointee else "tt.int_to_ptr", [pointer], "ptr", pointee)
        if steps:
            pointer = self._emit("tt.addptr", [pointer, self._value(Immediate(steps), "i64")], "ptr", pointee)
        return pointer

    def _mask(self, i: Instruction) -> list[Var]:
        if i.guard is None:
            return []
        truth = self._value(i.guard.negative() if i.guard.negated else i.guard, "i1")
        return [self._emit("arith.xori", [truth, self._value(Immediate(1), "i1")], "i1") if i.guard.negated else truth]

    def _access(self, i: Instruction, awaited: Any) -> None:
        acquires, releases = (bool({order, "acq_rel"} & set(i.modifiers)) for order in ("acquire", "release"))
        scope = CTA if {"cta", "cluster"} & set(i.modifiers) else GPU
        name, change, kind, bits = _ACCESS.fullmatch(i.opcode).groups()  # type: ignore[union-attr]
        operands = [each.items[0] if isinstance(each, Group) and len(each.items) == 1 else each for each in i.operands]
        target, place, *sources = operands if name in ("ld", "atom") else [None, *operands]
        element, mask = f"{kind if 'f' in kind else 'i'}{bits}", self._mask(i)
        moved = self._known.get(sources[0]) if sources else self._op.results[0] if target == self._result else None
        if not change and not awaited and isinstance(moved, Var) and _bits(moved.type.element) == int(bits):
            element = moved.type.element  # so that a float is seen as one
        pointer, values = self._pointer(place, element), [self._value(each, element, name == "st") for each in sources]
        ordered = bool({"relaxed", "acquire", "release", "volatile"} & set(i.modifiers))
        # The compiler may move a piece that claims to be pure, or merge it with its like.
        _require(not self._op.attrs["pure"] or (name == "ld" and not ordered))
        _require(len(values) == (name != "ld") + (change == "cas") and bool(change) == (name in ("atom", "red")))
        if awaited:
            _require(ordered)
            self._emit(
                "tt.atomic_poll",
                [pointer, self._value(awaited, element)],
                "i1",
                sem=1 + acquires,
                scope=scope,
                isVolatile=True,
            )
            self._known[target] = self._known.get(awaited, awaited)
        elif name == "ld":
            other = [self._value(target if target in self._known else Immediate(0), element) for _ in mask]
            load = "tt.atomic_load" if ordered and "volatile" not in i.modifiers else "tt.load"
            self._known[target] = self._emit(
                load, [pointer, *mask, *other], element, sem=1 + acquires, scope=scope, isVolatile=ordered
            )
            if isinstance(target, Register) and target.bits > int(bits) and element[0] == "i" and not mask:
                widen = "arith.extsi" if kind == "s" else "arith.extui"
                self._known[target] = self._emit(widen, [self._known[target]], f"i{target.bits}")
        elif name == "st":
            attrs = {"sem": 1 + 2 * releases, "scope": scope} if ordered else {}
            self._emit("tt.atomic_store" if ordered else "tt.store", [pointer, *values, *mask], None, None, **attrs)
        else:
            change = {("add", "f"): "fadd", ("min", "u"): "umin", ("max", "u"): "umax"}.get((change, kind[-1]), change)
            if self._copies != 1:  # those threads would each get another result
                _require(name == "red" and change not in ("fadd", "xor") and (self._copies or change != "add"))
                if change == "add":
                    values = [
                        self._emit("arith.muli", [*values, self._value(Immediate(self._copies or 1), element)], element)
                    ]
            _require(not (mask and target) and (element[0] == "i" or change == "fadd"))
            attrs = {"sem": 1 + acquires + 2 * releases, "scope": scope} | (
                {} if change == "cas" else {"atomic_rmw_op": _UPDATES[change]}
            )
            update = "tt.atomic_cas" if change == "cas" else "tt.atomic_rmw"
            self._known[target] = self._emit(update, [pointer, *values, *mask], element, None, **attrs)
