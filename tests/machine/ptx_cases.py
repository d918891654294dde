"""Launches that reach each family of PTX instructions. `test_ptx_instructions.py` compares them with a GPU's results.

To refresh the recordings, on a GPU: TILESCOPE_GPU=record python tests/machine/ptx_cases.py
"""

import functools
import itertools
import re
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl

from tilescope import Launch, Recordings

RECORDINGS = Recordings(Path(__file__).parent / "recordings" / "ptx")
CASES = {}  # name: function that makes the launch
FORMS = {}  # name of a case: the piece of PTX behind each row of its `out`
LANES = 256


def case(name, kernel, *makers, grid=(1,), **options):
    def make():
        random = np.random.default_rng(sum(name.encode()))
        return Launch.of(kernel, grid, *(m(random) if callable(m) else m for m in makers), **options)

    CASES[name] = make


def zeros(dtype, *shape):
    return lambda random: torch.zeros(shape, dtype=dtype)


def uniform(dtype, count):
    return lambda random: torch.from_numpy(random.uniform(-1, 1, count)).float().to(dtype)


def whole(dtype, count, top=100):
    return lambda random: torch.from_numpy(random.integers(-top, top, count)).to(dtype)


# Single instructions. The operands a and b meet as all pairs of 14 corners, u has many more corners, and s and n are
# small counts. Each comes in 16, 32 and 64 bits. The result is d, the predicate q, or what is left at the address o.


def operands(corners, more, ordinary):
    def make(random):
        few, rest = corners(), [ordinary(random, LANES) for _ in range(4)]
        pairs = [np.repeat(few, len(few)), np.tile(few, len(few)), random.choice(few, 150), [*few, *more()]]
        rows = np.stack([np.concatenate([np.array(x, np.uint64), y])[:LANES] for x, y in zip(pairs, rest)])
        counts = random.choice([0, 1, 3, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255, 257, 2**32 - 1], (2, LANES))
        return torch.from_numpy(np.concatenate([rows, counts.astype(np.uint64)]).view(np.int64))

    return make


