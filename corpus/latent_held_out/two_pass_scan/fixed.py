import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def scan_blocks(x_ptr, partial_ptr, total_ptr, n, BLOCK: tl.constexpr):
    block = tl.program_id(0).to(tl.int64)
    i = block * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0).to(tl.float32).to(tl.float64)
    tl.store(partial_ptr + i, tl.cumsum(x, 0), mask=i < n)
    tl.store(total_ptr + block, tl.sum(x))


@triton.jit
def add_carries(partial_ptr, carry_ptr, y_ptr, n, BLOCK: tl.constexpr):
    block = tl.program_id(0).to(tl.int64)
    i = block * BLOCK + tl.arange(0, BLOCK)
    carry = tl.load(carry_ptr + block - 1, mask=block > 0, other=0.0)
    partial = tl.load(partial_ptr + i, mask=i < n, other=0.0)
    tl.store(y_ptr + i, (partial + carry).to(tl.float32), mask=i < n)


def running_sum(x):
    (n,) = x.shape
    assert x.dtype in FLOATS
    y = x.new_empty(n)
    if n:
        block = 128 if n <= 1024 else 256
        partial = x.new_empty(n, dtype=torch.float64)
        totals = x.new_empty(triton.cdiv(n, block), dtype=torch.float64)
        scan_blocks[(len(totals),)](x.contiguous(), partial, totals, n, BLOCK=block)
        add_carries[(len(totals),)](partial, totals.cumsum(0), y, n, BLOCK=block)
    return y


def main():
    torch.manual_seed(0)
    for n in (100, 700):
        x = torch.randn(n, device=DEVICE)
        expected = x.double().cumsum(0).to(x.dtype)
        assert torch.allclose(running_sum(x), expected, rtol=1e-4, atol=1e-4)


if __name__ == "__main__":
    main()
