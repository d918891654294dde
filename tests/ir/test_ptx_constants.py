"""Constant expressions in PTX operands. The expected values are those that ptxas 12.8 assembles."""

import pytest

from tilescope.ir.mlir.parser import ParseError
from tilescope.ir.ptx.model import Address, Group, Immediate, Register
from tilescope.ir.ptx.parser import parse_ptx

pytestmark = pytest.mark.quick


def operands(statement):
    return parse_ptx(f".entry k() {{ .reg .b64 a; .reg .pred p, q; {statement}; }}").instructions[0].operands


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(0xf0 & 0xcc) | 0xaa", 0xEA),
        ("1|2^3&4==4", 3),
        ("0b101+017", 20),
        ("0x1e+1", 31),
        ("WARP_SZ*2", 64),
        ("- -1", 1),
        ("!5+!0", 1),
        ("2&&3", 1),
        ("0?1:0?2:3", 3),
        ("-7/2", -3),
        ("7%-3", 7),
        ("-8>>1", -4),
        ("-8U>>1", 2**63 - 4),
        ("~7>>1", 2**63 - 4),
        ("(-8&-1)>>1", -4),
        ("1<<65", 2),
        ("-1<1U", 0),
        ("(1?-1:1U)<0", 1),
        ("(.u64)-1>0", 1),
        ("(.s64)~0<0", 1),
        ("0x8000000000000000>>63", 1),
        ("1.5<2.0", 1),
        ("1.0/4.0", 0.25),
        (".5+1.", 1.5),
        ("1e2-1e-1", 99.9),
        ("0d3FF0000000000000*2.0", 2.0),
    ],
)
def test_the_value(text, value):
    found = operands(f"mov.b64 a, {text}")[1]
    assert found == Immediate(value) and type(found.value) is type(value)


def test_offsets_and_vectors_take_expressions():
    place, values = operands("st.v2.b32 [a+1<<3], {1+1, (3)}")
    assert place == Address(Register("a:64", 64), 8) and values == Group((Immediate(2), Immediate(3)))
    assert operands("ld.b64 a, [a+~3]")[1].offset == -4


def test_predicates_keep_their_own_bar_and_negation():
    pair, _, one, negated = operands("setp.lt.and.s64 p|q, a, 1|0, !q")
    assert [each.name for each in pair.items] == ["p:1", "q:1"] and one == Immediate(1) and negated.negated


@pytest.mark.parametrize("text", ["1/0", "1.0/0.0", "1+2.0", "!1.0", "0f3F800000+1.0", "(1", "1?2", "1+", "(.s32)1"])
def test_what_the_assembler_refuses_is_a_parse_error(text):
    with pytest.raises(ParseError):
        operands(f"mov.b64 a, {text}")
