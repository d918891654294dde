"""The table of instructions that can be executed, by the forms that the ISA gives them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from ...ir.ptx.model import Instruction
from ...util.errors import Unsupported
from .state import Threads

Action = Callable[[Threads], Any]  # it returns None, or what the scheduler must do with the active threads
Decoder = Callable[..., Action]
SHORT = {
    "int": "[su](?:16|32|64)",
    "float": "f32|f64|b?f16(?:x2)?",
    "any": "[bsu](?:8|16|32|64)|f32|f64|b?f16(?:x2)?",
    "rounding": "rn|rz|rm|rp",
    "space": "global|local|const|param(?:::entry|::func)?|shared(?:::cta|::cluster)?",
    "order": "weak|relaxed|acquire|release|acq_rel|volatile|cta|cluster|gpu|sys",
    "cache": r"ca|cg|cs|lu|cv|wb|wt|nc|L[12]::\w+",
}

# NumPy would take one operand too many for the place to put the result.
_COUNTS = {
    2: "abs neg not cnot popc clz brev bfind sqrt rcp rsqrt ex2 lg2 sin cos tanh testp mov cvta",
    3: "add sub addc subc mul mul24 div rem and or xor shl shr bmsk szext copysign",
    4: "mad madc mad24 fma sad dp4a dp2a shf bfe prmt selp slct",
    5: "bfi lop3",
}
_OPERANDS = {name: count for count, names in _COUNTS.items() for name in names.split()}


class Form(NamedTuple):
    pattern: re.Pattern[str]
    decode: Decoder
    cost: int


FORMS: defaultdict[str, list[Form]] = defaultdict(list)


def instruction(names: str, modifiers: str = "", cost: int = 1) -> Callable[[Decoder], Decoder]:
    """Registers `decode(instruction, name, *groups)` for some mnemonics. It is called once, and returns an action.

    `modifiers` is a pattern for all the rest of the opcode, in which a dot is a dot and `<int>` is a group that SHORT
    spells out. So a modifier that nobody modelled is refused. `cost` is roughly in units of an addition.
    """
    spelt = re.sub(r"<(\w+)>", lambda found: f"({SHORT[found[1]]})", modifiers.replace(".", r"\."))

    def register(decode: Decoder) -> Decoder:
        for name in names.split():
            FORMS[name].append(Form(re.compile(spelt), decode, cost))
        return decode

    return register


def decoded(i: Instruction) -> tuple[Action, int]:
    name = i.opcode.partition(".")[0]
    for pattern, decode, cost in FORMS.get(name, ()):
        if found := pattern.fullmatch(i.opcode, len(name)):
            try:
                if len(i.operands) != _OPERANDS.get(name, len(i.operands)):
                    raise ValueError(i.text)
                return decode(i, name, *found.groups()), cost
            except (ValueError, IndexError, AttributeError):
                raise Unsupported(
                    f"the operands of the PTX instruction `{i.text[:80]}` are not modelled", f"ptx-operands:{i.opcode}"
                ) from None
    raise Unsupported(f"the PTX instruction {i.opcode} is not modelled", f"ptx:{i.opcode}")
