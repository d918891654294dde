import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def row_moments(x_ptr, mean_ptr, rstd_ptr, rows, N, eps, BR: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BR + tl.arange(0, BR)
    sums = tl.zeros((BR, BN), tl.float32)
    for start in range(0, N, BN):
        n = start + tl.arange(0, BN)[None, :]
        sums += tl.load(x_ptr + r[:, None] * N + n, mask=(r[:, None] < rows) & (n < N), other=0.0)
    mean = tl.sum(sums, axis=1) / N
    squares = tl.zeros((BR, BN), tl.float32)
    for start in range(0, N, BN):
        n = start + tl.arange(0, BN)[None, :]
        x = tl.load(x_ptr + r[:, None] * N + n, mask=(r[:, None] < rows) & (n < N), other=0.0)
        gap = tl.where(n < N, x - mean[:, None], 0.0)
        squares += gap * gap
    tl.store(mean_ptr + r, mean, mask=r < rows)
    tl.store(rstd_ptr + r, tl.rsqrt(tl.sum(squares, axis=1) / N + eps), mask=r < rows)


@triton.jit
def modulate(x_ptr, mean_ptr, rstd_ptr, style_ptr, y_ptr, T, N, BN: tl.constexpr):
    row = tl.program_id(0)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    style_ptr += row // T * 2 * N
    x = tl.load(x_ptr + row * N + n, mask=n < N, other=0.0)
    gain = tl.load(style_ptr + n, mask=n < N, other=0.0)
    shift = tl.load(style_ptr + N + n, mask=n < N, other=0.0)
    unit = (x - tl.load(mean_ptr + row)) * tl.load(rstd_ptr + row)
    tl.store(y_ptr + row * N + n, unit * (1 + gain) + shift, mask=n < N)


def adaptive_layer_norm(x, style, eps=1e-6):
    B, T, N = x.shape
    mean, rstd, y = x.new_empty(B * T), x.new_empty(B * T), torch.empty_like(x)
    row_moments[(triton.cdiv(B * T, 4),)](x, mean, rstd, B * T, N, eps, BR=4, BN=64)
    modulate[(B * T, triton.cdiv(N, 128))](x, mean, rstd, style, y, T, N, BN=128)
    return y


if __name__ == "__main__":
    torch.manual_seed(0)
    x = F.gelu(torch.randn(2, 11, 144)).to(DEVICE)
    style = (0.3 * torch.randn(2, 288)).to(DEVICE)
    gain, shift = style[:, None].chunk(2, -1)
    ref = F.layer_norm(x, (144,), eps=1e-6) * (1 + gain) + shift
    diff = (adaptive_layer_norm(x, style) - ref).abs()
    print(f"max {diff.max().item():.3g}, mean {diff.mean().item():.3g}")
