import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def normalise(v_ptr, g_ptr, w_ptr, norm_ptr, M, N, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.arange(0, BN)
    at = m[:, None] * N + n[None, :]
    live = (m[:, None] < M) & (n[None, :] < N)
    v = tl.load(v_ptr + at, mask=live, other=0.0).to(tl.float32)
    g = tl.load(g_ptr + m, mask=m < M, other=0.0).to(tl.float32)
    norm = tl.sqrt(tl.sum(v * v, axis=1) + 1e-12)
    tl.store(norm_ptr + m, norm, mask=m < M)
    tl.store(w_ptr + at, v * (g / norm)[:, None], mask=live)


@triton.jit
def normalise_grad(dw_ptr, v_ptr, g_ptr, norm_ptr, dv_ptr, dg_ptr, M, N, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.arange(0, BN)
    at = m[:, None] * N + n[None, :]
    live = (m[:, None] < M) & (n[None, :] < N)
    dw = tl.load(dw_ptr + at, mask=live, other=0.0).to(tl.float32)
    v = tl.load(v_ptr + at, mask=live, other=0.0).to(tl.float32)
    g = tl.load(g_ptr + m, mask=m < M, other=0.0).to(tl.float32)
    norm = tl.load(norm_ptr + m, mask=m < M, other=1.0).to(tl.float32)
    along = tl.sum(dw * v, axis=1) / norm
    dv = (g / norm)[:, None] * (dw - v * (along / norm)[:, None])
    tl.store(dv_ptr + at, dv, mask=live)
    tl.store(dg_ptr + m, along, mask=m < M)


class WeightNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v, g):
        M, N = v.shape
        w = torch.empty_like(v)
        norm = torch.empty_like(g, dtype=torch.float32)
        normalise[(triton.cdiv(M, 8),)](v, g, w, norm, M, N, BM=8, BN=triton.next_power_of_2(N))
        ctx.save_for_backward(v, g, norm)
        return w

    @staticmethod
    def backward(ctx, dw):
        v, g, norm = ctx.saved_tensors
        M, N = v.shape
        dv, dg = torch.empty_like(v), torch.empty_like(g)
        normalise_grad[(triton.cdiv(M, 8),)](
            dw.contiguous(), v, g, norm, dv, dg, M, N, BM=8, BN=triton.next_power_of_2(N)
        )
        return dv, dg


if __name__ == "__main__":
    torch.manual_seed(0)
    v = torch.randn(44, 72).bfloat16().to(DEVICE).requires_grad_()
    g = (torch.rand(44) + 0.5).bfloat16().to(DEVICE).requires_grad_()
    v32, g32 = (t.detach().float().requires_grad_() for t in (v, g))
    ref = v32 * (g32 / v32.norm(dim=1))[:, None]
    # The gradient of a weight penalty, with a little noise from the task's loss.
    dw = (8 * ref.detach() + 0.1 * torch.randn(44, 72).to(DEVICE)).bfloat16()
    ref.backward(dw.float())
    WeightNorm.apply(v, g).backward(dw)
    error = (v.grad.float() - v32.grad).norm() / v32.grad.norm()
    assert error < 5e-3, f"dv is off by {error:.2%}"
