import os

import pytest
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def sine_forward(x_ptr, y_ptr, slope_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    tl.store(y_ptr + i, tl.sin(x), mask=i < n)
    tl.store(slope_ptr + i, tl.cos(x), mask=i < n)


@triton.jit
def sine_backward(slope_ptr, dy_ptr, dx_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    slope = tl.load(slope_ptr + i, mask=i < n, other=0.0)
    dy = tl.load(dy_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    tl.store(dx_ptr + i, slope * dy, mask=i < n)


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert x.dtype in FLOATS
        y, slope = x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.float32)
        sine_forward[(triton.cdiv(x.numel(), 128),)](x.contiguous(), y, slope, x.numel(), BLOCK=128)
        ctx.save_for_backward(slope)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        (slope,) = ctx.saved_tensors
        dx = torch.empty_like(slope)
        sine_backward[(triton.cdiv(dy.numel(), 128),)](slope, dy.contiguous(), dx, dy.numel(), BLOCK=128)
        return dx.to(dy.dtype)


@pytest.mark.parametrize("dtype, tol", [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_sine(dtype, tol):
    torch.manual_seed(0)
    source = torch.randn(6, 50, device=DEVICE, dtype=dtype)
    x1, x2 = source.clone().requires_grad_(), source.clone().requires_grad_()
    y1, y2 = Sine.apply(x1), torch.sin(x2)
    assert torch.allclose(y1, y2, atol=tol, rtol=tol)
    dy = torch.randn_like(y1)
    y1.backward(dy)
    y2.backward(dy)
    assert torch.allclose(x1.grad, x2.grad, atol=tol, rtol=tol)
