import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def chunk_cumsum(f_ptr, g_ptr, T, BT: tl.constexpr):
    at = tl.program_id(1) * T + tl.program_id(0) * BT + tl.arange(0, BT)
    tl.store(g_ptr + at, tl.cumsum(tl.load(f_ptr + at), 0))


@triton.jit
def key_value_grad(q_ptr, k_ptr, v_ptr, g_ptr, lse_ptr, delta_ptr, do_ptr, dk_ptr, dv_ptr, T, scale,
                   D: tl.constexpr, BT: tl.constexpr):
    base = tl.program_id(1) * T
    n = base + tl.program_id(0) * BT + tl.arange(0, BT)
    d = tl.arange(0, D)[None, :]
    k = tl.load(k_ptr + n[:, None] * D + d)
    v = tl.load(v_ptr + n[:, None] * D + d)
    g_key = tl.load(g_ptr + n)
    dk = tl.zeros((BT, D), tl.float32)
    dv = tl.zeros((BT, D), tl.float32)
    passed = 0.0
    for start in range(tl.program_id(0) * BT, T, BT):
        m = base + start + tl.arange(0, BT)
        q = tl.load(q_ptr + m[:, None] * D + d)
        do = tl.load(do_ptr + m[:, None] * D + d)
        query_side = tl.load(g_ptr + m) - tl.load(lse_ptr + m)
        s = tl.dot(k, tl.trans(q)) * scale + (passed - g_key)[:, None] + query_side[None, :]
        p = tl.where(n[:, None] <= m[None, :], tl.exp(s), 0.0)
        dv += tl.dot(p.to(do.dtype), do)
        ds = p * (tl.dot(v, tl.trans(do)) - tl.load(delta_ptr + m)[None, :])
        dk += tl.dot(ds.to(q.dtype), q)
        passed -= tl.load(g_ptr + base + start + BT - 1)
    tl.store(dk_ptr + n[:, None] * D + d, dk * scale)
    tl.store(dv_ptr + n[:, None] * D + d, dv)


def backward(q, k, v, log_forget, o, lse, do, BT=16):
    H, T, D = q.shape
    g, dk, dv = torch.empty_like(log_forget), torch.empty_like(k), torch.empty_like(v)
    delta = (o * do.float()).sum(-1)
    chunk_cumsum[(T // BT, H)](log_forget, g, T, BT=BT)
    key_value_grad[(T // BT, H)](q, k, v, g, lse, delta, do, dk, dv, T, D**-0.5, D=D, BT=BT)
    return dk, dv


def forward(q, k, v, log_forget):
    T, D = q.shape[1:]
    g = log_forget.cumsum(-1)
    s = q @ k.mT * D**-0.5 + g[:, :, None] - g[:, None, :]
    s = s.masked_fill(torch.ones(T, T, dtype=torch.bool, device=q.device).triu(1), float("-inf"))
    return s.softmax(-1) @ v, s.logsumexp(-1)


def check(name, ref, got, limit):
    ratio = ((ref - got).square().mean().sqrt() / ref.square().mean().sqrt()).item()
    assert ratio < limit, f"{name}: error ratio {ratio:.4f}"


if __name__ == "__main__":
    torch.manual_seed(0)
    q, k, v, do = (torch.randn(2, 64, 32).half().to(DEVICE) for _ in range(4))
    log_forget = F.logsigmoid(torch.randn(2, 64) + 4).to(DEVICE)
    k32, v32 = k.float().requires_grad_(), v.float().requires_grad_()
    o, lse = forward(q.float(), k32, v32, log_forget)
    o.backward(do.float())
    dk, dv = backward(q, k, v, log_forget, o.detach(), lse.detach(), do)
    check("dv", v32.grad, dv, 0.005)
    check("dk", k32.grad, dk, 0.005)
