import os

import pytest
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def causal_taps(x_ptr, w_ptr, y_ptr, n, C, T, W, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    channel, t = i // T % C, i % T
    acc = tl.zeros((BLOCK,), tl.float64)
    for tap in range(W):
        live = (i < n) & (tap < W)
        back = W - 1 - tap
        w = tl.load(w_ptr + channel * W + tap, mask=live, other=0.0).to(tl.float32)
        x = tl.load(x_ptr + i - back, mask=live & (t >= back), other=0.0).to(tl.float32)
        acc += w.to(tl.float64) * x.to(tl.float64)
    tl.store(y_ptr + i, acc.to(tl.float32), mask=i < n)


def short_conv(x, weight):
    _, C, T = x.shape
    assert weight.dim() == 2 and len(weight) == C and weight.shape[1] > 0
    assert x.dtype in FLOATS and weight.dtype in FLOATS
    y = x.new_empty(x.shape)
    n = x.numel()
    if n:
        causal_taps[(triton.cdiv(n, 128),)](x.contiguous(), weight.contiguous(), y, n, C, T, weight.shape[1], BLOCK=128)
    return y


def reference(x, weight):
    T, W = x.shape[2], weight.shape[1]
    padded = torch.cat([x.new_zeros(*x.shape[:2], W - 1), x], 2).double()
    return sum(padded[:, :, tap : tap + T] * weight[:, tap, None].double() for tap in range(W)).to(x.dtype)


@pytest.mark.parametrize("width", [2, 4])
def test_short_conv(width):
    torch.manual_seed(0)
    x = torch.randn(2, 6, 37, device=DEVICE)
    weight = torch.randn(6, width, device=DEVICE)
    torch.testing.assert_close(short_conv(x, weight), reference(x, weight), rtol=1e-4, atol=1e-4)
