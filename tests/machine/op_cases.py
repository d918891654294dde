"""One launch for each family of ops. `test_ops.py` compares the machine's results with a GPU's.

To refresh the recordings, on a GPU: TILESCOPE_GPU=record python tests/machine/op_cases.py
"""

from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from tilescope import Launch, Recordings

RECORDINGS = Recordings(Path(__file__).parent / "recordings")
N = tl.constexpr(256)
CASES = {}  # name: (function that makes the launch, tolerance as a share of 1 + |value|)
EXACT = 0
FLOATS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
INTEGERS = {
    name: getattr(torch, name) for name in ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
}


def case(name, tolerance, kernel, *makers, grid=(1,), **options):
    def make():
        random = np.random.default_rng(sum(name.encode()))
        return Launch.of(kernel, grid, *(m(random) if callable(m) else m for m in makers), **options)

    CASES[name] = make, tolerance


def normal(dtype, *shape, scale=1.0):
    return lambda random: torch.from_numpy(random.standard_normal(shape or 256) * scale).float().to(dtype)


def uniform(dtype, low, high):
    return lambda random: torch.from_numpy(random.uniform(low, high, 256)).to(dtype)


def zeros(dtype, *shape):
    return lambda random: torch.zeros(shape or 256, dtype=dtype)


def whole(dtype, low, high, *shape):
    return lambda random: torch.from_numpy(random.integers(low, high, shape or 256)).to(dtype)


def any_bits(dtype):
    def make(random):
        values = random.integers(0, 256, 256 * dtype.itemsize, np.uint8).view(str(dtype)[6:])
        limits = np.iinfo(values.dtype)
        values[random.permutation(256)[:8]] = [limits.min + 1, limits.max, 0, 1, 2, 3, 7, limits.max - 1]
        return torch.from_numpy(values)

    return make


def edges(dtype):
    """Every magnitude, ties between neighbours, and the special values."""

    def make(random):
        spread = np.ldexp(random.uniform(-1, 1, 160), random.integers(-28, 20, 160))
        ties = [sign * (1 + k * 2.0**-bits) for sign in (1, -1) for k in (1, 3, 5) for bits in (3, 4, 8, 11, 24)]
        special = [0, -0.0, np.inf, -np.inf, np.nan, 448, 464, 465, 57344, 61440, 65504, 65519, 65520, 3e38, 1e-39]
        values = np.concatenate([spread, ties, special, np.negative(special)])
        if dtype == torch.float8_e4m3fn:  # versions of torch differ on what is too large for it
            values = np.where(abs(values) > 464, np.copysign(np.nan, values), values)
        return torch.from_numpy(np.resize(values, 256)).to(dtype)

    return make


@triton.jit
def put(out, rows):
    for i in tl.static_range(len(rows)):
        tl.store(out + i * N + tl.arange(0, N), rows[i].to(out.dtype.element_ty))


@triton.jit
def get(x):
    return tl.load(x + tl.arange(0, N))


