import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def quantise_rows(x_ptr, q_ptr, scale_ptr, K, x_row, x_col, q_row, q_col, BK: tl.constexpr):
    row = tl.program_id(0)
    peak = 1e-12
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(x_ptr + row * x_row + k * x_col, mask=k < K, other=0.0)
        peak = tl.maximum(peak, tl.max(tl.abs(x)))
    tl.store(scale_ptr + row, peak / 448.0)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(x_ptr + row * x_row + k * x_col, mask=k < K, other=0.0)
        q = (x * (448.0 / peak)).to(tl.float8e4nv)
        tl.store(q_ptr + row * q_row + k * q_col, q, mask=k < K)


@triton.jit
def scaled_matmul(a_ptr, b_ptr, sa_ptr, sb_ptr, c_ptr, N, K, B: tl.constexpr):
    m = tl.program_id(0) * B + tl.arange(0, B)
    n = tl.program_id(1) * B + tl.arange(0, B)
    acc = tl.zeros((B, B), tl.float32)
    for start in range(0, K, B):
        k = start + tl.arange(0, B)
        a = tl.load(a_ptr + m[:, None] * K + k[None, :])
        b = tl.load(b_ptr + n[None, :] * K + k[:, None])
        acc += tl.dot(a.to(tl.float16), b.to(tl.float16))
    acc *= tl.load(sa_ptr + m)[:, None] * tl.load(sb_ptr + n)[None, :]
    tl.store(c_ptr + m[:, None] * N + n[None, :], acc)


def quantise(x):
    M, K = x.shape
    q = torch.empty(M, K, dtype=torch.float8_e4m3fn, device=x.device)
    scale = torch.empty(M, device=x.device)
    quantise_rows[(M,)](x, q, scale, K, *x.stride(), *q.stride(), BK=64)
    return q, scale


def fp8_matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    (qa, sa), (qb, sb) = quantise(a), quantise(b.t())
    c = torch.empty(M, N, device=a.device)
    scaled_matmul[(M // 32, N // 32)](qa, qb, sa, sb, c, N, K, B=32)
    return c


if __name__ == "__main__":
    torch.manual_seed(0)
    a, b = torch.randn(32, 96).to(DEVICE), torch.randn(96, 64).to(DEVICE)
    out, ref = fp8_matmul(a, b), a @ b
    print(f"relative error: {(torch.linalg.norm(out - ref) / torch.linalg.norm(ref)).item():.4f}")
