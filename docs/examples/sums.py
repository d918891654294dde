import torch
import triton
import triton.language as tl


@triton.jit
def row_sums(x, out, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        acc += tl.load(x + row * n + i, mask=i < n, other=0.0)
    tl.store(out + row, tl.sum(acc))


if __name__ == "__main__":
    x, out = torch.randn(4, 40, device="cuda"), torch.empty(4, device="cuda")
    row_sums[(4,)](x, out, 40, BLOCK=16)
