"""Seeded property tests: the machine against torch, and batched against one program at a time."""

import importlib.util
import random
from fractions import Fraction

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, gpu, slow, zeros

import tilescope
from tilescope.machine import dtypes, wide_loops
from tilescope.machine.tiles.plan import plan

NARROW = {"f16": torch.float16, "bf16": torch.bfloat16, "f8E5M2": torch.float8_e5m2, "f8E4M3FN": torch.float8_e4m3fn}
NARROW |= {"f8E4M3FNUZ": torch.float8_e4m3fnuz, "f8E5M2FNUZ": torch.float8_e5m2fnuz}


@pytest.mark.quick
@pytest.mark.parametrize("element", NARROW)
def test_narrow_floats_are_torchs(element):
    dtype, size = NARROW[element], dtypes.itemsize(element)
    codes = np.arange(256**size).astype(f"u{size}")
    values = dtypes.from_bits(codes, element)
    np.testing.assert_array_equal(values, torch.from_numpy(codes.view(f"i{size}")).view(dtype).float().numpy())
    np.testing.assert_array_equal(dtypes.to_bits(values, element), codes)  # NaN payloads too
    finite = np.unique(values[np.isfinite(values)])
    ties = finite[:-1] / 2 + finite[1:] / 2
    given = np.concatenate([ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf))])
    np.testing.assert_array_equal(dtypes.rounded(given, element)[0], torch.from_numpy(given).to(dtype).float().numpy())


# Each is written once for Triton and once for torch.
FORMS = [
    *((f"({{0}} {sign} {{1}})",) * 2 for sign in "+-*&|^"),
    ("({0} // ({1} & 7 | 1))", "torch.div({0}, {1} & 7 | 1, rounding_mode='trunc')"),
    ("({0} % ({1} & 63 | 1))", "torch.fmod({0}, {1} & 63 | 1)"),
    ("({0} << ({1} & 15))",) * 2,
    ("({0} >> ({1} & 15))",) * 2,
    ("tl.maximum({0}, {1})", "torch.maximum({0}, {1})"),
    ("tl.where({0} < {1}, {1}, {0} + 1)", "torch.where({0} < {1}, {1}, {0} + 1)"),
    ("(tl.sum({0} + zero, 1)[:, None] + {1})", "(({0} + zero).sum(1, True, dtype=torch.int32) + {1})"),
    ("(tl.cumsum({0} + zero, 0) - {1})", "(({0} + zero).cumsum(0, dtype=torch.int32) - {1})"),
    ("(tl.trans({0} + zero) * {1})", "(({0} + zero).T * {1})"),
    ("tl.load(x + (({0} + {1} * 7) & 255))", "x[(({0} + {1} * 7) & 255).long()]"),
    (
        "tl.load(x + {0} + zero, ({0} >= 0) & ({0} < 256), {1} + zero)",
        "torch.where(({0} >= 0) & ({0} < 256), x[{0}.clamp(0, 255).long()], {1})",
    ),
]


def expression(choose, depth):
    if depth == 0:
        return (choose(["v", "v", "row", "column", "me", "(row * 8 + column)", "(me * 1000003)"]),) * 2
    form, left, right = choose(FORMS), expression(choose, depth - 1), expression(choose, choose(range(depth)))
    return tuple(form[side].format(left[side], right[side]) for side in (0, 1))


def statements(choose, depth):
    """Lines for both languages, with loops and branches that differ between programs."""
    lines = []
    for _ in range(2):
        if depth and (head := choose([None, "if me % 3 == 1:", "if me > 4:", f"for _{depth} in range(me % 4):"])):
            lines += [(head, head), *((f"    {a}", f"    {b}") for a, b in statements(choose, depth - 1))]
        else:
            lines.append(tuple(f"v = {side} + zero" for side in expression(choose, 2)))
    return lines


@pytest.mark.parametrize("seed", [*range(8), *map(slow, range(8, 25))])
def test_random_programs(seed, tmp_path, monkeypatch):
    lines = statements(random.Random(seed).choice, 2)
    body, reference = ("".join(f"    {line[side]}\n" for line in lines) for side in (0, 1))
    (tmp_path / "made.py").write_text(
        "import torch, triton, triton.language as tl\n@triton.jit\ndef kernel(x, out):\n"
        "    me, row, column = tl.program_id(0), tl.arange(0, 8)[:, None], tl.arange(0, 8)[None, :]\n"
        "    zero = tl.zeros((8, 8), tl.int32)\n    v = tl.load(x + row * 8 + column + me)\n"
        f"{body}    tl.store(out + me * 64 + row * 8 + column, v)\n"
        "def reference(x, me):\n    row, zero = torch.arange(8).int()[:, None], torch.zeros(8, 8).int()\n"
        f"    column, v = row.T, x[me : me + 64].view(8, 8)\n{reference}    return v\n"
    )
    spec = importlib.util.spec_from_file_location("made", tmp_path / "made.py")
    made = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(made)
    x = torch.from_numpy(np.random.default_rng(seed).integers(-300, 300, 256, np.int32))
    right = torch.stack([made.reference(x, me) for me in torch.arange(9).int()])
    launch = tilescope.Launch.of(made.kernel, (9,), x, torch.zeros_like(right))
    for size in (9, 4, 1):
        monkeypatch.setattr(plan(tilescope.compile(launch, until="llir").module("ttir")), "batch_size", size)
        np.testing.assert_array_equal(tilescope.run(launch).output("out").values, right)


