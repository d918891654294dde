import contextlib
import random
import re
import sys

import pytest

import tilescope
from cases.pipelined_loads import kernels
from tilescope import ir
from tilescope.ir.mlir import parser


def generic(release):
    return tilescope.compile(kernels.launch(300, 128, 0).replace(num_stages=2), release, "sm90", until="llir")._generic[
        "ttgir"
    ]


@pytest.mark.parametrize("release", ["3.1.0", "3.3.0", "3.6.0", "3.9.0"])
def test_every_release_gives_generic_form_with_one_spelling(release):
    ops = list(ir.parse(generic(release)).kernel.walk())
    dot = next(op for op in ops if op.name == "ttng.warp_group_dot")
    assert dot.attrs["isAsync"] and dot.type == ir.Type("f32", (128, 128)) and dot.operands[1].type.shared
    assert dot.location[0][:2] == ("sum_and_product.0.py", 11)
    inlined = next(op for op in ops if op.name == "tt.reduce").location
    assert inlined[0].file.endswith("standard.py") and inlined[-1].line == 10


def test_any_text_gives_a_module_or_a_parse_error():
    pieces, chance = re.findall(r"\w+|\W", generic("3.6.0")), random.Random(0)
    parsed = 0
    for _ in range(200):
        mutant = list(pieces)
        for _ in range(chance.randint(1, 3)):
            at, length = chance.randrange(len(mutant)), chance.choice([0, 1, 1, 5, 4000])
            mutant[at : at + length] = chance.choices(
                [*pieces, "\0", "é", "\ud800", "9" * 5000], k=chance.randint(0, 2)
            )
        with contextlib.suppress(ir.ParseError):
            parsed += isinstance(ir.parse("".join(mutant)), ir.Module)
    assert 0 < parsed < 200


MODULE = '"builtin.module"() ({ "a.b"() : () -> () loc(#l0) }) : () -> ()\n'
HOSTILE = {
    "brackets": lambda n: "#a = " + "<" * n,
    "quotes": lambda n: '\\"' * n,
    "regions": lambda n: '"a"() ({' * n,
    "types": lambda n: '%0 = "a"() : () -> ' + "!tt.ptr<" * n + "i8" + ">" * n,
    "doubling locations": lambda n: (
        MODULE + "".join(f"#l{i} = loc(callsite(#l{i + 1} at #l{i + 1}))\n" for i in range(n))
    ),
    "circular locations": lambda n: MODULE + "#l0 = loc(fused[" + "#l0, " * n + '"a":1:1])',
    "results": lambda n: f'%0:{10**12 * n} = "a"() : () -> ()',
}


@pytest.mark.parametrize("name", HOSTILE)
def test_work_grows_linearly(name):
    """Counts the parser's calls, since a clock would be flaky."""

    def calls(text):
        count = 0

        def profile(frame, event, argument):
            nonlocal count
            count += frame.f_code.co_filename == parser.__file__

        sys.setprofile(profile)
        try:
            with contextlib.suppress(ir.ParseError):
                ir.parse(text)
        finally:
            sys.setprofile(None)
        return count

    assert calls(HOSTILE[name](4000)) <= 11 * calls(HOSTILE[name](400))
