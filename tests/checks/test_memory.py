"""out-of-bounds, int-overflow and uninitialised: each on kernels that have the fault and on look-alikes that do not."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros

pytestmark = pytest.mark.quick


@triton.jit
def copy2d(x, out, rows, columns, stride_r, stride_c):
    r, c = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    inside = (r < rows) & (c < columns)
    tl.store(out + r * columns + c, tl.load(x + r * stride_r + c * stride_c, mask=inside), mask=inside)


VIEWS = {
    "transposed": lambda x: x[:9, :12].T,
    "stepped": lambda x: x[1::3, 2::4],
    "a window": lambda x: x[5:15, 7:20],
    "expanded": lambda x: x[3, :9].expand(7, 9),
    "overlapping": lambda x: x[0].unfold(0, 8, 3),
    "a diagonal": lambda x: x.diagonal()[None, :16],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_used_rightly_are_quiet(checked, view):
    def script():
        x = VIEWS[view](gpu(32, 32))
        out = empty(*x.shape)
        copy2d[(1,)](x, out, *x.shape, *x.stride())
        assert torch.equal(out, x)

    assert_clean(checked(script))


def test_a_window_taken_for_contiguous_is_a_warning(checked):
    report = checked(lambda: copy2d[(1,)](gpu(32, 32)[5:15, 7:20], empty(10, 13), 10, 13, 13, 1))
    assert assert_finds(report, "out-of-bounds", "warning", "tl.load").details["lane"] == [1, 0]


def test_an_element_in_a_gap_is_named_by_its_neighbour(checked):
    report = checked(lambda: copy2d[(1,)](gpu(8, 32)[:, ::4], empty(8, 8), 8, 8, 32, 1))
    assert "1 past x[0, 0]" in assert_finds(report, "out-of-bounds", "warning", "tl.load").example


@triton.jit
def add(x, y, out, shift):
    i = tl.program_id(0) * 32 + tl.arange(0, 32) + shift
    total = tl.load(x + i) + tl.load(y + i)
    tl.store(out + i, total)


def test_one_missing_mask_is_one_finding_and_memory_is_safe(checked):
    finding = assert_finds(
        checked(lambda: add[(2,)](gpu(50), gpu(50), zeros(50), 0)), "out-of-bounds", "error", "total ="
    )
    assert (finding.count, finding.details["index"], finding.details["program"]) == (3 * 14, [50], [1, 0, 0])
    assert finding.details["bytes_past_end"] == 14 * 4 and len(finding.lines) == 2


def test_reading_before_the_start(checked):
    finding = assert_finds(
        checked(lambda: add[(1,)](gpu(50), gpu(50), zeros(50), -2)), "out-of-bounds", "error", "total ="
    )
    assert finding.details["index"] == [-2]


@triton.jit
def silenced(x, out):
    i = tl.arange(0, 32)
    a = tl.load(
        x + i,
    )  # tilescope: ignore[out-of-bounds]
    tl.store(out + i, a)  # tilescope: ignore[race]


def test_a_comment_silences_one_kind_on_one_line(checked):
    report = checked(lambda: silenced[(1,)](gpu(20), zeros(20)))
    assert_finds(report, "out-of-bounds", "error", "tl.store")
    assert report.silenced == 1 and "silenced" in str(report)


@triton.jit
def through_table(table, out, n):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    i = tl.arange(0, 16)
    tl.store(out + tl.program_id(0) * 16 + i, tl.load(source + i, mask=i < n, other=0.0))


@pytest.mark.parametrize("n", [10, 11])
def test_pointers_from_a_table(checked, n):
    def script():
        parts, out = [gpu(10), gpu(12)], empty(2, 16)
        through_table[(2,)](torch.tensor([part.data_ptr() for part in parts], device="cuda"), out, n)
        assert torch.equal(out[:, :10], torch.stack([part[:10] for part in parts]))

    expect(checked(script), None if n == 10 else ("out-of-bounds", "error", "tl.load(source"))


@triton.jit
def either(a, b, out, as_bytes: tl.constexpr):
    i = tl.arange(0, 16)
    source = tl.where(i < 6, a + i, b + i - 6)
    if as_bytes:
        source = (source.to(tl.pointer_type(tl.int8)) + 0 * i).to(tl.pointer_type(tl.float32))
    tl.store(out + i, tl.load(source))


@pytest.mark.parametrize("as_bytes", [False, True])
def test_lanes_of_one_load_in_two_tensors(checked, as_bytes):
    def script():
        a, b, out = gpu(6), gpu(10), empty(16)
        either[(1,)](a, b, out, as_bytes)
        assert torch.equal(out, torch.cat([a, b]))

    assert_clean(checked(script))


@triton.jit
def lookup(table, keys, out, stride, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    key = tl.load(keys + i)
    if HOW == "narrow":
        offset = key * stride
    elif HOW == "widened late":
        offset = (key * stride).to(tl.int64)
    elif HOW == "sum":
        offset = key * (stride // 2) + 1_500_000_000
    elif HOW == "wide":
        offset = key.to(tl.int64) * stride
    elif HOW == "unsigned":
        offset = (key.to(tl.uint32) * stride).to(tl.int64)
    elif HOW == "hash":
        offset = (key * 1103515245 + 12345) & 1023
    elif HOW == "hash by remainder":
        offset = (key.to(tl.uint32) * 2654435761) % 1000
    else:
        offset = (tl.rand(7, key) * 1000).to(tl.int32)
    tl.store(table + offset + i * 1024, 1)
    tl.store(out + i, offset)


@pytest.mark.parametrize(
    "how", ["narrow", "widened late", "sum", "wide", "unsigned", "hash", "hash by remainder", "random"]
)
def test_wrapping(checked, how):
    def script():
        keys = torch.full((16,), 30000, dtype=torch.int32, device="cuda")
        lookup[(1,)](empty(3_100_000_000, dtype=torch.int8), keys, zeros(16, dtype=torch.int64), 100_000, how)

    guilty = {"narrow": "offset = key * stride", "widened late": "(key * stride).to", "sum": "1_500_000_000"}
    expect(checked(script), ("int-overflow", "error", guilty[how]) if how in guilty else None)


@triton.jit
def walk(x, stride):
    offset = 0
    for _ in range(4):
        tl.store(x + offset, 1)
        offset += stride


def test_an_offset_that_wraps_in_a_loop(checked):
    report = checked(lambda: walk[(1,)](empty(3_100_000_000, dtype=torch.int8), 1_000_000_000))
    assert_finds(report, "int-overflow", "error", "offset += stride")


@triton.jit
def consume(x, out, n, HOW: tl.constexpr):
    i = tl.arange(0, 32)
    if HOW == "masked":
        tl.store(out + i, tl.load(x + i, mask=i < n, other=0.0))
    elif HOW == "selected":
        tl.store(out, tl.sum(tl.where(i < n, tl.load(x + i), 0.0)))
    elif HOW == "not stored":
        tl.store(out + i, tl.exp(tl.load(x + i)), mask=i < n)
    elif HOW == "and":
        tl.store(out + i, ((tl.load(x + i) > 0) & (i < n)).to(tl.float32))
    elif HOW == "padding":
        tl.store(out + i, 2 * tl.load(x + i))
    elif HOW == "summed":
        tl.store(out, tl.sum(tl.load(x + i)))
    elif HOW == "times zero":
        tl.store(out + i, tl.sum(tl.load(x + i) * (i < n)))
    elif HOW == "branch":
        if tl.load(x + n) > 0:
            tl.store(out, 1.0)
    elif HOW == "index":
        tl.store(out + tl.load(x + n).to(tl.int32), 1.0)
    elif HOW == "atomic":
        tl.atomic_add(x + i, 1.0)
    else:
        tl.atomic_xchg(x + i, 1.0)


@pytest.mark.parametrize("how", ["masked", "selected", "not stored", "and", "padding", "exchange"])
def test_unwritten_values_that_reach_nothing(checked, how):
    def script():
        x, out = empty(32), zeros(32)
        x[:20] = 1
        consume[(1,)](x, out, 20, how)
        assert out[:20].sum().item() >= 0 and x[:20].isfinite().all()

    assert_clean(checked(script))


@pytest.mark.parametrize("looks", [True, False], ids=["printed", "left unread"])
@pytest.mark.parametrize("how", ["summed", "times zero", "branch", "index", "atomic", "padding"])
def test_unwritten_values_that_reach_a_result(checked, how, looks):
    def script():
        x, out = empty(32), zeros(32)
        x[:20] = 1
        consume[(1,)](x, out, 20, how)
        if looks:
            print(x if how == "atomic" else out)

    finding = assert_finds(checked(script), "uninitialised", "error", "(x + ")
    assert finding.details["index"] == [20] and any("empty" in other.code for other in finding.related)


@triton.jit
def fill_rows(out):
    tl.store(out + tl.program_id(0) * 8 + tl.arange(0, 8), 1.0)


ROWS = torch.arange(8) < 5
HARMLESS = {
    "sliced": lambda x: x[:5].sum().item(),
    "sliced late": lambda x: (x.half() * 2 + 1).cpu()[:5].tolist(),
    "row sums": lambda x: x.sum(1)[:5].tolist(),
    "row products": lambda x: (x @ gpu(8, 3)).softmax(1)[:5].tolist(),
    "argmax": lambda x: x.argmax(1)[:5].tolist(),
    "where": lambda x: torch.where(ROWS.cuda()[:, None], x, 0).sum().item(),
    "masked_fill": lambda x: x.masked_fill(~ROWS.cuda()[:, None], 0).sum().item(),
    "indexed": lambda x: x[torch.tensor([0, 4], device="cuda")].sum().item() + x[ROWS.cuda()].sum().item(),
    "copied about": lambda x: torch.cat([x.T.contiguous(), x.T])[:, :5].sum().item(),
    "filled in later": lambda x: (x.__setitem__(~ROWS.cuda(), 0.0), x.sum().item()),
    "filled by index_copy": lambda x: x.index_copy_(0, torch.arange(5, 8, device="cuda"), gpu(3, 8)).sum().item(),
    "filled at random": lambda x: (x[5:].normal_(), x.sum().item()),
    "filled through out": lambda x: (torch.mm(gpu(3, 2), gpu(2, 8), out=x[5:]), x.sum().item()),
    "as bytes": lambda x: x.view(torch.uint8)[:5].sum().item(),
    "only its shape": lambda x: torch.zeros_like(x).sum().item() + x.new_ones(3).sum().item(),
    "never used": lambda x: x.clone(),
}
HARMFUL = {
    "sum": lambda x: x.sum().item(),
    "column sums": lambda x: x.sum(0)[:2].tolist(),
    "times a mask": lambda x: (x * ROWS.cuda()[:, None]).sum().item(),
    "compared": lambda x: torch.allclose(x, x),
    "copied first": lambda x: x.clone().cpu().numpy(),
    "added in place": lambda x: print(x.add_(1)),
    "left as a result": lambda x: x.T @ gpu(8, 3),
}


@pytest.mark.parametrize("use", [*HARMLESS, *HARMFUL])
def test_rows_that_a_kernel_left_unwritten(checked, use):
    def script():
        out = empty(8, 8)
        fill_rows[(5,)](out)
        {**HARMLESS, **HARMFUL}[use](out)

    expect(checked(script), ("uninitialised", "error", f'"{use}"') if use in HARMFUL else None)


@triton.jit
def no_other(x, out, n, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    row = tl.load(x + i, mask=i < n)
    if HOW == "stored under the mask":
        tl.store(out + i, 1 / row, mask=i < n)
    elif HOW == "stored under a wider mask":
        tl.store(out + i, 2 * row, mask=i <= n)
    elif HOW == "stored under the mask, and bare":
        tl.store(out + i, 2 * row, mask=i < n)
        tl.store(out + i, 2 * row + 1)
    elif HOW == "selected":
        tl.store(out, tl.sum(tl.where(i < n, row, 0)))
    elif HOW == "scanned":
        tl.store(out + i, tl.cumsum(row, 0), mask=i < n)
    elif HOW == "rows of a dot":
        square = tl.dot(row[:, None] + tl.zeros((16, 16), tl.float32), tl.full((16, 16), 1, tl.float32))
        tl.store(out + i, tl.max(square, 1), mask=i < n)
    elif HOW == "scanned backwards":
        tl.store(out + i, tl.cumsum(row, 0, reverse=True), mask=i < n)
    else:
        tl.store(out, tl.sum(row))


LEAKING = ["scanned backwards", "summed", "stored under a wider mask", "stored under the mask, and bare"]


@pytest.mark.parametrize("how", ["stored under the mask", "selected", "scanned", "rows of a dot", *LEAKING])
def test_masked_lanes_with_no_other(checked, how):
    report = checked(lambda: no_other[(1,)](gpu(10), zeros(16), 10, how))
    expect(report, ("uninitialised", "warning", "row = ") if how in LEAKING else None)


def test_a_mask_that_is_true_throughout_needs_no_other(checked):
    assert_clean(checked(lambda: no_other[(1,)](gpu(16), zeros(16), 16, "summed")))


@triton.jit
def overhanging_rows(x, out, WIDTH: tl.constexpr):
    column = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + column, tl.sum(tl.load(x + tl.arange(0, 64)[:, None] * WIDTH + column), 0))


def test_the_tensor_that_an_overrun_lands_in_is_no_finding_of_its_own(checked):
    block = torch.zeros(64 * 1024).numpy()
    x, out = torch.from_numpy(block[: 48 * 1024]), torch.from_numpy(block[48 * 1024 + 272 : 49 * 1024 + 272])
    assert_finds(checked(lambda: overhanging_rows[(1,)](x, out, 1024)), "out-of-bounds", "error", "tl.load")


def test_the_picture_shows_every_program(checked):
    """Twelve programs of this size take several batches."""
    report = checked(lambda: overhanging_rows[(12,)](gpu(48, 12288), zeros(12288), 12288))
    picture = assert_finds(report, "out-of-bounds", "error", "tl.load").picture
    assert picture["cells"] == ["2" * 96] * 48 + ["3" * 96] * 16 and not picture["partial"]


@triton.jit
def running_peak(x, peak):
    tl.atomic_max(peak, tl.max(tl.load(x + tl.program_id(0) * 16 + tl.arange(0, 16))))


def test_a_float_maximum_into_empty_memory_that_nobody_reads(checked):
    """It compiles to two integer atomics, one of them masked off."""
    assert_finds(checked(lambda: running_peak[(4,)](gpu(64), empty(1))), "uninitialised", "error", "atomic_max")
    assert_clean(checked(lambda: running_peak[(4,)](gpu(64), zeros(1))))


@triton.jit
def after_the_loop(out, n, KEEPS: tl.constexpr):
    last = 0
    for step in range(n):
        last = step
    tl.store(out + (last if KEEPS else step) * 4 + tl.arange(0, 4), last)


@pytest.mark.parametrize(("keeps", "kinds"), [(False, ["uninitialised"]), (True, [])])
def test_a_loops_variable_has_no_value_after_it_and_the_compiler_is_not_blamed(keeps, kinds, checked):
    report = checked(lambda: after_the_loop[(1,)](torch.zeros(16, dtype=torch.int32, device="cuda"), 3, keeps))
    assert [finding.kind for finding in report.findings] == kinds
