import torch
import triton
import triton.language as tl


@triton.jit
def double(x, out, n):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + i, 2 * tl.load(x + i), mask=i < n)


x = torch.randn(100, device="cuda")
out = torch.empty_like(x)
double[(2,)](x, out, 100)
