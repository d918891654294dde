import os

import pytest
import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def scale_columns(src_ptr, gamma_ptr, dst_ptr, row_stride, D, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    for start in range(0, D, BLOCK):
        d = start + tl.arange(0, BLOCK)
        src = tl.load(src_ptr + row * row_stride + d, mask=d < D).to(tl.float32)
        gamma = tl.load(gamma_ptr + d, mask=d < D).to(tl.float32)
        tl.store(dst_ptr + row * D + d, src * gamma, mask=d < D)


def unit_columns(t):
    return t if t.stride(-1) == 1 else t.contiguous()


class LayerScaleFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gamma):
        x, gamma = unit_columns(x), gamma.contiguous()
        y = x.new_empty(x.shape)
        scale_columns[(len(x),)](x, gamma, y, x.stride(0), x.shape[1], BLOCK=64)
        ctx.save_for_backward(x, gamma)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        x, gamma = ctx.saved_tensors
        dy, dx = unit_columns(dy), x.new_empty(x.shape)
        scale_columns[(len(x),)](dy, gamma, dx, dy.stride(0), x.shape[1], BLOCK=64)
        return dx, (dy.double() * x.double()).sum(0).to(gamma.dtype)


class LayerScale(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.gamma = nn.Parameter(torch.randn(dim))

    def forward(self, x):
        assert x.dim() == 2 and x.shape[1:] == self.gamma.shape and x.shape[1] < 2**30
        assert x.dtype in FLOATS and self.gamma.dtype in FLOATS
        return LayerScaleFunction.apply(x, self.gamma)


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return LayerScale(72).to(DEVICE)


def test_matches_eager(layer):
    x = torch.randn(10, 72, device=DEVICE, requires_grad=True)
    dy = torch.randn(10, 72, device=DEVICE)
    y = layer(x)
    y.backward(dy)
    x_ref = x.detach().clone().requires_grad_()
    gamma_ref = layer.gamma.detach().clone().requires_grad_()
    y_ref = (x_ref * gamma_ref).to(x.dtype)
    y_ref.backward(dy)
    torch.testing.assert_close(y, y_ref)
    torch.testing.assert_close(x.grad, x_ref.grad)
    torch.testing.assert_close(layer.gamma.grad, gamma_ref.grad, atol=1e-4, rtol=1e-4)
