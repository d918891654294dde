import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, expect
from triton.tools.tensor_descriptor import TensorDescriptor

import tilescope
from tilescope import Launch


def check(kernel, *args, arch="sm90", triton=None, grid=(1,), **options):
    return tilescope.check(Launch.of(kernel, grid, *args, **options), arch=arch, triton=triton)


def error(code):
    return "promise", "error", code


@triton.jit
def window(x, start, out, n, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    first = tl.load(start)
    tl.multiple_of(first, 16)
    tl.store(out + i, tl.load(x + first + i, mask=i < n, other=0))


@pytest.mark.parametrize("arch", ["sm90", "gfx942"])
@pytest.mark.parametrize(
    "start, n, size, expected",
    [
        (32, 1024, 1024, None),
        (3, 1024, 1024, error("multiple_of")),
        (3, 0, 1024, None),  # every lane is off
        (4, 1024, 1024, ("promise", "warning", "multiple_of")),  # enough for a vector of four
        (3, 32, 32, ("promise", "warning", "multiple_of")),  # one element for each thread
    ],
)
def test_a_scalar_multiple(arch, start, n, size, expected):
    expect(check(window, torch.randn(2048), torch.tensor([start]), torch.zeros(size), n, size, arch=arch), expected)


@pytest.mark.parametrize("release", ["3.1.0", "3.9.0"])
def test_vectors_are_recognised_in_other_releases(release):
    report = check(window, torch.randn(2048), torch.tensor([3]), torch.zeros(1024), 1024, 1024, triton=release)
    assert_finds(report, *error("multiple_of"))


@triton.jit
def pointer_hint(x, shift, out):
    i = tl.arange(0, 512)
    tl.store(out + i, tl.load(tl.multiple_of(x + shift + i, 16)))


@pytest.mark.parametrize("shift, expected", [(4, None), (2, error("multiple_of"))])
def test_a_pointer_is_a_multiple_in_bytes(shift, expected):
    expect(check(pointer_hint, torch.randn(600), shift, torch.zeros(512)), expected)


@triton.jit
def length_hint(x, length):
    i = tl.arange(0, 512)
    n = tl.multiple_of(tl.load(length), 16)
    tl.store(x + i, 1.0, mask=i < n)


@pytest.mark.parametrize("n, expected", [(96, None), (99, error("multiple_of"))])
def test_a_hint_that_reaches_a_mask(n, expected):
    expect(check(length_hint, torch.zeros(512), torch.tensor([n], dtype=torch.int32)), expected)


@triton.jit
def looked_up(x, table, out, n):
    i = tl.arange(0, 512)
    at = tl.max_contiguous(tl.multiple_of(tl.load(table + i), 4), 4)
    tl.store(out + i, tl.load(x + at, mask=i < n, other=0))


@pytest.mark.parametrize("n, expected", [(496, None), (512, error("max_contiguous"))])
def test_contiguity_counts_only_in_lanes_that_are_on(n, expected):
    table = torch.arange(512).view(-1, 4).flip(0).flatten()
    table[-2] = 77
    expect(check(looked_up, torch.randn(512), table, torch.zeros(512), n), expected)


@triton.jit
def grouped(scales, out, group):
    i = tl.arange(0, 512)
    tl.store(out + i, tl.load(scales + tl.max_constancy(i // group, 8)))


@pytest.mark.parametrize("group, expected", [(8, None), (24, None), (6, error("max_constancy"))])
def test_constancy(group, expected):
    expect(check(grouped, torch.randn(512), torch.zeros(512), group), expected)


@triton.jit
def wrapped_matmul(a, b, c, m, n, k, stride_b, B: tl.constexpr):
    rm, rn, rk = tl.program_id(0) * B + tl.arange(0, B), tl.program_id(1) * B + tl.arange(0, B), tl.arange(0, B)
    ram = tl.max_contiguous(tl.multiple_of(rm % m, B), B)
    rbn = tl.max_contiguous(tl.multiple_of(rn % n, B), B)
    acc = tl.zeros((B, B), tl.float32)
    for start in range(0, k, B):
        start = tl.multiple_of(start, B)
        left = tl.load(a + ram[:, None] * k + (start + rk)[None, :])
        acc += tl.dot(left, tl.load(b + (start + rk)[:, None] * stride_b + rbn[None, :]))
    tl.store(c + rm[:, None] * n + rn[None, :], acc, mask=(rm < m)[:, None] & (rn < n)[None, :])


@pytest.mark.parametrize(
    "m, n, stride, expected",
    [(64, 64, 64, None), (33, 48, 48, None), (35, 50, 50, None), (33, 50, 64, error("rbn = "))],
)
def test_the_wrap_of_a_matmul_is_a_fault_only_inside_a_vector(m, n, stride, expected):
    a, b = torch.randn(m, 64).half(), torch.randn(64, stride).half()
    expect(check(wrapped_matmul, a, b, torch.zeros(m, n), m, n, 64, stride, 32, grid=(2, 2)), expected)


@triton.jit
def clamped(x, table, out, n, HOW: tl.constexpr):
    i = tl.arange(0, 512)
    if HOW == "minimum":
        at = tl.max_contiguous(tl.minimum(i, n - 1), 512)
    else:
        at = tl.max_contiguous(tl.where(i < n, i if HOW == "where" else tl.load(table + i), 0), 512)
    tl.store(out + i, tl.load(x + at))


@pytest.mark.parametrize(
    "how, n, expected",
    [
        ("where", 99, None),
        ("minimum", 99, None),
        ("table", 99, ("promise", "warning", "max_contiguous")),
    ],
)
def test_last_lanes_that_are_sent_to_one_place(how, n, expected):
    table = torch.arange(512, dtype=torch.int32).flip(0)
    expect(check(clamped, torch.randn(513)[1:], table, torch.zeros(512), n, how), expected)


@triton.jit
def clamped_in_vectors(x, out, n):
    i = tl.arange(0, 512)
    at = tl.max_contiguous(tl.multiple_of(tl.where(i < n, i, 0), 512), 512)
    tl.store(out + i, tl.load(x + at))


def test_such_lanes_are_a_fault_inside_a_vector():
    assert_finds(check(clamped_in_vectors, torch.randn(512), torch.zeros(512), 99), *error("max_contiguous"))


@triton.jit
def aligned_rows(x, out, stride, WIDTH: tl.constexpr):
    row, column = tl.arange(0, 8)[:, None], tl.arange(0, WIDTH)[None, :]
    tile = tl.load(tl.multiple_of(x + row * stride + column, [16, 16]))
    tl.store(out + row * WIDTH + column, tile)


@pytest.mark.parametrize(
    "stride, width, expected",
    [(68, 64, None), (66, 64, error("multiple_of")), (66, 4, ("promise", "warning", "multiple_of"))],
)
def test_a_multiple_on_both_axes_speaks_of_the_starts_of_rows(stride, width, expected):
    expect(check(aligned_rows, torch.randn(600), torch.zeros(512), stride, width), expected)


@triton.jit
def dropped(x, first, low, high, STEP: tl.constexpr):
    first = tl.multiple_of(first, 16)
    for at in range(low, high, STEP):
        at = tl.multiple_of(at, 8)
        tl.store(x + first + at, 1.0)


@pytest.mark.parametrize(
    "numbers, code",
    [
        ((16, 8, 40, 8), None),
        ((16, 8, 12, 4), None),
        ((16, 40, 3, -8), None),
        ((3, 8, 40, 8), "first = "),
        ((16, 3, 40, 8), "at = "),
        ((16, 8, 40, 4), "at = "),
    ],
)
def test_a_false_hint_that_the_compiler_drops_is_a_warning(numbers, code):
    expect(check(dropped, torch.zeros(64), *numbers), code and ("promise", "warning", code))


@triton.jit
def assuming(out, n):
    me = tl.program_id(0)
    if me < 6:
        tl.assume(me < n)
        tl.store(out + me, 1.0)


def test_an_assumption_binds_the_programs_that_reach_it():
    assert_clean(check(assuming, torch.zeros(8), 6, grid=(8,)))
    finding = assert_finds(check(assuming, torch.zeros(8), 4, grid=(8,)), *error("tl.assume"))
    assert (finding.count, finding.details["program"]) == (2, [4, 0, 0])


@triton.jit
def stepping(out, start, stop, step):
    for i in range(start, stop, step):
        tl.store(out + i, 1.0)


@pytest.mark.parametrize("bounds, expected", [((0, 9, 2), None), ((9, 0, 2), None), ((9, 0, -2), error("for i"))])
def test_a_step_that_is_negative_at_run_time(bounds, expected):
    expect(check(stepping, torch.zeros(10), *bounds), expected)


@triton.jit
def described(x, out, base, stride, column):
    tiles = tl.make_tensor_descriptor(x + base, [16, 32], [stride, 1], [16, 16])
    tl.store(out + tl.arange(0, 256).reshape(16, 16), tiles.load([0, column]))


@pytest.mark.parametrize(
    "numbers, expected",
    [((4, 36, 4), None), ((3, 36, 4), error("make_")), ((4, 35, 4), error("make_")), ((4, 36, 3), error(".load"))],
)
def test_a_descriptor_is_aligned_where_hardware_reads_it(numbers, expected):
    expect(check(described, torch.randn(999), torch.zeros(256), *numbers), expected)
    assert_clean(check(described, torch.randn(999), torch.zeros(256), *numbers, arch="sm80"))


@triton.jit
def from_the_host(tiles, out):
    tl.store(out + tl.arange(0, 256).reshape(16, 16), tiles.load([0, 0]))


def test_a_descriptor_from_the_host():
    tiles = TensorDescriptor.from_tensor(torch.randn(16, 32), [16, 16])
    assert_clean(check(from_the_host, tiles, torch.zeros(256)))
    tiles.strides = [30, 1]
    assert "stride" in assert_finds(check(from_the_host, tiles, torch.zeros(256)), *error(".load")).message


@triton.jit
def punned(raw, out, offset):
    tl.device_assert(offset < 8, "too far")
    tl.store(out, tl.load((raw + offset).to(tl.pointer_type(tl.int32))))


@pytest.mark.parametrize("offset, expected", [(4, None), (2, error("tl.load")), (8, error("device_assert"))])
def test_what_ends_a_kernel_is_a_finding(offset, expected):
    raw, out = torch.zeros(16, dtype=torch.uint8), torch.zeros(1, dtype=torch.int32)
    expect(check(punned, raw, out, offset, debug=True), expected)


@triton.jit
def shifted(x, out, lowest, keep):
    i = tl.arange(0, 64)
    before = tl.gather(tl.load(x + i), tl.maximum(i - 1, lowest), 0)
    tl.store(out + i, tl.where(i >= keep, before, 0))


@pytest.mark.parametrize("lowest, keep, severity", [(0, 0, None), (-1, 2, "warning"), (-1, 0, "error")])
def test_a_gather_past_its_tile(lowest, keep, severity):
    report = check(shifted, torch.randn(64), torch.zeros(64), lowest, keep)
    expect(report, severity and ("out-of-bounds", severity, "tl.gather"))
