import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def search_edges(x_ptr, edge_ptr, out_ptr, n, edges, rounds, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    low = tl.zeros((BLOCK,), tl.int64)
    high = low + edges
    for _ in range(rounds):
        searching = low < high
        middle = (low + high) // 2
        edge = tl.load(edge_ptr + middle, mask=searching, other=0.0).to(tl.float32)
        low = tl.where(searching & (edge < x), middle + 1, low)
        high = tl.where(searching & (edge >= x), middle, high)
    tl.store(out_ptr + i, low, mask=i < n)


def bucket_index(x, edges):
    assert x.dtype in FLOATS and edges.dtype in FLOATS and edges.dim() == 1
    assert not x.isnan().any() and not edges.isnan().any()
    assert (edges[1:] >= edges[:-1]).all(), "the edges must be sorted"
    out = x.new_empty(x.shape, dtype=torch.int64)
    n, count = x.numel(), len(edges)
    search_edges[(triton.cdiv(n, 128),)](x.contiguous(), edges.contiguous(), out, n, count, count.bit_length(), BLOCK=128)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    pitch = torch.randn(5, 60, device=DEVICE)
    edges = torch.linspace(-2, 2, 21, device=DEVICE)
    buckets = bucket_index(pitch, edges)
    print("buckets in use:", buckets.unique().numel())
