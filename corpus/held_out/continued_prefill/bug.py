import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def prefill(q_ptr, k_ptr, v_ptr, sink_ptr, o_ptr, TQ, TK, cached, scale, GROUP: tl.constexpr,
            BAND: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    tile, head = tl.program_id(0), tl.program_id(1)
    m = tile * BM + tl.arange(0, BM)
    d = tl.arange(0, D)[None, :]
    k_ptr += head // GROUP * TK * D
    v_ptr += head // GROUP * TK * D
    q = tl.load(q_ptr + (head * TQ + m[:, None]) * D + d, mask=m[:, None] < TQ, other=0.0)
    top = tl.zeros((BM,), tl.float32) + tl.load(sink_ptr + head)
    mass = tl.full((BM,), 1.0, tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    if BAND:
        lo = tl.maximum(cached + tile * BM - BAND, 0)
    else:
        lo = cached
    hi = tl.minimum(cached + (tile + 1) * BM, TK)
    for start in range(lo, hi, BN):
        n = start + tl.arange(0, BN)
        k = tl.load(k_ptr + n[:, None] * D + d, mask=n[:, None] < TK, other=0.0)
        v = tl.load(v_ptr + n[:, None] * D + d, mask=n[:, None] < TK, other=0.0)
        age = cached + m[:, None] - n[None, :]
        seen = age >= 0
        if BAND:
            seen &= age < BAND
        s = tl.where(seen, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - new_top[:, None])
        fade = tl.exp(top - new_top)
        mass = mass * fade + tl.sum(p, axis=1)
        acc = acc * fade[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(o_ptr + (head * TQ + m[:, None]) * D + d, acc / mass[:, None], mask=m[:, None] < TQ)


def attention(q, k, v, sinks, band=0):
    (H, TQ, D), (KH, TK, _) = q.shape, k.shape
    o = torch.empty_like(q)
    prefill[(triton.cdiv(TQ, 16), H)](
        q, k, v, sinks, o, TQ, TK, TK - TQ, D**-0.5, GROUP=H // KH, BAND=band, D=D, BM=16, BN=16
    )
    return o


def reference(q, k, v, sinks, band=0):
    (H, TQ, D), (KH, TK, _) = q.shape, k.shape
    k, v = (t.float().repeat_interleave(H // KH, 0) for t in (k, v))
    age = torch.arange(TK - TQ, TK, device=q.device)[:, None] - torch.arange(TK, device=q.device)
    s = (q.float() @ k.mT * D**-0.5).masked_fill((age < 0) | (age >= (band or TK)), float("-inf"))
    p = torch.cat([s, sinks.view(H, 1, 1).expand(H, TQ, 1)], -1).softmax(-1)
    return (p[..., :-1] @ v).to(q.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    q = torch.randn(4, 40, 32).bfloat16().to(DEVICE)
    k, v = (torch.randn(2, 45, 32).bfloat16().to(DEVICE) for _ in range(2))
    sinks = torch.randn(4).to(DEVICE)
    for band in (12, 0):
        out, ref = attention(q, k, v, sinks, band), reference(q, k, v, sinks, band)
        torch.testing.assert_close(out, ref, rtol=2e-2, atol=2e-2)
