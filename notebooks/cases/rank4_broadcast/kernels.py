"""The corrected kernel, the smallest ones that trouble the compiler, and launches of them all."""

import torch
import triton
import triton.language as tl

from cases import draw
from cases.rank4_broadcast.attention import attend
from tilescope import Launch


@triton.jit
def corrected(q_ptr, k_ptr, v_ptr, out_ptr, N, BJ: tl.constexpr, BI: tl.constexpr, BK: tl.constexpr, D: tl.constexpr,
              FORM: tl.constexpr):  # fmt: skip
    j = tl.program_id(1) * BJ + tl.arange(0, BJ)
    i = tl.program_id(0) * BI + tl.arange(0, BI)
    d = tl.arange(0, D)
    pairs = (j[:, None, None] * N + i[None, :, None]) * D + d[None, None, :]
    q = tl.load(q_ptr + pairs)
    acc = tl.zeros([BJ, BI, D], tl.float32)
    total = tl.zeros([BJ, BI], tl.float32)
    peak = tl.zeros([BJ, BI], tl.float32) - float("inf")
    for start in range(0, N, BK):
        keys = (i[:, None, None] * N + start + tl.arange(0, BK)[None, :, None]) * D + d[None, None, :]
        k = tl.load(k_ptr + keys)
        v = tl.load(v_ptr + keys)
        if FORM == "swapped":
            scores = tl.sum(k[None, :, :, :] * q[:, :, None, :], 3)
        else:
            scores = tl.sum(q[:, :, None, :] * k[None, :, :, :], 3)
        top = tl.max(scores, 2)
        p = tl.exp(scores - top[:, :, None])
        higher = tl.maximum(top, peak)
        old = tl.exp(peak - higher)
        new = tl.exp(top - higher)
        grown = old * total + new * tl.sum(p, 2)
        if FORM != "no factor":
            old *= total
        acc *= (old / grown)[:, :, None]
        p *= (new / grown)[:, :, None]
        acc += tl.sum(p[:, :, :, None] * v[None, :, :, :], 2)
        peak = higher
        total = grown
    tl.store(out_ptr + pairs, acc)


@triton.jit
def one_rank4_sum(x, out):
    a, b, c = tl.arange(0, 8)[:, None, None], tl.arange(0, 8)[None, :, None], tl.arange(0, 8)[None, None, :]
    cube = tl.load(x + a * 64 + b * 8 + c)
    tl.store(out + a * 64 + b * 8 + c, tl.sum(cube[:, :, None, :] * cube[None, :, :, :], 3))


@triton.jit
def two_rank3_sums(x, out):
    a, b, c = tl.arange(0, 8)[:, None, None], tl.arange(0, 8)[None, :, None], tl.arange(0, 8)[None, None, :]
    cube = tl.load(x + a * 64 + b * 8 + c)
    tl.store(out + tl.arange(0, 8), tl.sum(tl.sum(cube, 2), 1))


@triton.jit
def chained_carries(x, out):
    a, b, c = tl.arange(0, 8)[:, None, None], tl.arange(0, 8)[None, :, None], tl.arange(0, 8)[None, None, :]
    cube = tl.zeros([8, 8, 8], tl.float32)
    first = tl.zeros([8, 8], tl.float32)
    second = tl.zeros([8, 8], tl.float32)
    for _ in range(0, 4):
        cube += first[:, :, None]
        first += second
        second += 1.0
    tl.store(out + a * 64 + b * 8 + c, cube)


@triton.jit
def product_by_hand(x, out):
    a, b, c = tl.arange(0, 16)[:, None, None], tl.arange(0, 16)[None, :, None], tl.arange(0, 16)[None, None, :]
    cube = tl.load(x + a * 256 + b * 16 + c)
    tl.store(out + a * 256 + b * 16 + c, tl.sum(cube[:, :, None, :] * cube[None, :, :, :], 3))


def small(kernel):
    return Launch.of(kernel, (1,), torch.zeros(4096), torch.zeros(4096))


def launch(form, size=32, width=4, tiles=(16, 8, 32), seed=0):
    """`form` is "as reported", "no update", "corrected", "no factor" or "swapped". `tiles` are along j, i and k."""
    q, k, v = (tensor / 2 for tensor in draw(seed, *[(size, size, width)] * 3, dtype=torch.float16))
    right = torch.einsum("jik,ikd->jid", torch.einsum("jid,ikd->jik", q.double(), k.double()).softmax(2), v.double())
    kernel, switch = (attend, form == "as reported") if form in ("as reported", "no update") else (corrected, form)
    grid = size // tiles[1], size // tiles[0]
    return Launch.of(kernel, grid, q, k, v, torch.zeros(size, size, width), size, *tiles, width, switch).expecting(
        out_ptr=right
    )