@triton.jit
def integer_arithmetic(x, y, out):
    a, b = get(x), get(y)
    shift, divisor = b & (a.dtype.primitive_bitwidth - 1), tl.where((b >> 2) == 0, 5, b >> 2).to(a.dtype)
    put(out, (a + b, a - b, a * b, a // divisor, a % divisor, a & b, a | b, a ^ b, ~a, a << shift, a >> shift))
    put(out + 11 * N, (tl.maximum(a, b), tl.minimum(a, b), tl.abs(a), a < b, a <= b, a > b, a >= b, a == b, a != b))


@triton.jit
def float_arithmetic(x, y, out):
    a, b = get(x), get(y)
    put(out, (a + b, a - b, a * b, -a, tl.abs(a), tl.maximum(a, b), tl.minimum(a, b), tl.where(a > b, a, b)))
    put(out + 8 * N, (tl.maximum(a, b, tl.PropagateNan.ALL), a < b, a <= b, a == b, a != b, a >= b, tl.clamp(a, -1, 2)))


@triton.jit
def convert(x, out, ROUNDING: tl.constexpr):
    tl.store(out + tl.arange(0, N), get(x).to(out.dtype.element_ty, fp_downcast_rounding=ROUNDING))


for name, dtype in INTEGERS.items():
    case(f"integers {name}", EXACT, integer_arithmetic, any_bits(dtype), any_bits(dtype), zeros(dtype, 20, 256))
for name, dtype in FLOATS.items():
    other = lambda random, dtype=dtype: edges(dtype)(random).roll(5)
    case(f"floats {name}", EXACT, float_arithmetic, edges(dtype), other, zeros(dtype, 15, 256))
for source, before in {**FLOATS, **FP8}.items():
    for target, after in {**FLOATS, **FP8}.items():
        pair = {source, target}
        if source != target and not (pair & FP8.keys() and ("f64" in pair or pair == FP8.keys())):
            case(f"convert {source} to {target}", EXACT, convert, edges(before), zeros(after), None)
for target in ("f16", "bf16"):
    case(f"convert f32 to {target} towards zero", EXACT, convert, edges(torch.float32), zeros(FLOATS[target]), "rtz")
for name, dtype in INTEGERS.items():
    case(f"convert f32 to {name}", EXACT, convert, edges(torch.float32), zeros(dtype), None)
    case(f"convert {name} to f32", EXACT, convert, any_bits(dtype), zeros(torch.float32), None)
    case(f"convert {name} to int16", EXACT, convert, any_bits(dtype), zeros(torch.int16), None)
for name in ("f16", "bf16"):
    case(f"convert int32 to {name}", EXACT, convert, whole(torch.int32, -70000, 70000), zeros(FLOATS[name]), None)
    case(f"convert {name} to int32", EXACT, convert, edges(FLOATS[name]), zeros(torch.int32), None)


@triton.jit
def mathematics(x, y, out):
    a, b = get(x), get(y)
    put(
        out, (a / b, a % b, tl.exp(a), tl.exp2(a), tl.log(b), tl.log2(b), tl.sqrt(b), tl.rsqrt(b), tl.sin(a), tl.cos(a))
    )
    put(out + 10 * N, (tl.erf(a), tl.floor(a), tl.ceil(a), tl.fma(a, b, a), tl.sigmoid(a)))


@triton.jit
def device_library(x, y, out):
    a, b = get(x), get(y)
    u = a / 4.1
    put(out, (libdevice.tanh(a), libdevice.pow(b, a), libdevice.expm1(a), libdevice.log1p(b), libdevice.atan2(a, b)))
    put(
        out + 5 * N,
        (libdevice.asin(u), libdevice.acosh(b + 1), libdevice.erfinv(u), libdevice.erfc(a), libdevice.cbrt(a)),
    )
    put(
        out + 10 * N,
        (libdevice.lgamma(b), libdevice.tgamma(b), libdevice.normcdf(a), libdevice.hypot(a, b), libdevice.j0(a)),
    )
    put(
        out + 15 * N,
        (libdevice.round(a), libdevice.rint(a), libdevice.trunc(a), libdevice.llrint(a), libdevice.ilogb(a)),
    )
    put(out + 20 * N, (libdevice.fmod(a, b), libdevice.remainder(a, b), libdevice.copysign(b, a), libdevice.sinpi(a)))
    put(out + 24 * N, (libdevice.isnan(a), libdevice.signbit(a) != 0, libdevice.cyl_bessel_i0(a), libdevice.exp10(u)))


@triton.jit
def device_bits(x, y, f, g, out):
    a, b, u, v = get(x), get(y), get(f), get(g)
    put(out, (libdevice.clz(a), libdevice.popc(a), libdevice.ffs(a), libdevice.brev(a), libdevice.mulhi(a, b)))
    put(out + 5 * N, (libdevice.hadd(a, b), libdevice.mul24(a, b), libdevice.byte_perm(a, b, b & 0x7777)))
    put(
        out + 8 * N, (tl.umulhi(a.to(tl.uint32), b.to(tl.uint32)), libdevice.float2int_rd(u), libdevice.float2int_rn(u))
    )
    rounded = (libdevice.add_ru(u, v), libdevice.mul_rz(u, v), libdevice.div_rd(u, v), libdevice.int2float_rz(a))
    for i in tl.static_range(4):
        put(out + (11 + i) * N, (rounded[i].to(tl.int32, bitcast=True),))
    put(out + 15 * N, (tl.div_rn(u, v).to(tl.int32, bitcast=True), tl.sqrt_rn(v).to(tl.int32, bitcast=True)))


for name, tolerance in (("f32", 3e-6), ("f64", 1e-13)):
    inputs = uniform(FLOATS[name], -4, 4), uniform(FLOATS[name], 0.1, 4)
    case(f"mathematics {name}", tolerance, mathematics, *inputs, zeros(FLOATS[name], 15, 256))
    case(f"libdevice {name}", tolerance, device_library, *inputs, zeros(FLOATS[name], 28, 256))
inputs = *[any_bits(torch.int32)] * 2, uniform(torch.float32, -40, 40), uniform(torch.float32, 0.1, 4)
case("libdevice bits and rounding", EXACT, device_bits, *inputs, zeros(torch.int32, 17, 256))


@triton.jit
def product(x, y, out, PRECISION: tl.constexpr):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    result = tl.dot(tl.load(x + tile), tl.load(y + tile), input_precision=PRECISION, out_dtype=out.dtype.element_ty)
    tl.store(out + tile, result, mask=tile < 1024)


for name, dtype, precision, result, tolerance in (
    ("f16", torch.float16, None, torch.float32, 1e-5),
    ("bf16", torch.bfloat16, None, torch.float32, 1e-5),
    ("f16 into f16", torch.float16, None, torch.float16, 1e-2),
    ("e4m3", torch.float8_e4m3fn, None, torch.float32, 1e-2),  # Hopper sums 8-bit products with fewer bits
    ("tf32", torch.float32, "tf32", torch.float32, 2e-5),  # rounding the operands instead would be off by 1e-2
    ("tf32x3", torch.float32, "tf32x3", torch.float32, 2e-5),
    ("ieee", torch.float32, "ieee", torch.float32, 1e-5),
    ("f64", torch.float64, "ieee", torch.float64, 1e-13),
):
    case(f"dot {name}", tolerance, product, *[normal(dtype, 64, 64)] * 2, zeros(result, 16, 64), precision)
case("dot int8", EXACT, product, *[whole(torch.int8, -128, 128, 64, 64)] * 2, zeros(torch.int32, 16, 64), None)


@triton.jit
def scaled_product(x, x_scale, y, out):
    rows, k = tl.arange(0, 32)[:, None], tl.arange(0, 64)
    packed = tl.load(x + rows * 32 + tl.arange(0, 32)[None, :])
    scales = tl.load(x_scale + rows * 2 + tl.arange(0, 2)[None, :])
    right = tl.load(y + k[:, None] * 32 + tl.arange(0, 32)[None, :])
    tl.store(out + rows * 32 + tl.arange(0, 32)[None, :], tl.dot_scaled(packed, scales, "e2m1", right, None, "bf16"))


inputs = whole(torch.uint8, 0, 256, 32, 32), whole(torch.uint8, 124, 129, 32, 2), normal(torch.bfloat16, 64, 32)
case("dot scaled", 1e-5, scaled_product, *inputs, zeros(torch.float32, 32, 32))


@triton.jit
def affine(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def branching_max(a, b):
    if a > b:
        return a
    else:
        return b


@triton.jit
def folds(x, y, out):
    a, b = get(x).reshape(16, 16), get(y).reshape(16, 16)
    for axis in tl.static_range(2):
        top, place = tl.max(a, axis, return_indices=True)
        reduced = (tl.sum(a, axis), tl.min(a, axis), top, place, tl.argmin(a, axis), tl.reduce(a, axis, branching_max))
        for i in tl.static_range(6):
            tl.store(out + (axis * 6 + i) * 16 + tl.arange(0, 16), reduced[i])
        scans = (tl.cumsum(a, axis), tl.cumsum(a, axis, reverse=True), tl.cumprod(b, axis))
        scans += (
            tl.associative_scan((b, a), axis, affine)[1],
            tl.associative_scan((b, a), axis, affine, reverse=True)[1],
        )
        for i in tl.static_range(5):
            put(out + (1 + axis * 5 + i) * N, (scans[i].reshape(N),))


case("folds int32", EXACT, folds, whole(torch.int32, -9, 9), any_bits(torch.int32), zeros(torch.int32, 11, 256))
for name, tolerance in (("f32", 3e-6), ("f16", 1e-2), ("bf16", 6e-2)):
    dtype = FLOATS[name]
    case(f"folds {name}", tolerance, folds, normal(dtype), uniform(dtype, 0.5, 1.1), zeros(dtype, 11, 256))


@triton.jit
def rearrangements(x, y, out):
    a, b = get(x), get(y)
    even, odd = tl.split(a.reshape(128, 2))
    cube = a.reshape(4, 8, 8)
    put(
        out,
        (tl.sort(a), tl.sort(a.reshape(16, 16), descending=True).reshape(N), tl.flip(a, 0), tl.interleave(odd, even)),
    )
    put(out + 4 * N, (tl.gather(a, b, 0), tl.gather(cube, (b & 7).reshape(4, 8, 8), 1).reshape(N)))
    put(out + 6 * N, (cube.permute(2, 0, 1).reshape(N), tl.join(even, odd).trans().reshape(N), tl.histogram(b, N)))
    tl.store(out + 9 * N + tl.arange(0, 8), tl.topk(a, 8))
    tl.store(out + 9 * N + 8, tl.xor_sum(b, 0))


for name, dtype in (("f32", torch.float32), ("int32", torch.int32)):
    case(
        f"shapes {name}",
        EXACT,
        rearrangements,
        normal(dtype, scale=99),
        whole(torch.int32, 0, 256),
        zeros(dtype, 10, 256),
    )


@triton.jit
def random_numbers(words, floats, seed):
    offsets = tl.arange(0, N) + tl.program_id(0) * N
    put(words + tl.program_id(0) * 5 * N, (tl.randint(seed, offsets),) + tl.randint4x(seed, offsets))
    put(floats + tl.program_id(0) * 2 * N, (tl.rand(seed, offsets), tl.randn(seed, offsets)))


for seed in (7, 2**40 + 3):
    case(
        f"random {seed}",
        2e-6,
        random_numbers,
        zeros(torch.int32, 10, 256),
        zeros(torch.float32, 4, 256),
        seed,
        grid=(2,),
    )


@triton.jit
def atomics(x, index, out, old):
    a, where, own = get(x) + tl.program_id(0), get(index), tl.arange(0, N)
    tl.atomic_add(out + where, a, mask=own < 200)
    if a.dtype.primitive_bitwidth > 16:
        tl.atomic_max(out + N + where, a)
        tl.atomic_min(out + 2 * N + where, a)
    if a.dtype.is_int():
        tl.atomic_and(out + 3 * N + where, a)
        tl.atomic_or(out + 4 * N + where, a)
        tl.atomic_xor(out + 5 * N + where, a)
        if tl.program_id(0) == 0:
            put(old, (tl.atomic_xchg(out + 6 * N + own, a), tl.atomic_cas(out + 7 * N + own, a, a + 100)))


for name, dtype in {"int32": torch.int32, "int64": torch.int64, "f32": torch.float32, "f16": torch.float16}.items():
    inputs = whole(dtype, -4, 5), whole(torch.int32, 0, 32), whole(dtype, -4, 5, 8, 256), zeros(dtype, 2, 256)
    case(f"atomics {name}", EXACT, atomics, *inputs, grid=(3,))  # whole numbers, so that order does not matter


@triton.jit(noinline=True)
def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@triton.jit
def control(x, y, out, lock, total):
    me = tl.program_id(0)
    if me % 7 == 3:
        return
    n, acc = tl.load(x + me), 0
    source = x if n % 2 == 0 else y
    for i in range(n, 0, -3):
        if i % 2 == 0:
            acc += tl.load(source + i)
        else:
            for j in range(i % 5):
                acc -= j
    tl.store(out + me, acc * 1000 + collatz(n))
    if total is not None:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total, volatile=True) + acc)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)


