import os

import numpy as np
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def norm_fwd(x_ptr, w_ptr, y_ptr, inv_ptr, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * N + cols, mask=cols < N, other=0.0)
    w = tl.load(w_ptr + cols, mask=cols < N, other=0.0)
    inv = 1 / tl.sqrt(tl.sum(x * x) / N + eps)
    tl.store(y_ptr + row * N + cols, x * inv * w, mask=cols < N)
    tl.store(inv_ptr + row, inv)


@triton.jit
def norm_bwd(x_ptr, dy_ptr, w_ptr, inv_ptr, dx_ptr, row_stride, col_stride, N, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    at = row * row_stride + cols * col_stride
    inv = tl.load(inv_ptr + row)
    unit = tl.load(x_ptr + at, mask=cols < N, other=0.0) * inv
    dy = tl.load(dy_ptr + at, mask=cols < N, other=0.0)
    dy *= tl.load(w_ptr + cols, mask=cols < N, other=0.0)
    tl.store(dx_ptr + at, (dy - unit * tl.sum(unit * dy) / N) * inv, mask=cols < N)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, eps):
        x = x.contiguous()
        M, N = x.shape
        y, inv = torch.empty_like(x), x.new_empty(M)
        norm_fwd[(M,)](x, w, y, inv, N, eps, BLOCK=triton.next_power_of_2(N))
        ctx.save_for_backward(x, w, inv)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, w, inv = ctx.saved_tensors
        M, N = x.shape
        dy = dy.contiguous()
        dx = torch.empty_like(x)
        norm_bwd[(M,)](x, dy, w, inv, dx, N, 1, N, BLOCK=triton.next_power_of_2(N))
        return dx, None, None


def reference(x, w, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * w


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(20, 48).to(DEVICE).requires_grad_()
    w, upstream = torch.randn(48).to(DEVICE), torch.randn(48, 20).to(DEVICE)
    (dx,) = torch.autograd.grad(RMSNorm.apply(x, w, 1e-5).T, x, upstream)
    (ref,) = torch.autograd.grad(reference(x, w, 1e-5).T, x, upstream)
    print("max error:", (dx - ref).abs().max().item())
    np.testing.assert_allclose(dx.cpu().numpy(), ref.cpu().numpy(), rtol=1e-4, atol=1e-4)
