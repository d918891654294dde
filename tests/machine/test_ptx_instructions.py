import random
import re

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from ptx_cases import CASES, FORMS, LANES, declarations, recorded

import tilescope
from tilescope import Launch
from tilescope.ir.mlir.parser import ParseError
from tilescope.ir.ptx.model import Kernel
from tilescope.ir.ptx.parser import parse_ptx
from tilescope.machine.threads.table import decoded
from tilescope.toolchain.compiler import compile_edited
from tilescope.util.errors import Unsupported

# How far a GPU (sm90) is from the machine, which rounds the exact value once: units in the last place, plus an absolute
# part. Each is the least whole number, or power of two, that holds on the recordings. Other forms agree bit for bit.
APPROXIMATE = {
    r"(rcp|sqrt|rsqrt|div)\.(approx|full).*f32": (1, 0),
    r"ex2\.approx.*f32": (2, 0),
    r"lg2\.approx": (2, 2**-22),
    r"(sin|cos)\.approx": (0, 2**-18),  # for arguments up to 16
    r"tanh\.approx\.f32": (128, 0),
    r"approx.*f16": (1, 0),
    r"approx\.ftz\.f64": (2**32, 0),  # one unit of the upper word, which is all that these compute
    r"rsqrt\.approx\.f64": (1, 0),
}
# Tensor cores keep fewer bits between the terms. For each row of `out`: the bound, as a share of the sum of |a × b|.
# On sm90, Triton widens fp8 to f16 for mma, and not for wgmma. The depth is 32, or 64 for types of 8 bits.
PRODUCTS = {
    "mma": [2**-23, 2**-24, 2**-22, 0, 0, 0, 0],  # f16, bf16, tf32, e4m3, e5m2, int8, f16 into f16
    "wgmma": [2**-23, 2**-23, 2**-22, 2**-12, 2**-12, 0, 0],
    "mma f64": [2**-52],
}
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
FUSED = ["products and sums", "products and sums, unfused"]


def on_cpu(launch, stage="ptx"):
    return tilescope.run(launch, "3.6.0", "sm90", stage=stage)


def on_gpu(name):
    gpu = recorded(name)
    assert gpu, "there is no recording; see ptx_cases.py"
    return gpu


def words(outcome):
    return outcome.output("out").values.astype(np.int32).view(np.uint64)[..., 0]


def numbers(bits, form):
    """The values in a form's words, and their places in the order of all values."""
    type, pair = re.search(r"\.(b?f\d+)(x2)? ", form).groups()
    size = FLOATS[type].itemsize
    signed = bits.astype(f"u{size * (2 if pair else 1)}").view(f"i{size}")
    places = [int(x) if x >= 0 else -(int(x) + 2 ** (8 * size - 1)) for x in signed]
    return torch.from_numpy(signed).view(FLOATS[type]).double().numpy(), np.array(places, object)


def disagreeing(name, ours):
    """The forms whose rows of words are not the GPU's."""
    wrong, arguments = [], CASES[name]().args["x"].numpy().view(np.uint64).reshape(-1, LANES)[3]
    for form, mine, theirs in zip(FORMS[name], ours, words(on_gpu(name)), strict=True):
        close = mine == theirs
        if bound := next((bound for pattern, bound in APPROXIMATE.items() if re.search(pattern, form)), None):
            (x, m), (y, n) = numbers(mine, form), numbers(theirs, form)
            with np.errstate(invalid="ignore"):
                close = (abs(m - n) <= bound[0]) | (abs(x - y) <= bound[1])
            if form.startswith(("sin", "cos")):  # the error grows with the argument
                close |= abs(numbers(arguments, form)[0]) > 16
        if not close.all():
            wrong.append(form)
    return wrong


@pytest.mark.quick
@pytest.mark.parametrize("name", FORMS)
def test_instructions_agree_with_a_gpu(name):
    assert disagreeing(name, words(on_cpu(CASES[name]()))) == []


@triton.jit
def one_piece_each(x, out, CODE: tl.constexpr):
    i, row = tl.arange(0, 256), tl.program_id(0)
    a, b, c = tl.load(x + i), tl.load(x + 256 + i), tl.load(x + 512 + i)
    u, s, n = tl.load(x + 768 + i), tl.load(x + 1024 + i), tl.load(x + 1280 + i)
    result = tl.inline_asm_elementwise(CODE, "=&l,l,l,l,l,l,l,r", [a, b, c, u, s, n, row], tl.int64, True, 1)
    tl.store(out + 256 * row + i, result)


@pytest.mark.parametrize("name", ["16-bit integers", "float32", "bfloat16"])
def test_the_tile_machine_executes_them_as_inline_assembly(name):
    rows = [row for row, form in enumerate(FORMS[name]) if "[o]" not in form]
    code = [declarations()]
    for program, row in enumerate(rows):
        form = FORMS[name][row]
        widened = (
            f"cvt.u64.u{found[-1]} $0, d{found[-1]}"
            if (found := re.findall(r"\bd(\d\d)", form))
            else "selp.b64 $0, 1, 0, q"
        )
        code.append(f"setp.ne.u32 r, $7, {program}; @r bra after{row}; {form}; {widened}; after{row}:")
    x, out = CASES[name]().args["x"], torch.zeros(len(rows), LANES, dtype=torch.int64)
    cpu = on_cpu(Launch.of(one_piece_each, (len(rows),), x, out, "\n".join([*code, "}"]), num_warps=8), "ttir")
    ours = words(on_gpu(name)).copy()
    ours[rows] = cpu.output("out").values.astype(np.int64).view(np.uint64)
    assert disagreeing(name, ours) == []


