"""The benchmark's kernels. Each workload takes a scale and a device, and returns three things:
a tensor like the output, a function that launches the kernel into such a tensor, and the same computation in torch.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@triton.jit
def matmul_kernel(a, b, c, M, N, K, TILE: tl.constexpr):
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    acc = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        k = start + tl.arange(0, TILE)
        left = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        acc = tl.dot(left, right, acc)
    tl.store(c + m * N + n, acc, mask=(m < M) & (n < N))


@triton.jit
def attention_kernel(q, k, v, out, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)
    queries = tl.load(q + head + row[:, None] * WIDTH)
    peak = tl.full((TILE,), float("-inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    acc = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        key = start + tl.arange(0, TILE)
        scores = tl.dot(queries, tl.trans(tl.load(k + head + key[:, None] * WIDTH))) * scale
        scores = tl.where(row[:, None] >= key[None, :], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        p, shrink = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        acc = tl.dot(p.to(tl.float16), tl.load(v + head + key[:, None] * WIDTH), acc * shrink[:, None])
        peak, total = higher, total * shrink + tl.sum(p, 1)
    tl.store(out + head + row[:, None] * WIDTH, (acc / total[:, None]).to(tl.float16))


@triton.jit
def softmax_kernel(x, out, columns, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * columns + i, mask=i < columns, other=float("-inf"))
    top = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * columns + i, top / tl.sum(top, 0), mask=i < columns)


def add(scale, device):
    x, y = (torch.randn(scale << 22, device=device) for _ in range(2))
    return x, lambda out: add_kernel[(len(x) // 1024,)](x, y, out, len(x), 1024), lambda: x + y


def matmul(scale, device):
    a, b = torch.randn(512 * scale, 512, device=device).half(), torch.randn(512, 512, device=device).half()
    grid = 16 * scale, 16
    return a.float(), lambda out: matmul_kernel[grid](a, b, out, len(a), 512, 512, 32), lambda: a.float() @ b.float()


def attention(scale, device):
    q, k, v = (torch.randn(1, 4 * scale, 512, 64, device=device).half() for _ in range(3))
    return (
        q,
        lambda out: attention_kernel[8, 4 * scale](q, k, v, out, 512, 0.125, 64, 64),
        lambda: torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True),
    )


def softmax(scale, device):
    x = torch.randn(4096 * scale, 1024, device=device)
    return x, lambda out: softmax_kernel[(len(x),)](x, out, 1024, 1024), lambda: x.softmax(1)


WORKLOADS = {"add": (add, 1e-6), "matmul": (matmul, 1e-3), "attention": (attention, 3e-3), "softmax": (softmax, 1e-6)}
