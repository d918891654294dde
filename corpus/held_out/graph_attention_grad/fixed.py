import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def gather(q_ptr, k_ptr, v_ptr, starts_ptr, from_ptr, out_ptr, lse_ptr, scale, D: tl.constexpr, BE: tl.constexpr):
    node, d = tl.program_id(0), tl.arange(0, D)
    e = tl.load(starts_ptr + node) + tl.arange(0, BE)
    live = e < tl.load(starts_ptr + node + 1)
    at = tl.load(from_ptr + e, mask=live, other=0)[:, None] * D + d[None, :]
    q = tl.load(q_ptr + node * D + d).to(tl.float32)
    s = tl.where(live, tl.sum(tl.load(k_ptr + at).to(tl.float32) * q[None, :], axis=1) * scale, float("-inf"))
    p = tl.exp(s - tl.max(s))
    tl.store(lse_ptr + node, tl.max(s) + tl.log(tl.sum(p)))
    out = tl.sum(p[:, None] * tl.load(v_ptr + at).to(tl.float32), axis=0) / tl.sum(p)
    tl.store(out_ptr + node * D + d, out)


@triton.jit
def gather_grad(q_ptr, k_ptr, v_ptr, starts_ptr, from_ptr, out_ptr, lse_ptr, dout_ptr, dq_ptr, scale,
                D: tl.constexpr, BE: tl.constexpr):
    node, d = tl.program_id(0), tl.arange(0, D)
    e = tl.load(starts_ptr + node) + tl.arange(0, BE)
    live = e < tl.load(starts_ptr + node + 1)
    at = tl.load(from_ptr + e, mask=live, other=0)[:, None] * D + d[None, :]
    q = tl.load(q_ptr + node * D + d).to(tl.float32)
    k = tl.load(k_ptr + at).to(tl.float32)
    dout = tl.load(dout_ptr + node * D + d).to(tl.float32)
    delta = tl.sum(dout * tl.load(out_ptr + node * D + d).to(tl.float32))
    p = tl.where(live, tl.exp(tl.sum(k * q[None, :], axis=1) * scale - tl.load(lse_ptr + node)), 0.0)
    ds = p * (tl.sum(tl.load(v_ptr + at).to(tl.float32) * dout[None, :], axis=1) - delta)
    tl.store(dq_ptr + node * D + d, tl.sum(ds[:, None] * k, axis=0) * scale)


class GraphAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, starts, sources):
        N, D = q.shape
        out = torch.empty_like(q, dtype=torch.float32)
        lse = torch.empty(N, device=q.device)
        gather[(N,)](q, k, v, starts, sources, out, lse, D**-0.5, D=D, BE=16)
        ctx.save_for_backward(q, k, v, starts, sources, out, lse)
        return out.to(q.dtype)

    @staticmethod
    def backward(ctx, dout):
        q = ctx.saved_tensors[0]
        N, D = q.shape
        dq = torch.empty_like(q)
        gather_grad[(N,)](*ctx.saved_tensors, dout.contiguous(), dq, D**-0.5, D=D, BE=16)
        return dq, None, None, None, None


if __name__ == "__main__":
    torch.manual_seed(0)
    linked = (torch.rand(24, 24) < 0.25) | torch.eye(24, dtype=torch.bool)
    starts = F.pad(linked.sum(1).cumsum(0), (1, 0)).to(DEVICE)
    sources = linked.nonzero()[:, 1].contiguous().to(DEVICE)
    q, k, dout = (torch.randn(24, 32).bfloat16().to(DEVICE) for _ in range(3))
    v = (4 * torch.randn(32) + 0.1 * torch.randn(24, 32)).bfloat16().to(DEVICE)  # a smooth field
    q32 = q.float().requires_grad_()
    scores = (q32 @ k.float().T * 32**-0.5).masked_fill(~linked.to(DEVICE), float("-inf"))
    (scores.softmax(-1) @ v.float()).backward(dout.float())
    GraphAttention.apply(q.requires_grad_(), k, v, starts, sources).backward(dout)
    torch.testing.assert_close(q.grad.float(), q32.grad, rtol=1e-2, atol=1e-3)
