"""The product is in TF32 on purpose, so its error is far beyond float32's rounding and the loose tolerance hides no bug."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    pid, across = tl.program_id(0).to(tl.int64), tl.cdiv(N, BLOCK)
    m = pid // across * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = pid % across * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK).to(tl.int64)
        a = tl.load(a_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        acc = tl.dot(a, b, acc, input_precision="tf32")
    tl.store(c_ptr + m * N + n, acc, mask=(m < M) & (n < N))


def matmul(a, b):
    (M, K), (_, N) = a.shape, b.shape
    assert len(b) == K and a.dtype == b.dtype and a.dtype in FLOATS and max(M, N, K) <= 2**20
    c = a.new_empty(M, N)
    if c.numel():
        matmul_kernel[(triton.cdiv(M, 32) * triton.cdiv(N, 32),)](a.contiguous(), b.contiguous(), c, M, N, K, BLOCK=32)
    return c


if __name__ == "__main__":
    torch.manual_seed(0)
    a, b = torch.randn(50, 72, device=DEVICE), torch.randn(72, 40, device=DEVICE)
    torch.testing.assert_close(matmul(a, b), a @ b, atol=1e-1, rtol=1e-2)