@triton.jit
def chatty(x):
    value = tl.load(x + tl.program_id(0) * 2 + tl.arange(0, 2))
    tl.device_print("x", value)
    tl.device_assert(value < 3, "too large")


@pytest.mark.quick
def test_prints_and_asserts(capsys):
    with tilescope.checking() as report:
        chatty[(2,)](torch.arange(4.0, device="cuda"))
        assert "pid (1, 0, 0) idx (1) x: 3.000000" in capsys.readouterr().out
        assert_clean(report)  # as on a GPU, asserts are compiled in only with debug
        with pytest.raises(RuntimeError, match="device-side assert triggered: too large"):
            chatty[(2,)](torch.arange(4.0, device="cuda"), debug=True)
    assert report.exit_status() == 1 and report.findings[0].details["program"] == [1, 0, 0]


@triton.jit
def unending(x, HOW: tl.constexpr):
    if HOW == "assembly":
        tl.store(x, tl.inline_asm_elementwise("mov.b32 $0, %pm0;", "=r,r", [tl.load(x)], tl.int32, True, 1))
    elif HOW == "lock":
        while tl.atomic_cas(x, 0, 1) == 1:
            pass
    elif HOW == "still":
        n = tl.load(x)
        while n < 5:
            n *= 2
        tl.store(x, n)
    elif HOW == "counting":
        n = tl.load(x)
        while n >= 0:
            n = (n * 5 + 1) % 1024
        tl.store(x, n)
    elif HOW == "long":
        for i in range(1000):
            tl.store(x, i)
    else:
        tl.store(x, tl.sum(tl.arange(0, 1024) * tl.load(x)))


@pytest.mark.quick
@pytest.mark.parametrize(
    "how, programs, limits, words",
    [
        ("assembly", 1, {}, "%pm0"),
        ("lock", 3, {}, "deadlock: 2 programs wait"),
        ("still", 1, {}, "endless loop"),
        ("counting", 1, {"max_trips": 500}, "--max-trips"),
        ("long", 1, {"max_trips": 500}, "--max-trips"),
        ("wide", 1, {"max_tile": 512}, "--max-tile"),
        ("wide", 2**31 - 1, {}, "--max-programs"),
    ],
)
def test_what_cannot_be_run_is_unchecked(checked, how, programs, limits, words):
    report = checked(lambda: unending[(programs,)](zeros(1, dtype=torch.int32), how), limits=tilescope.Limits(**limits))
    (entry,) = report.unchecked
    assert words in entry.reason and report.exit_status() == 2 and not report.findings
    assert how == "wide" or entry.file.endswith("test_tile_machine.py")


def test_an_empty_grid_does_nothing(checked):
    assert_clean(checked(lambda: chatty[(0,)](gpu(0))))


@triton.jit(noinline=True)
def count_down(cell):
    tl.store(cell, tl.load(cell) - 1)


@triton.jit
def ending(cell, alias, out, HOW: tl.constexpr):
    trips, going = 0, 0
    while going < tl.load(cell):
        trips += 1
        tl.store(out, trips)
        if HOW == "store":
            if trips == 5:
                tl.store(alias, 0)
        elif HOW == "atomic":
            tl.atomic_add(cell, -1)
        elif HOW == "call":
            count_down(cell)
        elif HOW == "branch":
            if trips == 5:
                tl.store(out, 5)
                going = 9
        elif HOW == "inner loop":
            for _ in range(trips - 4):
                going += 9


@pytest.mark.parametrize("how", ["store", "atomic", "call", "branch", "inner loop", "never"])
def test_a_loop_is_endless_only_if_nothing_can_end_it(how):
    cell = torch.tensor([5], dtype=torch.int32)
    launch = tilescope.Launch.of(ending, (1,), cell, cell[:], torch.zeros_like(cell), how)
    if how == "never":
        with pytest.raises(tilescope.TilescopeError, match="nothing that its condition depends on"):
            tilescope.run(launch)
    else:
        assert tilescope.run(launch).output("out").values.item() == 5


