import torch
import triton
import triton.language as tl


@triton.jit
def remaining(x, out, steps):
    row, column = tl.arange(0, 8), tl.arange(0, 256)
    left = tl.zeros((8,), tl.float32)
    for step in range(steps):
        left -= tl.sum(tl.load(x + (row[:, None] * steps + step) * 256 + column), 1)
    tl.store(out + row, left)


x, out = torch.rand(8, 5, 256, device="cuda"), torch.empty(8, device="cuda")
remaining[(1,)](x, out, 5)
print("max error:", (out + x.sum((1, 2))).abs().max().item())
