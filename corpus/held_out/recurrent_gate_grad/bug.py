import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def run_forward(q_ptr, k_ptr, v_ptr, g_ptr, o_ptr, last_ptr, T, D: tl.constexpr):
    lane, d = tl.program_id(0), tl.arange(0, D)
    state = tl.zeros((D, D), tl.float32)
    for t in range(lane * T, (lane + 1) * T):
        k, v = tl.load(k_ptr + t * D + d), tl.load(v_ptr + t * D + d)
        state = state * tl.exp(tl.load(g_ptr + t)) + k[:, None] * v[None, :]
        tl.store(o_ptr + t * D + d, tl.sum(state * tl.load(q_ptr + t * D + d)[:, None], axis=0))
    tl.store(last_ptr + (lane * D + d[:, None]) * D + d[None, :], state)


@triton.jit
def run_backward(q_ptr, k_ptr, v_ptr, g_ptr, do_ptr, dlast_ptr, dk_ptr, dv_ptr, T, D: tl.constexpr):
    lane, d = tl.program_id(0), tl.arange(0, D)
    dstate = tl.load(dlast_ptr + (lane * D + d[:, None]) * D + d[None, :])
    for back in range(T):
        t = (lane + 1) * T - 1 - back
        dstate += tl.load(q_ptr + t * D + d)[:, None] * tl.load(do_ptr + t * D + d)[None, :]
        tl.store(dk_ptr + t * D + d, tl.sum(dstate * tl.load(v_ptr + t * D + d)[None, :], axis=1))
        tl.store(dv_ptr + t * D + d, tl.sum(dstate * tl.load(k_ptr + t * D + d)[:, None], axis=0))
        dstate *= tl.exp(tl.load(g_ptr + t))


class GatedRecurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, g):
        B, H, T, D = q.shape
        o, last = torch.empty_like(v), q.new_empty(B, H, D, D)
        run_forward[(B * H,)](q, k, v, g, o, last, T, D=D, num_warps=1)
        ctx.save_for_backward(q, k, v, g, o, last)
        return o, last

    @staticmethod
    def backward(ctx, do, dlast):
        q, k, v, g, o, last = ctx.saved_tensors
        B, H, T, D = q.shape
        dk, dv = torch.empty_like(k), torch.empty_like(v)
        run_backward[(B * H,)](q, k, v, g, do.contiguous(), dlast.contiguous(), dk, dv, T, D=D, num_warps=1)
        dg = (do * o - dk * k).sum(-1).flip(-1).cumsum(-1).flip(-1)
        dg += (last * dlast).sum()
        return None, dk, dv, dg


def reference(q, k, v, g):
    state, out = 0.0, []
    for t in range(q.shape[2]):
        state = state * g[:, :, t, None, None].exp() + k[:, :, t, :, None] * v[:, :, t, None, :]
        out.append((q[:, :, t, :, None] * state).sum(2))
    return torch.stack(out, 2), state


if __name__ == "__main__":
    torch.manual_seed(0)
    q, k, v, do = (torch.randn(2, 2, 14, 16).to(DEVICE) for _ in range(4))
    g = F.logsigmoid(torch.randn(2, 2, 14) + 2).to(DEVICE)
    dlast = torch.randn(2, 2, 16, 16).to(DEVICE)
    leaves = [t.requires_grad_() for t in (k, v, g)]
    got = torch.autograd.grad(GatedRecurrence.apply(q, k, v, g), leaves, (do, dlast))
    want = torch.autograd.grad(reference(q, k, v, g), leaves, (do, dlast))
    for a, b in zip(got, want):
        torch.testing.assert_close(a, b, rtol=1e-3, atol=2e-3)
