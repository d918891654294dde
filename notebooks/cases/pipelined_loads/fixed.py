"""The column sums of one tall matrix, and its product with another, each in a loop of its own."""

import torch
import triton
import triton.language as tl


@triton.jit
def two_passes(a_ptr, b_ptr, sums_ptr, product_ptr, N, D: tl.constexpr):
    column = tl.arange(0, D)
    product = tl.zeros((D, D), tl.float32)
    for block in range(tl.cdiv(N, 64)):
        row = block * 64 + tl.arange(0, 64)[:, None]
        a = tl.load(a_ptr + row * D + column[None, :], mask=row < N, other=0.0)
        b = tl.load(b_ptr + row * D + column[None, :], mask=row < N, other=0.0)
        product += tl.dot(tl.trans(a), b)
    tl.store(product_ptr + column[:, None] * D + column[None, :], product)
    sums = tl.zeros((D,), tl.float32)
    for block in range(tl.cdiv(N, 64)):
        row = block * 64 + tl.arange(0, 64)[:, None]
        a = tl.load(a_ptr + row * D + column[None, :], mask=row < N, other=0.0)
        sums += tl.sum(a.to(tl.float32), axis=0)
    tl.store(sums_ptr + column, sums)


if __name__ == "__main__":
    torch.manual_seed(0)
    rows, width = 5000, 128
    a, b = (torch.rand(rows, width, device="cuda").half() for _ in range(2))
    sums, product = torch.empty(width, device="cuda"), torch.empty(width, width, device="cuda")
    two_passes[(1,)](a, b, sums, product, rows, width, num_stages=2)

    torch.testing.assert_close(sums.double(), a.double().sum(0), atol=1e-5 * rows, rtol=0)
    torch.testing.assert_close(product.double(), a.double().T @ b.double(), atol=1e-5 * rows, rtol=0)
