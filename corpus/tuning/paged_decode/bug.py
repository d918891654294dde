import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def cache_offsets(table_ptr, pos, live, row_stride, PAGE: tl.constexpr):
    page = tl.load(table_ptr + pos // PAGE, mask=live, other=0)
    slot = page * PAGE + pos % PAGE
    return slot * row_stride


@triton.jit
def attend(
    q_ptr, k_ptr, v_ptr, table_ptr, len_ptr, out_ptr, scale, table_stride,
    row_stride, head_stride,
    H: tl.constexpr, D: tl.constexpr, PAGE: tl.constexpr, BLOCK: tl.constexpr,
):
    seq, head = tl.program_id(0), tl.program_id(1)
    d = tl.arange(0, D)
    length = tl.load(len_ptr + seq)
    q = tl.load(q_ptr + (seq * H + head) * D + d).to(tl.float32) * scale
    top, total = float("-inf"), 0.0
    acc = tl.zeros((D,), tl.float32)
    for start in range(0, length, BLOCK):
        pos = start + tl.arange(0, BLOCK)
        live = pos < length
        rows = cache_offsets(table_ptr + seq * table_stride, pos, live, row_stride, PAGE)
        at = rows[:, None] + head * head_stride + d[None, :]
        k = tl.load(k_ptr + at, mask=live[:, None], other=0.0).to(tl.float32)
        v = tl.load(v_ptr + at, mask=live[:, None], other=0.0).to(tl.float32)
        score = tl.where(live, tl.sum(k * q[None, :], axis=1), float("-inf"))
        new_top = tl.maximum(top, tl.max(score))
        p, keep = tl.exp(score - new_top), tl.exp(top - new_top)
        acc = acc * keep + tl.sum(p[:, None] * v, axis=0)
        total = total * keep + tl.sum(p)
        top = new_top
    tl.store(out_ptr + (seq * H + head) * D + d, acc / total)


def paged_attention(q, k, v, table, lengths):
    B, H, D = q.shape
    assert k.stride() == v.stride() and k.stride(3) == 1
    out = torch.empty_like(q)
    attend[(B, H)](
        q, k, v, table, lengths, out, D**-0.5, table.stride(0),
        k.stride(1), k.stride(2),
        H=H, D=D, PAGE=k.shape[1], BLOCK=16,
    )
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    k, v = torch.randn(24, 2, 8, 2, 32).half().to(DEVICE).unbind(1)
    q = torch.randn(3, 2, 32).half().to(DEVICE)
    table = (2 * torch.randperm(12)).view(3, 4).int().to(DEVICE)
    lengths = torch.tensor([29, 7, 18], dtype=torch.int32, device=DEVICE)
    out = paged_attention(q, k, v, table, lengths)
    keys, values = (t[table.long()].flatten(1, 2).float() for t in (k, v))
    scores = torch.einsum("bhd,bthd->bht", q.float(), keys) / 32**0.5
    scores = scores.masked_fill(torch.arange(32, device=DEVICE) >= lengths[:, None, None], float("-inf"))
    ref = torch.einsum("bht,bthd->bhd", scores.softmax(-1), values).half()
    print("max error:", (out - ref).abs().max().item())
    torch.testing.assert_close(out, ref, rtol=2e-3, atol=2e-3)
