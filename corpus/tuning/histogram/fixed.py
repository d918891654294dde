import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def count_bins(x_ptr, counts_ptr, n, bins, low, high, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    index = tl.floor((x - low) * bins / (high - low)).to(tl.int32)
    index = tl.where(x == high, bins - 1, index)
    index = tl.minimum(tl.maximum(index, 0), bins - 1)
    inside = (i < n) & (x >= low) & (x <= high)
    tl.atomic_add(counts_ptr + index, 1, mask=inside)


def histc(x, bins, low, high):
    x = x.contiguous()
    counts = torch.zeros(bins, dtype=torch.int32, device=x.device)
    count_bins[(triton.cdiv(x.numel(), 256),)](x, counts, x.numel(), bins, float(low), float(high), BLOCK=256)
    return counts


if __name__ == "__main__":
    torch.manual_seed(0)
    readings = ((torch.randn(30, 50) * 14).round() / 4).to(DEVICE)
    out = histc(readings, 60, -8, 8)
    ref = torch.histc(readings, 60, -8, 8).int()
    print("max error:", (out - ref).abs().max().item())
    assert torch.equal(out, ref)