@pytest.mark.parametrize("name", PRODUCTS)
def test_tensor_cores_are_within_their_bounds(name):
    launch, sizes = CASES[name](), CASES[name]()
    for tensor in sizes.tensors().values():
        tensor.copy_(tensor.double().abs().clamp(max=127))
    ours, theirs, scale = (each.output("out").values for each in (on_cpu(launch), on_gpu(name), on_cpu(sizes)))
    assert theirs.any(1).all()
    np.testing.assert_array_less((abs(ours - theirs) / scale).max(1), np.nextafter(PRODUCTS[name], 1))


WHOLE_KERNELS = [(name, "ptx") for name in CASES if name not in {*FORMS, *PRODUCTS}]


@pytest.mark.parametrize(
    ("name", "stage"), [*WHOLE_KERNELS, *((x, "ttir") for x in ("packed", "softplus", "divergence"))]
)
def test_whole_kernels_agree_with_a_gpu(name, stage):
    launch = CASES[name]()
    cpu, gpu, changed = on_cpu(launch, stage), on_gpu(name), False
    tolerance = 2e-7 if name == "softplus" else 0  # it has approximate instructions
    for tensor, before in launch.tensors().items():
        theirs = gpu.output(tensor).values
        changed |= not np.array_equal(theirs, before.double().numpy())
        np.testing.assert_allclose(
            cpu.output(tensor).values, theirs, rtol=2 * tolerance, atol=tolerance, err_msg=tensor
        )
    assert changed


def test_the_assembler_fuses_only_if_it_may():
    """The last row is one piece of inline assembly, with a `mul` and an `add`."""
    launches = [CASES[name]() for name in FUSED]
    for name, launch in zip(FUSED, launches):
        a, b = launch.args["x"].numpy().reshape(4, -1)[:2]
        theirs = on_gpu(name).output("out").values[-1]
        assert np.array_equal(theirs, a * np.float32(0.3) + b) == (name != FUSED[0])
        np.testing.assert_array_equal(on_cpu(launch, "ttir").output("out").values[-1], theirs)


def ptx_of(name):
    return compile_edited(CASES[name](), "3.6.0", "sm90", "ptx", None).stages["ptx"]


def test_mangled_ptx_gives_a_kernel_or_a_parse_error():
    chance, outcomes = random.Random(0), set()
    text = re.sub(r"\n\s*(\.loc\s|//).*", "", ptx_of("divergence").partition(".section")[0])
    tokens = re.findall(r"[\w$%]+|\s+|.", text)
    odd = [
        *'{}[]();:,|@!-+<>=."',
        "9" * 12,
        "0f",
        "1e999",
        ".reg",
        ".func",
        ".global",
        ".b0",
        "call",
        "/*",
        "[99999999999]",
    ]
    for _ in range(200):
        mangled = tokens[: chance.randrange(len(tokens))] if chance.random() < 0.05 else tokens.copy()
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(mangled) + 1)
            mangled[at : at + chance.randint(0, 2)] = chance.choices(
                chance.choice([odd, tokens]), k=chance.randint(0, 2)
            )
        try:
            outcomes.add(type(parse_ptx("".join(mangled))))
        except ParseError:
            outcomes.add(ParseError)
    assert outcomes == {Kernel, ParseError}


@pytest.mark.parametrize(
    "statement",
    [
        ".global .b8 table[99999999999999];",
        ".global .align 99999999999999 .b8 a; .global .align 99999999999999 .b8 b;",
        ".global .align 0 .b8 a;",
        ".entry k() { add.s32 %r1, %r1 + %r1, 1; }",
        ".entry k() { @1 bra nowhere; }",
        ".entry k() { .reg .b7 x; }",
    ],
)
def test_nonsense_is_a_parse_error(statement):
    with pytest.raises(ParseError):
        parse_ptx(statement if "entry" in statement else statement + " .entry k() { ret; }")


@pytest.mark.parametrize(
    "opcode",
    [
        "unheard.s32",
        "add.unheard.s32",
        "add.s33",
        "add.rn.s32",
        "fma.rn.oob.f16",
        "cvt.rs.f16x2.f32",
        "ld.unheard.b32",
        "add",
    ],
)
def test_what_is_not_modelled_is_refused_by_name(opcode):
    i = parse_ptx(f".entry k() {{ .reg .b32 r; {opcode} r, r, r; }}").instructions[0]
    with pytest.raises(Unsupported, match=f"instruction {re.escape(opcode)} is not modelled"):
        decoded(i)


@pytest.mark.parametrize("stage", ["ttir", "ptx"])
@pytest.mark.parametrize(
    "piece", ["add.unheard.s64 $0, $1, $2", "add.s64 $0, $1", "not.b64 $0, $1, $2", "mov.b64 $0, %pm0"]
)
def test_a_run_names_what_it_refuses(piece, stage):
    x, out = torch.zeros(6 * LANES, dtype=torch.int64), torch.zeros(LANES, dtype=torch.int64)
    name = re.search(r"%\w+|$", piece)[0] or piece.split()[0]
    with pytest.raises(tilescope.TilescopeError, match=f"{name}.* not modelled"):
        on_cpu(Launch.of(one_piece_each, (1,), x, out, f"{piece};"), stage)
