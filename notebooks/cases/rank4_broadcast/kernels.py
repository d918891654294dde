"""Variants of the fixed kernel, the smallest kernels that trouble the compiler, and launches of them all."""

import torch
import triton
import triton.language as tl

from cases import draw
from cases.rank4_broadcast import fixed
from cases.rank4_broadcast.attention import attend
from tilescope import Launch


def edited(kernel, old, new):
    """The kernel with one piece of its text replaced."""
    assert kernel.src.count(old) == 1
    copy = triton.jit(kernel.fn)
    copy._unsafe_update_src(kernel.src.replace(old, new))
    return copy


# The fix, less one of its parts each time.
corrected = edited(fixed.attend, "k[None, :, :, :] * q[:, :, None, :]", "q[:, :, None, :] * k[None, :, :, :]")
no_factor = edited(fixed.attend, "(old * total / grown)", "(old / grown)")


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
    """`form` is "as reported", "no update", "corrected", "no factor" or "fixed". `tiles` are along j, i and k."""
    q, k, v = (tensor / 2 for tensor in draw(seed, *[(size, size, width)] * 3, dtype=torch.float16))
    right = torch.einsum("jik,ikd->jid", torch.einsum("jid,ikd->jik", q.double(), k.double()).softmax(2), v.double())
    kernel = {"corrected": corrected, "no factor": no_factor, "fixed": fixed.attend}.get(form, attend)
    switch = {"UPDATE": form == "as reported"} if kernel is attend else {}
    grid, out = (size // tiles[1], size // tiles[0]), torch.zeros(size, size, width)
    return Launch.of(kernel, grid, q, k, v, out, size, *tiles, width, **switch).expecting(out_ptr=right)
