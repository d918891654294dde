"""Each key's distance from a query, in buckets of eight positions. No negative number is divided."""

import torch
import triton
import triton.language as tl


@triton.jit
def unsigned_distances(out_ptr, query, KEYS: tl.constexpr):
    key = tl.arange(0, KEYS)
    steps = tl.abs(key - query) // 8
    tl.store(out_ptr + key, tl.where(key < query, -steps, steps))


if __name__ == "__main__":
    query, keys = 256, 512
    out = torch.empty(keys, dtype=torch.int32, device="cuda")
    unsigned_distances[(1,)](out, query, keys)
    right = torch.div(torch.arange(keys, device="cuda") - query, 8, rounding_mode="trunc")
    torch.testing.assert_close(out.long(), right)
