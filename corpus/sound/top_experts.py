"""torch.topk leaves the order of ties open, so with equal scores other indices are just as right."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def topk_kernel(x_ptr, value_ptr, index_ptr, E, K, BLOCK: tl.constexpr):
    row, e = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    free = e < E
    x = tl.load(x_ptr + row * E + e, mask=free, other=0.0).to(tl.float32)
    for k in range(K):
        top = tl.max(tl.where(free, x, float("-inf")))
        at = tl.min(tl.where(free & (x == top), e, BLOCK))
        tl.store(value_ptr + row * K + k, top)
        tl.store(index_ptr + row * K + k, at)
        free &= e != at


def top_experts(scores, k):
    T, E = scores.shape
    assert scores.dtype in FLOATS and isinstance(k, int) and 0 < k <= E <= 4096 and not scores.isnan().any()
    values, indices = scores.new_empty(T, k), scores.new_empty(T, k, dtype=torch.int64)
    topk_kernel[(T,)](scores.contiguous(), values, indices, E, k, triton.next_power_of_2(E))
    return values, indices


if __name__ == "__main__":
    torch.manual_seed(0)
    scores = torch.randn(18, 24, device=DEVICE)
    values, indices = top_experts(scores, 4)
    expected = torch.topk(scores, 4)
    assert torch.equal(values, expected.values)
    assert torch.equal(indices, expected.indices)
