"""`--large`: addresses that wrap only at production sizes."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros


@triton.jit
def rows(x, out, slots, n, width, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 64)
    wide = me.to(tl.int64)
    if HOW == "narrow":
        at = me * width + i
    elif HOW == "widened late":
        at = (me * width).to(tl.int64) + i
    elif HOW == "constant width":
        at = me * 64 + i
    elif HOW == "looked up":
        at = tl.load(slots + me) * width + i
    elif HOW == "looked up, wide":
        at = tl.load(slots + me).to(tl.int64) * width + i
    elif HOW == "column blocks":
        at = tl.program_id(1).to(tl.int64) * width + me // n * 64 + i
    elif HOW == "a few rows only":
        at = me % 8 * 64 + i
    else:
        at = wide * width + i
    tl.store(out + wide * 64 + i, tl.load(x + at))


NARROW = {"narrow": "me * width + i", "widened late": "width).to", "constant width": "me * 64", "looked up": "slots"}


@pytest.mark.parametrize("programs", [1, 6])
@pytest.mark.parametrize("how", [*NARROW, "looked up, wide", "column blocks", "a few rows only", "wide"])
def test_row_offsets(checked, how, programs):
    def script():
        slots = torch.arange(programs, dtype=torch.int32, device="cuda")
        rows[(programs,)](gpu(programs, 64), empty(programs, 64), slots, 7, 64, how)

    expect(checked(script, large=True), ("int-overflow", "error", NARROW[how]) if how in NARROW else None)
    assert_clean(checked(script))


@triton.jit
def total(x, out, n, width, HOW: tl.constexpr):
    i, acc, offset = tl.arange(0, 32), tl.zeros((32,), tl.float32), 0
    if HOW == "blocks of a vector":
        for block in range(tl.cdiv(n * width, 32)):
            acc += tl.load(x + block * 32 + i)
    elif HOW == "blocks of a length":
        for block in range(tl.cdiv(n, 32)):
            acc += tl.load(x + block * 32 + i)
    elif HOW == "running offset":
        for _ in range(n):
            acc += tl.load(x + offset + i)
            offset += width
    else:
        for _ in range(n):
            acc += tl.load(x + i)
            x += width
    tl.store(out + i, acc)


@pytest.mark.parametrize(
    "how, n, code",
    [
        ("blocks of a vector", 5, "block * 32"),
        ("blocks of a length", 160, None),  # at such a length, Triton passes n as an int64
        ("running offset", 5, "offset += width"),
        ("running pointer", 5, None),
    ],
)
def test_loops(checked, how, n, code):
    report = checked(lambda: total[(1,)](gpu(160), zeros(32), n, 32, how), large=True)
    expect(report, code and ("int-overflow", "error", code))


@triton.jit
def heads(x, length, stride):
    row = tl.program_id(0) * 16 + tl.arange(0, 16)
    x += tl.program_id(1).to(tl.int64) * stride + tl.program_id(2) * 8
    tl.store(x + row[:, None] * 16 + tl.arange(0, 8)[None, :], 1.0, mask=row[:, None] < length)


def test_an_inner_dimension_is_a_warning_while_the_tensor_would_fit(checked):
    report = checked(lambda: heads[3, 2, 2](empty(2, 48, 16), 48, 48 * 16), large=True)
    assert assert_finds(report, "int-overflow", "warning", "* 16").details["wraps_from_elements"] == 2 * 2**31
    assert_clean(checked(lambda: heads[3, 32, 2](empty(32, 48, 16), 48, 48 * 16), large=True))


def test_the_size_that_it_names_is_where_the_wrap_starts(checked):
    def script(count):
        slots = torch.tensor([count - 1], dtype=torch.int32, device="cuda")
        x = empty(count, 64, dtype=torch.int8)
        x[-1] = 1
        rows[(1,)](x, empty(64), slots, 7, 64, "looked up")

    (finding,) = checked(script, 4, large=True).findings
    count = finding.details["wraps_from_elements"] // 64
    assert_clean(checked(script, count))
    assert_finds(checked(script, count + 1), "int-overflow", "error", "slots")


@triton.jit
def partial_sums(x, parts, count, width, share, HOW: tl.constexpr):
    me, i, acc = tl.program_id(0), tl.arange(0, 64), tl.zeros((64,), tl.float32)
    if HOW == "a share each":
        for row in range(me * share, tl.minimum((me + 1) * share, count)):
            acc += tl.load(x + row.to(tl.int64) * width + i)
    elif HOW == "strided":
        for row in range(me, count, tl.num_programs(0)):
            acc += tl.load(x + row.to(tl.int64) * width + i)
    elif HOW == "counted":
        for step in range(share):
            acc += tl.load(x + (me.to(tl.int64) * share + step) * width + i)
    else:
        for row in range(me, count):
            acc += tl.load(x + row.to(tl.int64) * width + i)
    tl.store(parts + me * width + i, acc)


@pytest.mark.parametrize(
    "how, programs, share",
    [("a share each", 7, 1), ("a share each", 7, 2), ("strided", 7, 1), ("counted", 132, 2), ("all later rows", 7, 1)],
)
def test_a_grid_that_loops_over_its_work_does_not_grow(checked, how, programs, share):
    def script():
        partial_sums[(programs,)](gpu(programs * share, 64), empty(programs, 64), programs * share, 64, share, how)

    expect(checked(script, large=True), ("int-overflow", "error", "me * width") if how == "all later rows" else None)