inputs = whole(torch.int32, 1, 60), whole(torch.int32, 1, 60), zeros(torch.int32, 64), zeros(torch.int32, 1)
case("control divergent", EXACT, control, *inputs, None, grid=(64,))
case("control with a lock", EXACT, control, *inputs, zeros(torch.int32, 1), grid=(64,))


@triton.jit
def block_pointers(x, out, rows, columns):
    source = tl.make_block_ptr(x, (rows, columns), (columns, 1), (tl.program_id(0) * 16, -4), (16, 16), (1, 0))
    target = tl.make_block_ptr(out, (32, 32), (1, 32), (tl.program_id(0) * 16, 0), (16, 16), (0, 1))
    tl.store(target, tl.load(source, boundary_check=(0, 1), padding_option="zero"))
    shifted = tl.load(tl.advance(source, (0, 16)), boundary_check=(0, 1), padding_option="nan")
    tl.store(tl.advance(target, (0, 16)), shifted, boundary_check=(0,))


@triton.jit
def descriptors(x, out, sums, rows, columns):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [16, 32])
    target = tl.make_tensor_descriptor(out, [30, 32], [32, 1], [16, 32])
    tile = source.load([tl.program_id(0) * 16, 4])
    target.store([tl.program_id(0) * 16, 0], tile + 1)
    tl.make_tensor_descriptor(sums, [16, 32], [32, 1], [16, 32]).atomic_add([0, 0], tile)


