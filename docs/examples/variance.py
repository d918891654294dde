import torch
import triton
import triton.language as tl


@triton.jit
def variance(x, out, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * n + i, mask=i < n, other=0.0)
    centred = values - tl.sum(values) / n
    tl.store(out + row, tl.sum(centred * centred) / n)


torch.manual_seed(0)
x, out = torch.randn(8, 100, device="cuda") + 1, torch.empty(8, device="cuda")
variance[(8,)](x, out, 100, BLOCK=128)
print("max error:", (out - x.var(1, correction=0)).abs().max().item())
