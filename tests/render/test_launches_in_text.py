"""In a loop, the report says which launch went wrong, and which was given a NaN."""

import pytest
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])
@triton.jit
def ratio(x, out):
    i = tl.arange(0, 8)
    e = tl.exp(tl.load(x + i, mask=i < 6, other=float("nan")))
    tl.store(out + i, e / (1 + e), mask=i < 6)


def loop(odd):
    x = torch.zeros(6, device="cuda")
    for step in range(5):
        out = torch.empty_like(x)
        ratio[(1,)](x + odd.get(step, 0.0), out)
        out.sum().item()


@pytest.mark.parametrize(
    "steps, words",
    [([2], "in launch 3 of 5 of this kernel\n"), ([1, 3, 4], "first in launch 2 of 5 of this kernel, and in 2 more\n")],
)
def test_the_launch_that_went_wrong(checked, steps, words):
    text = str(checked(loop, dict.fromkeys(steps, 200.0)))
    assert f"= when: {words}" in text and "note:" not in text


def test_a_nan_that_a_kernel_is_given_is_a_note_and_no_finding(checked):
    report = checked(loop, {3: float("nan")})
    assert report.exit_status() == 0 and "note: `x` already held a NaN when launch 4 of 5 of ratio" in str(report)
    assert "note:" not in str(checked(loop, {}))
