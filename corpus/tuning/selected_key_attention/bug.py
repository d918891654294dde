import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, ids_ptr, out_ptr, picks, scale, H: tl.constexpr, D: tl.constexpr, BK: tl.constexpr):
    query = tl.program_id(0)
    h, d = tl.arange(0, H), tl.arange(0, D)
    at = (query * H + h[:, None]) * D + d[None, :]
    q = tl.load(q_ptr + at)
    top = tl.full((H,), -1e30, tl.float32)
    total = tl.zeros((H,), tl.float32)
    acc = tl.zeros((H, D), tl.float32)
    for tile in range(tl.cdiv(picks, BK)):
        slots = tile * BK + tl.arange(0, BK)
        ids = tl.load(ids_ptr + query * picks + slots, mask=slots < picks, other=-1)
        seen = (ids >= 0) & (ids <= query)
        if tile * BK <= query:
            k = tl.load(k_ptr + ids[None, :] * D + d[:, None], mask=seen[None, :], other=0.0)
            v = tl.load(v_ptr + ids[:, None] * D + d[None, :], mask=seen[:, None], other=0.0)
            score = tl.where(seen[None, :], tl.dot(q, k) * scale, float("-inf"))
            new_top = tl.maximum(top, tl.max(score, axis=1))
            p, keep = tl.exp(score - new_top[:, None]), tl.exp(top - new_top)
            acc = acc * keep[:, None] + tl.dot(p.to(v.dtype), v)
            total = total * keep + tl.sum(p, axis=1)
            top = new_top
    tl.store(out_ptr + at, acc / total[:, None])


def sparse_attention(q, k, v, ids):
    S, H, D = q.shape
    out = torch.empty_like(q)
    attend[(S,)](q, k, v, ids, out, ids.shape[1], D**-0.5, H=H, D=D, BK=16)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    q = torch.randn(48, 16, 32).half().to(DEVICE)
    k, v = torch.randn(2, 48, 32).half().to(DEVICE)
    ids = (torch.rand(48, 48) + torch.eye(48)).topk(40).indices.to(DEVICE)
    out = sparse_attention(q, k, v, ids.int()).float()
    seen = torch.zeros(48, 48, dtype=torch.bool, device=DEVICE).scatter(1, ids, True).tril()
    scores = (q.float() @ k.float().T / 32**0.5).masked_fill(~seen[:, None], float("-inf"))
    ref = scores.softmax(-1) @ v.float()
    print("max error:", (out - ref).abs().max().item())
    triton.testing.assert_close(out, ref, atol=5e-3, rtol=5e-3)