matrix, square = whole(torch.float32, -99, 99, 21, 24), zeros(torch.float32, 32, 32)
case("block pointers", EXACT, block_pointers, matrix, square, 21, 24, grid=(2,))
case("tensor descriptors", EXACT, descriptors, matrix, square, zeros(torch.float32, 16, 32), 21, 24, grid=(2,))


@triton.jit
def descriptor_extremes(x, low, high):
    tile = tl.make_tensor_descriptor(x, [8, 32], [32, 1], [8, 32]).load([0, 0])
    tl.make_tensor_descriptor(low, [8, 32], [32, 1], [8, 32]).atomic_min([0, 0], tile)
    tl.make_tensor_descriptor(high, [8, 32], [32, 1], [8, 32]).atomic_max([0, 0], tile)


for name in ("int32", "uint32", "int64", "uint64"):
    case(f"descriptor extremes {name}", EXACT, descriptor_extremes, *[any_bits(INTEGERS[name])] * 3)


@triton.jit
def wide_histogram(x, out, BINS: tl.constexpr):
    tl.store(out + tl.arange(0, BINS), tl.histogram(tl.load(x + tl.arange(0, N)), BINS))


case("histogram past 8 bins", EXACT, wide_histogram, whole(torch.int32, -99, 300), zeros(torch.int32), 8)


@triton.jit
def remainders(x, out):
    i = tl.arange(0, 16)
    a, b = tl.broadcast(tl.load(x + i)[:, None], tl.load(x + i)[None, :])
    tl.store(out + i[:, None] * 16 + i[None, :], libdevice.remainder(a, b))


corners = [0, 3, -3, 2, 5, 7, -1.5, 0.1, 1e30, -3e38, 1e-30, 123456789, 1, np.inf, -np.inf, np.nan]
for name in ("f32", "f64"):
    case(f"remainders {name}", EXACT, remainders, torch.tensor(corners, dtype=FLOATS[name]), zeros(FLOATS[name]))


@triton.jit
def stepping(out, start, stop, step):
    trips = 100
    for _ in range(start, stop, step):
        trips += 1
    tl.store(out, trips)


case("a step that is negative at run time", EXACT, stepping, zeros(torch.int32, 1), 9, 0, -2)


def recorded(name):
    return RECORDINGS.run(CASES[name][0](), "3.6.0", keep=1)


if __name__ == "__main__":
    for name in CASES:
        try:
            print(f"{name}: {recorded(name).source}")
        except Exception as error:
            print(f"{name}: FAILED: {error}")