@triton.jit
def squared(x, out):
    tile = tl.arange(0, 256).reshape(16, 16)
    tl.store(out + tile, tl.dot(tl.load(x + tile), tl.load(x + tile)))


@pytest.mark.parametrize("arch, tf32", [("sm75", False), ("sm80", True), ("gfx90a", False), ("gfx942", True)])
def test_tf32_needs_the_hardware(arch, tf32):
    launch = tilescope.Launch.of(squared, (1,), torch.eye(16) * (1 + 2**-12), torch.zeros(256))
    assert (tilescope.run(launch, "3.6.0", arch).output("out").values[0] == 1) == tf32


@triton.jit
def counted(out):
    tl.store(out + tl.arange(0, 64), tl.histogram(tl.arange(0, 128), 64))


@pytest.mark.parametrize("release, arch, count", [("3.7.1", "sm90", 2), ("3.9.0", "sm90", 1), ("3.9.0", "gfx942", 2)])
def test_a_histogram_wraps_or_drops_what_is_out_of_range(release, arch, count):
    launch = tilescope.Launch.of(counted, (1,), torch.zeros(64, dtype=torch.int32))
    assert (tilescope.run(launch, release, arch).output("out").values == count).all()


@triton.jit
def sign_of_gap(a, b):
    if a < b:
        return -1
    if a == b:
        return 0
    return 1


@triton.jit
def doubled_pair(a, b):
    return 2 * a, 2 * b


@triton.jit
def mapping(x, out):
    i = tl.arange(0, 256)
    tl.store(out + i, tl.map_elementwise(sign_of_gap, tl.load(x + i), i))
    tl.store(out + 256 + i, tl.map_elementwise(doubled_pair, tl.load(x + i), pack=2)[0])


def test_a_mapped_function_may_return_early_and_take_several_lanes(checked):
    def script():
        x, out = torch.arange(256, device="cuda").int() // 2 + 64, zeros(2, 256, dtype=torch.int32)
        mapping[(1,)](x, out)
        assert torch.equal(out, torch.stack([(x - torch.arange(256, device="cuda")).sign(), 2 * x]))

    assert checked(script).exit_status(strict=True) == 0


@triton.jit
def rounding_error(a, b, product, out):
    i = tl.arange(0, 16)
    tl.store(out + i, tl.fma(tl.load(a + i), tl.load(b + i), -tl.load(product + i)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_fused_product_is_not_rounded(checked, dtype):
    def script():
        a, b, out = gpu(16, dtype=dtype) / 3, gpu(16, dtype=dtype) / 7, zeros(16, dtype=dtype)
        rounding_error[(1,)](a, b, a * b, out)
        terms = zip(*(map(Fraction, each.tolist()) for each in (a, b, a * b)))
        assert out.any() and out.tolist() == [x * y - product for x, y, product in terms]

    assert_clean(checked(script))


@pytest.mark.parametrize("width", [16, 64, 128, 256])
@pytest.mark.parametrize("odd", [0.0, -np.inf, np.nan])
def test_the_compiled_loops_give_numpys_own_bits(width, odd):
    random = np.random.default_rng(width)
    data = (random.normal(size=(9, 32, width)) * 10.0 ** random.integers(-3, 4, width)).astype(np.float32)
    data[3, 5, 7] = data[4, 6] = odd
    truth, fill = data > 0, np.full((1, 1, 1), odd, np.float32)
    np.testing.assert_array_equal(wide_loops.row_sums(data, 2), data.sum(2))
    np.testing.assert_array_equal(wide_loops.row_maxima(data, 2), np.fmax.reduce(data, 2))
    np.testing.assert_array_equal(wide_loops.chosen(truth, data, fill), np.where(truth, data, fill))


@triton.jit
def ragged_sums(x, lengths, out, last, STORES: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, 16)
    total = tl.zeros((16,), tl.float32)
    for step in range(tl.load(lengths + row)):
        total += tl.load(x + (row * 8 + step) * 16 + i)
        if STORES:
            tl.store(last + row * 16 + i, total)
    tl.store(out + row * 16 + i, total)


@pytest.mark.parametrize("stores", [False, True])
def test_programs_that_leave_a_loop_in_any_order_keep_their_own_values(checked, stores):
    def script():
        lengths = torch.tensor([5, 0, 8, 1, 5, 3, 8, 0, 2, 7], device="cuda")
        x, out, last = gpu(10, 8, 16), zeros(10, 16), zeros(10, 16)
        ragged_sums[(10,)](x, lengths, out, last, stores)
        torch.testing.assert_close(out, (x * (torch.arange(8, device="cuda") < lengths[:, None])[..., None]).sum(1))
        assert torch.equal(last, out * stores)

    assert_clean(checked(script))
