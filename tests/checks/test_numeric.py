"""numeric."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, expect, gpu, zeros

pytestmark = pytest.mark.quick


@triton.jit
def extremes(x_ptr, out, HOW: tl.constexpr):
    i = tl.arange(0, 32)
    x = tl.load(x_ptr + i) * 200
    if HOW == "masked softmax":
        p = tl.exp(tl.where(i < 20, x, float("-inf")) - tl.max(x))
        y = p / (tl.sum(p) + 1e-9)
    elif HOW == "sigmoid":
        y = x * tl.sigmoid(x)
    elif HOW == "softplus":
        y = tl.where(x > 20, x, tl.log(1 + tl.exp(x)))
    elif HOW == "selected":
        y = tl.where(x > 0, tl.sqrt(x), 0.0)
    elif HOW == "clamped":
        y = tl.minimum(tl.exp(x), 100.0)
    elif HOW == "log of zero":
        y = tl.log(tl.maximum(x, 0.0))
    elif HOW == "a large mask narrowed":
        y = tl.where(i < 20, x, -1e30).to(tl.float16).to(tl.float32)
    elif HOW == "the minimum as a mask":
        y = tl.exp2((x + tl.where(i < 20, -1000.0, -3.4028234e38)) * 1.44)
    elif HOW == "not stored":
        y = 1 / (i < 31).to(tl.float32) * 0
    elif HOW == "naive softmax":
        p = tl.exp(x)
        y = p / tl.sum(p)
    elif HOW == "root":
        y = tl.sqrt(x) + 1
    elif HOW == "narrowed":
        y = (x * 1000).to(tl.float16).to(tl.float32)
    elif HOW == "zero by zero":
        y = ((x * 0) / tl.max(x * 0)).to(tl.int8).to(tl.float32)
    elif HOW == "entropy":
        y = tl.maximum(x, 0.0) * tl.log(tl.maximum(x, 0.0))
    elif HOW == "all masked":
        y = tl.exp(tl.where(x > 1e9, x, float("-inf")) - tl.max(tl.where(x > 1e9, x, float("-inf"))))
    else:
        a = (x[:, None] + tl.zeros((32, 32), tl.float32)).to(tl.float16)
        y = tl.max(tl.dot(a, tl.trans(a), out_dtype=tl.float16), 1).to(tl.float32)
    tl.store(out + i, y, mask=i < 31)


MEANT = ["masked softmax", "sigmoid", "softplus", "selected", "clamped", "log of zero", "a large mask narrowed"]
MEANT += ["the minimum as a mask", "not stored"]
SPOILT = {
    "naive softmax": "tl.exp(x)",
    "root": "sqrt",
    "narrowed": "1000",
    "zero by zero": "x * 0",
    "entropy": "tl.log",
}
SPOILT |= {"all masked": "1e9", "dot": "tl.dot"}


@pytest.mark.parametrize("how", [*MEANT, *SPOILT])
def test_infinities_and_nans(checked, how):
    report = checked(lambda: extremes[(1,)](gpu(32), zeros(32), how))
    expect(report, ("numeric", "error", SPOILT[how]) if how in SPOILT else None)


@pytest.mark.parametrize(("how", "narrow"), [("naive softmax", False), ("narrowed", True), ("dot", True)])
def test_float32_is_advised_only_for_a_narrower_type(checked, how, narrow):
    (finding,) = checked(lambda: extremes[(1,)](gpu(32), zeros(32), how)).findings
    assert ("float32" in finding.advice, "rearrange" in finding.advice) == (narrow, not narrow)


def test_a_nan_in_the_input_is_not_born_here(checked):
    assert_clean(checked(lambda: extremes[(1,)](torch.full((32,), torch.nan, device="cuda"), zeros(32), "root")))


@triton.jit
def inner(x):
    return tl.sqrt(x)


@triton.jit
def outer(x, out):
    tl.store(out, inner(tl.load(x)))


def test_a_finding_names_the_line_in_the_users_helper(checked):
    assert_finds(checked(lambda: outer[(1,)](zeros(1) - 1, zeros(1))), "numeric", "error", "return tl.sqrt(x)")


@triton.jit
def narrowed(x_ptr, out, given, FILL: tl.constexpr, HOW: tl.constexpr):
    i = tl.arange(0, 32)
    x = tl.load(x_ptr + i)
    if HOW == "selected":
        x = tl.where(i < 20, x, FILL)
    elif HOW == "added":
        x = (x + (i >= 20) * given) * 0.7
    tl.store(out + i, x.to(tl.float16))


@pytest.mark.parametrize("fill", [-1e5, -1e6, -1e9, -1e30])
@pytest.mark.parametrize("how", ["selected", "added", "data", "data, exponentiated"])
def test_a_mask_may_become_minus_infinity_but_data_may_not(checked, how, fill):
    def script():
        out = zeros(32, dtype=torch.float16)
        narrowed[(1,)](gpu(32) + fill * how.startswith("data"), out, fill, fill, how)
        print(out.exp() if "," in how else out)

    expect(checked(script), ("numeric", "error", "x.to(") if how == "data" else None)


@triton.jit
def quotients(x, out, n, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    divisor = tl.load(x + i, mask=i < n, other=0)
    quotient = 15 // divisor
    if HOW == "masked":
        tl.store(out + i, quotient, mask=i < n)
    elif HOW == "selected":
        tl.store(out + i, tl.where(divisor != 0, quotient, 0))
    elif HOW == "an address":
        tl.store(out + i, tl.load(x + quotient))
    elif HOW == "a branch":
        if tl.sum(quotient) > 0:
            tl.store(out, 1)
    else:
        tl.store(out + i, quotient + 1)


@pytest.mark.parametrize("how", ["masked", "selected", "an address", "a branch", "stored"])
def test_integer_division_by_zero(checked, how):
    report = checked(lambda: quotients[(1,)](zeros(16, dtype=torch.int32) + 2, zeros(16), 10, how))
    kind = "miscompile" if how == "selected" else "numeric"  # LLVM drops the selection
    expect(report, None if how == "masked" else (kind, "error", "15 //"))
