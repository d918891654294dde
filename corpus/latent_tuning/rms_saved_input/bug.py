import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def normalized_row(x_ptr, d, D, eps):
    x = tl.load(x_ptr + d, mask=d < D, other=0.0).to(tl.float64)
    rstd = 1.0 / tl.sqrt(tl.sum(x * x) / D + eps)
    return x * rstd, rstd


@triton.jit
def rms_forward(x_ptr, y_ptr, D, eps, BLOCK: tl.constexpr):
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    unit, _ = normalized_row(x_ptr + row * D, d, D, eps)
    tl.store(y_ptr + row * D + d, unit.to(tl.float32), mask=d < D)


@triton.jit
def rms_backward(x_ptr, dy_ptr, dx_ptr, x_stride, D, eps, BLOCK: tl.constexpr):
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    unit, rstd = normalized_row(x_ptr + row * x_stride, d, D, eps)
    dy = tl.load(dy_ptr + row * D + d, mask=d < D, other=0.0).to(tl.float64)
    dx = rstd * (dy - unit * (tl.sum(dy * unit) / D))
    tl.store(dx_ptr + row * D + d, dx.to(tl.float32), mask=d < D)


class RMSNormFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, eps):
        (rows, D), y = x.shape, x.new_empty(x.shape)
        rms_forward[(rows,)](x.contiguous(), y, D, eps, triton.next_power_of_2(D))
        ctx.save_for_backward(x)
        ctx.eps = eps
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        (rows, D), dx = x.shape, x.new_empty(x.shape)
        rms_backward[(rows,)](x, dy.contiguous(), dx, x.stride(0), D, ctx.eps, triton.next_power_of_2(D))
        return dx, None


def rms_norm(x, eps=1e-6):
    assert x.dim() == 2 and x.dtype in FLOATS and 0 < x.shape[1] <= 8192 and 1e-30 <= eps <= 1e30
    return RMSNormFunction.apply(x, float(eps))


def rms_norm_eager(x, eps=1e-6):
    wide = x.double()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype)


def forward_backward(fn, x, dy):
    x = x.detach().requires_grad_()
    y = fn(x)
    y.backward(dy)
    return y.detach(), x.grad


def assert_near(name, got, want, tol=1e-4):
    error = (got - want).norm() / want.norm()
    assert error < tol, f"{name}: relative error {error:.2e}"


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(9, 80, device=DEVICE)
    dy = torch.randn(9, 80, device=DEVICE)
    y, dx = forward_backward(rms_norm, x, dy)
    y_ref, dx_ref = forward_backward(rms_norm_eager, x, dy)
    assert_near("y", y, y_ref)
    assert_near("dx", dx, dx_ref)
