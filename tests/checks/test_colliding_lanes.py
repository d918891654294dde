"""Lanes of one store that meet at an address, and values that a histogram has no bin for."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, expect, gpu, zeros


@triton.jit
def scatter(x, ids, out, HOW: tl.constexpr):
    i = tl.arange(0, 64)
    value, to = tl.load(x + i), tl.load(ids + i)
    if HOW == "sums by hand":
        before = tl.load(out + to)
        tl.debug_barrier()
        tl.store(out + to, before + value)
    elif HOW == "same values":
        tl.store(out + to, tl.load(x + to) * 3)
    elif HOW == "masked":
        tl.store(out + to, value, mask=i < 8)
    elif HOW == "a slot for the rest":
        tl.store(out + tl.where(i < 8, to, 8), value)
    else:
        tl.store(out + to, value)
        tl.debug_barrier()
        tl.store(out + tl.arange(0, 8), 1.0)


@pytest.mark.parametrize("how", ["sums by hand", "same values", "masked", "a slot for the rest", "overwritten"])
def test_indices_that_repeat(checked, how):
    def script():
        out = zeros(9)
        scatter[(1,)](gpu(64), (7 - torch.arange(64, device="cuda")) % 8, out, how)
        out[:8].sum().item()

    report = checked(script)
    finding = expect(report, ("race", "error", "+ value") if how == "sums by hand" else None)
    assert finding is None or (finding.details["lane"], finding.details["other_lane"], finding.count) == ([8], [0], 56)


@triton.jit
def rows(out, width, MASKED: tl.constexpr):
    row, column = tl.arange(0, 4)[:, None], tl.arange(0, 16)[None, :]
    tl.store(out + row * width + column, row * 100 + column, mask=column < (width if MASKED else 16))


def test_rows_that_run_into_each_other(checked):
    def script(count, masked):
        out = zeros(count, 10)
        rows[(1,)](out, 10, masked)
        out[:4].sum().item()

    assert_clean(checked(script, 4, True))
    assert_finds(checked(script, 5, False), "race", "error", "tl.store")
    assert_finds(checked(script, 4, False), "out-of-bounds", "error", "tl.store")


@triton.jit
def count(x, out, n, used, OTHER: tl.constexpr):
    i, bins = tl.arange(0, 128), tl.arange(0, 64)
    counts = tl.histogram(tl.load(x + i, mask=i < n, other=OTHER), 64)
    tl.store(out + bins, counts, mask=bins < used)


@pytest.mark.parametrize(
    "other, used, release, found",
    [(-1, 64, "3.6.0", True), (64, 60, "3.6.0", True), (-1, 60, "3.6.0", False), (-1, 64, "3.9.0", False)],
)
def test_a_histogram_of_values_outside_its_bins(checked, other, used, release, found):
    def script():
        out = zeros(64, dtype=torch.int32)
        count[(1,)](torch.arange(100, dtype=torch.int32, device="cuda") % 50, out, 100, used, other)
        assert out.sum() == (128 if found else 100)

    expect(checked(script, triton=release), ("out-of-bounds", "warning", "tl.histogram") if found else None)