def integers(bits):
    top = 1 << bits - 1
    corners = [0, 1, 2, 7, 255, top // 3, top - 1, top, top + 1, -256, -7, -2, -1, 1 << bits // 2]
    more = [
        sign * (2**k + j) for k in (7, 8, 11, 15, 16, 24, 25, 31, 32, 53, 62) for j in (-1, 0, 1, 3) for sign in (1, -1)
    ]
    more += [65519, 65520, 2**40 + 2**32 + 1, 2**62 + 2**54 + 1]
    return operands(
        lambda: np.array([x % 2**bits for x in corners], np.uint64),
        lambda: np.array([x % 2**bits for x in more], np.uint64),
        lambda random, count: random.integers(0, 2**bits, count, np.uint64),
    )


def floats(dtype):
    info, width = torch.finfo(dtype), 8 * dtype.itemsize

    def words(values):
        """Types of 16 bits come in pairs."""
        raw = torch.tensor(values, dtype=torch.float64).to(dtype).view(torch.uint8).numpy()
        raw = raw.view(f"u{width // 8}").astype(np.uint64)
        nans = np.isnan(values)
        raw[nans] = [2 ** (width - 1) - 5, 2**width - int(0.5 / info.eps) + 1][: nans.sum()]  # quiet, with payloads
        return raw | np.roll(raw, 3) << np.uint64(16) if width == 16 else raw

    tiny, eps = info.tiny, info.eps
    corners = [0, -0.0, tiny * eps, -tiny * (1 - eps), tiny, 1, -1, 1 - eps / 2, 1 + eps, -3, info.max, np.inf, -np.inf]
    ties = [1 + k * 2.0**-bits + j for k in (1, 3) for bits in (3, 4, 8, 11, 24) for j in (0, 2.0**-23, 2.0**-40)]
    sizes = [0.5, 1.5, 2.5, 127.5, 255.5, 448, 464, 465, 32768, 57344, 61440, 65504, 65519, 65520, 1e-40, 3.4e38, 1e39]
    powers = [2.0**k for k in (-150, -149, -134, -127, -25, -24, -17, -15, -10, -9, 31, 32, 63, 64, 127)]
    more = [sign * x for x in [*ties, *sizes, *powers, 130, 2.0**-126 * (1 - 2.0**-30)] for sign in (1, -1)]
    return operands(
        lambda: words([*corners, np.nan]),
        lambda: words([*more, np.nan, np.nan]),
        lambda random, count: words(np.ldexp(random.uniform(-1, 1, count), random.integers(-3, 5, count))),
    )


def spelt(pattern):
    """`x[a|b]` stands for xa and xb. `[o]` and `[m]` are addresses."""
    parts = re.split(r"\[([^][]*\|[^][]*)\]", pattern)
    choices = [part.split("|") if n % 2 else [part] for n, part in enumerate(parts)]
    return ["".join(each) for each in itertools.product(*choices)]


def sized(form):
    """A bare d has the width of the opcode's first type, and a bare source that of its last."""
    types = re.findall(r"\.(?:[bsuf]|bf|tf)(\d+)(x2)?\b|\.e\dm\dx2", form.split()[0])
    widths = [max(int(bits or 16) * (2 if pair else 1), 16) for bits, pair in types] or [32]
    return re.sub(r"(?<=[ {])[abcdu]\b", lambda found: f"{found[0]}{widths[0 if found[0] == 'd' else -1]}", form)


@triton.jit
def pieces(x, out, CODE: tl.constexpr):
    i = tl.arange(0, 256)
    a, b, c = tl.load(x + i), tl.load(x + 256 + i), tl.load(x + 512 + i)
    u, s, n = tl.load(x + 768 + i), tl.load(x + 1024 + i), tl.load(x + 1280 + i)
    tl.inline_asm_elementwise(CODE, "=r,l,l,l,l,l,l,l", [a, b, c, u, s, n, out + 2 * i], tl.int32, False, 1)


def declarations():
    code = ["{ .reg .pred p, q, r; .reg .b64 o;"]
    code += [f".reg .b{bits} " + ", ".join(f"{x}{bits}" for x in "abcusndtv") + ";" for bits in (16, 32, 64)]
    for k, x in enumerate("abcusn", 1):
        code.append(f"mov.b64 {x}64, ${k}; cvt.u32.u64 {x}32, {x}64; cvt.u16.u64 {x}16, {x}64;")
    return "\n".join([*code, "setp.lt.u32 p, s32, 20;"])


def forms(name, inputs, text, before=""):
    listed = FORMS[name] = [sized(form) for line in text.strip().splitlines() for form in spelt(line.strip())]
    code = [f"{declarations()} mov.b32 $0, 0; {before}"]
    for row, form in enumerate(listed):
        form += "; selp.b32 d32, 1, 0, q" * (not re.search(r"\bd\d\d|\[o\]", form))
        store = "".join(f"st.global.b{bits} [o], d{bits};" for bits in re.findall(r"\bd(\d\d)", form)[-1:])
        code.append(f"add.s64 o, $7, {8 * LANES * row}; {form}; {store}")
    out = zeros(torch.int32, len(listed), LANES, 2)
    case(name, pieces, inputs, out, "\n".join([*code, "}"]), num_warps=8)


def of_any_width(bits):
    return f"""[add|sub|div|rem|min|max|mul.lo|mul.hi].[s|u]{bits} d, a, b
        [abs|neg].s{bits} d, u
        [sad|mad.lo|mad.hi].[s|u]{bits} d, a, b, c
        [and|or|xor].b{bits} d, a, b
        [not|cnot].b{bits} d, u
        [shl.b|shr.b|shr.u|shr.s]{bits} d, u, [s32|5|77]
        setp.[eq|ne|lt|le|gt|ge].s{bits} q, a, b
        setp.[lo|ls|hi|hs|lt].u{bits} q, a, b
        selp.b{bits} d, a, b, p
        cvt[|.sat].[s8|u8].s{bits} d, u
        cvt.[s16|u16|s32|u32|s64|u64].[s|u]{bits} d, u
        cvt.[rn|rz|rm|rp].[f16|bf16|f32|f64].s{bits} d, u
        cvt.[rn|rp].[f16|f32|f64].u{bits} d, u"""


def of_words(bits):
    return f"""{of_any_width(bits)}
        bfe.[s|u]{bits} d, u, s32, n32
        bfi.b{bits} d, a, u, s32, n32
        brev.b{bits} d, u
        [popc.b|clz.b|bfind.u|bfind.s|bfind.shiftamt.u|bfind.shiftamt.s]{bits} d32, u
        add.cc.u{bits} t{bits}, a, b; [addc|addc.cc].u{bits} d, c, u
        sub.cc.u{bits} t{bits}, a, b; subc.u{bits} d, c, u
        add.cc.u{bits} t{bits}, c, u; addc.cc.u{bits} t{bits}, a, b; addc.u{bits} d, 0, 0
        sub.cc.u{bits} t{bits}, c, u; subc.cc.u{bits} t{bits}, a, b; subc.u{bits} d, 0, 0
        mad.[lo|hi].cc.u{bits} t{bits}, a, b, c; madc.hi.[u|s]{bits} d, a, b, u
        cvt.sat.[s16|u16].[s|u]{bits} d, u
        cvt.sat.s{bits}.u{bits} d, u
        cvt.sat.u{bits}.s{bits} d, u
        st.global.b{bits} [o], a; red.global.[add.u|min.s|min.u|max.s|max.u|and.b|or.b|xor.b]{bits} [o], b
        st.global.b{bits} [o], a; atom.acq_rel.gpu.global.exch.b{bits} [t|d]{bits}, [o], b
        st.global.b{bits} [o], a; atom.cas.b{bits} [t|d]{bits}, [o], b, u"""


forms(
    "16-bit integers",
    integers(16),
    f"""{of_any_width(16)}
    mul.wide.[s|u]16 d32, a, b
    mad.wide.[s|u]16 d32, a, b, c32
    cvt.[s32|u32|s64|rn.f32|rn.f16].[s8|u8] d, u
    cvt.[rn|rn.relu].f16x2.[e4m3x2|e5m2x2] d, [u|a]
    mov.b32 d, {{a16, b16}}
    mov.b64 d, {{a16, b16, c16, u16}}
    st.global.b16 [o], u; ld.global.[s8|u8|s16|u16] d32, [o]
    st.global.b16 [o], a; atom.global.cas.b16 t16, [o], b, u""",
)
forms(
    "32-bit integers",
    integers(32),
    f"""{of_words(32)}
    [add|sub].sat.s32 d, a, b
    [add|min|max].[s|u]16x2 d, a, b
    [min|max].relu.[s32|s16x2] d, a, b
    mul.wide.[s|u]32 d64, a, b
    mad.wide.[s|u]32 d64, a, b, c64
    mad.hi.sat.s32 d, a, b, c
    mul24.[lo|hi].[s|u]32 d, a, b
    mad24.[lo|hi].[s|u]32 d, a, b, c
    [dp4a|dp2a.lo|dp2a.hi].[s|u]32.[s|u]32 d, a, b, c
    lop3.b32 d, a, b, u, [0|0x96|0xE8|0xCA|255]
    shf.[l|r].[clamp|wrap].b32 d, a, u, s32
    bmsk.[clamp|wrap].b32 d, s32, n32
    szext.[clamp|wrap].[s|u]32 d, u, s32
    prmt.b32 d, a, u, [b|0x5410|0xB9A8]
    prmt.b32.[f4e|b4e|rc8|ecl|ecr|rc16] d, u, c, b
    cvt.pack.sat.[u16|s16].s32 d32, u, a
    cvt.pack.sat.[u8|s8|u4|s4|u2|s2].s32.b32 d32, u, a, c
    setp.lt.[and|or|xor].s32 q, a, b, [p|!p]
    set.lt.[u32|s32|f32].s32 d, a, b
    set.lt.[and|xor].u32.s32 d, a, b, p
    slct.b32.s32 d, a, b, c
    setp.lt.s32 r, a, b; [and|or|xor].pred q, p, r
    not.pred q, p
    mov.b32 d, a; @[p|!p] add.s32 d, b, -0x10
    mov.b32 {{t16, d16}}, u
    mov.b32 {{d16, _}}, u
    st.global.v2.b32 [o], {{a, u}}; ld.global.v2.b32 {{t32, v32}}, [o]; sub.s32 d, t32, v32
    st.global.b32 [o], a; atom.global.[inc|dec].u32 t32, [o], b""",
)
forms("64-bit integers", integers(64), of_words(64) + "\nmov.b64 {t32, d32}, u")

ROUNDED, TO_WHOLE = "[.rn|.rz|.rm|.rp]", "[.rni|.rzi|.rmi|.rpi]"
TESTS = "[eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan]"


def of_wide_floats(type):
    return f"""[add|sub|mul|div]{ROUNDED}.{type} d, a, b
        fma{ROUNDED}.{type} d, a, b, c
        [sqrt|rcp]{ROUNDED}.{type} d, u
        [min|max|copysign].{type} d, a, b
        [abs|neg].{type} d, u
        setp.{TESTS}.{type} q, a, b
        testp.[finite|infinite|number|notanumber|normal|subnormal].{type} q, u
        cvt{TO_WHOLE}.[s32|u32|s64|{type}].{type} d, u
        cvt.rzi.[s8|u8|s16|u16|u64].{type} d, u
        cvt{ROUNDED}.[f16|bf16].{type} d, u
        cvt.sat.{type}.{type} d, u
        add.rn.{type} d, u, [1.5|-2e-3|0d3FF8000000000000|0f3FC00000]
        rsqrt.approx[|.ftz].{type} d, u
        rcp.approx.ftz.{type} d, u
        st.global.{type} [o], a; red.global.add.{type} [o], b"""


forms(
    "float32",
    floats(torch.float32),
    f"""{of_wide_floats("f32")}
    [add|mul][.rn|.rm][.ftz|.sat|.ftz.sat].f32 d, a, b
    [fma|mad].rn[.ftz|.sat].f32 d, a, b, c
    div.[rn.ftz|full|full.ftz|approx|approx.ftz].f32 d, a, b
    [sqrt.rn.ftz|rcp.rn.ftz|abs.ftz|neg.ftz|tanh.approx|rcp.approx].f32 d, u
    [ex2|lg2|sin|cos|sqrt].approx[|.ftz].f32 d, u
    [min|max][.ftz|.NaN|.xorsign.abs|.NaN.xorsign.abs].f32 d, a, b
    setp.[eq|lt].ftz.f32 q, a, b
    set.[lt|neu][|.ftz].[u32|f32].f32 d, a, b
    slct[|.ftz].b32.f32 d, a, b, u
    cvt[.rpi.ftz.s32|.rmi.ftz.f32|.rni.sat.f32|.ftz.f32|.f64|.ftz.f64].f32 d, u
    cvt[.rn|.rz][.relu|.satfinite|.relu.satfinite|].[f16x2|bf16x2].f32 d, u, a
    cvt[.rn.relu|.rn.satfinite|.rp.ftz|.rn.sat].f16.f32 d, u
    cvt.rp.ftz.bf16.f32 d, u
    cvt.rn.satfinite[|.relu].[e4m3x2|e5m2x2].f32 d, u, a
    cvt[.rna|.rna.satfinite|.rn|.rz|.rn.relu|.rz.relu].tf32.f32 d, u
    st.global.v2.f32 [o], {{a, b}}; red.global.add.v2.f32 [o], {{c, u}}""",
)
forms("float64", floats(torch.float64), f"{of_wide_floats('f64')}\ncvt{ROUNDED}[|.ftz].f32.f64 d, u")


def of_halves(type):
    return f"""[add|sub|mul].rn.{type}[|x2] d, a, b
        fma.rn[|.relu].{type}[|x2] d, a, b, c
        [min|max][|.NaN|.xorsign.abs].{type}[|x2] d, a, b
        [abs|neg|tanh.approx].{type}[|x2] d, u
        setp.{TESTS}.{type} q, a, b
        set.[lt|neu].[u32|{type}x2].{type}x2 d, a, b
        set.gt.[s16|u32].{type} d, a, b
        cvt.[f32|f64].{type} d, u
        cvt{TO_WHOLE}.[s32|{type}].{type} d, u
        cvt.rzi.[s16|u16|u32|s64|u64].{type} d, u
        st.global.b16 [o], a; red.global.add.noftz.{type} [o], b
        st.global.b32 [o], a; red.global.add.noftz.{type}x2 [o], b"""


forms(
    "float16",
    floats(torch.float16),
    f"""{of_halves("f16")}
    [add|mul].rn[.ftz|.sat].f16[|x2] d, a, b
    fma.rn[.ftz|.sat|.ftz.relu].f16 d, a, b, c
    [min|max].ftz.f16 d, a, b
    [abs.ftz|neg.ftz|ex2.approx].f16[|x2] d, u
    setp.lt.ftz.f16 q, a, b
    setp.lt.f16x2 r|q, a, b
    cvt.rn.bf16.f16 d, u
    cvt.rn.satfinite[|.relu].[e4m3x2|e5m2x2].f16x2 d, u""",
)
forms("bfloat16", floats(torch.bfloat16), f"{of_halves('bf16')}\nex2.approx.ftz.bf16[|x2] d, u\ncvt.rn.f16.bf16 d, u")
forms(
    "warps",
    integers(32),
    """shfl.sync.[up|down|bfly|idx].b32 d, u, [3|s32], [31|0|0x181F|0x1800|0x1007], -1
    shfl.sync.[up|down|bfly].b32 t32|q, u, s32, 0x181F, -1
    setp.lt.u32 r, a, 8; vote.sync.[all|any|uni].pred q, [r|!r], -1
    vote.sync.ballot.b32 d, [p|!p], -1
    redux.sync.[add.s|min.s|min.u|max.s|max.u|and.b|or.b|xor.b]32 d, u, -1
    vote.sync.ballot.b32 t32, p, -1; mov.b32 d, 0; @p redux.sync.[add.s|min.u]32 d, u, t32
    match.any.sync.[b32 d32, s32|b64 d32, a64], -1
    match.all.sync.b32 d, [a|7], -1
    elect.sync [_|t32]|q, -1
    activemask.b32 d
    mov.u32 d, %[laneid|tid.x|ntid.x|lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge]
    movmatrix.sync.aligned.m8n8.trans.b16 d32, u32
    st.shared.b32 [m], a; atom.shared.[add.u|min.s|inc.u|dec.u|add.f|exch.b]32 t32, [m], b; ld.shared.b32 d, [m]
    cvt.u64.u32 t64, m; cvta.shared.u64 t64, t64; st.b32 [t64], u32; ld.shared.b32 d32, [m]""",
    ".shared .align 16 .b32 room[256]; .reg .b32 m; mov.u32 m, room; mov.u32 t32, %tid.x; mad.lo.u32 m, t32, 4, m;",
)

# Each piece has a factor of its own, v, or the assembler would share one product among them.
CONTRACTIONS = """mul.T t, v, b; [add|sub].T d, [t, c|c, t]
    mul.T t, v, b; add.rn.T d, t, c
    mul.rn.T t, v, b; add.T d, t, c
    mul.T t, v, b; mul.T v, v, c; [add|sub].T d, [t, v|v, t]
    mul.T t, v, b; add.T v, t, c; sub.T t, u, t; xor.bW d, t, v
    mul.T t, v, b; add.T v, t, c; xor.bW d, t, v
    mul.T t, v, b; add.T d, t, t
    mul.T t, v, b; [mov.bW|neg.T|abs.T] v, t; add.T d, v, c
    mul.T v, [v, b|b, v|v, v]; [add|sub].T d, c, v
    mul.T t, v, b; mov.bW v, u; add.T d, t, v
    mul.T t, v, b; mov.bW d, u; @p add.T d, t, c
    mul.T t, v, b; mul.T t, t, u; add.T d, t, c"""
ONLY_FLOAT32 = """mul[|.ftz].T t, v, b; add[.ftz|.sat].T d, t, c
    mul[.ftz|.sat].T t, v, b; add.T d, t, c
    mul.T t, v, 0f3F317218; [add|sub].T d, t, [c|0f3F800000|0.3]"""
for type, dtype in {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16x2": torch.float16,
    "bf16x2": torch.bfloat16,
}.items():
    bits = "64" if type == "f64" else "32"
    lines = [
        form
        for line in f"{CONTRACTIONS}\n{ONLY_FLOAT32 * (type == 'f32')}".strip().splitlines()
        for form in spelt(line)
    ]
    text = "\n".join(f"xor.bW v, a, {k}; {form.strip()}" for k, form in enumerate(lines, 1))
    text = re.sub(r" ([tv])\b", rf" \g<1>{bits}", text).replace(".T", f".{type}").replace("bW", f"b{bits}")
    noise = functools.partial(
        lambda dtype, random: uniform(dtype, 6 * 2048 // dtype.itemsize)(random).view(torch.int64), dtype
    )
    forms(f"contractions {type}", noise, text, "setp.lt.s32 p, s32, 0;")


@triton.jit
def products_and_sums(x, out, n):
    """Products that LLVM leaves apart from their sums: in another block, or in inline assembly."""
    i = tl.arange(0, 128)
    a, b, c = tl.load(x + i), tl.load(x + 128 + i), tl.load(x + 256 + i)
    tl.store(out + i, a * b + c)
    product = a * c
    if n > 2:
        tl.store(out + 128 + i, product + tl.load(x + 384 + i))
    product = b * c
    for k in range(n):
        tl.store(out + 256 + i, product + tl.load(x + 128 * k + i))
    tl.store(out + 384 + i, tl.inline_asm_elementwise("mul.f32 $0, $1, $1;", "=f,f", [a], tl.float32, True, 1) + b)
    tl.store(out + 512 + i, b * b - c * c)
    product = c * 1.7
    tl.store(out + 640 + i, product - tl.max(product))
    both: tl.constexpr = "mul.f32 $0, $1, 0.3; add.f32 $0, $0, $2;"
    tl.store(out + 768 + i, tl.inline_asm_elementwise(both, "=&f,f,f", [a, b], tl.float32, True, 1))


for name, fusing in [("products and sums", True), ("products and sums, unfused", False)]:
    case(name, products_and_sums, uniform(torch.float32, 512), zeros(torch.float32, 7, 128), 3, enable_fp_fusion=fusing)


@triton.jit
def packed(x, y, halves, low, high, sums, wide):
    i = tl.arange(0, 512)
    code: tl.constexpr = "prmt.b32 $0, $3, 0, 0x9180; prmt.b32 $1, $3, 0, 0xB3A2; xor.b32 $2, $3, $4;"
    given = tl.load(x + i), tl.load(y + i)
    a, b = tl.inline_asm_elementwise(code, "=&r,=&r,=r,r,r", given, (tl.int16, tl.int8), True, 4)
    tl.store(low + i, a)
    tl.store(high + i, b)
    h = tl.load(halves + i)
    tl.store(sums + i, tl.inline_asm_elementwise("fma.rn.f16x2 $0, $1, $1, $1;", "=r,r", [h], tl.float16, True, 2))
    halved: tl.constexpr = "{ .reg .b16 l, h; mov.b32 {l, h}, $2; cvt.f32.f16 $0, l; cvt.f32.f16 $1, h; }"
    tl.store(wide + i, tl.inline_asm_elementwise(halved, "=f,=f,r", [h], tl.float32, True, 2))


outputs = [zeros(dtype, 512) for dtype in (torch.int16, torch.int8, torch.float16, torch.float32)]
case("packed", packed, whole(torch.int8, 512), whole(torch.int8, 512), uniform(torch.float16, 512), *outputs)


@triton.jit
def softplus(x, out):
    """In flash-linear-attention's manner: guarded instructions, decimal constants, and floats in integer registers."""
    i = tl.arange(0, 256)
    code: tl.constexpr = """{
        .reg .pred p;
        setp.gt.f32 p, $1, 20.;
        @p mov.f32 $0, $1;
        @!p mul.f32 $0, $1, 1.4426950408889634;
        @!p ex2.approx.ftz.f32 $0, $0;
        @!p add.f32 $0, $0, 1.0;
        @!p lg2.approx.ftz.f32 $0, $0;
        @!p mul.f32 $0, $0, 0.6931471805599453;
    }"""
    tl.store(out + i, tl.inline_asm_elementwise(code, "=r,r", [tl.load(x + i) * 30], tl.float32, True, 1))


case("softplus", softplus, uniform(torch.float32, 256), zeros(torch.float32, 256))


# Tensor cores.


@triton.jit
def tile(x, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TURNED: tl.constexpr):
    i, j = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    return tl.load(x + (i + j * ROWS if TURNED else i * COLUMNS + j))


@triton.jit
def product(x, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, HOW: tl.constexpr = 0):
    """The bits of HOW: A is transposed, B is, A is computed in registers, the sum is float16."""
    a, b = tile(x, M, K, HOW & 1), tile(x + 64, K, N, HOW & 2)
    if HOW & 4:
        a = a + a
    if x.dtype.element_ty == tl.float64:
        c = tl.dot(a, b, out_dtype=tl.float64)
    else:
        c = tl.dot(a, b, out_dtype=tl.float16 if HOW & 8 else tl.float32)
    tl.store(out + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], c.to(out.dtype.element_ty))


@triton.jit
def every_type(f16, bf16, tf32, e4m3, e5m2, i8, out, M: tl.constexpr):
    product(f16, out, M, 16, 32)
    product(bf16, out + M * 16, M, 16, 32, 3)
    product(tf32, out + M * 32, M, 16, 32, 2)
    product(e4m3, out + M * 48, M, 16, 64, 2)
    product(e5m2, out + M * 64, M, 16, 64, 2)
    product(i8, out + M * 80, M, 16, 64, 2)
    product(f16, out + M * 96, M, 16, 32, 8)


@triton.jit
def doubles(f64, out):
    product(f64, out, 16, 16, 16)


@triton.jit
def layouts(x, out):
    """Rows of 32, 64 and 128 bytes have those swizzles."""
    product(x, out, 64, 16, 16)
    product(x, out + 1024, 64, 32, 32, 1)
    product(x, out + 3072, 64, 16, 64, 2)
    product(x, out + 4096, 64, 128, 16, 3)
    product(x, out + 12288, 64, 128, 16, 4)
    product(x, out + 20480, 64, 16, 128, 6)


@triton.jit
def warp_groups(x, out):
    product(x, out, 128, 32, 32, 1)
    product(x, out + 4096, 64, 64, 32, 4)


TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn, torch.float8_e5m2]
for name, rows, warps in [("mma", 16, 1), ("wgmma", 64, 4)]:
    inputs = [*(uniform(dtype, 64 * rows + 64) for dtype in TYPES), whole(torch.int8, 64 * rows + 64, 128)]
    case(name, every_type, *inputs, zeros(torch.float32, 7, rows * 16), rows, num_warps=warps)
