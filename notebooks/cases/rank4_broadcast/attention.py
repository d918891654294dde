"""Attention in which every (j, i) pair has its own query, and attends over the keys of its i.

After triton-lang/triton#1193, with that script's mistakes kept. It runs as it stands: tilescope check attention.py
"""

import torch
import triton
import triton.language as tl


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, out_ptr, N, BJ: tl.constexpr, BI: tl.constexpr, BK: tl.constexpr, D: tl.constexpr,
           UPDATE: tl.constexpr):  # fmt: skip
    j = tl.program_id(1) * BJ + tl.arange(0, BJ)
    i = tl.program_id(0) * BI + tl.arange(0, BI)
    d = tl.arange(0, D)
    pairs = (j[:, None, None] * N + i[None, :, None]) * D + d[None, None, :]
    q = tl.load(q_ptr + pairs)  # [j, i, d]
    acc = tl.zeros([BJ, BI, D], tl.float32)
    total = tl.zeros([BJ, BI], tl.float32)
    peak = tl.zeros([BJ, BI], tl.float32) - float("inf")
    for start in range(0, N, BK):
        keys = (i[:, None, None] * N + start + tl.arange(0, BK)[None, :, None]) * D + d[None, None, :]
        k = tl.load(k_ptr + keys)  # [i, k, d]
        v = tl.load(v_ptr + keys)
        scores = tl.sum(q[:, :, None, :] * k[None, :, :, :], 3)  # [j, i, k]
        top = tl.max(scores, 2)  # [j, i]
        p = tl.exp(scores - top)
        higher = tl.maximum(top, peak)
        old = tl.exp(peak - higher)
        new = tl.exp(top - higher)
        grown = old * total + new * tl.sum(p, 2)
        share = 1.0 / grown[:, :, None]
        acc *= old * share
        p *= new * share
        if UPDATE:
            acc += tl.sum(p[:, :, :, None] * v[None, :, :, :], 2)
        peak = higher
        total = grown
    tl.store(out_ptr + pairs, acc)


if __name__ == "__main__":
    q, k, v = (torch.randn(32, 32, 4, dtype=torch.float16, device="cuda") for _ in range(3))
    attend[(4, 2)](q, k, v, torch.zeros(32, 32, 4, device="cuda"), 32, BJ=16, BI=8, BK=32, D=4, UPDATE=True)
