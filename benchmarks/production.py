"""Launches at the sizes where bugs show. Each returns a function that launches it and gives its output, and torch's."""

import torch
import triton
import triton.language as tl
from workloads import add_kernel, attention_kernel


@triton.jit
def product_kernel(a, b, c, M, N, K, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    m = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    n = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    k = tl.arange(0, DEPTH)
    left, right = a + m * K + k[None, :], b + k[:, None] * N + n
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, K, DEPTH):
        x = tl.load(left, mask=(m < M) & (k[None, :] < K - start), other=0.0)
        y = tl.load(right, mask=(k[:, None] < K - start) & (n < N), other=0.0)
        acc = tl.dot(x, y, acc)
        left, right = left + DEPTH, right + DEPTH * N
    tl.store(c + m * N + n, acc.to(tl.float16), mask=(m < M) & (n < N))


@triton.jit
def softmax_in_place_kernel(x, columns, BLOCK: tl.constexpr):
    x += tl.program_id(0).to(tl.int64) * columns
    peak, total = float("-inf"), 0.0
    for start in range(0, columns, BLOCK):
        i = start + tl.arange(0, BLOCK)
        block = tl.load(x + i, mask=i < columns, other=float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(block))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(block - higher))
        peak = higher
    for start in range(0, columns, BLOCK):
        i = start + tl.arange(0, BLOCK)
        block = tl.load(x + i, mask=i < columns, other=float("-inf")).to(tl.float32)
        tl.store(x + i, tl.exp(block - peak) / total, mask=i < columns)


@triton.jit
def recurrence_kernel(decay, x, out, steps, LANES: tl.constexpr):
    i = tl.arange(0, LANES)
    state = tl.zeros((LANES,), tl.float32)
    for step in range(steps):
        state = tl.exp(-tl.load(decay + step * LANES + i)) * state + tl.load(x + step * LANES + i)
        tl.store(out + step * LANES + i, state)


def product(device, size=2048):
    a, b = (torch.randn(size, size, device=device).half() for _ in range(2))
    wide = a.float(), b.float()

    def launch():
        out = torch.empty_like(a)
        product_kernel[size // 128, size // 128](a, b, out, size, size, size, 128, 128, 32)
        return out

    return launch, lambda: wide[0] @ wide[1]


def attention(device, length=4096):
    q, k, v = (torch.randn(1, 8, length, 64, device=device).half() for _ in range(3))
    wide = q.float(), k.float(), v.float()

    def launch():
        out = torch.empty_like(q)
        attention_kernel[length // 64, 8](q, k, v, out, length, 0.125, 64, 64)
        return out

    return launch, lambda: torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True)


def softmax_in_place(device, rows=512):
    x = torch.empty(rows, 128256, dtype=torch.bfloat16, device=device).normal_()

    def launch():
        softmax_in_place_kernel[(rows,)](x, 128256, 32768, num_warps=32)
        return x

    wide = x[:512].float()  # torch is timed at the first size alone
    return launch, lambda: wide.softmax(1)


def recurrence(device, steps=20480):
    decay, x = torch.rand(steps, 16, device=device), torch.randn(steps, 16, device=device)

    def launch():
        out = torch.empty_like(x)
        recurrence_kernel[(1,)](decay, x, out, steps, 16)
        return out

    def loop():
        out, state = torch.empty_like(x), torch.zeros(16, device=device)
        for step in range(steps):
            out[step] = state = torch.exp(-decay[step]) * state + x[step]
        return out

    return launch, loop


def small(device):
    x, y, out = (torch.randn(1000, device=device) for _ in range(3))

    def launch():
        add_kernel[(4,)](x, y, out, 1000, 256)
        return out

    return launch, lambda: x + y
