import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, CHIPLETS: tl.constexpr, BLOCK: tl.constexpr):
    pid, tiles = tl.program_id(0), tl.num_programs(0)
    chiplet = pid % CHIPLETS
    tile = chiplet * tl.cdiv(tiles, CHIPLETS) + pid // CHIPLETS
    across = tl.cdiv(N, BLOCK)
    m = (tile // across).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = (tile % across).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK).to(tl.int64)
        a = tl.load(a_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        acc = tl.dot(a, b, acc, input_precision="ieee")
    tl.store(c_ptr + m * N + n, acc, mask=(m < M) & (n < N))


def matmul(a, b):
    (M, K), (_, N) = a.shape, b.shape
    assert len(b) == K and a.dtype == b.dtype and a.dtype in FLOATS and max(M, N, K) <= 2**20
    c = a.new_empty(M, N)
    if c.numel():
        grid = (triton.cdiv(M, 32) * triton.cdiv(N, 32),)
        matmul_kernel[grid](a.contiguous(), b.contiguous(), c, M, N, K, CHIPLETS=8, BLOCK=32)
    return c


SHAPES = [(65, 128, 64), (100, 120, 40)]

if __name__ == "__main__":
    torch.manual_seed(0)
    for M, N, K in SHAPES:
        a = torch.randn(M, K, device=DEVICE, dtype=torch.float16)
        b = torch.randn(K, N, device=DEVICE, dtype=torch.float16)
        expected = torch.matmul(a.float(), b.float()).to(a.dtype)
        torch.testing.assert_close(matmul(a, b), expected, atol=1e-2, rtol=1e-2)
        print(f"{M}x{N}x{K} ok")
