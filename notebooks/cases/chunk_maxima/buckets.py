"""Each key's distance from a query, in buckets of eight positions. After triton-lang/triton#7749."""

import torch
import triton
import triton.language as tl

from tilescope import Launch


@triton.jit
def distances(out_ptr, query, KEYS: tl.constexpr):
    key = tl.arange(0, KEYS)
    bucket = (key - query) // 8
    tl.store(out_ptr + key, bucket)


def launch(query=256, keys=512, kernel=distances):
    right = torch.div(torch.arange(keys) - query, 8, rounding_mode="trunc")  # Triton's `//` rounds as C does
    return Launch.of(kernel, (1,), torch.zeros(keys, dtype=torch.int32), query, keys).expecting(out_ptr=right)
