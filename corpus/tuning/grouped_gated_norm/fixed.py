import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def norm_fwd(x_ptr, z_ptr, w_ptr, y_ptr, inv_ptr, M, N, size, eps, BLOCK: tl.constexpr):
    row, group = tl.program_id(0), tl.program_id(1)
    live = tl.arange(0, BLOCK) < size
    cols = group * size + tl.arange(0, BLOCK)
    z = tl.load(z_ptr + row * N + cols, mask=live, other=0.0)
    x = tl.load(x_ptr + row * N + cols, mask=live, other=0.0) * z * tl.sigmoid(z)
    inv = tl.rsqrt(tl.sum(x * x) / size + eps)
    tl.store(inv_ptr + group * M + row, inv)
    tl.store(y_ptr + row * N + cols, x * inv * tl.load(w_ptr + cols, mask=live, other=0.0), mask=live)


@triton.jit
def norm_bwd(dy_ptr, x_ptr, z_ptr, w_ptr, inv_ptr, dx_ptr, M, N, size, BLOCK: tl.constexpr):
    row, group = tl.program_id(0), tl.program_id(1)
    live = tl.arange(0, BLOCK) < size
    cols = group * size + tl.arange(0, BLOCK)
    z = tl.load(z_ptr + row * N + cols, mask=live, other=0.0)
    gate = z * tl.sigmoid(z)
    inv = tl.load(inv_ptr + group * M + row)
    unit = tl.load(x_ptr + row * N + cols, mask=live, other=0.0) * gate * inv
    dy = tl.load(dy_ptr + row * N + cols, mask=live, other=0.0) * tl.load(w_ptr + cols, mask=live, other=0.0)
    tl.store(dx_ptr + row * N + cols, (dy - unit * tl.sum(unit * dy) / size) * inv * gate, mask=live)


def run_forward(x, z, w, eps, group_size=None):
    M, N = x.shape
    size = group_size or N
    y, inv = torch.empty_like(x), x.new_empty(N // size * M)
    norm_fwd[(M, N // size)](x, z, w, y, inv, M, N, size, eps, BLOCK=triton.next_power_of_2(size))
    return y, inv


def run_backward(dy, x, z, w, inv, group_size=None):
    M, N = x.shape
    size = group_size or N
    dx = torch.empty_like(x)
    norm_bwd[(M, N // size)](dy, x, z, w, inv, dx, M, N, size, BLOCK=triton.next_power_of_2(size))
    return dx


class GatedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, z, w, groups):
        y, inv = run_forward(x, z, w, 1e-5, group_size=x.shape[1] // groups)
        ctx.save_for_backward(x, z, w, inv)
        ctx.groups = groups
        return y

    @staticmethod
    def backward(ctx, dy):
        x, z, w, inv = ctx.saved_tensors
        dx = run_backward(dy.contiguous(), x, z, w, inv, group_size=x.shape[1] // ctx.groups)
        return dx, None, None, None


if __name__ == "__main__":
    torch.manual_seed(0)
    x, z, dy = (torch.randn(14, 96).to(DEVICE) for _ in range(3))
    w = torch.randn(96).to(DEVICE)
    y = GatedNorm.apply(x.requires_grad_(), z, w, 4)
    gated = (x * F.silu(z)).view(14, 4, 24)
    ref_y = (gated * torch.rsqrt(gated.square().mean(-1, keepdim=True) + 1e-5)).flatten(1) * w
    (dx,), (ref_dx,) = torch.autograd.grad(y, x, dy), torch.autograd.grad(ref_y, x, dy)
    print("max error:", (dx - ref_dx).abs().max().item())
    torch.testing.assert_close(y, ref_y, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(dx, ref_dx, rtol=1e-4, atol=1e-4)
