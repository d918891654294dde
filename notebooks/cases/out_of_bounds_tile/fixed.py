"""Attention on tensors laid out as batch, sequence, head, width. It stays within K at every length."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention(q, k, v, out, N, H: tl.constexpr, D: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(2) * N * H * D + tl.program_id(1) * D + tl.arange(0, D)[None, :]
    row = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    queries = tl.load(q + head + row * H * D, mask=row < N, other=0.0)
    peak = tl.full((64,), -30000.0, tl.float32)
    total = tl.zeros((64,), tl.float32)
    result = tl.zeros((64, D), tl.float32)
    for start in range(0, N, TILE):
        key = start + tl.arange(0, TILE)
        keys = tl.load(k + head + key[:, None] * H * D, mask=key[:, None] < N, other=0.0)
        scores = tl.dot(queries, tl.trans(keys)) * D**-0.5
        scores = tl.where(key[None, :] < N, scores, -30000.0)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        values = tl.load(v + head + key[:, None] * H * D, mask=key[:, None] < N, other=0.0)
        result = result * shrink[:, None] + tl.dot(weights.to(tl.float16), values)
        total, peak = total * shrink + tl.sum(weights, 1), higher
    tl.store(out + head + row * H * D, result / total[:, None], mask=row < N)


if __name__ == "__main__":
    B, N, H, D = 1, 64, 32, 128
    q, k, v = (torch.rand(B, N, H, D, dtype=torch.float16, device="cuda") for _ in range(3))
    out = torch.empty_like(q)
    attention[triton.cdiv(N, 64), H, B](q, k, v, out, N, H, D, TILE=128, num_stages=1)
    right = torch.nn.functional.scaled_dot_product_attention(*(t.float().transpose(1, 2) for t in (q, k, v)))
    torch.testing.assert_close(out.float(), right.transpose(1, 2), atol=1e-3, rtol=0)
