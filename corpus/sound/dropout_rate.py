"""Each call draws a new seed, and the test is statistical: it holds only for many elements, none of them zero."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def dropout_kernel(x_ptr, y_ptr, n, p, scale, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    tl.store(y_ptr + i, x * tl.where(tl.rand(seed, i) >= p, scale, 0.0), mask=i < n)


def dropout(x, p=0.25):
    assert x.dtype in FLOATS and 0 <= p < 1 and x.numel() <= 2**30
    y, seed = x.new_empty(x.shape), int(torch.randint(2, 2**30, ()))
    dropout_kernel[(triton.cdiv(x.numel(), 512),)](x.contiguous(), y, x.numel(), float(p), 1 / (1 - p), seed, BLOCK=512)
    return y


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(64, 128, device=DEVICE)
    y = dropout(x)
    kept = y != 0
    assert abs(kept.float().mean().item() - 0.75) < 0.03
    torch.testing.assert_close(y[kept], x[kept] / 0.75)
