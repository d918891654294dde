"""A matrix product and an attention kernel, which are correct and which the compiler pipelines."""

import torch
import triton
import triton.language as tl

import tilescope


@triton.jit
def matmul(a, b, c, M, N, K, TILE: tl.constexpr):
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    k = tl.arange(0, TILE)
    left, right = a + m % M * K + k[None, :], b + k[:, None] * N + n % N
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        acc += tl.dot(tl.load(left, k[None, :] < K - start, 0.0), tl.load(right, k[:, None] < K - start, 0.0))
        left += TILE
        right += TILE * N
    tl.store(c + m * N + n, acc, mask=(m < M) & (n < N))


@triton.jit
def attention(q, k, v, out, length, TILE: tl.constexpr):
    head = tl.program_id(1) * length * 64 + tl.arange(0, 64)[None, :]
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)
    queries = tl.load(q + head + row[:, None] * 64)
    peak, total = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    acc = tl.zeros((TILE, 64), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        key = start + tl.arange(0, TILE)
        scores = tl.dot(queries, tl.trans(tl.load(k + head + key[:, None] * 64))) * 0.125
        scores = tl.where(row[:, None] >= key[None, :], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        p, shrink = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        acc = tl.dot(p.to(tl.float16), tl.load(v + head + key[:, None] * 64), acc * shrink[:, None])
        peak, total = higher, total * shrink + tl.sum(p, 1)
    tl.store(out + head + row[:, None] * 64, acc / total[:, None])


def matmul_launch():
    torch.manual_seed(0)
    a, b = torch.randn(100, 336).half(), torch.randn(336, 80).half()
    return tilescope.Launch.of(matmul, (2, 2), a, b, torch.zeros(100, 80), 100, 80, 336, 64).expecting(
        c=a.double() @ b.double()
    )


def attention_launch():
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 320, 64).half() for _ in range(3))
    right = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    return tilescope.Launch.of(attention, (5, 2), q, k, v, torch.zeros(2, 320, 64), 320, 64).expecting(out=right)
