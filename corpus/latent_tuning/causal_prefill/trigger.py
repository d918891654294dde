import os

import pytest
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, o_ptr, Lq, Lk, D, scale, BK: tl.constexpr, BD: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    head = row // Lq
    newest = row % Lq
    d = tl.arange(0, BD)
    q = tl.load(q_ptr + row * D + d, mask=d < D, other=0.0).to(tl.float64)
    top = tl.full((), float("-inf"), tl.float64)
    total = tl.zeros((), tl.float64)
    acc = tl.zeros((BD,), tl.float64)
    for start in range(0, Lk, BK):
        keys = start + tl.arange(0, BK)
        at = (head * Lk + keys)[:, None] * D + d[None, :]
        live = (keys < Lk)[:, None] & (d < D)[None, :]
        k = tl.load(k_ptr + at, mask=live, other=0.0).to(tl.float64)
        v = tl.load(v_ptr + at, mask=live, other=0.0).to(tl.float64)
        s = tl.where(keys <= newest, tl.sum(k * q[None, :], 1) * scale, float("-inf"))
        new_top = tl.maximum(top, tl.max(s))
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        p, keep = tl.exp(s - shift), tl.exp(top - shift)
        total = total * keep + tl.sum(p)
        acc = acc * keep + tl.sum(p[:, None] * v, 0)
        top = new_top
    tl.store(o_ptr + row * D + d, (acc / total).to(tl.float32), mask=d < D)


def causal_attention(q, k, v):
    """The queries are the last positions of the sequence that the keys span."""
    (H, Lq, D), Lk = q.shape, k.shape[1]
    assert k.shape == v.shape == (H, Lk, D) and Lq <= Lk < 2**30 and 0 < D <= 128
    assert q.dtype == k.dtype == v.dtype and q.dtype in FLOATS
    out = q.new_empty(q.shape)
    if out.numel():
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        attend[(H * Lq,)](q, k, v, out, Lq, Lk, D, D**-0.5, BK=16, BD=triton.next_power_of_2(D))
    return out


def naive_attention(q, k, v):
    Lq, Lk = q.shape[1], k.shape[1]
    scores = q.double() @ k.double().mT / q.shape[-1] ** 0.5
    future = torch.ones(Lq, Lk, dtype=torch.bool, device=q.device).triu(Lk - Lq + 1)
    return (scores.masked_fill(future, float("-inf")).softmax(-1) @ v.double()).to(q.dtype)


@pytest.mark.parametrize("seqlen", [16, 37])
def test_causal_attention(seqlen):
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, seqlen, 24, device=DEVICE, dtype=torch.float16) for _ in range(3))
    q = q[:, 5:].contiguous()
    assert torch.allclose(causal_attention(q, k, v), naive_attention(q, k, v), atol=2e-3, rtol=2e-3)


if __name__ == "__main__":
    test_causal_attention(16)