case("mma f64", doubles, uniform(torch.float64, 320), zeros(torch.float64, 1, 256), num_warps=1)
case("wgmma layouts", layouts, whole(torch.float16, 8192, 3), zeros(torch.float16, 21504))
case("wgmma in two groups", warp_groups, whole(torch.bfloat16, 4096, 3), zeros(torch.float16, 8192), num_warps=8)


# Copies and control.


@triton.jit
def pipelined(x, out, rows, depth):
    i, j, k = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :], tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, depth, 32):
        a = tl.load(x + i * depth + start + k[None, :], (i < rows) & (start + k[None, :] < depth), 0)
        b = tl.load(x + (start + k[:, None]) * 32 + j, start + k[:, None] < depth, 0)
        total = tl.dot(a, b, total)
    tl.store(out + i * 32 + j, total)


case("cp.async", pipelined, whole(torch.float16, 4608, 3), zeros(torch.float32, 1024), 27, 144, num_stages=3)


@triton.jit
def boxes(x, y, z, padded, halves, out, sums, depth):
    i = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(
        padded + i,
        tl.make_tensor_descriptor(y, [5, 10], [12, 1], [8, 16], "nan").load([-1, 4]).to(tl.int32, bitcast=True),
    )
    tl.store(
        halves + i,
        tl.make_tensor_descriptor(x, [5, 19], [24, 1], [8, 16], "nan").load([1, 8]).to(tl.int16, bitcast=True),
    )
    cube = tl.make_tensor_descriptor(z, [3, 5, 40], [240, 48, 1], [2, 4, 64])
    cube.store([0, 3, 0], cube.load([2, 0, 16]) + 1)
    left = tl.make_tensor_descriptor(x, [60, depth], [depth, 1], [64, 32])
    right = tl.make_tensor_descriptor(x, [depth, 16], [16, 1], [32, 16])
    total = tl.zeros((64, 16), tl.float32)
    for k in range(0, depth, 32):
        total = tl.dot(left.load([0, k]), right.load([k, 0]), total)
    tl.make_tensor_descriptor(out, [50, 12], [16, 1], [64, 16]).store([0, 0], total)
    tl.make_tensor_descriptor(sums, [61, 16], [16, 1], [64, 16]).atomic_add([2, 0], total.to(tl.float16))


