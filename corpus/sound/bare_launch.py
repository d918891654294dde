"""There is no wrapper and no mask: the script's own sizes and strides are the kernel's contract."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def add_bias(x_ptr, bias_ptr, y_ptr, COLS: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    tl.store(y_ptr + at, tl.load(x_ptr + at) + tl.load(bias_ptr + tl.arange(0, COLS)))


torch.manual_seed(0)
x = torch.randn(16, 64, device=DEVICE)
bias = torch.randn(64, device=DEVICE)
y = torch.empty(16, 64, device=DEVICE)
add_bias[(16,)](x, bias, y, COLS=64)
assert torch.allclose(y, x + bias)
