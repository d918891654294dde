"""A value near a half may round either way, so the codes differ from the reference's by one, which is no error."""

import os

import pytest
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def quantize_kernel(x_ptr, q_ptr, scale_ptr, D, BLOCK: tl.constexpr):
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * D + d, mask=d < D, other=0.0).to(tl.float32)
    peak = tl.maximum(tl.max(tl.abs(x)), 1e-10)
    tl.store(q_ptr + row * D + d, tl.floor(x / peak * 127.0 + 0.5).to(tl.int8), mask=d < D)
    tl.store(scale_ptr + row, peak / 127.0)


def quantize(x):
    rows, D = x.shape
    assert x.dtype in FLOATS and 0 < D <= 16384 and x.isfinite().all()
    q, scale = x.new_empty(rows, D, dtype=torch.int8), x.new_empty(rows, dtype=torch.float32)
    quantize_kernel[(rows,)](x.contiguous(), q, scale, D, triton.next_power_of_2(D))
    return q, scale


def reference(x):
    scale = x.float().abs().amax(1).clamp(min=1e-10) / 127
    return (x.float() / scale[:, None]).round().to(torch.int8), scale


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_quantize(dtype):
    torch.manual_seed(0)
    x = torch.randn(14, 100, device=DEVICE, dtype=dtype)
    (q, scale), (q_ref, scale_ref) = quantize(x), reference(x)
    torch.testing.assert_close(q, q_ref, atol=1, rtol=0)
    torch.testing.assert_close(scale, scale_ref)