inputs = whole(torch.float16, 60 * 136, 3), whole(torch.float32, 60), whole(torch.int8, 720)
outputs = zeros(torch.int32, 128), zeros(torch.int16, 128), zeros(torch.float32, 1024), whole(torch.float16, 1024)
case("tma", boxes, *inputs, *outputs, 136, num_stages=3)


@triton.jit
def ragged(stored, added, last):
    """Rows that do not end on a multiple of 16 bytes."""
    ones = tl.full((4, 16), 1, tl.float32)
    tl.make_tensor_descriptor(stored, [3, 9], [16, 1], [4, 16]).store([0, 0], ones)
    tl.make_tensor_descriptor(added, [3, 9], [24, 1], [4, 16]).atomic_add([0, 0], ones.to(tl.float16))
    tl.make_tensor_descriptor(last, [37], [1], [64]).store([0], tl.arange(0, 64))


case("tma with ragged rows", ragged, zeros(torch.float32, 4, 16), zeros(torch.float16, 4, 24), zeros(torch.int32, 37))


@triton.jit(noinline=True)
def collatz(n, limit):
    steps = 0
    while (n > 1) & (steps < limit):
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps, n


@triton.jit(noinline=True)
def twice(out, n):
    steps, rest = collatz(n, 9)
    if rest == 1:
        return
    more, _ = collatz(rest, 200)
    tl.store(out, steps + more)


