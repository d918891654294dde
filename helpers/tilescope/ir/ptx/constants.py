"""Evaluates PTX's constant expressions, which have C's operators and work on 64-bit integers and doubles.

Where the ISA and `ptxas` differ, this follows `ptxas`: a bitwise operator and `?:` keep a signed operand signed, a
remainder is unsigned, and a shift takes its count modulo 64.
"""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from .model import Immediate

NUMBER = r"0[xXbBfFdD]\w+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?"
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {name: level for level, names in enumerate(_LEVELS) for name in names.split()}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge,
}  # fmt: skip
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE: dict[str, Callable[[int, int], int]] = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_CASTS = {".s64": False, ".u64": True}
_WARP_SIZE = {"WARP_SZ": "32"}


class _Constant(NamedTuple):
    value: int | float
    unsigned: bool = False
    float_bits: int = 0  # as in Immediate


def starts_constant(tokens: list[str]) -> bool:
    """Says whether a constant expression comes next. The next token is the last of the list."""
    first = next(token for token in reversed(tokens) if token not in ("(", "+", "-", "!", "~"))
    return bool(re.match(r"\.?\d", first)) or first in _CASTS or first in _WARP_SIZE


def take_constant(tokens: list[str]) -> Immediate:
    """Pops one constant expression from the tokens, and gives its value."""
    value, _, float_bits = _conditional(tokens)
    return Immediate(value, float_bits)


def number(text: str) -> int | float:
    """Reads one literal. 0f and 0d give a float by its bits, and those are kept."""
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,}", text):
        return int(text[2:], 16)
    if re.fullmatch(r"-?0[0-7]+U?", text):
        return int(text.rstrip("U"), 8)
    return float(text) if re.fullmatch(r"-?\d*\.\d*(e.*)?|-?\d+e.*", text, re.IGNORECASE) else int(text.rstrip("U"), 0)


def _conditional(tokens: list[str]) -> _Constant:
    condition = _binary(tokens, 0)
    if tokens[-1] != "?":
        return condition
    tokens.pop()
    yes = _conditional(tokens)
    _expect(tokens, ":")
    no = _conditional(tokens)
    return yes if _integer(condition) else no


def _binary(tokens: list[str], level: int) -> _Constant:
    left = _unary(tokens)
    while _PRECEDENCE.get(tokens[-1], -1) >= level:
        name = tokens.pop()
        left = _apply(name, left, _binary(tokens, _PRECEDENCE[name] + 1))
    return left


def _unary(tokens: list[str]) -> _Constant:
    match token := tokens.pop():
        case "(" if tokens[-1] in _CASTS:
            unsigned = _CASTS[tokens.pop()]
            _expect(tokens, ")")
            return _wrapped(_integer(_unary(tokens)), unsigned)
        case "(":
            inner = _conditional(tokens)
            _expect(tokens, ")")
            return inner
        case "+":
            return _unary(tokens)
        case "-":
            inner = _unary(tokens)
            if _is_float(inner):
                return inner._replace(value=Immediate(inner.value, inner.float_bits).negative().value)
            return _wrapped(-_integer(inner), inner.unsigned)
        case "!":
            return _Constant(int(not _integer(_unary(tokens))))
        case "~":
            return _wrapped(~_integer(_unary(tokens)), True)
    value, float_bits = number(_WARP_SIZE.get(token, token)), {"0f": 32, "0d": 64}.get(token[:2].lower(), 0)
    if float_bits or isinstance(value, float):
        return _Constant(value, False, float_bits)
    return _wrapped(value, token.endswith("U") or value >= 2**63)


def _apply(name: str, left: _Constant, right: _Constant) -> _Constant:
    if _is_float(left) and _is_float(right) and name in (*_COMPARISONS, *_ARITHMETIC, "/"):
        x, y = _double(left), _double(right)
        if name in _COMPARISONS:
            return _Constant(int(_COMPARISONS[name](x, y)))
        return _Constant(_ARITHMETIC.get(name, operator.truediv)(x, y))
    a, b = _integer(left), _integer(right)
    if name in ("&&", "||"):
        return _Constant(int(bool(a and b if name == "&&" else a or b)))
    if name in ("<<", ">>"):
        return _wrapped(a << b % 64 if name == "<<" else a >> b % 64, left.unsigned)
    unsigned = left.unsigned or right.unsigned or name == "%"
    a, b = (_integer(_wrapped(each, unsigned)) for each in (a, b))
    if name in _COMPARISONS:
        return _Constant(int(_COMPARISONS[name](a, b)))
    if name == "/":
        return _wrapped(abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1), unsigned)
    return _wrapped({**_ARITHMETIC, **_BITWISE, "%": operator.mod}[name](a, b), unsigned)


def _wrapped(value: int, unsigned: bool) -> _Constant:
    return _Constant(value % 2**64 if unsigned else (value + 2**63) % 2**64 - 2**63, unsigned)


def _is_float(constant: _Constant) -> bool:
    return bool(constant.float_bits) or isinstance(constant.value, float)


def _integer(constant: _Constant) -> int:
    if _is_float(constant):
        raise ValueError("a constant expression has a float where it needs an integer")
    return int(constant.value)


def _double(constant: _Constant) -> float:
    if constant.float_bits == 32:
        raise ValueError("a constant expression cannot compute with a 0f literal")
    if constant.float_bits:
        return float(struct.unpack("<d", int(constant.value).to_bytes(8, "little"))[0])
    return constant.value


def _expect(tokens: list[str], token: str) -> None:
    if tokens.pop() != token:
        raise ValueError(f"a constant expression lacks its `{token}`")
