import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def w4a16(
    x_ptr, packed_ptr, scale_ptr, zero_ptr, out_ptr, M, N, K, group_size,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(x_ptr + m[:, None] * K + k[None, :], mask=m[:, None] < M, other=0.0)
        byte = tl.load(packed_ptr + k[:, None] * (N // 2) + n[None, :] // 2).to(tl.int32)
        code = (byte >> (n[None, :] % 2 * 4)) & 15
        group = start // group_size
        scale = tl.load(scale_ptr + group * N + n)
        zero = tl.load(zero_ptr + group * N + n)
        acc += tl.dot(x, (code - zero[None, :]).to(tl.float16) * scale[None, :])
    tl.store(out_ptr + m[:, None] * N + n[None, :], acc.to(tl.float16), mask=m[:, None] < M)


def int4_linear(x, packed, scales, zeros, group_size):
    (M, K), N = x.shape, scales.shape[1]
    if M <= 32:
        bm, bn, bk = 16, 32, 64
    else:
        bm, bn, bk = 64, 64, 32
    assert N % bn == 0 and K % bk == 0
    out = x.new_empty(M, N)
    w4a16[(triton.cdiv(M, bm), N // bn)](x, packed, scales, zeros, out, M, N, K, group_size, BM=bm, BN=bn, BK=bk)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(20, 192).half().to(DEVICE)
    codes = torch.randint(16, (192, 64), dtype=torch.uint8).to(DEVICE)
    scales = (0.02 + 0.02 * torch.rand(6, 64)).half().to(DEVICE)
    zeros = torch.randint(7, 10, (6, 64), dtype=torch.int32).to(DEVICE)
    out = int4_linear(x, codes[:, ::2] | codes[:, 1::2] << 4, scales, zeros, 32).float()
    w = (codes.int() - zeros.repeat_interleave(32, 0)).half() * scales.repeat_interleave(32, 0)
    ref = x.float() @ w.float()
    print("max error:", (out - ref).abs().max().item())
    assert (out - ref).abs().mean() / ref.abs().mean() < 5e-3