@triton.jit
def divergent(x, calls, lanes, lock, total):
    me, i = tl.program_id(0), tl.arange(0, 128)
    twice(calls + me, me + 5)
    code: tl.constexpr = """{
        .reg .pred p; .reg .b32 n, t; abs.s32 n, $1; mov.b32 $0, 0;
        again: setp.le.u32 p, n, 1; @p bra done;
        add.u32 $0, $0, 1; and.b32 t, n, 1; setp.eq.u32 p, t, 0; @p bra even;
        mad.lo.u32 n, n, 3, 1; bra again;
        even: shr.u32 n, n, 1; bra again;
        done:
    }"""
    steps = tl.inline_asm_elementwise(code, "=&r,r", [tl.load(x + i) + me], tl.int32, True, 1)
    tl.store(lanes + me, tl.sum(steps * i))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i, volatile=True) + steps)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


case("divergence", divergent, whole(torch.int32, 128), *(zeros(torch.int32, n) for n in (6, 6, 1, 128)), grid=(6,))


def recorded(name):
    return RECORDINGS.run(CASES[name](), "3.6.0", keep=1)


if __name__ == "__main__":
    for name in CASES:
        try:
            print(f"{name}: {recorded(name).source}")
        except Exception as error:
            print(f"{name}: FAILED: {error}")
