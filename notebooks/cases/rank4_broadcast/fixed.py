"""Attention in which every (j, i) pair has its own query, and attends over the keys of its i."""

import torch
import triton
import triton.language as tl


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, out_ptr, N, BJ: tl.constexpr, BI: tl.constexpr, BK: tl.constexpr, D: tl.constexpr):
    j = tl.program_id(1) * BJ + tl.arange(0, BJ)
    i = tl.program_id(0) * BI + tl.arange(0, BI)
    d = tl.arange(0, D)
    pairs = (j[:, None, None] * N + i[None, :, None]) * D + d[None, None, :]
    q = tl.load(q_ptr + pairs)
    acc = tl.zeros([BJ, BI, D], tl.float32)
    total = tl.zeros([BJ, BI], tl.float32)
    peak = tl.zeros([BJ, BI], tl.float32) - float("inf")
    for start in range(0, N, BK):
        keys = (i[:, None, None] * N + start + tl.arange(0, BK)[None, :, None]) * D + d[None, None, :]
        k = tl.load(k_ptr + keys)
        v = tl.load(v_ptr + keys)
        scores = tl.sum(k[None, :, :, :] * q[:, :, None, :], 3)  # k first, or releases before 3.8 see a dot
        top = tl.max(scores, 2)
        p = tl.exp(scores - top[:, :, None])
        higher = tl.maximum(top, peak)
        old = tl.exp(peak - higher)
        new = tl.exp(top - higher)
        grown = old * total + new * tl.sum(p, 2)
        acc *= (old * total / grown)[:, :, None]
        p *= (new / grown)[:, :, None]
        acc += tl.sum(p[:, :, :, None] * v[None, :, :, :], 2)
        peak = higher
        total = grown
    tl.store(out_ptr + pairs, acc)


if __name__ == "__main__":
    q, k, v = (torch.randn(32, 32, 4, dtype=torch.float16, device="cuda") / 2 for _ in range(3))
    out = torch.empty(32, 32, 4, device="cuda")
    attend[(4, 2)](q, k, v, out, 32, BJ=16, BI=8, BK=8, D=4)
    weights = torch.einsum("jid,ikd->jik", q.float(), k.float()).softmax(2)
    torch.testing.assert_close(out, torch.einsum("jik,ikd->jid", weights, v.float()), atol=5e-3, rtol=0)
