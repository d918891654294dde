import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def add_distance(s_ptr, slope_ptr, y_ptr, n, Q, K, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    s = tl.load(s_ptr + i, mask=i < n, other=0.0)
    slope = tl.load(slope_ptr + i // K // Q, mask=i < n, other=0.0).to(tl.float32)
    query, key = i // K % Q + (K - Q), i % K
    distance = tl.abs(query.to(s.dtype) - key.to(s.dtype)).to(tl.float32)
    y = s.to(tl.float32).to(tl.float64) - slope.to(tl.float64) * distance
    tl.store(y_ptr + i, y.to(tl.float32), mask=i < n)


def distance_bias(scores, slopes):
    """Penalizes each score by its distance. The queries are the last positions of the keys."""
    H, Q, K = scores.shape
    assert scores.dtype in FLOATS and slopes.dtype in FLOATS and slopes.shape == (H,) and Q <= K < 2**24
    out = scores.new_empty(H, Q, K)
    n = out.numel()
    if n:
        add_distance[(triton.cdiv(n, 512),)](scores.contiguous(), slopes.contiguous(), out, n, Q, K, BLOCK=512)
    return out


def reference(scores, slopes):
    _, Q, K = scores.shape
    keys = torch.arange(K, device=scores.device)
    distance = (keys[K - Q :, None] - keys).abs()
    return (scores.double() - slopes.double()[:, None, None] * distance).to(scores.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    scores = torch.randn(4, 3, 400, device=DEVICE, dtype=torch.bfloat16)
    slopes = torch.tensor([0.5, 0.25, 0.125, 0.0625], device=DEVICE)
    torch.testing.assert_close(distance_bias(scores, slopes), reference(scores, slopes))
