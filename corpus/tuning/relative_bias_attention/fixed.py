import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def attend(
    q_ptr, k_ptr, v_ptr, row_bias_ptr, col_bias_ptr, out_ptr, scale, S,
    SIDE: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):
    head = tl.program_id(1)
    m = head * S + tl.program_id(0) * BM + tl.arange(0, BM)
    d = tl.arange(0, D)
    q = tl.load(q_ptr + m[:, None] * D + d[None, :])
    score_scale = scale * 1.44269504
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, S, BN):
        n = start + tl.arange(0, BN)
        k = tl.load(k_ptr + (head * S + n[None, :]) * D + d[:, None])
        v = tl.load(v_ptr + (head * S + n[:, None]) * D + d[None, :])
        row_bias = tl.load(row_bias_ptr + m[:, None] * SIDE + n[None, :] // SIDE).to(tl.float32)
        col_bias = tl.load(col_bias_ptr + m[:, None] * SIDE + n[None, :] % SIDE).to(tl.float32)
        score = tl.dot(q, k) * score_scale
        score += (row_bias + col_bias) * 1.44269504
        new_top = tl.maximum(top, tl.max(score, axis=1))
        p, keep = tl.exp2(score - new_top[:, None]), tl.exp2(top - new_top)
        acc = acc * keep[:, None] + tl.dot(p.to(v.dtype), v)
        total = total * keep + tl.sum(p, axis=1)
        top = new_top
    tl.store(out_ptr + m[:, None] * D + d[None, :], acc / total[:, None])


def image_attention(q, k, v, row_bias, col_bias):
    H, S, D = q.shape
    assert S % 32 == 0
    out = torch.empty_like(q)
    attend[(S // 32, H)](q, k, v, row_bias, col_bias, out, D**-0.5, S, SIDE=row_bias.shape[2], D=D, BM=32, BN=16)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 64, 32).half().to(DEVICE)
    row_bias, col_bias = torch.randn(2, 2, 64, 8).half().to(DEVICE)
    bias = (row_bias.float()[..., :, None] + col_bias.float()[..., None, :]).flatten(2)
    ref = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), attn_mask=bias)
    print("max error:", (image_attention(q, k, v, row_bias, col_bias) - ref).abs().max().item())
