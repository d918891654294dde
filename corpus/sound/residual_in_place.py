"""The kernel changes its first argument, so a second call rightly gives another result, and the reference needs a copy."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def add_kernel(x_ptr, update_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n).to(tl.float32)
    update = tl.load(update_ptr + i, mask=i < n).to(tl.float32)
    tl.store(x_ptr + i, x + update, mask=i < n)


def add_residual_(x, update):
    assert x.shape == update.shape and x.dtype in FLOATS and update.dtype in FLOATS
    work, update = x.contiguous(), update.clone(memory_format=torch.contiguous_format)
    add_kernel[(triton.cdiv(x.numel(), 128),)](work, update, x.numel(), BLOCK=128)
    if work is not x:
        x.copy_(work)  # refuses a tensor whose elements overlap


if __name__ == "__main__":
    torch.manual_seed(0)
    stream, update = torch.randn(7, 45, device=DEVICE), torch.randn(7, 45, device=DEVICE)
    before = stream.clone()
    add_residual_(stream, update)
    assert (stream - (before + update)).abs().max() < 1e-6
