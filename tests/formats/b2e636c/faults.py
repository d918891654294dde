import torch
import triton
import triton.language as tl


@triton.jit
def unmasked(x, out, n):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + i, 2 * tl.load(x + i), mask=i < n)


@triton.jit
def total(x, out):
    part = tl.sum(tl.load(x + tl.program_id(0) * 32 + tl.arange(0, 32)))
    tl.store(out, tl.load(out) + part)


@triton.jit
def copy(x, out):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.load(x + i))


torch.manual_seed(0)
x = torch.randn(100, device="cuda")
unmasked[(2,)](x, torch.zeros_like(x), 100)
total[(2,)](x, torch.zeros(1, device="cuda"))
out = torch.zeros(64, device="cuda")
copy[(1,)](torch.empty(64, device="cuda"), out)
print(out.sum().item())
